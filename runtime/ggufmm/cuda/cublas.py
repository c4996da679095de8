"""The one cuBLAS call that ggufmm makes. CuPy's own wrapper refuses to run under graph capture."""

import ctypes
import functools
import threading
from ctypes import byref, c_float, c_size_t, c_void_p

from cuda import pathfinder

from ggufmm.arrays import INSTALL_HINT
from ggufmm.dtypes import BF16, F16, F32, Dtype
from ggufmm.errors import GpuError

_TRANSPOSED, _AS_IS = 1, 0
_DATA_TYPES = {F32: 0, F16: 2, BF16: 14}
_COMPUTE_FLOAT32, _DEFAULT_ALGORITHM = 68, -1
_lock = threading.Lock()  # a handle holds one stream and one workspace at a time


@functools.cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except RuntimeError as error:
        raise GpuError(f"cuBLAS could not be loaded: {INSTALL_HINT}") from error


def _call(name: str, *arguments: object) -> None:
    if status := getattr(library(), name)(*arguments):
        raise GpuError(f"{name} failed with status {status}")


@functools.cache
def _handle(device: int) -> c_void_p:
    handle = c_void_p()
    _call("cublasCreate_v2", byref(handle))
    return handle


def gemm(
    device: int,
    stream: int,
    x: int,
    x_stride: int,
    w: int,
    y: int,
    sizes: tuple[int, int, int],
    workspace: tuple[int, int],
    input_dtype: Dtype = F16,
    output_dtype: Dtype = F32,
) -> None:
    """y = x @ w.T with float32 sums."""
    (tokens, rows, cols), inputs, output = sizes, _DATA_TYPES[input_dtype], _DATA_TYPES[output_dtype]
    with _lock:
        handle = _handle(device)
        _call("cublasSetStream_v2", handle, c_void_p(stream))
        _call("cublasSetWorkspace_v2", handle, c_void_p(workspace[0]), c_size_t(workspace[1]))
        _call(
            "cublasGemmEx",
            *(handle, _TRANSPOSED, _AS_IS, rows, tokens, cols),
            *(byref(c_float(1)), c_void_p(w), inputs, cols, c_void_p(x), inputs, x_stride),
            *(byref(c_float(0)), c_void_p(y), output, rows, _COMPUTE_FLOAT32, _DEFAULT_ALGORITHM),
        )
