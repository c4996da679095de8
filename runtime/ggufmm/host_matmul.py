"""Runs a checked matmul on the CPU reference, in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufmm import reference
from ggufmm.checks import Weights
from ggufmm.errors import InputError
from ggufmm.gating import GatedTensor

Floats = NDArray[Any]


def product(x: Floats, w: Weights, bias: Floats | None, expert: int = 0) -> NDArray[np.float64]:
    """Of a two-dimensional x with one matrix, whose own bias that is."""
    if isinstance(w, GatedTensor):
        biases = (None, None) if bias is None else bias.T
        gate, up = (product(x, half, own, expert) for half, own in zip(w.split(), biases, strict=True))
        return reference.ACTIVATIONS[w.activation](gate) * up
    raw = w.to_bytes().reshape(-1, w.shape[-2] * w.type.row_bytes(w.shape[-1]))[expert]
    y = reference.matmul(x, raw, w.type) * w.scales[expert % len(w.scales)]
    return y if bias is None else y + bias.astype(np.float64)


def routed_product(
    x: Floats, w: Weights, ids: NDArray[Any], bias: Floats | None, weights: Floats | None
) -> NDArray[np.float64]:
    experts, rows, cols = w.shape
    x = np.broadcast_to(x if x.ndim > ids.ndim else x[..., None, :], (*ids.shape, cols))
    y, known = np.zeros((*ids.shape, rows)), (ids >= 0) & (ids < experts)
    for expert in np.unique(ids[known]):
        y[ids == expert] = product(x[ids == expert], w, None if bias is None else bias[expert], expert)
    return y if weights is None else np.sum(y * np.where(known, weights.astype(np.float64), 0)[..., None], axis=-2)


def result(y: NDArray[np.float64], x: Floats, out: Floats | None, kernel: object) -> Floats:
    if kernel is not None:
        raise InputError(f"kernel={kernel!r} needs a GPU, but the weights are on the CPU: use w.to('cuda')")
    out = np.empty(y.shape, x.dtype) if out is None else out
    out[...] = y
    return out
