"""Runs a checked matmul on the GPU: arrays to pointers, and a cached plan to launches."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from ggufmm.arrays import Array, Library, contiguous_copy, library_of, row_stride, scratch_array
from ggufmm.cuda.kernel import Gpu
from ggufmm.dispatch import choose
from ggufmm.dtypes import Dtype
from ggufmm.families import routing
from ggufmm.families.base import Variant
from ggufmm.families.task import Problem, Routes, Task
from ggufmm.prepared import Prepared

VECTOR_BYTES = 16  # kernels and TMA read activations in vectors


class Choices(NamedTuple):
    """Each token's experts."""

    routes: Routes
    ids: Array
    weights: Array | None


class _Operand(NamedTuple):
    """A contiguous array."""

    pointer: int = 0
    nbytes: int = 0
    item_bytes: int = 0
    array: Array | None = None
    """Keeps a copy alive."""


_ABSENT = _Operand()


def _operand(library: Library, array: Array | None) -> _Operand:
    if array is None:
        return _ABSENT
    if not array.flags.c_contiguous:
        array = contiguous_copy(library, array)
    return _Operand(library.pointer(array), array.nbytes, array.dtype.itemsize, array)


@functools.lru_cache(maxsize=4096)
def _runner(gpu: Gpu, kernel: str | Variant | None, *fields: Any) -> tuple[Any, int]:
    task = Task(*fields)
    plan = choose(task, gpu.profile, kernel)
    return routing.bind(plan.variant, task, gpu) if task.routes else plan.variant.bind(task, gpu), plan.scratch_bytes


def matmul(
    x: Array,
    w: Prepared,
    bias: Array | None,
    out: Array | None,
    shape: tuple[int, ...],
    dtype: Dtype,
    kernel: str | Variant | None,
    choices: Choices | None = None,
) -> Array:
    library = cast("Library", library_of(x))
    if library.current_device() != w.device:
        with library.on(w.device):
            return matmul(x, w, bias, out, shape, dtype, kernel, choices)
    x_rows, y_rows = x.size // x.shape[-1], math.prod(shape[:-1])
    if not y_rows:
        return library.empty(shape, dtype.numpy) if out is None else out
    routes, slots, ids, weights = None, x_rows, _ABSENT, _ABSENT
    if choices:
        routes, slots = choices.routes, choices.ids.size
        ids, weights = _operand(library, choices.ids), _operand(library, choices.weights)
    tokens = slots // routes.used if routes else slots
    gpu = library.gpu(w.device)
    run, scratch_bytes = _runner(gpu, kernel, w.type, w.rows, w.cols, tokens, dtype, w.activation, routes)

    x_pointer, x_stride = library.pointer(x), row_stride(x)
    if x_stride is None or (x_pointer | x_stride) % VECTOR_BYTES or x.shape[-1] != w.cols:
        x = contiguous_copy(library, x, w.cols)
        x_pointer, x_stride = library.pointer(x), w.cols * dtype.size
    biases = _operand(library, bias)

    y_bytes = y_stride = shape[-1] * dtype.size
    if out is None:
        y = out = library.empty(shape, dtype.numpy)
    else:
        start, stride = library.pointer(out), row_stride(out)
        inputs = ((x_pointer, (x_rows - 1) * x_stride + w.cols * dtype.size), biases, ids, weights)
        end = start + (y_rows - 1) * (stride or 0) + y_bytes
        if stride and not any(at < end and start < at + size for at, size, *_ in inputs):
            y, y_stride = out, stride
        else:
            y = scratch_array(library, shape, dtype.numpy)

    scratch = library.scratch(scratch_bytes) if scratch_bytes else None
    fields = (
        w.pointer,
        w.strip_bytes,
        w.rows,
        w.cols,
        w.scales_pointer,
        x_pointer,
        library.pointer(scratch) if scratch_bytes else 0,
        biases.pointer,
        library.pointer(y),
        x_stride // dtype.size,
        y_stride,
        x_rows,
        slots,
        biases.item_bytes == 4,
    )
    if routes:
        problem = Problem(*fields, routes.experts, slots // x_rows, ids.item_bytes, ids.pointer, y_bytes=y_bytes)
        run(library.stream(), problem, routing.Weighting(weights.pointer, weights.item_bytes == 4))
    else:
        run(library.stream(), Problem(*fields))
    if y is not out:
        out[...] = y
    return out


def bind_plain(
    gpu: Gpu, w: Prepared, tokens: int, dtype: Dtype, bias_is_f32: bool
) -> tuple[Callable[[int, int, int, int, int], None], int]:
    """A launcher for contiguous, aligned arrays, and its scratch bytes."""
    run, scratch_bytes = _runner(gpu, None, w.type, w.rows, w.cols, tokens, dtype, w.activation, None)
    head = (w.pointer, w.strip_bytes, w.rows, w.cols, w.scales_pointer)
    tail = (w.cols, w.rows // (2 if w.activation else 1) * dtype.size, tokens, tokens, bias_is_f32)

    def launch(stream: int, x: int, scratch: int, bias: int, y: int) -> None:
        run(stream, Problem(*head, x, scratch, bias, y, *tail))

    return launch, scratch_bytes
