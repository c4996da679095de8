"""PyTorch layers whose weights stay quantized."""

from ggufmm.torch.layers import Embedding, Experts, Linear

__all__ = ["Embedding", "Experts", "Linear"]
