"""Speeds up a model that diffusers loaded from a GGUF file."""

import warnings
from typing import NamedTuple

from diffusers.quantizers.gguf.utils import GGUFLinear, dequantize_gguf_tensor
from torch import nn

from ggufmm.errors import InputError
from ggufmm.tensor import from_bytes
from ggufmm.torch import Linear
from ggufmm.weight_types import TYPES


class Conversion(NamedTuple):
    converted: list[str]
    left: dict[str, str]
    """Why each of the other `GGUFLinear` layers is as it was."""


def _obstacle(layer: GGUFLinear) -> str | None:
    name = layer.weight.quant_type.name if hasattr(layer.weight, "quant_type") else str(layer.weight.dtype)
    if not (kind := TYPES.get(name)):
        return f"its type is {name}"
    rows, cols = layer.out_features, layer.in_features
    if cols % kind.block_size or layer.weight.shape != (rows, kind.row_bytes(cols)):
        return f"its {name} blocks straddle its rows of {cols}"
    return None


def _converted(layer: GGUFLinear) -> Linear:
    w = from_bytes(layer.weight.as_tensor(), layer.weight.quant_type.name, (layer.out_features, layer.in_features))
    bias = None if layer.bias is None else dequantize_gguf_tensor(layer.bias).to(layer.compute_dtype)
    converted = Linear(w, bias)
    converted.train(layer.training)
    return converted


def _offloads_layers(module: nn.Module) -> bool:
    """Such hooks hold on to the old layers' weights, and would not move the new ones."""
    if isinstance(module, GGUFLinear) and hasattr(module, "_hf_hook"):
        return True
    return hasattr(module, "_diffusers_hook") and module._diffusers_hook.get_hook("group_offloading") is not None


def convert(model: nn.Module) -> Conversion:
    """Replace the model's `GGUFLinear` layers with ggufmm's, in place, on the devices where they are."""
    if not isinstance(model, nn.Module):
        raise InputError(f"convert takes a model, such as pipeline.transformer, not a {type(model).__name__}")
    obstacles = {name: _obstacle(layer) for name, layer in model.named_modules() if isinstance(layer, GGUFLinear)}
    if not obstacles:
        raise InputError(
            "the model has no GGUFLinear layers: load it with diffusers' GGUFQuantizationConfig, and convert it once"
        )
    if any(map(_offloads_layers, model.modules())):
        raise InputError("the model's layers have offloading hooks: convert it first, and enable offloading afterwards")
    left = {name: obstacle for name, obstacle in obstacles.items() if obstacle}
    converted = [name for name in obstacles if name not in left]
    for name in converted:
        model.set_submodule(name, _converted(model.get_submodule(name)))
    if left:
        name, obstacle = next(iter(left.items()))
        warnings.warn(
            f"{len(left)} of {len(obstacles)} layers were left as they were, such as {name}: {obstacle}", stacklevel=2
        )
    return Conversion(converted, left)
