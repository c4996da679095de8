"""The dtypes of activations and results."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ggufmm.errors import InputError


@dataclass(frozen=True, eq=False)
class Dtype:
    name: str
    numpy: np.dtype[Any]
    cuda: str
    """Its struct in `dtypes.cuh`."""
    size: int


F32 = Dtype("float32", np.dtype(np.float32), "F32", 4)
F16 = Dtype("float16", np.dtype(np.float16), "F16", 2)
BF16 = Dtype("bfloat16", np.dtype(ml_dtypes.bfloat16), "BF16", 2)
DTYPES = (F32, F16, BF16)

_SPELLINGS: dict[object, Dtype] = {
    spelling: dtype for dtype in DTYPES for spelling in (dtype, dtype.name, dtype.numpy, dtype.numpy.type)
}


def find_dtype(spelling: object, what: str = "dtype") -> Dtype:
    """The dtype with this name, NumPy dtype or NumPy scalar type."""
    if dtype := _SPELLINGS.get(spelling):
        return dtype
    raise InputError(f"{what} must be float32, float16 or bfloat16, not {spelling}: convert it with .astype() or .to()")
