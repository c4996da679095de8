"""The sizes of the prepared layout, which `layout.cuh` describes."""

from ggufmm.weight_types import WeightType

STRIP_ROWS = 16
UNIT_COLS = 256
SLICE_COLS = 64
UNIT_SLICES = UNIT_COLS // SLICE_COLS
STRIP_HEAD_BYTES = 4 * STRIP_ROWS


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def aligned(size: int) -> int:
    """For a region of scratch."""
    return ceil_div(size, 256) * 256


def padded_cols(cols: int) -> int:
    """Kernels move activations and dense rows eight elements at a time. Only a type without blocks needs padding."""
    return ceil_div(cols, 8) * 8


def _unused_bytes(weight_type: WeightType, cols: int) -> int:
    """What the last unit of a strip saves by leaving out its empty slices."""
    return -ceil_div(cols, SLICE_COLS) % UNIT_SLICES * weight_type.slice_bytes


def strip_bytes(weight_type: WeightType, cols: int) -> int:
    return STRIP_HEAD_BYTES + ceil_div(cols, UNIT_COLS) * weight_type.unit_bytes - _unused_bytes(weight_type, cols)


def prepared_bytes(weight_type: WeightType, matrices: int, rows: int, cols: int) -> int:
    return matrices * ceil_div(rows, STRIP_ROWS) * strip_bytes(weight_type, cols) + _unused_bytes(weight_type, cols)
