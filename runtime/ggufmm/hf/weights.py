"""Builds a model on the meta device, and fills it one tensor at a time."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

import ggufmm
from ggufmm.hf import llama_rows
from ggufmm.tensor import QuantizedTensor
from ggufmm.torch import Embedding, Experts, Linear, joint
from ggufmm.torch.arrays import to_tensor

_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class Source(Protocol):
    """Host tensors for a model's modules, as `hf.tensors` finds them in a file."""

    architecture: str

    def take(self, name: str, shape: tuple[int, ...]) -> Any: ...
    def weight(self, module: str, shape: tuple[int, ...]) -> Any: ...
    def bias(self, module: str, size: int) -> Any: ...


def build_model(config: PreTrainedConfig, tensors: Source, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    """In eval mode."""
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ggufmm.GpuError("torch finds no GPU: check that the driver works, and that torch is a CUDA build")
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    _Filler(model, tensors, device, dtype).fill()
    return model.eval()


class _Filler:
    def __init__(self, model: PreTrainedModel, tensors: Source, device: torch.device, dtype: torch.dtype) -> None:
        self._model, self._tensors, self._device, self._dtype = model, tensors, device, dtype

    def fill(self) -> None:
        model = self._model
        self._fill_embeddings()
        self._fill_rope()
        for name, module in list(model.model.named_modules(prefix="model")):
            for group in _SAME_INPUT:
                if all(hasattr(module, child) for child in group):
                    self._fill_linears([f"{name}.{child}" for child in group])
            if not any(p.is_meta for p in module.parameters(recurse=False)) or model.get_submodule(name) is not module:
                continue  # it has no weights of its own, or they came with those of its group
            if isinstance(module, nn.Linear):
                self._fill_linears([name])
            elif name.endswith(".experts"):
                self._fill_experts(name, module)
            else:
                module.weight = self._parameter(self._tensors.weight(name, tuple(module.weight.shape)))

    def _dense(self, tensor: Any) -> Tensor:
        """Cast on the host. Only a router or a norm can come here quantized, and those are small."""
        values = ggufmm.dequantize(tensor) if isinstance(tensor, QuantizedTensor) else tensor
        return to_tensor(values).to(self._dtype, copy=True)

    def _parameter(self, tensor: Any) -> nn.Parameter:
        return nn.Parameter(self._dense(tensor).to(self._device))

    def _fill_embeddings(self) -> None:
        model, dense = self._model, self._model.get_input_embeddings()
        table = self._tensors.weight("model.embed_tokens", tuple(dense.weight.shape))
        if isinstance(table, QuantizedTensor):
            model.set_input_embeddings(Embedding(table, self._dtype, self._device))
        else:
            dense.weight = self._parameter(table)
        if not model.config.tie_word_embeddings:
            self._fill_linears(["lm_head"])
            return
        if isinstance(table, QuantizedTensor):
            model.lm_head = Linear(table, device="meta")
        model.lm_head.weight = model.get_input_embeddings().weight

    def _fill_rope(self) -> None:
        base, config = self._model.model, self._model.config
        base.rotary_emb = type(base.rotary_emb)(config)
        if (divisors := self._tensors.take("rope_freqs.weight", (config.head_dim // 2,))) is not None:  # Llama 3.1 on
            for frequencies in base.rotary_emb.buffers():
                frequencies /= to_tensor(divisors).to(frequencies.device)
        base.rotary_emb.to(self._device)

    def _read_linear(self, name: str) -> tuple[Any, Tensor | None, bool]:
        """Its weights, its bias, and whether its result is still to be reordered."""
        layer, head_dim = self._model.get_submodule(name), self._model.config.head_dim
        w = self._tensors.weight(name, (layer.out_features, layer.in_features))
        bias = self._tensors.bias(name, layer.out_features)
        is_paired = self._tensors.architecture == "llama" and name.endswith((".q_proj", ".k_proj"))
        in_packs = isinstance(w, QuantizedTensor) and w.type.pack_rows > 1
        if is_paired and not in_packs:
            w, bias = (None if given is None else llama_rows.pairs_apart(given, head_dim) for given in (w, bias))
        return w, None if bias is None else nn.Parameter(self._dense(bias)), is_paired and in_packs

    def _fill_linears(self, names: list[str]) -> None:
        """They have one parent and one input."""
        parent = self._model.get_submodule(names[0].rpartition(".")[0])
        read = {name.rpartition(".")[2]: self._read_linear(name) for name in names}
        quantized = {child: (w, bias) for child, (w, bias, _) in read.items() if isinstance(w, QuantizedTensor)}
        groups = [
            {c: other for c, other in quantized.items() if joint.can_join(one, other)} for one in quantized.values()
        ]
        if joined := next((group for group in groups if len(group) > 1), {}):
            joint.join(parent, joined, self._device)
        for child, (w, bias, needs_reordering) in read.items():
            if child not in quantized:
                layer = getattr(parent, child)
                layer.weight, layer.bias = self._parameter(w), bias
                layer.to(self._device)
            elif child not in joined:
                setattr(parent, child, Linear(w, bias, self._device))
            if needs_reordering:
                llama_rows.reorder_result(getattr(parent, child), self._model.config.head_dim)

    def _fill_experts(self, name: str, dense: nn.Module) -> None:
        count, cols, hidden = dense.down_proj.shape
        gate, up = (self._tensors.weight(f"{name}.{half}_proj", (count, hidden, cols)) for half in ("gate", "up"))
        down = self._tensors.weight(f"{name}.down_proj", (count, cols, hidden))
        quantized = {isinstance(stack, QuantizedTensor) for stack in (gate, up, down)}
        if len(quantized) > 1:
            raise ggufmm.FileError(
                f"the experts of {name} mix quantized and unquantized tensors, which is not supported"
            )
        if quantized.pop():
            self._model.set_submodule(name, Experts(gate, up, down, self._model.config.hidden_act, self._device))
        else:
            dense.gate_up_proj, dense.down_proj = self._parameter(np.hstack([gate, up])), self._parameter(down)
