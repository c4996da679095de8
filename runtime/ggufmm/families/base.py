"""What all kernel families have in common."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from ggufmm.cuda.kernel import Gpu, Launch
from ggufmm.dtypes import BF16, F16, F32, Dtype
from ggufmm.layout import SLICE_COLS, STRIP_ROWS, UNIT_COLS, ceil_div
from ggufmm.profiles import Profile
from ggufmm.weight_types import WeightType

INVARIANT_TOKENS = 8
"""By default a token has the same bits in any batch up to this size."""


@dataclass(frozen=True)
class Task:
    """All that the choice of a kernel depends on, but for the GPU."""

    type: WeightType
    rows: int
    cols: int
    tokens: int
    dtype: Dtype

    @property
    def half(self) -> Dtype:
        """What the 16-bit families compute in."""
        return F16 if self.dtype is F32 else self.dtype

    @property
    def strips(self) -> int:
        return ceil_div(self.rows, STRIP_ROWS)

    @property
    def units(self) -> int:
        return ceil_div(self.cols, UNIT_COLS)

    @property
    def slices(self) -> int:
        return ceil_div(self.cols, SLICE_COLS)


class Problem(NamedTuple):
    """The struct of `problem.cuh`."""

    weights: int
    strip_bytes: int
    rows: int
    cols: int
    x: int
    staged: int
    bias: int
    y: int
    x_stride: int
    y_stride: int
    tokens: int
    bias_is_f32: bool
    scale: float


WEIGHTS_FORMAT = "Qqii"
PROBLEM = struct.Struct(WEIGHTS_FORMAT + "QQQQqqiif4x")

Runner = Callable[[int, Problem], None]
"""Enqueues a matmul on a stream."""


class Variant(ABC):
    """A subclass is a kernel family, and an instance is that family with its tile sizes chosen."""

    family: ClassVar[str]
    oldest_capability: ClassVar[int] = 70
    int8: ClassVar[bool] = False
    """Whether it quantizes the activations to q8_1."""

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"

    @classmethod
    def tolerance(cls, dtype: Dtype) -> float:
        """The accuracy contract, against the exact product of the activations as the family sees them."""
        return 1e-4 if cls.int8 else 5e-3 if dtype is BF16 else 1e-3

    @classmethod
    def obstacle(cls, task: Task, profile: Profile) -> str | None:
        """Why the family cannot run this task, if it cannot."""
        if cls.int8 and not task.type.ds_layout:
            return f"multiplies integers, and {task.type} has no int8 form"
        return f"needs sm_{cls.oldest_capability} or later" if profile.capability < cls.oldest_capability else None

    @classmethod
    @abstractmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        """The variant that should be fastest."""

    @classmethod
    def ranked(cls, task: Task, profile: Profile) -> list[Self]:
        """Its variants for this task, by their estimated time."""
        return [cls.choose(task, profile)]

    @classmethod
    def candidates(cls, task: Task, profile: Profile) -> Iterator[Self]:
        """The variants that are worth a tuner's time. A tuning table may name no others."""
        if task.tokens > INVARIANT_TOKENS and profile.capability != 90:  # Hopper's own families are far ahead
            yield from cls.ranked(task, profile)[:4]

    @property
    def order(self) -> Hashable:
        """Equal for variants that give a token the same bits, whatever the batch."""
        return self

    @abstractmethod
    def scratch_bytes(self, task: Task) -> int: ...

    @abstractmethod
    def launches(self, task: Task, profile: Profile) -> list[Launch]: ...

    def bind(self, task: Task, gpu: Gpu) -> Runner:
        """Compile and load the kernels. By default each of them takes the `Problem` and nothing else."""
        launchers = [gpu.bind(launch) for launch in self.launches(task, gpu.profile)]

        def run(stream: int, problem: Problem) -> None:
            args = PROBLEM.pack(*problem)
            for launch in launchers:
                launch(stream, args)

        return run
