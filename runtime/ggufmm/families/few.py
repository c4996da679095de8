"""`mmq_few`: up to 16 tokens on 16-bit tensor cores."""

import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from ggufmm.cuda.kernel import Gpu, Kernel, Launch
from ggufmm.dtypes import F16
from ggufmm.families.base import Runner, Variant
from ggufmm.families.task import INVARIANT_TOKENS, PROBLEM, Problem, Task
from ggufmm.layout import STRIP_ROWS, UNIT_COLS, ceil_div
from ggufmm.profiles import Profile

_ARGS = struct.Struct(PROBLEM.format + "i4x")
_WARPS = 16  # four to a scheduler hide each other's latencies, and still leave each 128 registers
_STAGE_BYTES, _SUM_BYTES = 2 * UNIT_COLS + 16, 4 * STRIP_ROWS  # for each token


def _clusters(profile: Profile, size: int) -> int:
    return profile.clusters[size - 1] if size > 1 else profile.sms


def _sm_strips(task: Task, profile: Profile, cluster: int) -> int:
    return ceil_div(task.strips * min(task.slots, task.matrices * 5 // 4), _clusters(profile, cluster))


def _warps(task: Task, profile: Profile) -> int:
    """Beyond the batches that must sum alike, no more warps than have room for 16 tokens of four strips."""
    return (
        _WARPS
        if task.tokens <= INVARIANT_TOKENS or task.routes
        else min(_WARPS, (profile.shared_bytes - task.type.table_bytes) // 16 // (_STAGE_BYTES + 4 * _SUM_BYTES))
    )


def _splits(task: Task, profile: Profile) -> list[tuple[int, int]]:
    """Pairs of `k_warps` and `cluster`, best first."""
    warps = _warps(task, profile)
    typical = replace(task, tokens=2) if task.tokens <= INVARIANT_TOKENS else task  # those must sum alike

    def cost(split: tuple[int, int]) -> float:
        """Roughly the time of a block, in units decoded by one scheduler."""
        k_warps, cluster = split
        strips = _sm_strips(typical, profile, cluster)
        row_warps = min(strips, warps // k_warps)
        passes = ceil_div(task.units, k_warps * cluster)
        sharing = (ceil_div(k_warps * row_warps, 4) + k_warps * row_warps / 4) / 2  # between the busiest and the mean
        # A warp with few neighbours stalls, every warp starts a pass by fetching activations, and a cluster must meet.
        one_pass = (ceil_div(strips, row_warps) + 0.6) * (sharing + 1.5) + 0.5 * (row_warps - 1)
        return passes * one_pass + 1.5 * (cluster > 1)

    sizes = [1, *(size for size in (2, 4, 8) if profile.clusters and _clusters(profile, size) and not task.routes)]
    return sorted(((k, size) for size in sizes for k in range(min(task.units // size, warps), 0, -1)), key=cost)


@dataclass(frozen=True)
class MmqFew(Variant):
    family = "mmq_few"
    oldest_capability = 80

    tokens: int
    k_warps: int
    cluster: int
    """Blocks that split K."""
    row_warps: int
    strips: int
    """The most in a block."""

    @property
    def order(self) -> Hashable:
        return self.family, self.k_warps, self.cluster

    @classmethod
    def obstacle(cls, task: Task, profile: Profile) -> str | None:
        """Older GPUs run it slowly, and so only for a type that the int8 families cannot take."""
        return super().obstacle(task, profile) if task.type.ds_layout else None

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        return cls._fitted(task, profile, *_splits(task, profile)[0])

    @classmethod
    def candidates(cls, task: Task, profile: Profile) -> Iterator[Self]:
        if task.tokens <= 16:
            yield from (cls._fitted(task, profile, *split) for split in _splits(task, profile)[:3])

    @classmethod
    def _fitted(cls, task: Task, profile: Profile, k_warps: int, cluster: int) -> Self:
        """The variant with the most tokens, then the most warps and the fewest waves, that fits in shared memory."""
        sm_strips = _sm_strips(task, profile, cluster)
        variants = (
            cls(tokens, k_warps, cluster, row_warps, strips)
            for tokens in (16, 8, 4, 2, 1)
            if tokens < 2 * task.matrix_tokens
            for row_warps in range(min(sm_strips, _warps(task, profile) // k_warps), 0, -1)
            for waves in range(1, sm_strips + 1)
            if (strips := ceil_div(sm_strips, waves)) >= row_warps
        )
        return next(
            variant
            for variant in variants
            if variant.shared_bytes(task) + task.type.table_bytes <= profile.shared_bytes
        )

    def shared_bytes(self, task: Task) -> int:
        stages = self.k_warps * self.row_warps * _STAGE_BYTES
        sums = (self.k_warps + self.cluster - 1) * self.strips * _SUM_BYTES
        listing = self.strips * (20 + 8 * self.tokens) if task.routes else 0
        return self.tokens * (stages + sums) + listing + 32

    def scratch_bytes(self, task: Task) -> int:
        return 0

    def row_clusters(self, task: Task, profile: Profile) -> int:
        """Whole waves, even if some get no rows: the next kernel then finds the same room on every SM."""
        wave = _clusters(profile, self.cluster)
        return wave if task.routes else ceil_div(task.strips, self.strips * wave) * wave

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        tile = (self.tokens, self.k_warps, self.cluster, self.row_warps, self.strips)
        half = task.half if profile.capability >= self.oldest_capability else F16
        arguments = (*self.leading_arguments(task), half.cuda, *tile)
        kernel = Kernel("mmq_few", "MmqFew", arguments, 32 * self.k_warps * self.row_warps, self.shared_bytes(task))
        clusters = self.row_clusters(task, profile) * (1 if task.routes else task.batches(self.tokens))
        return [Launch(kernel, clusters * self.cluster, self.cluster, early=True)]

    def bind(self, task: Task, gpu: Gpu) -> Runner:
        (launch,) = map(gpu.bind, self.launches(task, gpu.profile))
        row_clusters = self.row_clusters(task, gpu.profile)

        def run(stream: int, problem: Problem) -> None:
            launch(stream, _ARGS.pack(*problem, row_clusters))

        return run
