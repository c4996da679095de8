"""PyTorch as ggufmm's array library."""

import functools
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ggufmm.arrays import INSTALL_HINT, Array
from ggufmm.cuda.arch import IMPOSED
from ggufmm.cuda.kernel import Gpu
from ggufmm.dtypes import BF16, DTYPES, find_dtype
from ggufmm.errors import GpuError, InputError

if TYPE_CHECKING:
    from ggufmm.cuda.driver import ThreadContext

_FLOAT_NAMES = tuple(dtype.name for dtype in DTYPES)
_TO_NUMPY = {getattr(torch, name): np.dtype(name) for name in ("uint8", "int32", "int64", *_FLOAT_NAMES)}
_TO_TORCH = {numpy: own for own, numpy in _TO_NUMPY.items()}


class GpuArray:
    """A tensor on a GPU, behind as much of NumPy's interface as `Library` asks for."""

    __slots__ = ("c_contiguous", "dtype", "shape", "size", "tensor")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.shape, self.size = tensor, tuple(tensor.shape), tensor.numel()
        self.dtype = _TO_NUMPY.get(tensor.dtype, tensor.dtype)
        self.c_contiguous = tensor.is_contiguous()

    @property
    def flags(self) -> Self:
        return self

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.tensor.stride())

    def reshape(self, *shape: Any) -> "GpuArray":
        return GpuArray(self.tensor.reshape(*shape))

    def view(self, dtype: np.dtype[Any]) -> "GpuArray":
        return GpuArray(self.tensor.view(_TO_TORCH[dtype]))

    def copy(self) -> "GpuArray":
        return GpuArray(self.tensor.clone(memory_format=torch.contiguous_format))

    def __getitem__(self, index: Any) -> "GpuArray":
        return GpuArray(self.tensor[index])

    def __setitem__(self, index: Any, value: "GpuArray | int") -> None:
        if isinstance(value, GpuArray):
            self.tensor[index].copy_(value.tensor)
        else:
            self.tensor[index].fill_(value)


class TorchLibrary:
    is_torch = True
    device = torch.device("cuda")
    """With no index, so that torch takes the current GPU."""

    @functools.cached_property
    def _context(self) -> "ThreadContext":
        try:
            from ggufmm.cuda.driver import ThreadContext
        except ImportError as error:
            raise GpuError(f"the GPU needs cuda-bindings ({error}): {INSTALL_HINT}") from error
        return ThreadContext(self.current_device)

    def holds(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.is_cuda)

    def index_of(self, tensor: torch.Tensor) -> int:
        return int(tensor.get_device())

    def gpu(self, device: int) -> Gpu:
        return self._context.gpu(device, IMPOSED.get())

    def current_device(self) -> int:
        return int(torch.cuda.current_device())

    def on(self, device: int) -> AbstractContextManager[object]:
        if torch.cuda.is_initialized() and device == self.current_device():
            return nullcontext()  # switching takes as long as a launch
        if device >= (count := torch.cuda.device_count()):
            raise InputError(f"there is no cuda:{device}: torch sees {count} GPUs")
        return cast("AbstractContextManager[object]", torch.cuda.device(device))

    def stream(self) -> int:
        # What torch's compiled code calls. The public way builds a Stream, which takes as long as a launch.
        return int(torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice()))

    def device_of(self, array: GpuArray) -> int:
        return self.index_of(array.tensor)

    def pointer(self, array: GpuArray) -> int:
        return int(array.tensor.data_ptr())

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
        return GpuArray(torch.empty(shape, dtype=_TO_TORCH[dtype], device=self.device))

    def upload(self, array: NDArray[Any]) -> GpuArray:
        return GpuArray(to_tensor(array).to(self.device, copy=True))

    def download(self, array: GpuArray) -> NDArray[Any]:
        return to_numpy(array.tensor.cpu())

    def scratch(self, size: int) -> GpuArray:
        """Torch's allocator itself keeps what a graph has captured."""
        return GpuArray(torch.empty(size, dtype=torch.uint8, device=self.device))


LIBRARY = TorchLibrary()


def torch_dtype(spelling: object) -> torch.dtype:
    if isinstance(spelling, torch.dtype):
        return spelling
    # Torch 2.11 cannot compile find_dtype, so a name does without it.
    return getattr(torch, spelling if spelling in _FLOAT_NAMES else find_dtype(spelling).name)


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return find_dtype(_TO_NUMPY.get(dtype, dtype)).numpy


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy()).view(BF16.numpy)
    return np.asarray(tensor.detach().numpy())


def to_array(tensor: torch.Tensor | None) -> Array:
    """The same memory, as ggufmm's operations take it."""
    if tensor is None:
        return None
    if LIBRARY.holds(tensor):
        return GpuArray(tensor)
    if not tensor.is_cpu:
        raise InputError(f"a tensor must be on the CPU or on a CUDA device, not on {tensor.device}")
    return to_numpy(tensor)


def to_tensor(array: Array) -> torch.Tensor:
    """The same memory. If that is a mapped file, the tensor must not be written."""
    if isinstance(array, GpuArray):
        return array.tensor
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if array.dtype == BF16.numpy:
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)
