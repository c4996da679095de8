"""The kernels that convert activations before a matmul."""

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.families.task import Task
from ggufmm.layout import SLICE_COLS, ceil_div

_DS_BYTES = {"D4": 8, "DS4": 16, "D2S6": 24}


def ds_bytes(task: Task) -> int:
    """The scales and sums of one token's 64 columns."""
    return _DS_BYTES[str(task.type.ds_layout)]


def q8_1_slice_bytes(task: Task) -> int:
    return SLICE_COLS + ds_bytes(task)


def q8_1_bytes(task: Task, interleave: int = 1) -> int:
    return ceil_div(task.x_rows, interleave) * interleave * task.slices * q8_1_slice_bytes(task)


def to_q8_1(task: Task, interleave: int = 1) -> Launch:
    threads, tokens = 128, ceil_div(task.x_rows, interleave) * interleave
    arguments = (task.dtype.cuda, f"DsLayout::{task.type.ds_layout}", interleave, threads)
    return Launch(
        Kernel("stage_q8_1", "StageQ8_1", arguments, threads), ceil_div(4 * tokens * task.slices, threads), early=True
    )


def f16_bytes(task: Task) -> int:
    return task.x_rows * (2 * task.cols + 4)


def to_f16(task: Task, holds_back: bool = False) -> Launch:
    threads, kept = 256, next((kept for kept in (2, 4) if 256 * 8 * kept >= task.cols), 7)
    arguments = (task.dtype.cuda, threads, kept, holds_back)
    kernel = Kernel("stage_f16", "StageF16", arguments, threads, threads // 8, shares_sm=True)
    return Launch(kernel, task.x_rows, early=True)
