"""Runs a checked matmul on the GPU: arrays to pointers, and a cached plan to launches."""

import functools
from typing import cast

from ggufmm.arrays import Array, Library, contiguous_copy, library_of, row_stride, scratch_array
from ggufmm.cuda.kernel import Gpu
from ggufmm.dispatch import choose
from ggufmm.dtypes import Dtype
from ggufmm.families.base import Problem, Runner, Task, Variant
from ggufmm.prepared import Prepared
from ggufmm.weight_types import WeightType

_VECTOR_BYTES = 16  # kernels and TMA read activations in vectors


@functools.lru_cache(maxsize=4096)
def _runner(
    gpu: Gpu, weight_type: WeightType, rows: int, cols: int, tokens: int, dtype: Dtype, kernel: str | Variant | None
) -> tuple[Runner, int]:
    task = Task(weight_type, rows, cols, tokens, dtype)
    plan = choose(task, gpu.profile, kernel)
    return plan.variant.bind(task, gpu), plan.scratch_bytes


def matmul(
    x: Array,
    w: Prepared,
    scale: float,
    bias: Array | None,
    out: Array | None,
    shape: tuple[int, ...],
    dtype: Dtype,
    kernel: str | Variant | None,
) -> Array:
    library = cast("Library", library_of(x))
    if library.current_device() != w.device:
        with library.on(w.device):
            return matmul(x, w, scale, bias, out, shape, dtype, kernel)
    tokens = x.size // x.shape[-1]
    if not tokens:
        return library.empty(shape, dtype.numpy) if out is None else out
    run, scratch_bytes = _runner(library.gpu(w.device), w.type, w.rows, w.cols, tokens, dtype, kernel)

    x_pointer, x_stride = library.pointer(x), row_stride(x)
    if x_stride is None or (x_pointer | x_stride) % _VECTOR_BYTES or x.shape[-1] != w.cols:
        x = contiguous_copy(library, x, w.cols)
        x_pointer, x_stride = library.pointer(x), w.cols * dtype.size
    if bias is not None and not bias.flags.c_contiguous:
        bias = contiguous_copy(library, bias)
    bias_pointer, bias_size = (0, 0) if bias is None else (library.pointer(bias), bias.dtype.itemsize)

    y_stride = w.rows * dtype.size
    if out is None:
        y = out = library.empty(shape, dtype.numpy)
    else:
        start, stride = library.pointer(out), row_stride(out)
        inputs = ((x_pointer, (tokens - 1) * x_stride + w.cols * dtype.size), (bias_pointer, bias_size * w.rows))
        if stride and not any(
            at < start + (tokens - 1) * stride + y_stride and start < at + size for at, size in inputs
        ):
            y, y_stride = out, stride
        else:
            y = scratch_array(library, shape, dtype.numpy)

    scratch = library.scratch(scratch_bytes) if scratch_bytes else None
    problem = Problem(
        w.pointer,
        w.strip_bytes,
        w.rows,
        w.cols,
        x_pointer,
        library.pointer(scratch) if scratch_bytes else 0,
        bias_pointer,
        library.pointer(y),
        x_stride // dtype.size,
        y_stride // dtype.size,
        tokens,
        bias_size == 4,
        scale,
    )
    run(library.stream(), problem)
    if y is not out:
        out[...] = y
    return out
