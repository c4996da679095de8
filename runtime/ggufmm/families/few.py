"""`mmq_few`: up to 16 tokens on 16-bit tensor cores."""

import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Self

from ggufmm.cuda.kernel import Gpu, Kernel, Launch
from ggufmm.families.base import PROBLEM, Problem, Runner, Task, Variant
from ggufmm.layout import STRIP_ROWS, UNIT_COLS, ceil_div
from ggufmm.profiles import Profile

_ARGS = struct.Struct(PROBLEM.format + "i4x")
_WARPS = 16  # four to a scheduler hide each other's latencies, and still leave each 128 registers


@dataclass(frozen=True)
class MmqFew(Variant):
    family = "mmq_few"
    oldest_capability = 80

    tokens: int
    k_warps: int
    row_warps: int
    strips: int
    """The most in a block."""

    @property
    def order(self) -> Hashable:
        return self.family, self.k_warps

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        return cls._fitted(task, profile, min(cls._splits(task, profile), key=lambda k: cls._turns(task, profile, k)))

    @classmethod
    def candidates(cls, task: Task, profile: Profile) -> Iterator[Self]:
        if task.tokens <= 16:
            for k_warps in sorted(cls._splits(task, profile), key=lambda k: cls._turns(task, profile, k))[:4]:
                yield cls._fitted(task, profile, k_warps)

    @staticmethod
    def _splits(task: Task, profile: Profile) -> range:
        """The choices of `k_warps`, widest first. They set the order of summation, so they ignore the batch."""
        return range(min(task.units, _WARPS), 0, -1)

    @staticmethod
    def _turns(task: Task, profile: Profile, k_warps: int) -> float:
        """Roughly the time of a block, in units decoded by its busiest scheduler."""
        strips = ceil_div(task.strips, profile.sms)
        row_warps = min(strips, _WARPS // k_warps)
        passes, sharing = ceil_div(task.units, k_warps), ceil_div(k_warps * row_warps, 4)
        # A warp with few neighbours stalls, and each pass starts by fetching activations.
        return passes * (ceil_div(strips, row_warps) + 0.25) * (sharing + 1.5)

    @classmethod
    def _fitted(cls, task: Task, profile: Profile, k_warps: int) -> Self:
        """The variant with the fewest waves, and then the most tokens, that fits in shared memory."""
        sm_strips = ceil_div(task.strips, profile.sms)
        variants = (
            cls(tokens, k_warps, row_warps, strips)
            for tokens in (16, 8, 4, 2, 1)
            if tokens < 2 * task.tokens
            for row_warps in range(min(sm_strips, _WARPS // k_warps), 0, -1)
            for waves in range(1, sm_strips + 1)
            if (strips := ceil_div(sm_strips, waves)) >= row_warps
        )
        return next(variant for variant in variants if variant.shared_bytes(task) <= profile.shared_bytes)

    def scratch_bytes(self, task: Task) -> int:
        return 0

    def shared_bytes(self, task: Task) -> int:
        stage, partials = 2 * UNIT_COLS + 16, ceil_div(self.strips, self.row_warps) * STRIP_ROWS * 4
        per_token = max(stage, partials) if task.units <= self.k_warps else stage + partials
        return self.k_warps * self.row_warps * self.tokens * per_token

    def row_blocks(self, task: Task, profile: Profile) -> int:
        """Whole waves, even if some blocks get no rows: the next kernel then finds the same room on every SM."""
        return ceil_div(task.strips, self.strips * profile.sms) * profile.sms

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        tile = (self.tokens, self.k_warps, self.row_warps, self.strips, task.units <= self.k_warps)
        arguments = (task.type, task.dtype.cuda, task.half.cuda, *tile)
        kernel = Kernel("mmq_few", "MmqFew", arguments, 32 * self.k_warps * self.row_warps, self.shared_bytes(task))
        return [Launch(kernel, self.row_blocks(task, profile) * ceil_div(task.tokens, self.tokens), early=True)]

    def bind(self, task: Task, gpu: Gpu) -> Runner:
        (launch,) = map(gpu.bind, self.launches(task, gpu.profile))
        row_blocks = self.row_blocks(task, gpu.profile)

        def run(stream: int, problem: Problem) -> None:
            launch(stream, _ARGS.pack(*problem, row_blocks))

        return run
