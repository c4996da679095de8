"""The usual call, with its checks made once for each set of shapes. Decoding is bound by host time."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from ggufmm import experts, gpu_matmul, ops
from ggufmm.checks import Weights
from ggufmm.families.base import Variant
from ggufmm.prepared import Prepared
from ggufmm.torch.arrays import LIBRARY, to_array, to_tensor


@dataclass
class _Call:
    """It gets a launcher once the general path has accepted it."""

    launch: gpu_matmul.BoundMatmul | None = None
    scratch_bytes: int = 0
    shape: tuple[int, ...] = ()


@functools.lru_cache(maxsize=4096)
def _call_with(*signature: object) -> _Call:
    return _Call()


def _usual_call(w: Weights, tensors: tuple[Tensor | None, ...]) -> _Call | None:
    """None unless all is contiguous and the weights are on the current GPU."""
    if not isinstance(w._data, Prepared) or w._data.device != LIBRARY.current_device():
        return None
    forms = []
    for index, tensor in enumerate(tensors):
        if tensor is not None:
            if not tensor.is_contiguous():
                return None
            forms.append((index, tensor.shape, tensor.dtype, tensor.device))
    return _call_with(w._data.form, w.shape, LIBRARY.gpu(w._data.device), *forms)


def multiply(
    x: Tensor,
    w: Weights,
    bias: Tensor | None,
    ids: Tensor | None,
    weights: Tensor | None,
    kernel: str | Variant | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`matmul_id`, or `matmul` if there are no ids, unseen by autograd and by tracers."""
    call = _usual_call(w, (x, bias, ids, weights)) if kernel is None and out is None and LIBRARY.holds(x) else None
    if call and call.launch and (pointer := x.data_ptr()) % gpu_matmul.VECTOR_BYTES == 0:
        y = x.new_empty(call.shape)
        scratch = x.new_empty(call.scratch_bytes, dtype=torch.uint8) if call.scratch_bytes else None
        call.launch(
            LIBRARY.stream(),
            w._data,
            pointer,
            y.data_ptr(),
            0 if scratch is None else scratch.data_ptr(),
            0 if bias is None else bias.data_ptr(),
            0 if ids is None else ids.data_ptr(),
            0 if weights is None else weights.data_ptr(),
        )
        return y
    if ids is None:
        y = to_tensor(ops.matmul(to_array(x), w, to_array(bias), to_array(out), kernel))
    else:
        arguments = (to_array(x), w, to_array(ids), to_array(bias), to_array(out), kernel)
        y = to_tensor(experts.matmul_id(*arguments, weights=to_array(weights)))
    if call and y.numel() and isinstance(w._data, Prepared) and x.shape[-1] == w._data.cols:
        arrays = map(to_array, (x, bias, ids, weights))
        launch, call.scratch_bytes = gpu_matmul.bind(LIBRARY.gpu(w._data.device), None, w._data, *arrays)
        call.shape, call.launch = y.shape, launch  # the launcher last, as another thread may be looking
    return y
