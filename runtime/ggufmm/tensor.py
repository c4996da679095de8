"""Quantized weights, on the host or on a GPU."""

import math
import operator
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggufmm.arrays import Array, Library, cupy_library, is_from_torch, library_of, torch_library, unwrapped
from ggufmm.errors import InputError
from ggufmm.prepared import Prepared
from ggufmm.weight_types import TypeLike, WeightType, find_type


class BaseWeights:
    """What plain and gated weights have in common."""

    alive: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()
    """torch.compile cannot trace the making of `_for_torch`, so it has that done beforehand for all of these."""
    device: str
    _for_torch: tuple[Any, str] | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._for_torch = None
        cls.alive.add(self)
        return self


class QuantizedTensor(BaseWeights):
    """A matrix [rows, cols], or a stack of them, in a GGUF type. Get one from `open` or `from_bytes`."""

    def __init__(
        self, weight_type: WeightType, shape: tuple[int, ...], data: NDArray[np.uint8] | Prepared, scales: list[float]
    ) -> None:
        self.type = weight_type
        self.shape = shape
        self.scales = scales
        """Multiply every value: one for the tensor, or one for each matrix. They are not among its GGUF bytes."""
        self._data = data
        self.device = f"cuda:{data.device}" if isinstance(data, Prepared) else "cpu"

    def __repr__(self) -> str:
        return f"QuantizedTensor({self.type}, shape={self.shape}, device={self.device!r})"

    @property
    def nbytes(self) -> int:
        """The size of its GGUF bytes."""
        return math.prod(self.shape[:-1]) * self.type.row_bytes(self.shape[-1])

    def to(self, device: object) -> "QuantizedTensor":
        """This tensor on "cpu", "cuda" (the current GPU) or "cuda:N". It is copied only if it moves.

        The copy is in CuPy's memory, or in torch's if `device` is a `torch.device`.
        """

        def copy(library: Library | None) -> QuantizedTensor:
            raw = self.to_bytes()
            return from_bytes(library.upload(raw) if library else raw, self.type, self.shape, self.scales)

        return moved_to(self, device, copy)

    def to_bytes(self) -> NDArray[np.uint8]:
        """Exactly the GGUF bytes, as a flat NumPy array."""
        if isinstance(self._data, Prepared):
            with self._data.library.on(self._data.device):
                return self._data.library.download(self._data.restore())
        return self._data


def check_tensor(name: str, w: object) -> None:
    if not isinstance(w, QuantizedTensor):
        raise InputError(f"{name} must be a QuantizedTensor, from ggufmm.open or from_bytes, not a {type(w).__name__}")


def moved_to[W: BaseWeights](w: W, device: object, copy: Callable[[Library | None], W]) -> W:
    """`w` if it is on `device`, or else `copy(library)` with that device current. The CPU has no library."""
    if str(device) == "cpu":
        return w if w.device == "cpu" else copy(None)
    match = re.fullmatch(r"cuda(?::([0-9]+))?", str(device))
    if not match:
        raise InputError(f"a device is 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    library = torch_library() if is_from_torch(device) else cupy_library()
    index = int(match[1]) if match[1] else library.current_device()
    if w.device == f"cuda:{index}":
        return w
    with library.on(index):
        moved = copy(library)
        library.gpu(index).synchronize(library.stream())  # so that it is ready for any stream
        return moved


def from_bytes(
    raw: Array | bytes | bytearray | memoryview, type: TypeLike, shape: Sequence[int], scale: ArrayLike = 1.0
) -> QuantizedTensor:
    """A tensor of `shape` = (rows, cols) from its GGUF bytes, on the device where they are.

    Contiguous host bytes are shared, not copied. Bytes on a GPU are copied, on the current stream.
    `scale` multiplies every value: it is one number, or one for each matrix of a stack.
    """
    weight_type, extents = find_type(type), tuple(map(operator.index, shape))
    weight_type.check_shape(extents)
    array = np.asarray(memoryview(raw)) if isinstance(raw, bytes | bytearray | memoryview) else unwrapped(raw)
    library = library_of(array)
    if array.dtype != np.uint8:
        raise InputError(f"raw must hold uint8, not {array.dtype}: if those are GGUF bytes, pass raw.view('uint8')")
    expected = math.prod(extents[:-1]) * weight_type.row_bytes(extents[-1])
    if array.size != expected:
        raise InputError(
            f"{weight_type} of shape {extents} takes {expected} bytes, but raw has {array.size}: "
            "check the type, and that the shape is (rows, cols), the reverse of the order in a GGUF file"
        )
    scales = np.asarray(scale, np.float32).ravel().tolist()
    if len(scales) not in (1, math.prod(extents[:-2])):
        raise InputError(f"weights of shape {extents} take one scale, or one for each matrix, not {len(scales)}")
    if not library:
        return QuantizedTensor(weight_type, extents, np.asarray(array).reshape(-1), scales)
    prepared = Prepared(library, library.device_of(array), weight_type, extents, None).fill(array, (scales, scales))
    return QuantizedTensor(weight_type, extents, prepared, scales)
