"""Writes a model's quantized copy, a few rows at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggufmm.arrays import Library
from ggufmm.errors import FileError, InputError
from ggufmm.files import writer
from ggufmm.files.header import DEFAULT_ALIGNMENT
from ggufmm.files.model import Model, TensorInfo
from ggufmm.ops import dequantize
from ggufmm.quantizing.recipe import Choice
from ggufmm.quantizing.tensors import element_name, encode
from ggufmm.tensor import from_bytes
from ggufmm.weight_types import TYPES, WeightType

CHUNK_WEIGHTS = 1 << 25  # fills any GPU, in 128 MB of float32
_QUANTIZATION_VERSION = 2  # of ggml's block layouts

Progress = Callable[[int], object]
"""Is told how many more weights are done."""


def write_quantized(
    file: BinaryIO, model: Model, wanted: WeightType, choices: Sequence[Choice], library: Library, progress: Progress
) -> None:
    """One file, even if `model` is split."""
    metadata = {key: value.tobytes() for key, value in model.metadata.encoded.items() if not key.startswith("split.")}
    assert wanted.file_type is not None
    metadata["general.file_type"] = writer.encode_uint32(wanted.file_type)
    metadata["general.quantization_version"] = writer.encode_uint32(_QUANTIZATION_VERSION)
    tensors = [
        writer.OutgoingTensor(
            choice.info.name, choice.type_name, choice.info.shape, _nbytes(choice), _chunks(choice, library, progress)
        )
        for choice in choices
    ]
    writer.write(file, metadata, tensors, model.metadata.get("general.alignment", DEFAULT_ALIGNMENT))


def _rows_of(info: TensorInfo) -> NDArray[np.uint8]:
    """Its bytes, without any companion scale: that tensor is copied, and so still applies."""
    assert info.raw is not None
    return info.raw.reshape(math.prod(info.shape[:-1]) if info.raw.size else 1, -1)[: info.raw.size]


def _nbytes(choice: Choice) -> int:
    rows = _rows_of(choice.info)
    return len(rows) * choice.type.row_bytes(choice.info.shape[-1]) if choice.type else rows.size


def _chunks(choice: Choice, library: Library, progress: Progress) -> Iterator[NDArray[np.uint8]]:
    info, rows = choice.info, _rows_of(choice.info)
    cols, pack_rows = max(1, math.prod(info.shape[-1:])), choice.type.pack_rows if choice.type else 1
    step = max(1, CHUNK_WEIGHTS // (cols * pack_rows)) * pack_rows
    for first in range(0, len(rows), step):
        chunk = rows[first : first + step]
        try:
            yield _quantized(chunk, first, info, choice.type, library) if choice.type else _checked(chunk, first, info)
        except InputError as error:
            raise FileError(f"{info.path}: {error}") from None
        progress(len(chunk) * cols)


def _quantized(
    chunk: NDArray[np.uint8], first: int, info: TensorInfo, target: WeightType, library: Library
) -> NDArray[np.uint8]:
    if info.dtype is None:
        values = dequantize(from_bytes(library.upload(chunk), info.type_name, (len(chunk), info.shape[-1])))
    else:
        values = library.upload(chunk.view(info.dtype))
    raw = encode(library, values, target, lambda row, col: element_name(info.name, info.shape, first + row, col))
    return library.download(raw)


def _checked(chunk: NDArray[np.uint8], first: int, info: TensorInfo) -> NDArray[np.uint8]:
    """The same bytes, if their values are finite."""
    if info.dtype is None:  # Q8_0, whose blocks start with their only float
        source = TYPES[info.type_name]
        floats, span = chunk.view("<f2")[:, :: source.block_bytes // 2], source.block_size
    else:
        floats, span = chunk.view(info.dtype), 1
    if (wrong := np.argwhere(~np.isfinite(floats))).size:
        row, col = wrong[0].tolist()
        name = element_name(info.name, info.shape, first + row, span * col)
        raise InputError(f"{name} is {float(floats[row, col]):g}, but must be finite")
    return chunk
