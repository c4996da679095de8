"""What default dispatch is compared with: other ways to multiply, in the same model and by the same values."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from ggufmm.errors import InputError
from ggufmm.torch import Embedding, Experts, custom_ops
from ggufmm.torch.mixins import mix_in
from ggufmm.torch.module import QuantizedModule


class _DequantBlas(nn.Module):
    def multiply(self, x: Tensor) -> Tensor:
        return custom_ops.matmul(x, self.weight, self.description, self.bias, "dequant_blas")


class _Dense(nn.Module):
    def multiply(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.dense, self.bias)


def check_comparable(model: nn.Module) -> None:
    if any(isinstance(module, Experts) for module in model.modules()):
        raise InputError("a model with experts has no rivals, as dequant_blas cannot route: leave out --compare")


def install_each(model: nn.Module, dtype: torch.dtype) -> Iterator[str]:
    """Gives each rival's name while the model has it."""
    layers = [m for m in model.modules() if isinstance(m, QuantizedModule) and not isinstance(m, Embedding)]
    for layer in layers:
        mix_in(layer, _DequantBlas)
    yield "dequant_blas"
    for layer in layers:
        layer.register_buffer("dense", custom_ops.dequantize(layer.weight, layer.description, None, dtype), False)
        mix_in(layer, _Dense)
    yield "dense"
