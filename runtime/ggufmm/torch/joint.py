"""Runs a module's projections of one input as one launch, and leaves its code and their names as they are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ggufmm.sharding import join_rows
from ggufmm.tensor import QuantizedTensor
from ggufmm.torch.mixins import mix_in
from ggufmm.torch.module import Device, QuantizedModule


class _Recent:
    """The last input and its results. They are kept only during the parent's call, in which the input is constant."""

    is_kept = False
    entry: tuple[Tensor, tuple[Tensor, ...]] | None = None


class Joint(QuantizedModule):
    def __init__(self, matrices: list[QuantizedTensor], bias: Tensor | None, device: Device) -> None:
        super().__init__(join_rows(matrices), bias, device)
        self.sizes, self.recent = [w.shape[0] for w in matrices], _Recent()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.multiply(x).split_with_sizes(self.sizes, -1))


class Projection(nn.Linear):
    """Some rows of a `Joint`. An adapter can wrap it like any other linear layer."""

    joint: Joint

    def __init__(self, joint: Joint, index: int, cols: int) -> None:
        nn.Module.__init__(self)
        object.__setattr__(self, "joint", joint)  # not as a child, since the parent has it
        self.index, self.in_features, self.out_features = index, cols, joint.sizes[index]

    @property
    def weight(self) -> Tensor:
        return self.joint.weight

    @property
    def bias(self) -> Tensor | None:
        return None if self.joint.bias is None else self.joint.bias.split(self.joint.sizes)[self.index]

    def forward(self, x: Tensor) -> Tensor:
        recent = self.joint.recent
        entry = recent.entry  # read once, as another thread may replace it
        if entry is None or entry[0] is not x:
            entry = x, self.joint(x)
        if recent.is_kept:
            recent.entry = entry if self.index + 1 < len(entry[1]) else None  # the last frees it
        return entry[1][self.index]


class _Parent(nn.Module):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        recent = self.joint.recent
        recent.is_kept = True
        try:
            return super().forward(*args, **kwargs)
        finally:
            recent.is_kept, recent.entry = False, None


def can_join(first: tuple[QuantizedTensor, Tensor | None], second: tuple[QuantizedTensor, Tensor | None]) -> bool:
    traits = [(w.type, w.shape[1], w.scales, bias is None) for w, bias in (first, second)]
    return traits[0] == traits[1]


def join(parent: nn.Module, layers: Mapping[str, tuple[QuantizedTensor, Tensor | None]], device: Device) -> None:
    """Give `parent` these layers, by name, in the order in which it calls them."""
    matrices, biases = zip(*layers.values(), strict=True)
    parent.joint = Joint(list(matrices), None if biases[0] is None else torch.cat(biases), device)
    for index, name in enumerate(layers):
        setattr(parent, name, Projection(parent.joint, index, matrices[0].shape[1]))
    mix_in(parent, _Parent)
