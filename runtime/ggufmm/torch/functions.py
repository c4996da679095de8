"""The public operations on torch tensors: through the custom ops if anything watches, or else directly.

Torch's dispatcher would add more host time to a one-token matmul than launching it takes.
"""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from ggufmm import checks
from ggufmm.checks import Weights
from ggufmm.errors import InputError
from ggufmm.families.base import Variant
from ggufmm.prepared import Prepared
from ggufmm.tensor import BaseWeights, QuantizedTensor
from ggufmm.torch import custom_ops, eager, shortcut, stored
from ggufmm.torch.arrays import torch_dtype

_PLAIN = (Tensor, torch.nn.Parameter)
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_watched(*tensors: Tensor | None) -> bool:
    """Whether autograd, a tracer, a transform, a mode or a subclass has to see an operation on these."""
    watched = (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
    )
    for tensor in tensors:
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise InputError(f"torch tensors cannot be mixed with a {type(tensor).__name__}: convert it to one")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
            raise InputError("torch's custom ops would drop a forward-mode tangent: differentiate with backward")
        watched = (
            watched
            or type(tensor) not in _PLAIN
            or (tensor.requires_grad and torch.is_grad_enabled())
            or tensor.is_meta
            or tensor.is_neg()
        )
    return bool(watched)


def _share(w: Weights) -> None:
    if w._for_torch is None:
        with _disable_current_modes(), torch.inference_mode(False):  # it outlasts them, so it must be a plain tensor
            w._for_torch = stored.data_of(w), stored.describe(w)


@torch.compiler.assume_constant_result
def _share_all() -> None:
    for w in list(BaseWeights.alive):
        # Weights that only point at a tensor's memory never reach a public function.
        if hasattr(w, "_data") and (not isinstance(w._data, Prepared) or hasattr(w._data, "storage")):
            _share(w)


def _stored(w: Weights) -> tuple[Tensor, str]:
    """Its data and its description."""
    if torch.compiler.is_compiling():
        _share_all()
    else:
        _share(w)
    assert w._for_torch is not None
    return w._for_torch


def _family(kernel: str | Variant | None) -> str | None:
    if isinstance(kernel, Variant):
        raise InputError(f"under autograd or tracing, kernel must be a family's name, such as {kernel.family!r}")
    return kernel


def _deliver(y: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return y
    if (out.shape, out.dtype, out.device) != (y.shape, y.dtype, y.device):
        raise InputError(f"out must be {tuple(y.shape)} in {y.dtype} on {y.device}")
    return out.copy_(y)


def _written(y: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return y
    torch.autograd.graph.increment_version(out)  # autograd may have saved its old values
    return out


def matmul(x: Tensor, w: Weights, bias: Tensor | None, out: Tensor | None, kernel: str | Variant | None) -> Tensor:
    checks.weights_shape("w", w, 2)
    if not is_watched(x, bias, out):
        return _written(shortcut.multiply(x, w, bias, None, None, kernel, out), out)
    return _deliver(custom_ops.multiply(x, *_stored(w), bias, None, None, _family(kernel)), out)


def matmul_id(
    x: Tensor,
    experts: Weights,
    ids: Tensor,
    bias: Tensor | None,
    out: Tensor | None,
    kernel: str | Variant | None,
    weights: Tensor | None,
) -> Tensor:
    checks.weights_shape("experts", experts, 3)
    if not is_watched(x, ids, bias, out, weights):
        return _written(shortcut.multiply(x, experts, bias, ids, weights, kernel, out), out)
    return _deliver(custom_ops.multiply(x, *_stored(experts), bias, ids, weights, _family(kernel)), out)


def dequantize(w: QuantizedTensor, ids: Tensor | None, dtype: object) -> Tensor:
    if is_watched(ids):
        return custom_ops.dequantize(*_stored(w), ids, torch_dtype(dtype))
    return eager.dequantize(w, ids, torch_dtype(dtype))
