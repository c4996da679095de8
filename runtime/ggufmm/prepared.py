"""Weights on a GPU, in the prepared layout: there and back, and out to dense arrays."""

import math

import numpy as np

from ggufmm import layout
from ggufmm.arrays import Array, Library, contiguous_copy
from ggufmm.cuda.kernel import Launch
from ggufmm.dtypes import Dtype
from ggufmm.families import conversions
from ggufmm.weight_types import WeightType


class Prepared:
    """A stack of matrices of one type. Every method runs on the weights' device."""

    def __init__(self, library: Library, raw: Array, weight_type: WeightType, shape: tuple[int, ...]) -> None:
        self.library, self.type = library, weight_type
        self.device = library.device_of(raw)
        self.matrices = math.prod(shape[:-2])
        self.rows, self.cols = (1, *shape)[-2:]
        self.strip_bytes = layout.strip_bytes(weight_type, self.cols)
        with library.on(self.device):
            size = layout.prepared_bytes(weight_type, self.matrices, self.rows, self.cols)
            self.storage = library.empty((size,), np.dtype(np.uint8))
            self.pointer = library.pointer(self.storage)
            if not raw.flags.c_contiguous or library.pointer(raw) % 16:
                raw = contiguous_copy(library, raw)
            self._rearrange("prepare", raw)
            # A matmul fetches weights before its predecessor has finished, so that must not be their writer.
            self._launch(conversions.IDLE, b"\0")

    def restore(self) -> Array:
        """The GGUF bytes, on the GPU."""
        with self.library.on(self.device):
            raw = self.library.empty((self.matrices * self.rows * self.type.row_bytes(self.cols),), np.dtype(np.uint8))
            self._rearrange("restore", raw)
            return raw

    def dequantize(self, library: Library, shape: tuple[int, ...], dtype: Dtype, ids: Array | None = None) -> Array:
        """All rows, or those that `ids` names, as an array of `shape`."""
        with library.on(self.device):
            out, rows = library.empty(shape, dtype.numpy), math.prod(shape[:-1])
            if ids is not None and not ids.flags.c_contiguous:
                ids = contiguous_copy(library, ids)
            id_pointer, id_bytes = (0, 0) if ids is None else (library.pointer(ids), ids.dtype.itemsize)
            if rows:
                args = conversions.DEQUANTIZE_ARGS.pack(
                    *self._weights(), library.pointer(out), id_pointer, rows, id_bytes
                )
                launch = conversions.dequantize(self.type, dtype, rows, self.cols)
                library.gpu(self.device).bind(launch)(library.stream(), args)
            return out

    def _weights(self) -> tuple[int, int, int, int]:
        return self.pointer, self.strip_bytes, self.rows, self.cols

    def _rearrange(self, direction: str, raw: Array) -> None:
        launch = conversions.rearrange(self.type, direction, self.matrices, self.rows)
        args = conversions.REARRANGE_ARGS.pack(*self._weights(), self.library.pointer(raw))
        self._launch(launch, args)

    def _launch(self, launch: Launch, args: bytes) -> None:
        self.library.gpu(self.device).bind(launch)(self.library.stream(), args)
