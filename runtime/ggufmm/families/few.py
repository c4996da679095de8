"""`mmq_few`: up to 16 tokens on 16-bit tensor cores."""

import struct
from dataclasses import dataclass
from typing import Self

from ggufmm.cuda.kernel import Gpu, Kernel, Launch
from ggufmm.families.base import PROBLEM, Problem, Runner, Task, Variant
from ggufmm.layout import STRIP_ROWS, UNIT_COLS, ceil_div
from ggufmm.profiles import Profile

_ARGS = struct.Struct(PROBLEM.format + "i4x")


@dataclass(frozen=True)
class MmqFew(Variant):
    family = "mmq_few"
    oldest_capability = 80

    tokens: int
    k_warps: int
    row_warps: int
    strips: int
    """The most in a block."""
    ahead: int
    """Units that each warp requests into the L2 cache before it needs them."""
    per_sm: int
    """Blocks that must fit on an SM."""

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        k_warps = ceil_div(task.units, ceil_div(task.units, 16))
        tokens = next(count for count in (1, 2, 4, 8, 16) if count >= min(task.tokens, 16))
        strips = min(ceil_div(task.strips, profile.sms), 7 if tokens < 16 else 4)
        return cls(tokens, k_warps, min(strips, 16 // k_warps), strips, 2, 2 if tokens < 8 else 1)

    def scratch_bytes(self, task: Task) -> int:
        return 0

    def row_blocks(self, task: Task, profile: Profile) -> int:
        """Whole waves, even if some blocks get no rows: the next kernel then finds one free place on every SM."""
        return ceil_div(task.strips, self.strips * profile.sms) * profile.sms

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        warps = self.k_warps * self.row_warps
        shared_bytes = self.tokens * (warps * (2 * UNIT_COLS + 16) + self.k_warps * self.strips * STRIP_ROWS * 4)
        arguments = (task.type, task.dtype.cuda, task.half.cuda, self.tokens, self.k_warps, self.row_warps, self.strips)
        kernel = Kernel("mmq_few", "MmqFew", (*arguments, self.ahead, self.per_sm), 32 * warps, shared_bytes)
        return [Launch(kernel, self.row_blocks(task, profile) * ceil_div(task.tokens, self.tokens), early=True)]

    def bind(self, task: Task, gpu: Gpu) -> Runner:
        (launch,) = map(gpu.bind, self.launches(task, gpu.profile))
        row_blocks = self.row_blocks(task, gpu.profile)

        def run(stream: int, problem: Problem) -> None:
            launch(stream, _ARGS.pack(*problem, row_blocks))

        return run
