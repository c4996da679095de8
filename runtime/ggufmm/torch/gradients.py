"""Gradients of a multiplication, from one dense matrix at a time."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ggufmm.checks import Weights
from ggufmm.gating import GatedTensor
from ggufmm.torch.eager import dense_matrix

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "silu": torch.ops.aten.silu_backward,
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_backward, approximate="tanh"),
}


def _product(x: Tensor, dense: Tensor, bias: Tensor | None) -> Tensor:
    y = (x @ dense.T).float()
    return y if bias is None else y + bias.flatten()


def _before_gating(grad: Tensor, y: Tensor, activation: str) -> Tensor:
    gate, up = y[..., 0::2], y[..., 1::2]
    halves = [_DERIVATIVES[activation](grad * up, gate), grad * ACTIVATIONS[activation](gate)]
    return torch.stack(halves, -1).flatten(-2).to(grad.dtype)


def of_matmul(grad: Tensor, x: Tensor | None, w: Weights, bias: Tensor | None) -> list[Tensor]:
    """Of x, and of the bias if there is one. Only gated weights need x."""
    dense = dense_matrix(w, 0, grad.dtype)
    if isinstance(w, GatedTensor):
        grad = _before_gating(grad, _product(x, dense, bias), w.activation)
    of_x = (grad @ dense).contiguous()
    return [of_x] if bias is None else [of_x, grad.reshape(-1, len(dense)).sum(0, dtype=bias.dtype).view(bias.shape)]


def of_matmul_id(
    grad: Tensor, x: Tensor, w: Weights, bias: Tensor | None, ids: Tensor, weights: Tensor | None
) -> list[Tensor]:
    """Of x, and of those of the bias and the routing weights that there are. It waits for the ids."""
    count, rows, cols = w.shape
    used, slot_ids = ids.shape[-1], ids.flatten()
    x_rows, grad_rows = x.reshape(-1, cols), grad.reshape(-1, rows)
    slots_per_x_row = 1 if x.shape[:-1] == ids.shape else used
    of_x, of_bias, of_weights = (
        None if given is None else given.new_zeros(given.shape, dtype=torch.float32) for given in (x, bias, weights)
    )
    assert of_x is not None
    for expert in slot_ids[(slot_ids >= 0) & (slot_ids < count)].unique().tolist():
        slots, dense = (slot_ids == expert).nonzero()[:, 0], dense_matrix(w, expert, grad.dtype)
        own_x, own_bias = x_rows[slots // slots_per_x_row], None if bias is None else bias[expert]
        own_grad = grad_rows[slots if weights is None else slots // used]
        if weights is not None and of_weights is not None:
            of_weights.view(-1)[slots] = (own_grad * _product(own_x, dense, own_bias)).sum(-1)
            own_grad = (own_grad * weights.flatten()[slots, None]).to(grad.dtype)
        if isinstance(w, GatedTensor):
            own_grad = _before_gating(own_grad, _product(own_x, dense, own_bias), w.activation)
        of_x.view(-1, cols).index_add_(0, slots // slots_per_x_row, (own_grad @ dense).float())
        if of_bias is not None:
            of_bias[expert] = own_grad.sum(0, dtype=torch.float32).view(of_bias.shape[1:])
    pairs = ((of_x, x), (of_bias, bias), (of_weights, weights))
    return [total.to(given.dtype) for total, given in pairs if total is not None and given is not None]
