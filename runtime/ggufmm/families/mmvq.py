"""`mmvq` and `mmvq_interleaved`: a few tokens, with dp4a."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.families import staging
from ggufmm.families.base import Variant
from ggufmm.families.task import INVARIANT_TOKENS, Task
from ggufmm.layout import STRIP_ROWS, ceil_div
from ggufmm.profiles import Profile


@dataclass(frozen=True)
class Mmvq(Variant):
    family = "mmvq"
    int8 = True

    tokens: int
    split: int
    """Virtual warps that share out K."""
    rows: int = STRIP_ROWS
    """That a warp takes."""

    @property
    def interleave(self) -> int:
        return 1

    @property
    def order(self) -> Hashable:
        return "mmvq", self.split

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        # The split sets the order of summation, so it must not depend on the batch.
        wanted = min(task.units, ceil_div(12 * profile.sms, task.strips * replace(task, tokens=1).matrices))
        split = next((split for split in (2, 4, 8) if split >= wanted), 16)
        rows = min(STRIP_ROWS, 128 // split)  # at most 256 threads, for registers' sake
        return cls(min(task.matrix_tokens, 4 if task.routes else 8), split, rows)

    @classmethod
    def candidates(cls, task: Task, profile: Profile) -> Iterator[Self]:
        if task.tokens <= INVARIANT_TOKENS:
            chosen = cls.choose(task, profile)
            fewer = (4, 2, 1) if task.strips < profile.sms // 4 else (4,)  # these can only help to fill the chip
            yield from (replace(chosen, rows=rows) for rows in (chosen.rows, *fewer) if rows > 1 or not task.activation)

    def scratch_bytes(self, task: Task) -> int:
        return staging.q8_1_bytes(task, self.interleave)

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        pairs = ceil_div(self.rows, 2)
        threads = ceil_div(4 * pairs * self.split, 32) * 32
        arguments = (*self.leading_arguments(task), self.tokens, self.split, self.rows, self.interleave)
        kernel = Kernel("mmvq", "Mmvq", arguments, threads, 8 * self.split * self.tokens * pairs)
        blocks = ceil_div(task.rows, self.rows) * task.batches(self.tokens)
        return [staging.to_q8_1(task, self.interleave), Launch(kernel, blocks, early=True)]


class MmvqInterleaved(Mmvq):
    family = "mmvq_interleaved"
    unroutable = "reads tokens that lie side by side"

    @property
    def interleave(self) -> int:
        return 2 if self.tokens <= 2 else 4

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        plain = Mmvq.choose(task, profile)
        return cls(min(task.tokens, 4), plain.split, plain.rows)

    @classmethod
    def candidates(cls, task: Task, profile: Profile) -> Iterator[Self]:
        if 2 <= task.tokens <= 4:
            yield from super().candidates(task, profile)
