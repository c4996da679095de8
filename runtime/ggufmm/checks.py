"""Checks of the arguments that several operations take."""

import numpy as np

from ggufmm.arrays import Array, device_name
from ggufmm.dtypes import F32, Dtype, find_dtype
from ggufmm.errors import InputError
from ggufmm.gating import GatedTensor
from ggufmm.tensor import QuantizedTensor, check_tensor

Weights = QuantizedTensor | GatedTensor
_LAYOUTS = {2: "a matrix [rows, cols]", 3: "a stack of experts [experts, rows, cols]"}


def weights_shape(name: str, w: Weights, axes: int) -> tuple[int, ...]:
    if not isinstance(w, GatedTensor):
        check_tensor(name, w)
    if len(w.shape) != axes:
        raise InputError(f"{name} must be {_LAYOUTS[axes]}, but its shape is {w.shape}")
    return w.shape


def check_device(name: str, array: Array, w: Weights) -> None:
    if (device := device_name(array)) != w.device:
        raise InputError(
            f"{name} is on {device} but the weights are on {w.device}: move one, with w.to({device!r}), "
            "cupy.asarray, cupy.asnumpy or torch's .to()"
        )


def dtype_of_x(x: Array, w: Weights) -> Dtype:
    check_device("x", x, w)
    dtype = find_dtype(x.dtype, "x")
    if x.shape[-1:] != w.shape[-1:]:
        raise InputError(f"x must have shape [..., {w.shape[-1]}] to meet weights of shape {w.shape}, not {x.shape}")
    return dtype


def check_floats(name: str, array: Array, shape: tuple[int, ...], dtype: Dtype, w: Weights) -> None:
    check_device(name, array, w)
    if array.shape != shape or find_dtype(array.dtype, name) not in (dtype, F32):
        raise InputError(f"{name} must be {shape} in x's dtype or float32, not {array.shape} in {array.dtype}")


def bias_shape(w: Weights) -> tuple[int, ...]:
    return (*w.shape[:-1], 2) if isinstance(w, GatedTensor) else w.shape[:-1]


def check_bias(bias: Array, dtype: Dtype, w: Weights) -> None:
    check_floats("bias", bias, bias_shape(w), dtype, w)


def check_down(gate_up: Weights, down: QuantizedTensor) -> None:
    count, hidden, _ = weights_shape("gate_up", gate_up, 3)
    if weights_shape("down", down, 3)[::2] != (count, hidden):
        raise InputError(f"down must have shape [{count}, rows, {hidden}] to follow gate_up, not {down.shape}")


def check_out(out: Array, shape: tuple[int, ...], x: Array, w: Weights) -> None:
    check_device("out", out, w)
    if out.shape != shape or out.dtype != x.dtype:
        raise InputError(f"out must be {shape} in {x.dtype}, not {out.shape} in {out.dtype}")


def check_ids(ids: Array, w: Weights) -> None:
    check_device("ids", ids, w)
    if ids.dtype not in (np.int32, np.int64):
        raise InputError(f"ids must be int32 or int64, not {ids.dtype}: convert them with .astype() or .to()")
