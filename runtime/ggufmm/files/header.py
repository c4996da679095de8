"""Parses the header of one GGUF file: its metadata and its list of tensors."""

import struct
from dataclasses import dataclass
from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufmm.errors import FileError

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LFS_POINTER = b"version https://git-lfs"
MOST_NESTING = 8
LIMITS = {"tensors": 2**18, "metadata entries": 2**16, "nested arrays": 2**16, "strings": 2**24, "bytes of text": 2**30}
"""In one file. They bound the time and memory that any file can cost, and are many times what real models have."""
DEFAULT_ALIGNMENT = 32


@dataclass(frozen=True)
class Entry:
    name: str
    shape: tuple[int, ...]
    """In NumPy's order."""
    type_id: int
    start: int
    """From the start of the file."""


class Metadata(dict[str, Any]):
    """Values by key."""

    def __init__(self) -> None:
        self.encoded: dict[str, NDArray[np.uint8]] = {}
        """Each value's type and bytes as the file has them, since Python's numbers forget their widths."""


class _Cursor:
    def __init__(self, data: mmap) -> None:
        self.data, self.at, self._left = data, 0, dict(LIMITS)

    def _spend(self, what: str, count: int) -> None:
        self._left[what] -= count
        if self._left[what] < 0:
            raise FileError(f"it has more than {LIMITS[what]:,} {what}, which no model needs: it is damaged")

    def skip(self, size: int) -> int:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise FileError(f"its header needs {size} bytes at {start}, past its end: it is truncated or damaged")
        return start

    def scalar(self, code: str) -> Any:
        return struct.unpack_from("<" + code, self.data, self.skip(struct.calcsize(code)))[0]

    def count(self, what: str, least_bytes_each: int) -> int:
        count = int(self.scalar("Q"))
        if count * least_bytes_each > len(self.data) - self.at:
            raise FileError(f"it claims {count} {what}, more than it has room for: it is truncated or damaged")
        if what in LIMITS:
            self._spend(what, count)
        return count

    def strings(self, count: int) -> list[str]:
        """One tight loop, since a vocabulary has hundreds of thousands."""
        data, at, found = self.data, self.at, []
        most = min(len(data), at + 8 * count + self._left["bytes of text"])
        for _ in range(count):
            start = at + 8
            at = start + int.from_bytes(data[at:start], "little")
            if at > most:
                break  # one of the checks below then fails
            # A tokenizer's pieces need not be valid UTF-8. This keeps their bytes recoverable.
            found.append(data[start:at].decode("utf-8", "surrogateescape"))
        self._spend("bytes of text", at - self.skip(at - self.at) - 8 * count)
        return found

    def string(self) -> str:
        return self.strings(1)[0]

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in _SCALARS:
            return self.scalar(_SCALARS[kind])
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            raise FileError(f"its metadata has the unknown value type {kind}: it is damaged")
        if depth == MOST_NESTING:
            raise FileError(f"its metadata nests arrays more than {MOST_NESTING} deep")
        element = self.scalar("I")
        if element in _SCALARS:
            dtype = np.dtype("<" + _SCALARS[element])
            count = self.count("array elements", dtype.itemsize)
            return np.frombuffer(self.data, dtype, count, self.skip(count * dtype.itemsize))
        if element == _STRING:
            return self.strings(self.count("strings", 8))
        return [self.value(element, depth + 1) for _ in range(self.count("nested arrays", 12))]


def parse(data: mmap) -> tuple[Metadata, list[Entry]]:
    """The metadata and the tensors. Errors speak of "it": the caller names the file."""
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise FileError("it is a Git LFS pointer, not the model: fetch that with `git lfs pull`")
    if data[:4] != b"GGUF":
        raise FileError(f"it is not a GGUF file: it starts with {data[:4]!r}")
    cursor = _Cursor(data)
    cursor.skip(4)
    if (version := cursor.scalar("I")) not in (2, 3):
        found = "is big-endian" if version and version % 65536 == 0 else f"has version {version}"
        raise FileError(f"it {found}, and only little-endian GGUF of version 2 or 3 can be read")
    tensor_count, metadata_count = cursor.count("tensors", 24), cursor.count("metadata entries", 13)

    metadata = Metadata()
    for _ in range(metadata_count):
        if (key := cursor.string()) in metadata:
            raise FileError(f"its metadata has {key!r} twice")
        start = cursor.at
        metadata[key] = cursor.value(cursor.scalar("I"))
        metadata.encoded[key] = np.frombuffer(data, np.uint8, cursor.at - start, start)
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise FileError(f"its general.alignment is {alignment!r}, not a power of two")

    listed = []
    for _ in range(tensor_count):
        name, dimensions = cursor.string(), cursor.scalar("I")
        if dimensions > 4:
            raise FileError(f"its tensor {name!r} claims {dimensions} dimensions, and GGUF allows 4: it is damaged")
        shape = tuple(reversed([cursor.scalar("Q") for _ in range(dimensions)]))
        type_id, offset = cursor.scalar("I"), cursor.scalar("Q")
        if offset % alignment:
            raise FileError(f"its tensor {name!r} is not aligned to {alignment} bytes: it is damaged")
        listed.append((name, shape, type_id, offset))
    data_start = cursor.at + -cursor.at % alignment
    return metadata, [Entry(name, shape, type_id, data_start + offset) for name, shape, type_id, offset in listed]
