"""Cutting weights apart and putting them together, without decoding them."""

import math
from collections.abc import Sequence

import numpy as np

from ggufmm import reference
from ggufmm.errors import InputError
from ggufmm.tensor import QuantizedTensor, check_tensor, from_bytes


def shard_range(w: QuantizedTensor, axis: str, index: int, count: int, multiple_of: int = 1) -> range:
    """The rows or columns that `shard` takes."""
    check_tensor("w", w)
    if axis not in ("rows", "cols") or len(w.shape) < 2:
        raise InputError(f"a matrix is sharded by 'rows' or by 'cols', not weights of shape {w.shape} by {axis!r}")
    if not 0 <= index < count or multiple_of < 1:
        raise InputError(f"there is no shard {index} of {count} in multiples of {multiple_of}")
    extent, least = (w.shape[-2], w.type.pack_rows) if axis == "rows" else (w.shape[-1], w.type.block_size)
    step = math.lcm(least, multiple_of)
    if extent % step or extent // step < count:
        raise InputError(f"{extent} {axis} of {w.type} cannot make {count} shards in multiples of {step}")
    return range(extent // step * index // count * step, extent // step * (index + 1) // count * step)


def shard(w: QuantizedTensor, axis: str, index: int, count: int, multiple_of: int = 1) -> QuantizedTensor:
    """Shard `index` of `count` by "rows" or by "cols", on the host. A stack has each of its matrices cut.

    Shards are as nearly equal as whole blocks, packs and `multiple_of` allow.
    """
    span, kind = shard_range(w, axis, index, count, multiple_of), w.type
    *stack, rows, cols = w.shape
    packs = reference.packs_of(w.to_bytes(), kind, cols).reshape(math.prod(stack), rows // kind.pack_rows, -1)
    if axis == "rows":
        raw = packs[:, span.start // kind.pack_rows : span.stop // kind.pack_rows]
        return from_bytes(raw, kind, (*stack, len(span), cols), w.scales)
    headers_end, first, last = (kind.pack_rows * kind.row_bytes(column) for column in (0, span.start, span.stop))
    raw = np.concatenate([packs[..., :headers_end], packs[..., first:last]], axis=-1)
    return from_bytes(raw, kind, (*stack, rows, len(span)), w.scales)


def join_rows(matrices: Sequence[QuantizedTensor]) -> QuantizedTensor:
    """On the host. They must agree in type, columns and scale."""
    first, raw = matrices[0], np.concatenate([w.to_bytes() for w in matrices])
    return from_bytes(raw, first.type, (sum(w.shape[0] for w in matrices), first.shape[1]), first.scales)
