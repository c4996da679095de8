"""PyTorch layers whose weights stay quantized."""

from ggufmm.torch.layers import Embedding, Experts, Linear
from ggufmm.torch.parallel import ColumnParallelLinear, RowParallelLinear
from ggufmm.torch.quantizing import quantize_linears

__all__ = ["ColumnParallelLinear", "Embedding", "Experts", "Linear", "RowParallelLinear", "quantize_linears"]
