"""CuPy as ggufmm's array library."""

from contextlib import AbstractContextManager
from typing import Any, cast

import cupy
import numpy as np
from numpy.typing import NDArray

from ggufmm.arrays import Array
from ggufmm.cuda import graph_memory
from ggufmm.cuda.arch import IMPOSED
from ggufmm.cuda.driver import CudaGpu, ThreadContext
from ggufmm.errors import GpuError, InputError


class CupyLibrary:
    is_torch = False

    def __init__(self) -> None:
        try:
            self._devices = cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise GpuError(
                f"no usable NVIDIA GPU was found ({error}): check that nvidia-smi lists one, and that the driver "
                f"supports CUDA {cupy.cuda.runtime.runtimeGetVersion() // 1000}"
            ) from error
        self._context = ThreadContext(self.current_device)

    def gpu(self, device: int) -> CudaGpu:
        return self._context.gpu(device, IMPOSED.get())

    def current_device(self) -> int:
        return int(cupy.cuda.runtime.getDevice())

    def on(self, device: int) -> AbstractContextManager[object]:
        if device >= self._devices:
            raise InputError(f"there is no cuda:{device}: this machine's GPUs are numbered 0 to {self._devices - 1}")
        return cast("AbstractContextManager[object]", cupy.cuda.Device(device))

    def stream(self) -> int:
        return int(cupy.cuda.get_current_stream().ptr)

    def device_of(self, array: Array) -> int:
        return int(array.data.device_id)

    def pointer(self, array: Array) -> int:
        return int(array.data.ptr)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return cupy.ndarray(shape, dtype)

    def upload(self, array: NDArray[Any]) -> Array:
        # cupy.asarray would first copy all of it into pinned memory, and keep that.
        uploaded = cupy.ndarray(array.shape, array.dtype)
        uploaded.set(array)
        return uploaded

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.get())

    def scratch(self, size: int) -> Array:
        graph_memory.release_unused()
        stream = cupy.cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():
            return graph_memory.reserve(stream.ptr, size)
        return cupy.ndarray((size,), np.uint8)
