"""The operations as torch's custom ops. Each takes weights as `stored` has them: `data` and a `description`."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.library import register_autograd, register_fake

from ggufmm.errors import InputError
from ggufmm.tensor import QuantizedTensor
from ggufmm.torch import eager, gradients, shortcut
from ggufmm.torch.stored import form_of, weights_of


def _op(*tags: torch.Tag) -> Callable[[Callable[..., object]], Any]:
    """As `torch.library.custom_op`, whose wrappers would add a third to the host time of a call."""

    def define(function: Callable[..., object]) -> Any:
        name, schema = f"ggufmm::{function.__name__}", torch.library.infer_schema(function, mutates_args=())
        torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
        torch.library.impl(name, "default", function)
        return getattr(torch.ops.ggufmm, function.__name__).default

    return define


def _check_devices(data: Tensor, *tensors: Tensor | None) -> None:
    """One meta tensor among real ones selects the fake, whose result would pass for a real one."""
    if others := {str(tensor.device) for tensor in tensors if tensor is not None} - {str(data.device)}:
        raise InputError(f"the weights are on {data.device}, but an input is on {others.pop()}")


def _like(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors if tensor is not None]


@_op()
def matmul(x: Tensor, data: Tensor, description: str, bias: Tensor | None, kernel: str | None) -> Tensor:
    return shortcut.multiply(x, weights_of(data, description), bias, None, None, kernel)


@register_fake(matmul)
def _fake_matmul(x: Tensor, data: Tensor, description: str, bias: Tensor | None, kernel: str | None) -> Tensor:
    _check_devices(data, x, bias)
    return x.new_empty((*x.shape[:-1], form_of(description).shape[0]))


# An op of its own, or the compiler might dequantize in the forward pass and keep every layer's dense weights.
@_op()
def matmul_backward(
    grad: Tensor, x: Tensor | None, data: Tensor, description: str, bias: Tensor | None
) -> list[Tensor]:
    with torch.autocast(grad.device.type, enabled=False):
        return gradients.of_matmul(grad, x, weights_of(data, description), bias)


@register_fake(matmul_backward)
def _fake_matmul_backward(
    grad: Tensor, x: Tensor | None, data: Tensor, description: str, bias: Tensor | None
) -> list[Tensor]:
    return [grad.new_empty((*grad.shape[:-1], form_of(description).shape[-1])), *_like(bias)]


def _save_matmul(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, data, ctx.description, bias, _ = inputs
    ctx.save_for_backward(x if form_of(ctx.description).activation else None, data, bias)


def _differentiate_matmul(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, data, bias = ctx.saved_tensors
    found = matmul_backward(grad, x, data, ctx.description, bias)
    return found[0], None, None, None if bias is None else found[1], None


register_autograd(matmul, _differentiate_matmul, setup_context=_save_matmul)


@_op()
def matmul_id(
    x: Tensor,
    data: Tensor,
    description: str,
    bias: Tensor | None,
    ids: Tensor,
    weights: Tensor | None,
    kernel: str | None,
) -> Tensor:
    return shortcut.multiply(x, weights_of(data, description), bias, ids, weights, kernel)


@register_fake(matmul_id)
def _fake_matmul_id(
    x: Tensor,
    data: Tensor,
    description: str,
    bias: Tensor | None,
    ids: Tensor,
    weights: Tensor | None,
    kernel: str | None,
) -> Tensor:
    _check_devices(data, x, bias, ids, weights)
    return x.new_empty((*(ids.shape if weights is None else ids.shape[:-1]), form_of(description).shape[1]))


@_op(torch.Tag.cudagraph_unsafe)
def matmul_id_backward(
    grad: Tensor, x: Tensor, data: Tensor, description: str, bias: Tensor | None, ids: Tensor, weights: Tensor | None
) -> list[Tensor]:
    with torch.autocast(grad.device.type, enabled=False):
        return gradients.of_matmul_id(grad, x, weights_of(data, description), bias, ids, weights)


@register_fake(matmul_id_backward)
def _fake_matmul_id_backward(
    grad: Tensor, x: Tensor, data: Tensor, description: str, bias: Tensor | None, ids: Tensor, weights: Tensor | None
) -> list[Tensor]:
    return _like(x, bias, weights)


def _save_matmul_id(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, data, ctx.description, bias, ids, weights, _ = inputs
    ctx.save_for_backward(x, data, bias, ids, weights)


def _differentiate_matmul_id(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, data, bias, ids, weights = ctx.saved_tensors
    found = matmul_id_backward(grad, x, data, ctx.description, bias, ids, weights)
    return found[0], None, None, None if bias is None else found[1], None, None if weights is None else found[-1], None


register_autograd(matmul_id, _differentiate_matmul_id, setup_context=_save_matmul_id)


# Even with gradients off, an op that has a derivative passes through Python twice, which takes half as long again.
@_op()
def matmul_no_grad(
    x: Tensor,
    data: Tensor,
    description: str,
    bias: Tensor | None,
    ids: Tensor | None,
    weights: Tensor | None,
    kernel: str | None,
) -> Tensor:
    return shortcut.multiply(x, weights_of(data, description), bias, ids, weights, kernel)


@register_fake(matmul_no_grad)
def _fake_matmul_no_grad(
    x: Tensor, data: Tensor, description: str, bias: Tensor | None, ids: Tensor | None, *rest: Any
) -> Tensor:
    if ids is None:
        return _fake_matmul(x, data, description, bias, None)
    return _fake_matmul_id(x, data, description, bias, ids, *rest)


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Called and not traced, as torch 2.11 traces it to True even when it only compiles."""
    return bool(torch.compiler.is_exporting())


def multiply(
    x: Tensor,
    data: Tensor,
    description: str,
    bias: Tensor | None,
    ids: Tensor | None,
    weights: Tensor | None,
    kernel: str | None,
) -> Tensor:
    """`matmul_id`, or `matmul` if there are no ids."""
    # Compiled code is guarded on the grad mode. Any other trace may be run with gradients later.
    if torch.compiler.is_dynamo_compiling() and not _is_exporting() and not torch.is_grad_enabled():
        return matmul_no_grad(x, data, description, bias, ids, weights, kernel)
    if ids is None:
        return matmul(x, data, description, bias, kernel)
    return matmul_id(x, data, description, bias, ids, weights, kernel)


@_op()
def dequantize(data: Tensor, description: str, ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    return eager.dequantize(cast("QuantizedTensor", weights_of(data, description)), ids, dtype)


@register_fake(dequantize)
def _fake_dequantize(data: Tensor, description: str, ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    _check_devices(data, ids)
    shape = form_of(description).shape
    return data.new_empty(shape if ids is None else (*ids.shape, shape[-1]), dtype=dtype)
