"""The public operations: they check their arguments, and run on the CPU reference or on the GPU."""

import numpy as np
from numpy.typing import NDArray

from ggufmm import gpu_matmul, reference
from ggufmm.arrays import Array, device_name, library_of
from ggufmm.dtypes import F32, Dtype, find_dtype
from ggufmm.errors import InputError
from ggufmm.families.base import Variant
from ggufmm.prepared import Prepared
from ggufmm.tensor import QuantizedTensor


def _check_tensor(w: object) -> None:
    if not isinstance(w, QuantizedTensor):
        raise InputError(f"w must be a QuantizedTensor, from ggufmm.open or from_bytes, not a {type(w).__name__}")


def _matrix_shape(w: QuantizedTensor) -> tuple[int, ...]:
    _check_tensor(w)
    if len(w.shape) != 2:
        raise InputError(f"w must be a matrix [rows, cols], but its shape is {w.shape}")
    return w.shape


def _check_device(name: str, array: Array, w: QuantizedTensor) -> None:
    if (device := device_name(array)) != w.device:
        raise InputError(
            f"{name} is on {device} but the weights are on {w.device}: move one, with w.to({device!r}), "
            "cupy.asarray or cupy.asnumpy"
        )


def _scaled(values: NDArray[np.float32], w: QuantizedTensor, dtype: Dtype) -> Array:
    by_matrix = values.reshape(len(w.scales), -1)
    by_matrix *= np.array(w.scales, np.float32)[:, None]
    return by_matrix.astype(dtype.numpy, copy=False)


def matmul(
    x: Array,
    w: QuantizedTensor,
    bias: Array | None = None,
    out: Array | None = None,
    kernel: str | Variant | None = None,
) -> Array:
    """`x @ w.T + bias`: [..., cols] to [..., rows], in the dtype and array library of `x`.

    `bias` is [rows], in that dtype or float32. `kernel` names a family to run in place of the default.
    """
    rows, cols = _matrix_shape(w)
    _check_device("x", x, w)
    dtype = find_dtype(x.dtype, "x")
    if x.shape[-1:] != (cols,):
        raise InputError(f"x must have shape [..., {cols}] to meet weights of shape {w.shape}, not {x.shape}")
    shape = (*x.shape[:-1], rows)
    if bias is not None:
        _check_device("bias", bias, w)
        if bias.shape != (rows,) or find_dtype(bias.dtype, "bias") not in (dtype, F32):
            raise InputError(f"bias must be {(rows,)} in x's dtype or float32, not {bias.shape} in {bias.dtype}")
    if out is not None:
        _check_device("out", out, w)
        if out.shape != shape or out.dtype != x.dtype:
            raise InputError(f"out must be {shape} in {x.dtype}, not {out.shape} in {out.dtype}")

    if isinstance(w._data, Prepared):
        return gpu_matmul.matmul(x, w._data, w.scales[0], bias, out, shape, dtype, kernel)
    if kernel is not None:
        raise InputError(f"kernel={kernel!r} needs a GPU, but the weights are on the CPU: use w.to('cuda')")
    y = reference.matmul(x.reshape(-1, cols), w._data, w.type) * w.scales[0]
    out = np.empty(shape, x.dtype) if out is None else out
    out[...] = (y if bias is None else y + bias.astype(np.float64)).reshape(shape)
    return out


def dequantize(w: QuantizedTensor, dtype: object = "float32") -> Array:
    """The weights as a dense array of the same shape, on their device."""
    _check_tensor(w)
    wanted = find_dtype(dtype)
    if isinstance(w._data, Prepared):
        return w._data.dequantize(w._data.library, w.shape, wanted, w.scales)
    return _scaled(reference.dequantize(w._data, w.type, w.shape[-1]), w, wanted).reshape(w.shape)


def get_rows(w: QuantizedTensor, ids: Array, dtype: object = "float32") -> Array:
    """The dense rows that `ids` names: [...] to [..., cols].

    An id outside the matrix is an error on the CPU. The GPU, which does not synchronize, gives a row of NaN.
    """
    rows, cols = _matrix_shape(w)
    _check_device("ids", ids, w)
    wanted, shape = find_dtype(dtype), (*ids.shape, cols)
    if ids.dtype not in (np.int32, np.int64):
        raise InputError(f"ids must be int32 or int64, not {ids.dtype}: convert them with .astype()")
    if isinstance(w._data, Prepared):
        return w._data.dequantize(library_of(ids) or w._data.library, shape, wanted, w.scales, ids)
    if (outside := ids[(ids < 0) | (ids >= rows)]).size:
        raise InputError(f"ids must lie between 0 and {rows - 1}, but one is {outside[0]}")
    return _scaled(reference.get_rows(w._data, w.type, cols, ids.reshape(-1)), w, wanted).reshape(shape)
