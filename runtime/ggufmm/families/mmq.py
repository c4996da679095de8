"""`mmq_dp4a` and `mmq_mma`: tiled int8 multiplication."""

from dataclasses import dataclass
from typing import ClassVar, Self

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.families import staging
from ggufmm.families.base import Task, Variant
from ggufmm.layout import ceil_div
from ggufmm.profiles import Profile

_STAGES = 3


@dataclass(frozen=True)
class _Mmq(Variant):
    int8 = True
    engine: ClassVar[str]

    row_warps: int
    token_warps: int
    strips: int
    warp_tokens: int

    @property
    def tile_tokens(self) -> int:
        return self.token_warps * self.warp_tokens

    def blocks(self, task: Task) -> int:
        return ceil_div(task.strips, self.row_warps * self.strips) * ceil_div(task.tokens, self.tile_tokens)

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        width = next(width for width in (16, 32, 64, 128) if width >= min(task.tokens, profile.widest_tile))
        token_warps = ceil_div(width, 64)
        strips = (2, 1) if cls.engine == "mma" else (1,)
        by_size = [cls(4, token_warps, count, width // token_warps) for count in strips]
        by_size.append(cls(2, width // 16, 1, 16))
        return next((variant for variant in by_size if variant.blocks(task) >= profile.sms), by_size[-1])

    def scratch_bytes(self, task: Task) -> int:
        return staging.q8_1_bytes(task)

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        tile = (self.row_warps, self.token_warps, self.strips, self.warp_tokens)
        arguments = (task.type, task.dtype.cuda, f"Engine::{self.engine}", *tile, _STAGES)
        shared_bytes = _STAGES * self.tile_tokens * staging.q8_1_slice_bytes(task)
        kernel = Kernel("mmq", "Mmq", arguments, 32 * self.row_warps * self.token_warps, shared_bytes)
        return [staging.to_q8_1(task), Launch(kernel, self.blocks(task), early=True)]


class MmqDp4a(_Mmq):
    family = "mmq_dp4a"
    engine = "dp4a"


class MmqMma(_Mmq):
    family = "mmq_mma"
    engine = "mma"
    oldest_capability = 75
