"""`mmvq`: a few tokens, with dp4a."""

from dataclasses import dataclass
from typing import Self

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.families import staging
from ggufmm.families.base import Task, Variant
from ggufmm.layout import STRIP_ROWS, ceil_div
from ggufmm.profiles import Profile


@dataclass(frozen=True)
class Mmvq(Variant):
    family = "mmvq"
    int8 = True

    tokens: int
    warps: int

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        # The warps set the order of summation, so they must not depend on the batch.
        wanted = min(task.units, ceil_div(12 * profile.sms, task.strips))
        return cls(min(task.tokens, 8), next((warps for warps in (2, 4, 8) if warps >= wanted), 16))

    def scratch_bytes(self, task: Task) -> int:
        return staging.q8_1_bytes(task)

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        arguments = (task.type, task.dtype.cuda, self.tokens, self.warps)
        kernel = Kernel("mmvq", "Mmvq", arguments, 32 * self.warps, 4 * self.warps * self.tokens * STRIP_ROWS)
        return [staging.to_q8_1(task), Launch(kernel, task.strips * ceil_div(task.tokens, self.tokens), early=True)]
