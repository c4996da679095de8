"""What the generated NumPy decoders are written in."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["Blocks", "Groups", "Ints", "f16", "signed8", "table", "when"]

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
        word = sum(self.data.take(first + n, axis=1, mode="clip").astype(np.int64) << 8 * n for n in range(span))
        return np.asarray(word >> shift & (1 << width) - 1)


class Groups(NamedTuple):
    scale: Any
    min: Any
    shift: Any


def f16(bits: Ints) -> NDArray[np.float64]:
    return bits.astype(np.uint16).view(np.float16).astype(np.float64)


def signed8(byte: Ints) -> Ints:
    return byte - 2 * (byte & 0x80)


def table(*entries: int) -> Ints:
    return np.array(entries)
