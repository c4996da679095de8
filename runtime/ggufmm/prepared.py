"""Weights on a GPU, in the prepared layout: there and back, and out to dense arrays."""

import math

import numpy as np

from ggufmm import layout
from ggufmm.arrays import Array, Library, contiguous_copy
from ggufmm.cuda.kernel import Launch
from ggufmm.dtypes import Dtype
from ggufmm.families import conversions
from ggufmm.weight_types import WeightType

_BYTES = np.dtype(np.uint8)


class Prepared:
    """A stack of matrices of one type. Every method runs on the weights' device."""

    def __init__(
        self,
        library: Library,
        raw: Array,
        weight_type: WeightType,
        shape: tuple[int, ...],
        scales: tuple[list[float], list[float]],
        activation: str | None = None,
    ) -> None:
        """`scales` are those of the even and of the odd rows: one, or one for each matrix.

        With an activation, `raw` alternates between the packs of a gate and of an up projection.
        """
        self.library, self.type, self.activation = library, weight_type, activation
        self.device = library.device_of(raw)
        self.matrices = math.prod(shape[:-2])
        self.rows, self._stored_cols = (1, *shape)[-2:]
        self.cols = layout.padded_cols(self._stored_cols)
        self.strip_bytes = layout.strip_bytes(weight_type, self.cols)
        size = layout.prepared_bytes(weight_type, self.matrices, self.rows, self.cols)
        scaled = any(scale != 1 for half in scales for scale in half)
        with library.on(self.device):
            self.storage = library.empty((size + 8 * self.matrices * scaled,), _BYTES)
            self.pointer = library.pointer(self.storage)
            self.scales_pointer = self.pointer + size if scaled else 0
            if scaled:
                pairs = np.stack([np.broadcast_to(half, self.matrices) for half in scales], 1, dtype=np.float32)
                self.storage[size:] = library.upload(pairs.view(_BYTES).ravel())
            if not raw.flags.c_contiguous or library.pointer(raw) % 16:
                raw = contiguous_copy(library, raw)
            self._rearrange("prepare", raw)
            # A matmul fetches weights before its predecessor has finished, so that must not be their writer.
            self._launch(library, conversions.IDLE, b"\0")

    def restore(self) -> Array:
        """The GGUF bytes, on the GPU."""
        with self.library.on(self.device):
            raw = self.library.empty((self.matrices * self.rows * self.type.row_bytes(self._stored_cols),), _BYTES)
            self._rearrange("restore", raw)
            return raw

    def dequantize(self, library: Library, shape: tuple[int, ...], dtype: Dtype, ids: Array | None = None) -> Array:
        """All rows, or those that `ids` names, as an array of `shape`."""
        with library.on(self.device):
            out, rows = library.empty((*shape[:-1], self.cols), dtype.numpy), math.prod(shape[:-1])
            if ids is not None and not ids.flags.c_contiguous:
                ids = contiguous_copy(library, ids)
            id_pointer, id_bytes = (0, 0) if ids is None else (library.pointer(ids), ids.dtype.itemsize)
            if rows:
                weights = (self.pointer, self.strip_bytes, self.rows, self.cols, self.scales_pointer)
                args = conversions.DEQUANTIZE_ARGS.pack(*weights, library.pointer(out), id_pointer, rows, id_bytes)
                self._launch(library, conversions.dequantize(self.type, dtype, rows, self.cols), args)
            return out if self.cols == shape[-1] else out[..., : shape[-1]].copy()

    def _rearrange(self, direction: str, raw: Array) -> None:
        args = (self.pointer, self.strip_bytes, self.rows, self._stored_cols, self.library.pointer(raw))
        launch = conversions.rearrange(
            self.type, direction, self.matrices, self.rows, self._stored_cols, bool(self.activation)
        )
        self._launch(self.library, launch, conversions.REARRANGE_ARGS.pack(*args))

    def _launch(self, library: Library, launch: Launch, args: bytes) -> None:
        library.gpu(self.device).bind(launch)(library.stream(), args)
