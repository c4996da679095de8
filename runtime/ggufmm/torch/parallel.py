"""Linear layers whose weights are sharded over a process group.

As in Megatron-LM, "column" and "row" are those of `w.T`: a column-parallel layer holds some of the rows of `w`.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, distributed, nn

from ggufmm.errors import InputError
from ggufmm.sharding import shard, shard_range
from ggufmm.tensor import QuantizedTensor
from ggufmm.torch.layers import Linear
from ggufmm.torch.module import Device, bias_parameter, check_bias

type Group = distributed.ProcessGroup | None


def _summed(tensor: Tensor, group: Group) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


class _Replicated(torch.autograd.Function):
    """Every process has the same input, and finds only its own share of the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _summed(grad, ctx.group), None


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, group: Group) -> Tensor:
        return _summed(y, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, spans: list[range], group: Group) -> Tensor:
        ctx.span = spans[distributed.get_rank(group)]
        padded = nn.functional.pad(y, (0, max(map(len, spans)) - len(ctx.span)))  # gloo gathers only equal sizes
        parts = [torch.empty_like(padded) for _ in spans]
        distributed.all_gather(parts, padded, group=group)
        return torch.cat([part[..., : len(span)] for part, span in zip(parts, spans, strict=True)], -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad[..., ctx.span.start : ctx.span.stop], None, None


class _ParallelLinear(nn.Module):
    axis: ClassVar[str]

    def __init__(
        self,
        w: QuantizedTensor,
        bias: Tensor | None = None,
        device: Device = None,
        *,
        group: Group = None,
        multiple_of: int = 1,
    ) -> None:
        super().__init__()
        self.group, rank, count = group, distributed.get_rank(group), distributed.get_world_size(group)
        self.spans = [shard_range(w, self.axis, other, count, multiple_of) for other in range(count)]
        self.span = self.spans[rank]
        """The features that this process holds."""
        check_bias(bias, w)
        own_bias = None
        if bias is not None and self.axis == "rows":
            own_bias, bias = nn.Parameter(bias[self.span.start : self.span.stop].clone(), bias.requires_grad), None
        self.local = Linear(shard(w, self.axis, rank, count, multiple_of), own_bias, device)
        self.register_parameter("bias", bias_parameter(bias, self.local.weight.device))  # added after the sum


class ColumnParallelLinear(_ParallelLinear):
    """Takes all of x, and gives this process's features of the result, or all of them if `gather` is set."""

    axis = "rows"

    def __init__(self, *args: Any, gather: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.gather = gather

    def forward(self, x: Tensor) -> Tensor:
        y = self.local(_Replicated.apply(x, self.group))
        return _Gathered.apply(y, self.spans, self.group) if self.gather else y


class RowParallelLinear(_ParallelLinear):
    """Takes this process's features of x, and gives all of the result."""

    axis = "cols"

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != len(self.span):
            raise InputError(
                f"this process holds columns {self.span.start} to {self.span.stop}, but x has {x.shape[-1]}: give the "
                "layer before this one a multiple_of that is a multiple of this one's block size"
            )
        y = _Summed.apply(self.local(x), self.group)
        return y if self.bias is None else y + self.bias.to(y.dtype)
