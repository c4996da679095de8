"""A layer's usual call, with its checks made once for each shape. Decoding is bound by host time."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ggufmm import checks, gpu_matmul
from ggufmm.checks import Weights
from ggufmm.cuda.kernel import Gpu
from ggufmm.dtypes import DTYPES
from ggufmm.prepared import Prepared
from ggufmm.torch.arrays import LIBRARY, torch_dtype
from ggufmm.torch.stored import prepared_weights

_DTYPES = {torch_dtype(dtype): dtype for dtype in DTYPES}


@functools.lru_cache(maxsize=4096)
def _bound(w: Weights, gpu: Gpu, shape: torch.Size, dtype: torch.dtype, bias: tuple[Any, Any] | None) -> Any:
    assert isinstance(w._data, Prepared)
    tokens, biases = math.prod(shape[:-1]), [(checks.bias_shape(w), allowed) for allowed in (dtype, torch.float32)]
    fits = len(w.shape) == 2 and shape[-1:] == w.shape[-1:] == (w._data.cols,) and bias in (None, *biases)
    if not (fits and tokens and dtype in _DTYPES):
        return None
    bound = gpu_matmul.bind_plain(gpu, w._data, tokens, _DTYPES[dtype], bias == biases[1])
    return *bound, (*shape[:-1], w.shape[0])


def matmul(x: Tensor, data: Tensor, description: str, bias: Tensor | None) -> Tensor | None:
    """None if anything is unusual or wrong, which is then for the general path to handle."""
    if not (LIBRARY.holds(data) and data.ndim == 1 and x.device == data.device and x.is_contiguous()):
        return None
    if bias is not None and not (bias.device == data.device and bias.is_contiguous()):
        return None
    device, pointer = LIBRARY.current_device(), x.data_ptr()
    if device != LIBRARY.index_of(data) or pointer % gpu_matmul.VECTOR_BYTES:
        return None
    bias_kind = None if bias is None else (bias.shape, bias.dtype)
    bound = _bound(prepared_weights(data, description), LIBRARY.gpu(device), x.shape, x.dtype, bias_kind)
    if bound is None:
        return None
    launch, scratch_bytes, shape = bound
    y, scratch = x.new_empty(shape), data.new_empty(scratch_bytes) if scratch_bytes else None
    scratch_pointer, bias_pointer = 0 if scratch is None else scratch.data_ptr(), 0 if bias is None else bias.data_ptr()
    launch(LIBRARY.stream(), pointer, scratch_pointer, bias_pointer, y.data_ptr())
    return y
