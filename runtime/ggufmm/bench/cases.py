"""Timing ggufmm and dense cuBLAS on one shape, and checking what was timed."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from ggufmm import reference
from ggufmm.arrays import Array, cupy_library
from ggufmm.bench.timing import Chain, chain_length, copies_of
from ggufmm.cuda import cublas
from ggufmm.dispatch import choose
from ggufmm.dtypes import F32, Dtype, find_dtype
from ggufmm.errors import GpuError
from ggufmm.families.base import Variant
from ggufmm.families.task import Task
from ggufmm.layout import padded_cols
from ggufmm.ops import matmul
from ggufmm.tensor import QuantizedTensor, from_bytes

_SAMPLED_PACKS, _SAMPLED_TOKENS = 24, 16
_NOISE_ELEMENTS = 1_000_003  # a prime, so that no two rows are alike


class Timing(NamedTuple):
    kernel: str
    microseconds: float
    error: float
    """On a sample of the result, against float64."""


@functools.cache
def _noise(dtype: Dtype) -> Array:
    values = np.random.default_rng(0).standard_normal(_NOISE_ELEMENTS).astype(dtype.numpy)
    return cupy_library().upload(values.view(f"u{dtype.size}"))


def random_matrix(rows: int, cols: int, dtype: Dtype) -> Array:
    return cupy.resize(_noise(dtype), (rows, cols)).view(dtype.numpy)


def _spread(count: int, most: int) -> list[int]:
    return sorted(set(np.linspace(0, count - 1, most, dtype=int).tolist()))


def poisoned(rows: int, cols: int, dtype: Dtype, interrupted: bool) -> tuple[Array, Callable[[], object]]:
    """A result full of NaN, and what follows each matmul: if `interrupted`, an ordinary elementwise kernel."""
    bits = cupy.full((rows, cols), 256**dtype.size - 1, f"u{dtype.size}")
    follow = functools.partial(cupy.invert, bits, cupy.empty_like(bits)) if interrupted else lambda: None
    return bits.view(dtype.numpy), follow


class Sample:
    """Some rows of a host matrix, against which to check a result."""

    def __init__(self, w: QuantizedTensor) -> None:
        self._name, cols = repr(w), w.shape[1]
        packs = reference.packs_of(w.to_bytes(), w.type, cols)
        sampled = _spread(len(packs), _SAMPLED_PACKS)
        self._rows = [pack * w.type.pack_rows + r for pack in sampled for r in range(w.type.pack_rows)]
        self._weights = reference.dequantize(packs[sampled], w.type, cols).astype(np.float64) * w.scales

    def error(self, variant: Variant, x: Array, y: Array, x_rows: NDArray[Any], y_rows: NDArray[Any]) -> float:
        """Of those rows of y, as products of those rows of x. It raises if they break the accuracy contract."""
        dtype, sampled = find_dtype(x.dtype), _spread(len(x_rows), _SAMPLED_TOKENS)
        seen, got = (
            array.view(f"u{dtype.size}")[rows[sampled]].get().view(dtype.numpy)
            for array, rows in ((x, x_rows), (y, y_rows))
        )
        got = got[:, self._rows]
        promised = reference.round_to_q8_1(seen) if variant.int8 else seen.astype(np.float64)
        if not (error := reference.relative_error(got, promised @ self._weights.T)) <= variant.tolerance(dtype):
            raise GpuError(f"{variant} is wrong on {self._name} at {len(x)} tokens: its error is {error:.1e}")
        return reference.relative_error(got, seen.astype(np.float64) @ self._weights.T)


class QuantizedCase:
    """Copies of a host tensor on the GPU."""

    def __init__(self, w: QuantizedTensor) -> None:
        self.type, (self.rows, self.cols) = w.type, w.shape
        raw = cupy_library().upload(w.to_bytes())
        self.copies = [from_bytes(raw, w.type, w.shape, w.scales) for _ in range(copies_of(w.nbytes))]
        self._sample = Sample(w)

    def time(self, tokens: int, dtype: Dtype, kernel: str | Variant | None = None, interrupted: bool = False) -> Timing:
        library = cupy_library()
        task = Task(self.type, self.rows, padded_cols(self.cols), tokens, dtype)
        variant = choose(task, library.gpu(library.current_device()).profile, kernel).variant
        chain, error = self.checked_chain(tokens, dtype, variant, interrupted)
        return Timing(variant.family, chain.median(), error)

    def checked_chain(
        self, tokens: int, dtype: Dtype, variant: Variant, interrupted: bool = False
    ) -> tuple[Chain, float]:
        """A chain that meets the accuracy contract, and its error."""
        x, (y, after_each) = random_matrix(tokens, self.cols, dtype), poisoned(tokens, self.rows, dtype, interrupted)

        def call(link: int) -> None:
            matmul(x, self.copies[link % len(self.copies)], out=y, kernel=variant)
            after_each()

        chain = Chain(call, chain_length(len(self.copies), tokens))
        return chain, self._sample.error(variant, x, y, np.arange(tokens), np.arange(tokens))


def time_dense(rows: int, cols: int, tokens: int, dtype: Dtype) -> float:
    """cuBLAS on unquantized 16-bit weights, in microseconds."""
    assert dtype is not F32
    library = cupy_library()
    weights = [random_matrix(rows, cols, dtype) for _ in range(copies_of(2 * rows * cols))]
    x, y = random_matrix(tokens, cols, dtype), cupy.empty((tokens, rows), dtype.numpy)
    workspace = cupy.empty(32 << 20, np.uint8)  # what cuBLAS asks for on Hopper

    def call(link: int) -> None:
        operands = (x.data.ptr, cols, weights[link % len(weights)].data.ptr, y.data.ptr)
        spare = (workspace.data.ptr, workspace.size)
        cublas.gemm(library.current_device(), library.stream(), *operands, (tokens, rows, cols), spare, dtype, dtype)

    return Chain(call, chain_length(len(weights), tokens)).median()
