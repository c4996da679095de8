"""`dequant_blas`: dequantize some rows to float16, multiply with cuBLAS, and go on to the next rows."""

import struct
from dataclasses import dataclass, replace
from typing import Self

from ggufmm.cuda.kernel import Gpu, Kernel, Launch
from ggufmm.dtypes import F16
from ggufmm.families import conversions, staging
from ggufmm.families.base import Runner, Variant
from ggufmm.families.task import PROBLEM, Problem, Task
from ggufmm.layout import STRIP_ROWS, aligned, ceil_div
from ggufmm.profiles import Profile

_FINISH_ARGS = struct.Struct(PROBLEM.format + "Q")
_WORKSPACE_BYTES = 4 << 20
_LEAST_BUDGET = 32 << 20  # with less, the pieces are too small for cuBLAS to fill a GPU


@dataclass(frozen=True)
class DequantBlas(Variant):
    family = "dequant_blas"
    unroutable = "would have to wait for the ids"

    rows: int
    """In each piece."""

    @classmethod
    def choose(cls, task: Task, profile: Profile) -> Self:
        budget = max(_LEAST_BUDGET, task.tokens * task.rows * task.dtype.size)
        pieces = ceil_div(task.rows * (2 * task.cols + 4 * task.tokens), budget)
        return cls(min(ceil_div(task.rows, pieces * 128) * 128, task.strips * STRIP_ROWS))

    def _regions(self, task: Task) -> list[int]:
        """The sizes in scratch of the activations, the weights, the sums and cuBLAS's workspace."""
        x = 0 if task.dtype is F16 else staging.f16_bytes(task)
        return [aligned(size) for size in (x, 2 * self.rows * task.cols, 4 * self.rows * task.tokens, _WORKSPACE_BYTES)]

    def scratch_bytes(self, task: Task) -> int:
        return sum(self._regions(task))

    def launches(self, task: Task, profile: Profile) -> list[Launch]:
        """Those of the first piece."""
        piece = replace(task, rows=min(self.rows, task.rows))
        threads, tokens, staged = 256, 4, task.dtype is not F16
        arguments = (task.type, task.dtype.cuda, self.output(task), staged, threads, tokens)
        finish = Kernel("finish_blas", "FinishBlas", arguments, threads)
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
        result_size = task.dtype.size // (2 if task.activation else 1)  # for each row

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
                    y=whole.y + first * result_size,
                )
                padded = ceil_div(rows, STRIP_ROWS) * STRIP_ROWS
                weights = (piece.weights, piece.strip_bytes, padded, task.cols)
                dequantize(stream, conversions.DEQUANTIZE_ARGS.pack(*weights, 0, dense, 0, padded, 0))
                gpu.gemm(stream, x, x_stride, dense, sums, (task.tokens, padded, task.cols), workspace)
                finish(stream, _FINISH_ARGS.pack(*piece, sums))

        return run
