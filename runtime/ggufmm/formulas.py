"""What the generated NumPy decoders are written in."""

import json
from importlib.resources import files
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

__all__ = [
    "TABLES", "Blocks", "Groups", "Ints", "e4m3", "e8m0", "f16", "level_4bit", "pm", "sign_of", "signed8", "trellis",
    "ue4m3", "when",
]  # fmt: skip

_TABLES = json.loads((files("ggufmm.kernels") / "tables.json").read_text())
TABLES = {name: np.array(table) for name, table in _TABLES.items() if name != "banner"}
_TRELLIS_FACTORS = np.array([pow(0xCBAC1FED, steps, 2**32) for steps in range(1, 9)])

Ints = NDArray[np.int64]
when = np.where


class Blocks:
    """The bytes of many blocks, one to a row."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.data = data

    def read(self, byte: Ints | int, bit: Ints | int, width: int) -> Ints:
        """From every block, the `width` bits that start `bit` bits past byte `byte`."""
        first, shift = np.divmod(np.array(8 * byte + bit, ndmin=3), 8)
        span = (int(shift.max()) + width + 7) // 8
        narrowest = np.min_scalar_type(256**span - 1)  # int64 is slower
        word = self.data.take(first, axis=1, mode="clip").astype(narrowest, copy=False)
        for n in range(1, span):
            word |= self.data.take(first + n, axis=1, mode="clip").astype(narrowest) << 8 * n
        return np.asarray(word >> shift.astype(narrowest) & (1 << width) - 1, np.int64)


class Groups(NamedTuple):
    scale: Any
    min: Any
    shift: Any


def f16(bits: Ints) -> NDArray[np.float64]:
    return bits.astype(np.uint16).view(np.float16).astype(np.float64)


def signed8(byte: Ints) -> Ints:
    return byte - 2 * (byte & 0x80)


def pm(sign_bit: Ints) -> Ints:
    return 1 - 2 * sign_bit


def e8m0(byte: Ints) -> NDArray[np.float64]:
    return np.asarray(np.exp2(byte - 128.0))


def e4m3(byte: Ints) -> NDArray[np.float64]:
    return np.asarray(byte.astype(np.uint8).view(ml_dtypes.float8_e4m3fn), np.float64)


def ue4m3(byte: Ints) -> NDArray[np.float64]:
    """Without a sign, and with zero for NaN."""
    return np.where(byte == 0x7F, 0, f16((byte & 0x7F) << 7) * 256)


def level_4bit(code: Ints) -> Ints:
    return np.asarray(TABLES["levels_4bit"][code])


def sign_of(signs: Ints, count: int, element: Ints) -> Ints:
    """An element's sign bit, where its run has one for all, one for each, or seven and their parity."""
    if count == 7:
        signs = signs | (np.bitwise_count(signs) % 2).astype(np.int64) << 7
    return signs if count == 1 else signs >> element & 1


def trellis(seed: Ints, element: Ints) -> Ints:
    state = (seed + 4096) * _TRELLIS_FACTORS[element]
    return np.asarray(sum(state >> shift & 0x3F for shift in (0, 8, 16, 24)) - 126)
