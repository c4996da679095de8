"""Runs a transformers model on a static cache, in a form that a CUDA graph can replay at any position.

Transformers' own static cache has attention read all of it, however little is filled. Here flex attention skips the
empty blocks, whose number it reads on the GPU.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers import AttentionInterface, PreTrainedModel

from ggufmm.layout import ceil_div

_BLOCK = 128


class _Step(NamedTuple):
    positions: Tensor
    mask: BlockMask


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _: None, *, scaling: float, step: _Step, **rest: Any
) -> tuple[Tensor, None]:
    module.keys.index_copy_(2, step.positions, key)
    module.values.index_copy_(2, step.positions, value)
    # The heads that share keys pass for consecutive queries. Flex attention groups them well only in powers of two.
    rows = query.unflatten(1, (key.shape[1], -1)).transpose(2, 3).flatten(2, 3)
    result = flex_attention(rows, module.keys, module.values, block_mask=step.mask, scale=scaling)
    return result.unflatten(2, (query.shape[2], -1)).transpose(1, 2), None


AttentionInterface.register("ggufmm_sweep", _attend)


def causal_mask(start: Tensor, tokens: int, group: int, capacity: int) -> BlockMask:
    """For `group` queries at each position from `start` on. It takes a few small kernels, and no synchronization."""
    queries = tokens * group
    firsts = torch.arange(0, queries, _BLOCK, dtype=torch.int32, device=start.device)[None, None]
    blocks = torch.arange(capacity // _BLOCK, dtype=torch.int32, device=start.device).repeat(*firsts.shape, 1)
    touched = (start + (firsts + _BLOCK - 1).clamp(max=queries - 1) // group) // _BLOCK + 1
    if queries < _BLOCK:  # the decoding kernel spreads blocks evenly over the SMs only if none is marked as whole
        counts_and_blocks = (touched, blocks, None, None)
    else:
        whole = (start + firsts // group + 1) // _BLOCK
        counts_and_blocks = (touched - whole, (blocks + whole[..., None]) % blocks.shape[-1], whole, blocks)
    return BlockMask.from_kv_blocks(
        *counts_and_blocks,
        _BLOCK,
        mask_mod=lambda batch, head, query, key: key <= start + query // group,
        seq_lengths=(queries, capacity),
        compute_q_blocks=False,
    )


class Stepper:
    """It takes the model over. Only the layers are compiled, and all that are alike share one compilation."""

    def __init__(self, model: PreTrainedModel, context: int) -> None:
        self.model, self._capacity = model, ceil_div(context, _BLOCK) * _BLOCK
        self.start = torch.zeros((), dtype=torch.int32, device=model.device)
        """The position of the next token. Whatever the cache holds from there on is forgotten."""
        model.set_attn_implementation("ggufmm_sweep")
        shape = (1, model.config.num_key_value_heads, self._capacity, model.config.head_dim)
        for layer in model.model.layers:
            for name in ("keys", "values"):
                cache = torch.zeros(shape, dtype=model.dtype, device=model.device)
                layer.self_attn.register_buffer(name, cache, persistent=False)
            layer.compile(fullgraph=True, dynamic=False)

    @torch.no_grad()
    def __call__(self, ids: Tensor, logits: int) -> Tensor:
        """Appends `ids` [1, tokens], and gives the logits of the last few."""
        tokens, group = ids.shape[1], self.model.model.layers[0].self_attn.num_key_value_groups
        positions = self.start + torch.arange(tokens, device=ids.device)
        step = _Step(positions, causal_mask(self.start, tokens, group, self._capacity))
        # Each batch size and each mix of weight types compiles once.
        with torch._dynamo.config.patch(recompile_limit=4096, accumulated_recompile_limit=4096):
            result = self.model(ids, position_ids=positions[None], use_cache=False, logits_to_keep=logits, step=step)
        self.start += tokens
        return result.logits
