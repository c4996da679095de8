"""Quantizes a PyTorch model's linear layers in place."""

from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

from torch import nn
from tqdm.auto import tqdm

from ggufmm.errors import InputError
from ggufmm.quantizing.recipe import nearest_possible
from ggufmm.quantizing.tensors import find_target, quantize_named
from ggufmm.torch.layers import Linear
from ggufmm.weight_types import TypeLike, WeightType

_ROUTERS = ("gate", "router", "shared_expert_gate")
_READ_THEIR_LAYERS_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


class Quantization(NamedTuple):
    types: dict[str, WeightType]
    """Of each layer that was quantized."""
    reasons: dict[str, str]
    """Why a layer has another type than was asked for, or is as it was."""


def _reason_to_leave(model: nn.Module, names: list[str], owners: set[nn.Module], skip: Collection[str]) -> str | None:
    layer, places = model.get_submodule(names[0]), [name.rpartition(".") for name in names]
    if any(fnmatchcase(name, pattern) for name in names for pattern in skip):
        return "it is skipped"
    if any(child in _ROUTERS for _, _, child in places):
        return "it is named like a router"
    if any(isinstance(model.get_submodule(parent), _READ_THEIR_LAYERS_WEIGHTS) for parent, _, _ in places):
        return "its parent reads its weight"
    if type(layer) is not nn.Linear or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return "it has hooks or a class of its own"
    return "its weight is tied to another module's" if len(owners) > 1 else None


def quantize_linears(
    model: nn.Module, type: TypeLike, *, skip: Collection[str] = (), progress: bool = True
) -> Quantization:
    """Replace the model's `nn.Linear` layers with quantized ones, on the devices where they are.

    `skip` holds names of layers to leave, which may have wildcards. After an error, the model is as it was.
    """
    wanted, skip = find_target(type), [skip] if isinstance(skip, str) else skip
    if not isinstance(model, nn.Module) or isinstance(model, nn.Linear):
        raise InputError("quantize_linears takes a module that holds layers: for one, use Linear(ggufmm.quantize(...))")
    names_of, owners_of = defaultdict(list), defaultdict(set)
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, nn.Linear):
            names_of[module].append(name)
        for parameter in module.parameters(recurse=False):
            owners_of[parameter].add(module)

    report = Quantization({}, {})
    replacements: dict[str, nn.Module] = {}
    for layer, names in tqdm(names_of.items(), desc="Quantizing", unit="layer", disable=not progress):
        reason = _reason_to_leave(model, names, owners_of[layer.weight], skip)
        chosen, reason = (None, reason) if reason else nearest_possible(wanted, *layer.weight.shape)
        if chosen:
            quantized = Linear(quantize_named(f"{names[0]}.weight", layer.weight, chosen), layer.bias)
            replacements |= dict.fromkeys(names, quantized.train(layer.training))
            report.types[names[0]] = chosen
        if reason:
            report.reasons[names[0]] = reason
    for name, replacement in replacements.items():
        model.set_submodule(name, replacement)
    return report
