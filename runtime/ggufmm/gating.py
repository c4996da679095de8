"""A feed-forward block's gate and up projections as one weight."""

import math

import numpy as np

from ggufmm.arrays import Array, Library
from ggufmm.errors import InputError
from ggufmm.prepared import Prepared
from ggufmm.reference import ACTIVATIONS
from ggufmm.tensor import BaseWeights, QuantizedTensor, check_tensor, from_bytes, moved_to


class GatedTensor(BaseWeights):
    """Multiplying by it gives `activation(x @ gate.T) * (x @ up.T)`. Get one from `gated`."""

    def __init__(
        self, gate: QuantizedTensor, up: QuantizedTensor, activation: str, prepared: Prepared | None = None
    ) -> None:
        self.type, self.shape, self.nbytes = gate.type, gate.shape, gate.nbytes + up.nbytes
        self.activation = activation
        self.scales = (gate.scales, up.scales)
        self._data = prepared or (gate, up)
        self.device = f"cuda:{prepared.device}" if prepared else "cpu"

    def __repr__(self) -> str:
        return f"GatedTensor({self.type}, shape={self.shape}, activation={self.activation!r}, device={self.device!r})"

    def to(self, device: object) -> "GatedTensor":
        """As `QuantizedTensor.to`."""

        def copy(library: Library | None) -> GatedTensor:
            gate, up = (half.to("cpu") for half in self.split())
            if not library:
                return GatedTensor(gate, up, self.activation)
            return _joined(library, gate, up, self.activation)

        return moved_to(self, device, copy)

    def split(self) -> tuple[QuantizedTensor, QuantizedTensor]:
        """The gate and the up projection again. On a GPU they are copies."""
        if not isinstance(self._data, Prepared):
            return self._data
        with self._data.library.on(self._data.device):
            packs = self._data.restore().reshape(-1, 2, self.type.pack_rows * self.type.row_bytes(self.shape[-1]))
            gate, up = (from_bytes(packs[:, i], self.type, self.shape, self.scales[i]) for i in range(2))
        return gate, up


def _joined(library: Library, gate: QuantizedTensor, up: QuantizedTensor, activation: str) -> GatedTensor:
    """On the current GPU."""

    def bytes_of(half: QuantizedTensor) -> Array:
        return half._data.restore() if isinstance(half._data, Prepared) else library.upload(half._data)

    *stack, rows, cols = gate.shape
    count = math.prod(stack) * rows // gate.type.pack_rows
    packs = library.empty((count, 2, gate.nbytes // count), np.dtype(np.uint8))
    for i, half in enumerate((gate, up)):
        packs[:, i] = bytes_of(half).reshape(count, -1)
    prepared = Prepared(library, library.device_of(packs), gate.type, (*stack, 2 * rows, cols), activation)
    return GatedTensor(gate, up, activation, prepared.fill(packs, (gate.scales, up.scales)))


def check_activation(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise InputError(f"there is no activation {activation!r}; these exist: {', '.join(ACTIVATIONS)}")


def gated(gate: QuantizedTensor, up: QuantizedTensor, activation: str = "silu") -> GatedTensor:
    """The two projections as one weight for `matmul` or `matmul_id`, on their device.

    On a GPU it is a copy, so join them on the host and move the result.
    """
    check_tensor("gate", gate)
    check_tensor("up", up)
    if (gate.type, gate.shape, gate.device) != (up.type, up.shape, up.device):
        raise InputError(f"gate and up must have one type, shape and device, but they are {gate} and {up}")
    check_activation(activation)
    if not isinstance(gate._data, Prepared):
        return GatedTensor(gate, up, activation)
    with gate._data.library.on(gate._data.device):
        return _joined(gate._data.library, gate, up, activation)
