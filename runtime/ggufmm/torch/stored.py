"""Weights as torch holds them: a tensor of bytes, and a string that describes it.

The tensor's shape tells its layout, so whatever copies it between devices cannot confuse the two. GGUF bytes are
[..., rows, bytes in a row], and the prepared layout is flat. In gated weights, packs of gate and up rows alternate.
"""

import functools
import json
from typing import NamedTuple

import numpy as np
import torch

from ggufmm import reference
from ggufmm.checks import Weights
from ggufmm.errors import InputError
from ggufmm.gating import GatedTensor
from ggufmm.prepared import Prepared, Scales
from ggufmm.tensor import QuantizedTensor, from_bytes
from ggufmm.torch.arrays import LIBRARY, GpuArray, to_numpy, to_tensor
from ggufmm.weight_types import WeightType, find_type

FORMAT = 1
"""Of descriptions and of the GGUF bytes that go with them. State dicts hold both."""


class Form(NamedTuple):
    """What a description says."""

    type: WeightType
    shape: tuple[int, ...]
    scales: Scales
    activation: str | None

    @property
    def stored_shape(self) -> tuple[int, ...]:
        *stack, rows, cols = (1, *self.shape) if len(self.shape) == 1 else self.shape
        return *stack, rows * (2 if self.activation else 1), cols

    @property
    def bytes_shape(self) -> tuple[int, ...]:
        return *self.stored_shape[:-1], self.type.row_bytes(self.shape[-1])

    def on_gpu(self, device: int) -> Prepared:
        return Prepared(LIBRARY, device, self.type, self.stored_shape, self.activation)

    def around(self, prepared: Prepared) -> Weights:
        gate, up = (QuantizedTensor(self.type, self.shape, prepared, scales) for scales in self.scales)
        return GatedTensor(gate, up, self.activation, prepared) if self.activation else gate


def describe(w: Weights) -> str:
    scales, activation = (w.scales, w.activation) if isinstance(w, GatedTensor) else ((w.scales, w.scales), None)
    return json.dumps(
        {"format": FORMAT, "type": w.type.name, "shape": w.shape, "scales": scales, "activation": activation}
    )


@functools.lru_cache(maxsize=4096)
def form_of(description: str) -> Form:
    fields = json.loads(description)
    if fields.get("format") != FORMAT:
        raise InputError(f"these weights were saved in format {fields.get('format')}, and this ggufmm reads {FORMAT}")
    form = Form(find_type(fields["type"]), tuple(fields["shape"]), tuple(fields["scales"]), fields["activation"])
    form.type.check_shape(form.shape)
    return form


def data_of(w: Weights) -> torch.Tensor:
    """In the weights' own memory, unless they are gated and on the host."""
    if isinstance(w._data, Prepared):
        return to_tensor(w._data.storage)
    raw = w._data
    if isinstance(raw, tuple):
        raw = np.stack([reference.packs_of(half.to_bytes(), w.type, w.shape[-1]) for half in raw], 1)
    return to_tensor(np.ascontiguousarray(raw)).view(form_of(describe(w)).bytes_shape)


def check_gguf_bytes(data: torch.Tensor, form: Form) -> None:
    if (data.dtype, data.shape) != (torch.uint8, form.bytes_shape):
        raise InputError(
            f"{form.type} weights of shape {form.shape} are {form.bytes_shape} in uint8, "
            f"not {tuple(data.shape)} in {data.dtype}"
        )


def _prepare(data: torch.Tensor, form: Form) -> Prepared:
    check_gguf_bytes(data, form)
    return form.on_gpu(LIBRARY.index_of(data)).fill(GpuArray(data), form.scales)


def ready_to_run(data: torch.Tensor, description: str) -> torch.Tensor:
    """In the prepared layout, if it is on a GPU."""
    return to_tensor(_prepare(data, form_of(description)).storage) if data.ndim > 1 and LIBRARY.holds(data) else data


@functools.lru_cache(maxsize=4096)
def _weights_at(description: str, device: int, pointer: int, size: int, dtype: torch.dtype, stride: int) -> Weights:
    """They own no memory, so the cache keeps none alive."""
    form = form_of(description)
    prepared = form.on_gpu(device)
    if (size, dtype, stride, pointer % 16) != (prepared.storage_bytes(form.scales), torch.uint8, 1, 0):
        raise InputError(f"these {size} values of {dtype} are not the prepared {form.type} weights {form.shape}")
    return form.around(prepared.point_at(pointer, size))


def _prepared_weights(data: torch.Tensor, description: str) -> Weights:
    device = LIBRARY.index_of(data)
    return _weights_at(description, device, data.data_ptr(), data.numel(), data.dtype, data.stride(0))


def gguf_bytes(data: torch.Tensor, description: str) -> torch.Tensor:
    """On the CPU. Only a GPU can undo the prepared layout, so offloaded weights visit one."""
    if data.ndim > 1:
        return data if data.is_meta else data.cpu()
    on_gpu = data if LIBRARY.holds(data) else data.to(LIBRARY.device)
    prepared = _prepared_weights(on_gpu, description)._data
    assert isinstance(prepared, Prepared)
    return to_tensor(prepared.restore()).view(form_of(description).bytes_shape).cpu()


def weights_of(data: torch.Tensor, description: str) -> Weights:
    """Valid for as long as `data` lives."""
    if LIBRARY.holds(data):
        if data.ndim == 1:
            return _prepared_weights(data, description)
        return form_of(description).around(_prepare(data, form_of(description)))
    return host_weights(gguf_bytes(data, description), description)


def host_weights(data: torch.Tensor, description: str) -> Weights:
    """From GGUF bytes on the CPU."""
    form = form_of(description)
    check_gguf_bytes(data, form)
    if not form.activation:
        return from_bytes(to_numpy(data), form.type, form.shape, form.scales[0])
    packs = reference.packs_of(to_numpy(data), form.type, form.shape[-1])
    gate, up = (from_bytes(packs[i::2], form.type, form.shape, form.scales[i]) for i in range(2))
    return GatedTensor(gate, up, form.activation)
