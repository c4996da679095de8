"""The kernels that convert activations before a matmul."""

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.families.base import Task
from ggufmm.layout import SLICE_COLS, ceil_div

_DS_BYTES = {"D4": 8, "DS4": 16}


def q8_1_slice_bytes(task: Task) -> int:
    """The size of one token's 64 columns."""
    return SLICE_COLS + _DS_BYTES[task.type.ds_layout]


def q8_1_bytes(task: Task) -> int:
    return task.tokens * task.slices * q8_1_slice_bytes(task)


def to_q8_1(task: Task) -> Launch:
    threads = 128
    kernel = Kernel("stage_q8_1", "StageQ8_1", (task.dtype.cuda, f"DsLayout::{task.type.ds_layout}", threads), threads)
    return Launch(kernel, ceil_div(4 * task.tokens * task.slices, threads), early=True)


def f16_bytes(task: Task) -> int:
    return task.tokens * (2 * task.cols + 4)


def to_f16(task: Task) -> Launch:
    threads = 256 if task.cols <= 4096 else 512
    kept = 2 if task.cols <= 8192 else 4
    kernel = Kernel("stage_f16", "StageF16", (task.dtype.cuda, threads, kept), threads, threads // 8)
    return Launch(kernel, task.tokens, early=True)
