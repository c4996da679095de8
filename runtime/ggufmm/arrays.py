"""What ggufmm needs of a library of GPU arrays, and which library an array belongs to."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ggufmm.cuda.kernel import Gpu
from ggufmm.errors import GpuError, InputError

Array = Any
INSTALL_HINT = "install ggufmm with its cuda13 extra, or cuda12 for Volta or a driver older than 580"


class Library(Protocol):
    """Arrays have `shape`, `strides` in bytes, `dtype`, `reshape`, `view` and slice assignment."""

    is_torch: bool

    def gpu(self, device: int) -> Gpu: ...
    def current_device(self) -> int: ...
    def on(self, device: int) -> AbstractContextManager[object]: ...
    def stream(self) -> int: ...
    def device_of(self, array: Array) -> int: ...
    def pointer(self, array: Array) -> int: ...
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array: ...
    def upload(self, array: NDArray[Any]) -> Array: ...
    def download(self, array: Array) -> NDArray[Any]: ...

    def scratch(self, size: int) -> Array:
        """Bytes for work on the current stream, which stay reserved for any graph that captures it."""


@functools.cache
def cupy_library() -> Library:
    try:
        from ggufmm.cuda.cupy_arrays import CupyLibrary
    except ImportError as error:
        raise GpuError(f"the GPU needs CuPy and cuda-bindings ({error}): {INSTALL_HINT}") from error
    return CupyLibrary()


def torch_library() -> Library:
    from ggufmm.torch.arrays import LIBRARY

    return LIBRARY


LIBRARIES: dict[str, Callable[[], Library]] = {"cupy": cupy_library, "ggufmm": torch_library}
"""By the top-level module of the array's class. A torch tensor comes inside an array of ggufmm's own."""


def is_torch(value: object) -> bool:
    """Whether it is a torch tensor. This imports nothing, and torch.compile can trace it."""
    return hasattr(value, "requires_grad")


def is_from_torch(value: object) -> bool:
    """Whether it is one of torch's dtypes or devices."""
    return type(value).__module__ == "torch"


def unwrapped(value: Array) -> Array:
    """A torch tensor's memory as an array. Anything else stays as it is."""
    if not is_torch(value):
        return value
    from ggufmm.torch.arrays import to_array

    return to_array(value)


@functools.cache
def _library_of_class(cls: type) -> Library | None:
    for ancestor in cls.__mro__:
        if ancestor is np.ndarray:
            return None
        if library := LIBRARIES.get(ancestor.__module__.partition(".")[0]):
            return library()
    raise InputError(f"expected CuPy arrays, NumPy arrays or torch tensors, all of one kind, not a {cls.__name__}")


def library_of(array: Array) -> Library | None:
    """The library of a GPU array, or None for a NumPy array."""
    return _library_of_class(array.__class__)


def device_name(array: Array) -> str:
    library = library_of(array)
    return f"cuda:{library.device_of(array)}" if library else "cpu"


def scratch_array(library: Library, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return library.scratch(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def contiguous_copy(library: Library, array: Array, width: int = 0) -> Array:
    """In scratch, with zeros to bring its last axis up to `width`."""
    used = array.shape[-1]
    copy = scratch_array(library, (*array.shape[:-1], max(used, width)), array.dtype)
    copy[..., :used] = array
    if width > used:
        copy[..., used:] = 0
    return copy


def row_stride(array: Array) -> int | None:
    """The bytes from row to row of `array` seen as a matrix, or None if it cannot be seen as one.

    That takes contiguous rows, evenly spaced and not overlapping.
    """
    shape, size = array.shape, array.dtype.itemsize
    if array.flags.c_contiguous:
        return int(shape[-1] * size)
    outer = [(extent, stride) for extent, stride in zip(shape[:-1], array.strides, strict=False) if extent > 1]
    if array.strides[-1] != size or not outer or outer[-1][1] < shape[-1] * size:
        return None
    evenly = all(stride == extent * inner for (_, stride), (extent, inner) in pairwise(outer))
    return int(outer[-1][1]) if evenly else None
