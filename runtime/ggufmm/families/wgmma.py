"""`mmq_wgmma`: Hopper's 16-bit kernel."""

from dataclasses import dataclass
from typing import Self

from ggufmm.cuda.kernel import Gpu, Kernel, Launch
from ggufmm.dtypes import F32
from ggufmm.families import staging
from ggufmm.families.base import PROBLEM, Problem, Runner, Task, Variant
from ggufmm.layout import SLICE_COLS, UNIT_SLICES, ceil_div
from ggufmm.profiles import Profile
from ggufmm.weight_types import MANIFEST

WIDTHS: list[int] = MANIFEST["wgmma_widths"]
_BARRIER_BYTES = 512
_MOST_STAGES = 16


@dataclass(frozen=True)
class MmqWgmma(Variant):
    family = "mmq_wgmma"

    bands: int
    """Of 64 rows, in a tile."""
    tokens: int
    teams: int = 1
    """Sets of warpgroups that split K within a block."""
    cluster: int = 1
    """Blocks that split K."""
    per_sm: int = 1
    batch: int = 4
    pending: int = 1

    @classmethod
    def obstacle(cls, task: Task, profile: Profile) -> str | None:
        return None if profile.capability == 90 else "runs only on Hopper (sm_90)"

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        tokens = next(width for width in WIDTHS if width >= min(task.tokens, 256))
        tiles = cls(2, tokens).tiles(task)
        return cls(2, tokens, cluster=max(1, min(4, task.units, profile.sms // tiles)))

    @property
    def splits(self) -> bool:
        return self.teams * self.cluster > 1

    @property
    def stage_slices(self) -> int:
        """Narrow tiles fetch more slices at a time, to spend less on barriers."""
        return max(self.teams, 4 if self.tokens <= 64 and not self.pending else 2 if self.tokens <= 128 else 1)

    def tiles(self, task: Task) -> int:
        return ceil_div(task.strips, 4 * self.bands) * ceil_div(task.tokens, self.tokens)

    def shared_bytes(self, task: Task, x_stages: int, w_stages: int) -> int:
        x_ring = x_stages * self.stage_slices * self.tokens * SLICE_COLS * 2
        w_ring = w_stages * 4 * self.bands * task.type.unit_bytes
        partials = self.splits * self.teams * 64 * self.bands * self.tokens * 4
        return max(x_ring + w_ring, partials) + _BARRIER_BYTES

    def stages(self, task: Task, profile: Profile) -> tuple[int, int]:
        """The depths of the two rings. Weights come from further away, so they run twice as far ahead."""
        budget = (profile.shared_bytes + 1024) // self.per_sm - 1024
        x, w = 2, 2
        while True:
            deeper = [(x + 1, w), (x, w + 1)]
            if 2 * x * self.stage_slices > w * UNIT_SLICES:
                deeper.reverse()
            fitting = [pair for pair in deeper if max(pair) <= _MOST_STAGES and self.shared_bytes(task, *pair) <= budget]
            if not fitting:
                return x, w
            x, w = fitting[0]

    def scratch_bytes(self, task: Task) -> int:
        return staging.f16_bytes(task) if task.dtype is F32 else 0

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        stages = self.stages(task, profile)
        arguments = (task.type, task.dtype.cuda, task.half.cuda, self.bands, self.teams, self.tokens, self.splits)
        arguments += (self.stage_slices, *stages, self.per_sm, self.batch, self.pending)
        threads = 128 * (self.bands * self.teams + 1)
        kernel = Kernel("mmq_wgmma", "MmqWgmma", arguments, threads, self.shared_bytes(task, *stages))
        blocks = self.tiles(task) * self.cluster if self.splits else min(self.tiles(task), profile.sms * self.per_sm)
        if self.per_sm > 1:
            blocks = max(blocks, profile.sms // self.cluster * self.cluster)
        main = Launch(kernel, blocks, self.cluster, early=True)
        return [staging.to_f16(task), main] if task.dtype is F32 else [main]

    def bind(self, task: Task, gpu: Gpu) -> Runner:
        launchers = [gpu.bind(launch) for launch in self.launches(task, gpu.profile)]

        def run(stream: int, problem: Problem) -> None:
            x, stride = (problem.staged, task.cols) if task.dtype is F32 else (problem.x, problem.x_stride)
            args = PROBLEM.pack(*problem).ljust(128) + gpu.tensor_map(x, task.tokens, task.cols, stride, self.tokens)
            for launch in launchers:
                launch(stream, args)

        return run
