"""What every kernel must compute, in NumPy. Host tensors run on this."""

import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufmm.formulas import Blocks
from ggufmm.weight_types import WeightType

_CHUNK_ELEMENTS = 1 << 17  # keeps the decoder's temporaries in the cache, whatever the tensor's size

_erfc = np.vectorize(math.erfc, otypes=[np.float64])
ACTIVATIONS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}
"""By their names in `outputs.cuh`."""


def packs_of(raw: NDArray[np.uint8], weight_type: WeightType, cols: int) -> NDArray[np.uint8]:
    """GGUF bytes as a matrix with a row for each pack: the least that can be decoded alone."""
    return raw.reshape(-1, weight_type.pack_rows * weight_type.row_bytes(cols))


def _decode(packs: NDArray[np.uint8], weight_type: WeightType) -> NDArray[np.float32]:
    decoder = importlib.import_module(f"ggufmm.kernels.{weight_type.name.lower()}")
    rows = weight_type.pack_rows
    headers, body = np.hsplit(packs, [rows * weight_type.header_bytes])
    blocks = Blocks(body.reshape(-1, rows * weight_type.block_bytes))
    # Axes: pack, block, row of the pack, group, element.
    i = np.arange(weight_type.block_size).reshape(-1, min(weight_type.group_size, weight_type.block_size))
    r = np.arange(rows).reshape(-1, 1, 1)

    def by_pack(values: Any) -> NDArray[np.float32]:
        array = np.array(values, np.float32, ndmin=4)
        return array.reshape(min(len(packs), len(array)), -1, *array.shape[1:])

    groups = decoder.groups(blocks, i[:, :1], r)
    scale = by_pack(groups.scale)
    if weight_type.header_bytes:
        header = headers.copy().view(f"<f{weight_type.header_bytes}") * np.float32(weight_type.gain)
        scale = scale * header.reshape(-1, 1, rows, 1, 1)
    values = scale * by_pack(decoder.integers(blocks, i, r) + groups.shift) - by_pack(groups.min)
    return values.swapaxes(1, 2).reshape(len(packs) * rows, -1)


def _chunks(
    packs: NDArray[np.uint8], weight_type: WeightType, cols: int
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    step = max(1, _CHUNK_ELEMENTS // (cols * weight_type.pack_rows))
    for first in range(0, len(packs), step):
        rows = slice(first * weight_type.pack_rows, (first + step) * weight_type.pack_rows)
        yield rows, _decode(packs[first : first + step], weight_type)


def dequantize(raw: NDArray[np.uint8], weight_type: WeightType, cols: int) -> NDArray[np.float32]:
    packs = packs_of(raw, weight_type, cols)
    values = np.empty((len(packs) * weight_type.pack_rows, cols), np.float32)
    for rows, chunk in _chunks(packs, weight_type, cols):
        values[rows] = chunk
    return values


def get_rows(raw: NDArray[np.uint8], weight_type: WeightType, cols: int, ids: NDArray[Any]) -> NDArray[np.float32]:
    pack_ids, row_in_pack = np.divmod(ids, weight_type.pack_rows)
    values = dequantize(packs_of(raw, weight_type, cols)[pack_ids], weight_type, cols)
    return values.reshape(len(ids), weight_type.pack_rows, cols)[np.arange(len(ids)), row_in_pack]


def matmul(x: NDArray[Any], raw: NDArray[np.uint8], weight_type: WeightType) -> NDArray[np.float64]:
    """`x @ w.T` in float64, for a two-dimensional x."""
    packs, wide = packs_of(raw, weight_type, x.shape[1]), x.astype(np.float64)
    y = np.empty((len(x), len(packs) * weight_type.pack_rows))
    for rows, chunk in _chunks(packs, weight_type, x.shape[1]):
        y[:, rows] = wide @ chunk.T
    return y


def round_to_q8_1(x: NDArray[Any]) -> NDArray[np.float64]:
    """The activations as the int8 families see them: for each 32, a float32 scale times integers."""
    groups = x.astype(np.float32).reshape(-1, 32)
    d = np.maximum(np.abs(groups).max(axis=1, keepdims=True) / 127, np.finfo(np.float32).smallest_normal)
    return np.reshape(np.rint(groups * (1 / d)) * d.astype(np.float64), x.shape)


def relative_error(got: NDArray[Any], exact: NDArray[np.float64]) -> float:
    """The measure of the accuracy contract: relative L2, beyond what rounding to `got`'s dtype costs."""
    error, rounding = (np.linalg.norm(y.astype(np.float64) - exact) for y in (got, exact.astype(got.dtype)))
    return float(np.sqrt(np.maximum(error**2 - rounding**2, 0)) / np.linalg.norm(exact))
