"""`dequant_blas`: dequantize some rows to float16, multiply with cuBLAS, and go on to the next rows."""

import struct
from dataclasses import dataclass, replace
from typing import Self

from ggufmm.cuda.kernel import Gpu, Kernel, Launch
from ggufmm.dtypes import F16
from ggufmm.families import conversions, staging
from ggufmm.families.base import INVARIANT_TOKENS, PROBLEM, Problem, Runner, Task, Variant
from ggufmm.layout import STRIP_ROWS, ceil_div
from ggufmm.profiles import Profile

_FINISH_ARGS = struct.Struct(PROBLEM.format + "Q")
_WORKSPACE_BYTES = 4 << 20
_LEAST_BUDGET = 32 << 20  # with less, the pieces are too small for cuBLAS to fill a GPU


def _aligned(size: int) -> int:
    return ceil_div(size, 256) * 256


@dataclass(frozen=True)
class DequantBlas(Variant):
    family = "dequant_blas"

    rows: int
    """In each piece."""
    token_by_token: bool = False
    """cuBLAS then makes the same choices whatever the batch, and so gives a token the same bits."""

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        invariant = task.tokens <= INVARIANT_TOKENS and not task.type.ds_layout  # only then can it be the default
        tokens = max(task.tokens, INVARIANT_TOKENS)
        budget = max(_LEAST_BUDGET, tokens * task.rows * task.dtype.size)
        pieces = ceil_div(task.rows * (2 * task.cols + 4 * tokens), budget)
        return cls(min(ceil_div(task.rows, pieces * 128) * 128, task.strips * STRIP_ROWS), invariant)

    def _regions(self, task: Task) -> list[int]:
        """The sizes in scratch of the activations, the weights, the sums and cuBLAS's workspace."""
        x = 0 if task.dtype is F16 else staging.f16_bytes(task)
        return [
            _aligned(size) for size in (x, 2 * self.rows * task.cols, 4 * self.rows * task.tokens, _WORKSPACE_BYTES)
        ]

    def scratch_bytes(self, task: Task) -> int:
        return sum(self._regions(task))

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        """Those of the first piece."""
        piece = replace(task, rows=min(self.rows, task.rows))
        threads, tokens, staged = 256, 4, task.dtype is not F16
        finish = Kernel("finish_blas", "FinishBlas", (task.type, task.dtype.cuda, staged, threads, tokens), threads)
        return [
            *([staging.to_f16(task)] if staged else []),
            conversions.dequantize(task.type, F16, piece.strips * STRIP_ROWS, task.cols, normalized=True),
            Launch(finish, ceil_div(piece.strips * STRIP_ROWS // 2 * ceil_div(task.tokens, tokens), threads)),
        ]

    def bind(self, task: Task, gpu: Gpu) -> Runner:
        pieces = [(first, min(self.rows, task.rows - first)) for first in range(0, task.rows, self.rows)]
        launchers = {
            rows: [gpu.bind(launch) for launch in self.launches(replace(task, rows=rows), gpu.profile)]
            for _, rows in pieces
        }
        x_bytes, w_bytes, sum_bytes, _ = self._regions(task)
        together = 1 if self.token_by_token else task.tokens

        def run(stream: int, whole: Problem) -> None:
            dense = whole.staged + x_bytes
            sums, workspace = dense + w_bytes, (dense + w_bytes + sum_bytes, _WORKSPACE_BYTES)
            x, x_stride = (whole.staged, task.cols) if x_bytes else (whole.x, whole.x_stride)
            for first, rows in pieces:
                *stage, dequantize, finish = launchers[rows]
                if stage and first == 0:
                    stage[0](stream, PROBLEM.pack(*whole))
                piece = whole._replace(
                    weights=whole.weights + first // STRIP_ROWS * whole.strip_bytes,
                    rows=rows,
                    bias=whole.bias and whole.bias + first * (4 if whole.bias_is_f32 else task.dtype.size),
                    y=whole.y + first * task.dtype.size,
                )
                padded = ceil_div(rows, STRIP_ROWS) * STRIP_ROWS
                weights = (piece.weights, piece.strip_bytes, padded, task.cols)
                dequantize(stream, conversions.DEQUANTIZE_ARGS.pack(*weights, dense, 0, padded, 0, 1))
                for token in range(0, task.tokens, together):
                    x_at, sums_at = x + 2 * token * x_stride, sums + 4 * token * padded
                    gpu.gemm(stream, x_at, x_stride, dense, sums_at, (together, padded, task.cols), workspace)
                finish(stream, _FINISH_ARGS.pack(*piece, sums))

        return run
