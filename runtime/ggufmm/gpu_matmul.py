"""Runs a checked matmul on the GPU: arrays to pointers, and a cached plan to launches."""

import functools
from collections.abc import Callable
from typing import Any, cast

from ggufmm.arrays import Array, Library, contiguous_copy, library_of, row_stride, scratch_array
from ggufmm.cuda.kernel import Gpu
from ggufmm.dispatch import choose
from ggufmm.dtypes import find_dtype
from ggufmm.errors import InputError
from ggufmm.families import routing
from ggufmm.families.base import Variant
from ggufmm.families.task import Problem, Routes, Task
from ggufmm.prepared import MatrixForm, Prepared

VECTOR_BYTES = 16  # kernels and TMA read activations in vectors
_MOST_STRIDE = 2**32 - 1  # cuBLAS takes an int, which counts halves
_MOST_ROUTED_SPAN = 2**32 * VECTOR_BYTES  # `gather.cuh` counts vectors in 32 bits


BoundMatmul = Callable[..., None]
"""Takes a stream and the weights; pointers to x, y, the scratch, the bias, the ids and the routing weights; and, unless
x and y are contiguous, the bytes from row to row of each."""


def bind(
    gpu: Gpu,
    kernel: str | Variant | None,
    w: Prepared,
    x: Array,
    bias: Array | None,
    ids: Array | None,
    weights: Array | None,
) -> tuple[BoundMatmul, int]:
    """For any weights and arrays of these forms, with the bytes of scratch that it needs."""
    x_rows, bias_is_f32 = x.size // x.shape[-1], bias is not None and bias.dtype.itemsize == 4
    if ids is None:
        return _bound(gpu, kernel, w.form, x.dtype, x_rows, x_rows, bias_is_f32)
    routes = Routes(w.matrices, ids.shape[-1], x.shape[:-1] == ids.shape, weights is not None)
    sizes = (ids.dtype.itemsize, weights is not None and weights.dtype.itemsize == 4)
    return _bound(gpu, kernel, w.form, x.dtype, x_rows, ids.size, bias_is_f32, routes, *sizes)


@functools.lru_cache(maxsize=4096)
def _bound(
    gpu: Gpu,
    kernel: str | Variant | None,
    form: MatrixForm,
    x_dtype: object,
    x_rows: int,
    slots: int,
    bias_is_f32: bool,
    routes: Routes | None = None,
    id_bytes: int = 0,
    weights_are_f32: bool = False,
) -> tuple[BoundMatmul, int]:
    (weight_type, rows, cols, activation), dtype = form, find_dtype(x_dtype)
    task = Task(weight_type, rows, cols, slots // routes.used if routes else slots, dtype, activation, routes)
    plan = choose(task, gpu.profile, kernel)
    run: Any = routing.bind(plan.variant, task, gpu) if routes else plan.variant.bind(task, gpu)
    y_bytes = rows // (2 if activation else 1) * dtype.size

    def launch(
        stream: int,
        w: Prepared,
        x: int,
        y: int,
        scratch: int,
        bias: int,
        ids: int,
        weights: int,
        x_stride: int = cols * dtype.size,
        y_stride: int = y_bytes,
    ) -> None:
        matrix = (w.pointer, w.strip_bytes, rows, cols, w.scales_pointer)
        fields = (*matrix, x, scratch, bias, y, x_stride // dtype.size, y_stride, x_rows, slots, bias_is_f32)
        if routes:
            problem = Problem(*fields, routes.experts, slots // x_rows, id_bytes, ids, 0, y_bytes)
            run(stream, problem, routing.Weighting(weights, weights_are_f32))
        else:
            run(stream, Problem(*fields))

    return launch, plan.scratch_bytes


def matmul(
    x: Array,
    w: Prepared,
    bias: Array | None,
    out: Array | None,
    shape: tuple[int, ...],
    kernel: str | Variant | None,
    ids: Array | None = None,
    weights: Array | None = None,
    temporary: bool = False,
) -> Array:
    """A `temporary` result is in scratch, so that a graph which captures it keeps it."""
    library = cast("Library", library_of(x))
    if library.current_device() != w.device:
        with library.on(w.device):
            return matmul(x, w, bias, out, shape, kernel, ids, weights, temporary)
    if 0 in shape:
        return library.empty(shape, x.dtype) if out is None else out
    launch, scratch_bytes = bind(library.gpu(w.device), kernel, w, x, bias, ids, weights)

    x_pointer, x_stride = library.pointer(x), row_stride(x)
    if x_stride is None or x_stride > _MOST_STRIDE or (x_pointer | x_stride) % VECTOR_BYTES or x.shape[-1] != w.cols:
        x = contiguous_copy(library, x, w.cols)
        x_pointer, x_stride = library.pointer(x), w.cols * x.dtype.itemsize
    if ids is not None and x.size // x.shape[-1] * x_stride > _MOST_ROUTED_SPAN:
        raise InputError(f"with experts, x may span up to {_MOST_ROUTED_SPAN >> 30} GiB: pass fewer tokens at a time")
    others = [a if a is None or a.flags.c_contiguous else contiguous_copy(library, a) for a in (bias, ids, weights)]

    y_stride = shape[-1] * x.dtype.itemsize
    if out is None:
        y = out = scratch_array(library, shape, x.dtype) if temporary else library.empty(shape, x.dtype)
    elif (stride := row_stride(out)) and not _overlaps(library, out, [x, *others]):
        y, y_stride = out, stride
    else:
        y = scratch_array(library, shape, x.dtype)

    scratch = library.scratch(scratch_bytes) if scratch_bytes else None
    pointers = [0 if array is None else library.pointer(array) for array in (y, scratch, *others)]
    launch(library.stream(), w, x_pointer, *pointers, x_stride, y_stride)
    if y is not out:
        out[...] = y
    return out


def _overlaps(library: Library, out: Array, inputs: list[Array | None]) -> bool:
    """All of them can be seen as matrices."""

    def span(array: Array) -> tuple[int, int]:
        start, cols = library.pointer(array), array.shape[-1]
        return start, start + (array.size // cols - 1) * (row_stride(array) or 0) + cols * array.dtype.itemsize

    start, end = span(out)
    return any(first < end and start < last for first, last in (span(a) for a in inputs if a is not None))
