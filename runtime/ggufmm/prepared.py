"""Weights on a GPU, in the prepared layout: there and back, and out to dense arrays."""

import copy
import math
from typing import Self

import numpy as np

from ggufmm import layout
from ggufmm.arrays import Array, Library, contiguous_copy, scratch_array
from ggufmm.cuda.kernel import Launch
from ggufmm.dtypes import Dtype
from ggufmm.families import conversions
from ggufmm.weight_types import WeightType

_BYTES = np.dtype(np.uint8)

Scales = tuple[list[float], list[float]]
"""Those of the even and of the odd rows: one, or one for each matrix."""
MatrixForm = tuple[WeightType, int, int, str | None]
"""The type, rows, columns and activation: what a matmul's kernel depends on."""


class Prepared:
    """A stack of matrices of one type. Every method runs on the weights' device."""

    def __init__(
        self, library: Library, device: int, weight_type: WeightType, shape: tuple[int, ...], activation: str | None
    ) -> None:
        """It has no memory until `fill` or `point_at` is called."""
        self.library, self.device, self.type, self.activation = library, device, weight_type, activation
        self.matrices = math.prod(shape[:-2])
        self.rows, self._stored_cols = (1, *shape)[-2:]
        self.cols = layout.padded_cols(self._stored_cols)
        self.form: MatrixForm = (weight_type, self.rows, self.cols, activation)
        self.strip_bytes = layout.strip_bytes(weight_type, self.cols)
        self._scales_at = layout.prepared_bytes(weight_type, self.matrices, self.rows, self.cols)

    def storage_bytes(self, scales: Scales) -> int:
        scaled = any(scale != 1 for half in scales for scale in half)
        return self._scales_at + 8 * self.matrices * scaled

    def point_at(self, pointer: int, size: int) -> Self:
        """Use memory that is already prepared, and that the caller keeps alive."""
        self.pointer = pointer
        self.scales_pointer = pointer + self._scales_at if size > self._scales_at else 0
        return self

    def fill(self, raw: Array, scales: Scales) -> Self:
        """Prepare GGUF bytes. With an activation, they alternate between the packs of a gate and an up projection."""
        library, size = self.library, self.storage_bytes(scales)
        with library.on(self.device):
            self.storage = library.empty((size,), _BYTES)
            self.point_at(library.pointer(self.storage), size)
            if self.scales_pointer:
                pairs = np.stack([np.broadcast_to(half, self.matrices) for half in scales], 1, dtype=np.float32)
                self.storage[self._scales_at :] = library.upload(pairs.view(_BYTES).ravel())
            if not raw.flags.c_contiguous or library.pointer(raw) % 16:
                raw = contiguous_copy(library, raw)
            self._rearrange("prepare", raw)
            # A matmul fetches weights before its predecessor has finished, so that must not be their writer.
            self._launch(library, conversions.IDLE, b"\0")
        return self

    def matrix(self, index: int) -> Self:
        """One matrix of the stack, in the same memory, without its scales."""
        one = copy.copy(self)
        one.matrices, one.scales_pointer = 1, 0
        one.pointer += index * layout.ceil_div(self.rows, layout.STRIP_ROWS) * self.strip_bytes
        return one

    def restore(self) -> Array:
        """The GGUF bytes, on the GPU."""
        with self.library.on(self.device):
            raw = self.library.empty((self.matrices * self.rows * self.type.row_bytes(self._stored_cols),), _BYTES)
            self._rearrange("restore", raw)
            return raw

    def dequantize(self, library: Library, shape: tuple[int, ...], dtype: Dtype, ids: Array | None = None) -> Array:
        """All rows, or those that `ids` names, as an array of `shape`."""
        with library.on(self.device):
            if not (rows := math.prod(shape[:-1])):
                return library.empty(shape, dtype.numpy)
            padded, is_result = (*shape[:-1], self.cols), self.cols == shape[-1]
            out = library.empty(shape, dtype.numpy) if is_result else scratch_array(library, padded, dtype.numpy)
            if ids is not None and not ids.flags.c_contiguous:
                ids = contiguous_copy(library, ids)
            id_pointer, id_bytes = (0, 0) if ids is None else (library.pointer(ids), ids.dtype.itemsize)
            weights = (self.pointer, self.strip_bytes, self.rows, self.cols, self.scales_pointer)
            args = conversions.DEQUANTIZE_ARGS.pack(*weights, library.pointer(out), id_pointer, rows, id_bytes)
            self._launch(library, conversions.dequantize(self.type, dtype, rows, self.cols), args)
            return out if is_result else out[..., : shape[-1]].copy()

    def _rearrange(self, direction: str, raw: Array) -> None:
        args = (self.pointer, self.strip_bytes, self.rows, self._stored_cols, self.library.pointer(raw))
        launch = conversions.rearrange(
            self.type, direction, self.matrices, self.rows, self._stored_cols, bool(self.activation)
        )
        self._launch(self.library, launch, conversions.REARRANGE_ARGS.pack(*args))

    def _launch(self, library: Library, launch: Launch, args: bytes) -> None:
        library.gpu(self.device).bind(launch)(library.stream(), args)
