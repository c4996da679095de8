"""The public operations on a mixture of experts."""

from ggufmm import checks, gpu_matmul, host_matmul
from ggufmm.arrays import Array, is_torch
from ggufmm.checks import Weights
from ggufmm.errors import InputError
from ggufmm.families.base import Variant
from ggufmm.gating import GatedTensor
from ggufmm.prepared import Prepared
from ggufmm.tensor import QuantizedTensor


def matmul_id(
    x: Array,
    experts: Weights,
    ids: Array,
    bias: Array | None = None,
    out: Array | None = None,
    kernel: str | Variant | None = None,
    *,
    weights: Array | None = None,
) -> Array:
    """Each token times the k experts that `ids` [..., k] names: [..., cols] or [..., k, cols] to [..., k, rows].

    An id outside the stack is padding, and gives zeros. `bias` is [experts, rows]. With routing `weights`
    [..., k], the result is the weighted sum over a token's experts: [..., rows].
    """
    if is_torch(x):
        from ggufmm.torch import functions

        return functions.matmul_id(x, experts, ids, bias, out, kernel, weights)
    return _routed(x, experts, ids, bias, out, kernel, weights)


def _routed(
    x: Array,
    experts: Weights,
    ids: Array,
    bias: Array | None = None,
    out: Array | None = None,
    kernel: str | Variant | None = None,
    weights: Array | None = None,
    temporary: bool = False,
) -> Array:
    _, rows, cols = checks.weights_shape("experts", experts, 3)
    dtype = checks.dtype_of_x(x, experts)
    checks.check_ids(ids, experts)
    if not ids.shape or not ids.shape[-1]:
        raise InputError(f"ids must have shape [..., k], with at least one expert for each token, not {ids.shape}")
    tokens = ids.shape[:-1]
    if x.shape[:-1] not in (tokens, (*tokens, 1), ids.shape):
        raise InputError(f"with ids {ids.shape}, x must be {(*tokens, cols)} or {(*ids.shape, cols)}, not {x.shape}")
    shape = (*ids.shape, rows) if weights is None else (*tokens, rows)
    if weights is not None:
        if isinstance(experts, GatedTensor):
            raise InputError("routing weights go with the down projection, not with a gated one")
        checks.check_floats("weights", weights, ids.shape, dtype, experts)
    if bias is not None:
        checks.check_bias(bias, dtype, experts)
    if out is not None:
        checks.check_out(out, shape, x, experts)

    if not isinstance(experts._data, Prepared):
        return host_matmul.result(host_matmul.routed_product(x, experts, ids, bias, weights), x, out, kernel)
    return gpu_matmul.matmul(x, experts._data, bias, out, shape, kernel, ids, weights, temporary)


def expert_block(
    x: Array, gate_up: Weights, down: QuantizedTensor, ids: Array, weights: Array, out: Array | None = None
) -> Array:
    """A whole feed-forward block of experts: the sum over k of `weights[..., k] * down_k(gate_up_k(x))`."""
    checks.check_down(gate_up, down)
    between = matmul_id(x, gate_up, ids) if is_torch(x) else _routed(x, gate_up, ids, temporary=True)
    return matmul_id(between, down, ids, out=out, weights=weights)
