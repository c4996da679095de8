"""Llama's q and k rows. A GGUF file has RoPE's pairs side by side, and transformers has them half a head apart."""

from typing import Any

from torch import Tensor, nn

from ggufmm.tensor import QuantizedTensor, from_bytes
from ggufmm.torch.mixins import mix_in


def pairs_apart(tensor: Any, head_dim: int) -> Any:
    """Reorders the first axis of a NumPy array, or of weights whose rows are not in packs."""
    if isinstance(tensor, QuantizedTensor):
        raw = pairs_apart(tensor.to_bytes().reshape(tensor.shape[0], -1), head_dim)
        return from_bytes(raw, tensor.type, tensor.shape, tensor.scales)
    return tensor.reshape(-1, head_dim // 2, 2, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


class _PairsApart(nn.Module):
    head_dim: int

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).unflatten(-1, (-1, self.head_dim // 2, 2)).transpose(-1, -2).flatten(-3)


def reorder_result(layer: nn.Module, head_dim: int) -> None:
    """For weights in packs, whose rows share bytes."""
    layer.head_dim = head_dim
    mix_in(layer, _PairsApart)
