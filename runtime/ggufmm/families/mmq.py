"""`mmq_dp4a` and `mmq_mma`: tiled int8 multiplication."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar, Self

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.families import staging
from ggufmm.families.base import Variant
from ggufmm.families.task import Task
from ggufmm.layout import SLICE_COLS, STRIP_ROWS, UNIT_SLICES, ceil_div
from ggufmm.profiles import Profile

_WIDTHS = (16, 32, 48, 64, 96, 128)


@dataclass(frozen=True)
class _Mmq(Variant):
    int8 = True
    engine: ClassVar[str]
    group_cycles: ClassVar[float]
    """Of a scheduler, for the integer products of 16 rows, 8 tokens and 32 columns."""

    strips: int
    """For each warp."""
    row_warps: int
    teams: int
    """Sets of warps that split K."""
    tokens: int

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        return cls.ranked(task, profile)[0]

    @classmethod
    def ranked(cls, task: Task, profile: Profile) -> list[Self]:
        """Every variant that fits in registers and shared memory, by its estimated time."""
        variants = [
            cls(strips, row_warps, warps // row_warps, width)
            for strips, row_warps, warps, width in product((2, 1), (1, 2, 4, 8), (4, 8), _WIDTHS)
            if row_warps <= warps <= row_warps * task.units and width <= profile.widest_tile
        ]
        fitting = [variant for variant in variants if variant._resident(task, profile)]
        # With two floats a token in flight, one strip leaves a wide tile no work to overlap.
        fitting = [v for v in fitting if v.strips == 2 or v.tokens <= 64 or not v._mins_by_fma(task, profile)]
        # NVRTC 13.5 spills if one warp fills a ring of 32 tokens and holds a unit of two strips.
        fitting = [v for v in fitting if (v.row_warps, v.tokens, v.strips, v.ahead) != (1, 32, 2, UNIT_SLICES)]
        return sorted(fitting, key=lambda variant: variant._cycles(task, profile))

    @property
    def warps(self) -> int:
        return self.row_warps * self.teams

    @property
    def stages(self) -> int:
        """A wide tile works on one slice for longer than the next takes to arrive."""
        return 2 if self.tokens > 48 else 4

    @property
    def ahead(self) -> int:
        return UNIT_SLICES if self.tokens <= 32 and self.engine == "mma" else 1

    def row_tiles(self, task: Task) -> int:
        return ceil_div(task.strips, self.row_warps * self.strips)

    def tensor_mins(self, task: Task, profile: Profile) -> bool:
        """Whether the mins go through the tensor cores. That needs bfloat16, and a tile wide enough to repay it."""
        return self.engine == "mma" and task.type.ds_layout != "D4" and profile.capability >= 80 and self.tokens >= 64

    def _mins_by_fma(self, task: Task, profile: Profile) -> bool:
        return task.type.ds_layout != "D4" and not self.tensor_mins(task, profile)

    def shared_bytes(self, task: Task, profile: Profile) -> int:
        held_ds = 2 * UNIT_SLICES * (self.tokens + 2) if self.tensor_mins(task, profile) else self.stages * self.tokens
        ring = self.stages * self.tokens * SLICE_COLS + held_ds * staging.ds_bytes(task)
        partial_sums = (
            self.row_warps * self.strips * STRIP_ROWS * self.tokens * 4 if self.teams > 1 else 512 * self.row_warps
        )
        return self.teams * max(ring, partial_sums)

    def _registers(self, task: Task, profile: Profile) -> int:
        """An estimate that errs upward: `benchmarks/spills.py` checks it."""
        fetched = self.ahead * task.type.slice_bytes // 128
        scales = 25 if task.type.group_size == 16 else 12 if task.type.ds_layout == "D4" else 38
        if self.ahead > 1 and self.strips == 2:  # the slices are unrolled, and their decoding overlaps
            scales = max(scales, round(2.4 * task.type.decode_cost))
        shared_work = 56 + 20 // self.row_warps + 8 * (self.teams > 2)
        if task.type.group_size == 16:  # for which the later architectures' compilers need more
            shared_work += 20 if profile.capability >= 100 else 5 * (profile.capability == 89)
        if self.row_warps == 1 and profile.capability >= 100:  # as Blackwell's does where one warp fills a ring
            shared_work += 44
        shared_work += 8 + self.tokens // (4 * self.row_warps) if task.routes else 0  # where its tokens lie
        return shared_work + self.strips * (self.tokens // 2 + fetched + scales + (40 if self.engine == "dp4a" else 12))

    def _resident(self, task: Task, profile: Profile) -> int:
        """Blocks that fit on an SM."""
        registers = max(self._registers(task, profile), 130)  # the compiler spends spare ones on reading ahead
        by_registers = 2048 // self.warps // registers if registers < 256 else 0
        return min(by_registers, profile.shared_bytes // (self.shared_bytes(task, profile) + task.type.table_bytes))

    def _cycles(self, task: Task, profile: Profile) -> float:
        load = ceil_div(self.row_tiles(task) * task.matrices * ceil_div(task.matrix_tokens, self.tokens), profile.sms)
        together = min(load, self._resident(task, profile))
        slices = ceil_div(task.units, self.teams) * UNIT_SLICES
        scaling = 4 + 32 // task.type.group_size * (8 if self._mins_by_fma(task, profile) else 4)
        per_strip = 6 * task.type.decode_cost + 50 + self.tokens // 4 * (self.group_cycles + scaling)
        per_slice = self.strips * per_strip + self.tokens * (0.5 + 0.5 / self.row_warps) + 40
        stalls = (2 / self.warps + 0.1) / together  # on latencies, and at barriers that no other block covers
        issue = load * self.warps / 4 * slices * per_slice * (1 + stalls)
        weight_bytes = self.row_warps * self.strips * task.type.unit_bytes / UNIT_SLICES
        intake = load * task.slices * (weight_bytes + self.tokens * staging.q8_1_slice_bytes(task)) / 20
        ending = ceil_div(load, together) * (2500 + self.teams * self.strips * self.tokens * 2)
        return float((issue**4 + intake**4) ** 0.25 + ending)

    def scratch_bytes(self, task: Task) -> int:
        return staging.q8_1_bytes(task)

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        tile = (self.strips, self.row_warps, self.teams, self.tokens, self.stages, self.ahead)
        arguments = (*self.leading_arguments(task), f"Engine::{self.engine}", *tile, self.tensor_mins(task, profile))
        kernel = Kernel("mmq", "Mmq", arguments, 32 * self.warps, self.shared_bytes(task, profile))
        return [staging.to_q8_1(task), Launch(kernel, self.row_tiles(task) * task.batches(self.tokens), early=True)]


class MmqDp4a(_Mmq):
    family = "mmq_dp4a"
    engine = "dp4a"
    group_cycles = 64


class MmqMma(_Mmq):
    family = "mmq_mma"
    engine = "mma"
    oldest_capability = 75
    group_cycles = 8
