"""Timing ggufmm and dense cuBLAS on one shape, and checking what was timed."""

import functools
from typing import NamedTuple

import cupy
import numpy as np

from ggufmm import reference
from ggufmm.arrays import Array, cupy_library
from ggufmm.bench.timing import Chain, chain_length, copies_of
from ggufmm.cuda import cublas
from ggufmm.dispatch import choose
from ggufmm.dtypes import F32, Dtype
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


class QuantizedCase:
    """Copies of a host tensor on the GPU."""

    def __init__(self, w: QuantizedTensor) -> None:
        self.type, (self.rows, self.cols) = w.type, w.shape
        raw = cupy_library().upload(w.to_bytes())
        self.copies = [from_bytes(raw, w.type, w.shape, w.scales) for _ in range(copies_of(w.nbytes))]
        packs = reference.packs_of(w.to_bytes(), w.type, self.cols)
        sampled = _spread(len(packs), _SAMPLED_PACKS)
        self._sampled_rows = [pack * w.type.pack_rows + r for pack in sampled for r in range(w.type.pack_rows)]
        self._sampled_weights = reference.dequantize(packs[sampled], w.type, self.cols).astype(np.float64) * w.scales

    def time(self, tokens: int, dtype: Dtype, kernel: str | Variant | None = None, interrupted: bool = False) -> Timing:
        library = cupy_library()
        task = Task(self.type, self.rows, padded_cols(self.cols), tokens, dtype)
        variant = choose(task, library.gpu(library.current_device()).profile, kernel).variant
        chain, error = self.checked_chain(tokens, dtype, variant, interrupted)
        return Timing(variant.family, chain.median(), error)

    def checked_chain(
        self, tokens: int, dtype: Dtype, variant: Variant, interrupted: bool = False
    ) -> tuple[Chain, float]:
        """A chain that meets the accuracy contract, and its error.

        With `interrupted`, an ordinary elementwise kernel follows each matmul, and its time counts.
        """
        x, y = random_matrix(tokens, self.cols, dtype), cupy.empty((tokens, self.rows), dtype.numpy)
        bits = y.view(f"u{dtype.size}")
        bits.fill(np.iinfo(bits.dtype).max)  # NaN
        spare = cupy.empty_like(bits) if interrupted else None

        def call(link: int) -> None:
            matmul(x, self.copies[link % len(self.copies)], out=y, kernel=variant)
            if interrupted:
                cupy.invert(bits, spare)

        chain = Chain(call, chain_length(len(self.copies), tokens))
        sampled = _spread(tokens, _SAMPLED_TOKENS)
        seen = x.view(bits.dtype)[sampled].get().view(dtype.numpy)
        got = bits[sampled].get().view(dtype.numpy)[:, self._sampled_rows]
        promised = reference.round_to_q8_1(seen) if variant.int8 else seen.astype(np.float64)
        if not (error := reference.relative_error(got, promised @ self._sampled_weights.T)) <= variant.tolerance(dtype):
            raise GpuError(f"{variant} is wrong on {self.copies[0]} at {tokens} tokens: its error is {error:.1e}")
        return chain, reference.relative_error(got, seen.astype(np.float64) @ self._sampled_weights.T)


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
