"""The kernels that convert weights: to and from the prepared layout, and to dense arrays."""

import functools
import math
import struct

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.dtypes import Dtype
from ggufmm.families.task import WEIGHTS_FORMAT
from ggufmm.layout import SLICE_COLS, STRIP_HEAD_BYTES, STRIP_ROWS, UNIT_COLS, ceil_div
from ggufmm.weight_types import WeightType

REARRANGE_ARGS = struct.Struct(WEIGHTS_FORMAT + "Q")
DEQUANTIZE_ARGS = struct.Struct(WEIGHTS_FORMAT + "QQQqi4x")
IDLE = Launch(Kernel("idle", "Idle", (), 32), 1)
_WARPS = 4


@functools.lru_cache(maxsize=256)
def rearrange(
    weight_type: WeightType, direction: str, matrices: int, rows: int, cols: int, paired: bool = False
) -> Launch:
    spans = [weight_type.header_bytes, weight_type.row_bytes(cols)]
    if direction == "restore":
        spans.append(weight_type.row_bytes(UNIT_COLS))
    alignment = math.gcd(16, *(weight_type.pack_rows * span for span in spans))
    access = f"Words<{alignment}>" if alignment > 4 else f"u{8 * alignment}"
    unit_bytes = STRIP_ROWS * UNIT_COLS // weight_type.block_size * weight_type.block_bytes
    shared_bytes = _WARPS * (unit_bytes + STRIP_ROWS * 2 * alignment) + STRIP_HEAD_BYTES
    arguments = (weight_type, f"Direction::{direction}", paired and weight_type.pack_rows > 1, access, _WARPS)
    kernel = Kernel("prepare", "Rearrange", arguments, 32 * _WARPS, shared_bytes)
    return Launch(kernel, matrices * ceil_div(rows, STRIP_ROWS))


@functools.lru_cache(maxsize=256)
def dequantize(weight_type: WeightType, dtype: Dtype, rows: int, cols: int, normalized: bool = False) -> Launch:
    shared_bytes = 32 * _WARPS * (SLICE_COLS * dtype.size + 16)
    kernel = Kernel(
        "dequantize", "Dequantize", (weight_type, dtype.cuda, normalized, _WARPS), 32 * _WARPS, shared_bytes
    )
    return Launch(kernel, ceil_div(2 * ceil_div(rows, 2) * ceil_div(cols, 32 * SLICE_COLS), _WARPS))
