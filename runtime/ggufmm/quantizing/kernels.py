"""The launches of `row_peaks.cuh` and `quantize.cuh`."""

import struct

from ggufmm.cuda.kernel import Kernel, Launch
from ggufmm.dtypes import Dtype
from ggufmm.layout import ceil_div
from ggufmm.weight_types import WeightType

_DENSE_ROWS_FORMAT = "Qqqq"
ROW_PEAKS_ARGS = struct.Struct(_DENSE_ROWS_FORMAT + "Q")
QUANTIZE_ARGS = struct.Struct(_DENSE_ROWS_FORMAT + "QQqQ")
_WARPS = 4
_THREADS = 32 * _WARPS
_SHARED_BYTES = 8192  # enough for any type's table of levels and blocks, and too little to limit occupancy


def row_peaks(dtype: Dtype, rows: int) -> Launch:
    return Launch(Kernel("row_peaks", "RowPeaks", (dtype.cuda, _WARPS), _THREADS), ceil_div(rows, _WARPS))


def quantize(weight_type: WeightType, dtype: Dtype, rows: int, cols: int) -> Launch:
    kernel = Kernel("quantize", "Quantize", (weight_type, dtype.cuda, _WARPS), _THREADS, _SHARED_BYTES)
    return Launch(kernel, ceil_div(rows * cols // weight_type.group_size, _THREADS))
