"""Writes a GGUF file from front to back, holding no tensor whole."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggufmm.weight_types import MANIFEST

_VERSION = 3
_UINT32 = 4


@dataclass(frozen=True)
class OutgoingTensor:
    name: str
    type_name: str
    shape: tuple[int, ...]
    """In NumPy's order."""
    nbytes: int
    chunks: Iterable[NDArray[np.uint8]]
    """Its bytes, which are asked for only as they are written."""


def encode_uint32(value: int) -> bytes:
    return struct.pack("<II", _UINT32, value)


def _string(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(encoded)) + encoded


def write(file: BinaryIO, metadata: Mapping[str, bytes], tensors: Sequence[OutgoingTensor], alignment: int) -> None:
    """`metadata` holds each value's type and bytes. `alignment` must be what it says, or else the default."""
    file.write(b"GGUF" + struct.pack("<IQQ", _VERSION, len(tensors), len(metadata)))
    for key, encoded in metadata.items():
        file.write(_string(key) + encoded)
    offset = 0
    for tensor in tensors:
        extents, type_id = tensor.shape[::-1], MANIFEST["ggml_ids"][tensor.type_name]
        file.write(_string(tensor.name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, type_id, offset))
        offset += tensor.nbytes + -tensor.nbytes % alignment
    file.write(bytes(-file.tell() % alignment))
    for tensor in tensors:
        for chunk in tensor.chunks:
            file.write(chunk.data)
        file.write(bytes(-tensor.nbytes % alignment))
