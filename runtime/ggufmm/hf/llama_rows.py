"""Llama's q and k rows. A GGUF file has RoPE's pairs side by side, and transformers has them half a head apart."""

from typing import Any

from torch import Tensor, nn

from ggufmm.tensor import QuantizedTensor, from_bytes


def pairs_apart(tensor: Any, head_dim: int) -> Any:
    """Reorders the first axis of a NumPy array, or of weights whose rows are not in packs."""
    if isinstance(tensor, QuantizedTensor):
        raw = pairs_apart(tensor.to_bytes().reshape(tensor.shape[0], -1), head_dim)
        return from_bytes(raw, tensor.type, tensor.shape, tensor.scales)
    return tensor.reshape(-1, head_dim // 2, 2, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


def reorder_result(head_dim: int, layer: nn.Module, args: Any, y: Tensor) -> Tensor:
    """A forward hook for weights in packs, whose rows share bytes."""
    return y.unflatten(-1, (-1, head_dim // 2, 2)).transpose(-1, -2).flatten(-3)
