"""A matmul, as dispatch sees it and as a kernel is told it."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

from ggufmm.dtypes import F16, F32, Dtype
from ggufmm.layout import SLICE_COLS, STRIP_ROWS, UNIT_COLS, ceil_div
from ggufmm.weight_types import WeightType

INVARIANT_TOKENS = 8
"""By default a token has the same bits in any batch up to this size."""


class Routes(NamedTuple):
    experts: int
    used: int
    """By each token. Each such choice is a slot."""
    x_for_each_slot: bool = False
    summed: bool = False
    """A token's slots are added up under their routing weights."""


@dataclass(frozen=True)
class Task:
    """All that the choice of a kernel depends on, but for the GPU."""

    type: WeightType
    rows: int
    cols: int
    tokens: int
    dtype: Dtype
    activation: str | None = None
    """If there is one, the rows alternate between a gate and an up projection."""
    routes: Routes | None = None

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

    @property
    def slots(self) -> int:
        return self.tokens * (self.routes.used if self.routes else 1)

    @property
    def x_rows(self) -> int:
        return self.slots if self.routes and self.routes.x_for_each_slot else self.tokens

    @property
    def matrices(self) -> int:
        """About how many are in use, under uniform routing."""
        if not self.routes:
            return 1
        return max(1, round(self.routes.experts * -math.expm1(-self.slots / self.routes.experts)))

    @property
    def matrix_tokens(self) -> int:
        """What few matrices meet more of, under uniform routing."""
        if not self.routes:
            return self.tokens
        mean = self.slots / self.routes.experts
        return min(self.tokens, math.ceil(mean + 2 * math.sqrt(mean)))

    def batches(self, width: int) -> int:
        """How many tiles of `width` tokens there can be, at most."""
        matrices = min(self.routes.experts, self.slots) if self.routes else 1
        return matrices + (self.slots - matrices) // width


class Problem(NamedTuple):
    """The struct of `problem.cuh`."""

    weights: int
    strip_bytes: int
    rows: int
    cols: int
    scales: int
    x: int
    staged: int
    bias: int
    y: int
    x_stride: int
    y_stride: int
    tokens: int
    slots: int
    bias_is_f32: bool
    experts: int = 0
    slots_per_token: int = 0
    id_bytes: int = 0
    ids: int = 0
    sorted: int = 0
    y_bytes: int = 0


WEIGHTS_FORMAT = "Qqii"
PROBLEM = struct.Struct(WEIGHTS_FORMAT + "QQQQQqqiiiiiiQQq")
