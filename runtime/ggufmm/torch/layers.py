"""The layers that users build models from."""

from collections.abc import Callable
from typing import Self, cast

import torch
from torch import Tensor, nn

from ggufmm import checks
from ggufmm.checks import Weights
from ggufmm.errors import InputError
from ggufmm.gating import check_activation, gated
from ggufmm.tensor import QuantizedTensor, check_tensor
from ggufmm.torch import custom_ops, eager, stored
from ggufmm.torch.arrays import numpy_dtype
from ggufmm.torch.functions import is_watched
from ggufmm.torch.gradients import ACTIVATIONS
from ggufmm.torch.module import Device, QuantizedModule


class Linear(QuantizedModule, nn.Linear):
    """`x @ w.T + bias`, on `device` or else where `w` is. It is an `nn.Linear` so that adapter libraries find it."""

    def __init__(self, w: Weights, bias: Tensor | None = None, device: Device = None) -> None:
        shape = checks.weights_shape("w", w, 2)
        super().__init__(w, bias, device)
        self.out_features, self.in_features = shape

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(x)


class Embedding(QuantizedModule, nn.Embedding):
    """Looks up rows of `w`, in `dtype`. Casts such as `.half()` change that dtype."""

    padding_idx = max_norm = None

    def __init__(self, w: QuantizedTensor, dtype: torch.dtype = torch.float32, device: Device = None) -> None:
        check_tensor("w", w)
        shape = checks.weights_shape("w", w, 2)
        numpy_dtype(dtype)
        super().__init__(w, None, device)
        self.num_embeddings, self.embedding_dim = shape
        self.dtype = dtype

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.dtype = fn(self.weight.new_empty(0, dtype=self.dtype)).dtype
        return super()._apply(fn, recurse)

    def forward(self, ids: Tensor) -> Tensor:
        if is_watched(ids, self.weight):
            return custom_ops.dequantize(self.weight, self.description, ids, self.dtype)
        w = stored.weights_of(self.weight, self.description)
        return eager.dequantize(cast("QuantizedTensor", w), ids, self.dtype)


class Stack(QuantizedModule):
    """One projection of every expert."""

    def __init__(self, w: Weights, device: Device) -> None:
        super().__init__(w, None, device)

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        return self.multiply(x, ids, weights)


class Experts(nn.Module):
    """A feed-forward block of experts, as `expert_block` computes it. `gate` and `up` may differ in type."""

    def __init__(
        self,
        gate: QuantizedTensor,
        up: QuantizedTensor,
        down: QuantizedTensor,
        activation: str = "silu",
        device: Device = None,
    ) -> None:
        super().__init__()
        check_activation(activation)
        if checks.weights_shape("gate", gate, 3) != checks.weights_shape("up", up, 3):
            raise InputError(f"gate and up must have one shape, not {gate.shape} and {up.shape}")
        checks.check_down(gate, down)
        self.activation, self.is_fused = activation, gate.type is up.type
        if self.is_fused:
            self.gate_up = Stack(gated(gate, up, activation), device)
        else:
            self.gate, self.up = Stack(gate, device), Stack(up, device)
        self.down = Stack(down, device)

    def forward(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """x [..., cols], and each token's experts and their routing weights, both [..., k]."""
        if self.is_fused:
            return self.down(self.gate_up(x, ids), ids, weights)
        return self.down(ACTIVATIONS[self.activation](self.gate(x, ids)) * self.up(x, ids), ids, weights)
