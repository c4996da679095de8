"""Dequantizing real tensors, unseen by autograd and by tracers."""

import torch
from torch import Tensor

from ggufmm import ops
from ggufmm.checks import Weights
from ggufmm.dtypes import F32, find_dtype
from ggufmm.gating import GatedTensor
from ggufmm.prepared import Prepared
from ggufmm.tensor import QuantizedTensor, from_bytes
from ggufmm.torch.arrays import LIBRARY, numpy_dtype, to_array, to_tensor


def dequantize(w: QuantizedTensor, ids: Tensor | None, dtype: torch.dtype) -> Tensor:
    """`get_rows`, or all of the weights if there are no ids."""
    wanted = numpy_dtype(dtype)
    if ids is not None:
        return to_tensor(ops.get_rows(w, to_array(ids), wanted))
    if isinstance(w._data, Prepared):
        return to_tensor(w._data.dequantize(LIBRARY, w.shape, find_dtype(wanted)))
    return to_tensor(ops.dequantize(w, wanted))


def dense_matrix(w: Weights, index: int, dtype: torch.dtype) -> Tensor:
    """One matrix of a stack. If it is gated, rows of the gate and of the up projection alternate."""
    if isinstance(w._data, Prepared):
        halves = w.scales if isinstance(w, GatedTensor) else (w.scales,)
        scales = [half[index % len(half)] for half in halves]
        scaled = any(scale != 1 for scale in scales)  # then the values may fit `dtype` only once they are scaled
        wanted = F32 if scaled else find_dtype(numpy_dtype(dtype))
        dense = to_tensor(w._data.matrix(index).dequantize(LIBRARY, (w._data.rows, w.shape[-1]), wanted))
        for first, scale in enumerate(scales if scaled else ()):
            dense[first :: len(scales)].mul_(scale)
        return dense.to(dtype)
    if isinstance(w, GatedTensor):
        return torch.stack([dense_matrix(half, index, dtype) for half in w.split()], 1).flatten(0, 1)
    raw = w.to_bytes().reshape(-1, w.shape[-2] * w.type.row_bytes(w.shape[-1]))[index]
    return dequantize(from_bytes(raw, w.type, w.shape[-2:], w.scales[index % len(w.scales)]), None, dtype)
