"""Which of a model's tensors are quantized, and to what. It follows from their names, types and shapes alone."""

import math
import re
from dataclasses import dataclass

from ggufmm.errors import FileError
from ggufmm.files.model import TensorInfo
from ggufmm.quantizing.tensors import TARGETS
from ggufmm.weight_types import TYPES, WeightType

SOURCE_TYPES = ("F32", "F16", "BF16", "Q8_0")

# Matrices that llama.cpp leaves in floats too: they are small and sensitive, or its kernels take no other type.
_LEFT_ALONE = re.compile(
    r"""
    norm
    | ffn_gate_inp | router                                         # routers
    | position_embd | token_types | attn_rel_b | pos_embd | rel_pos  # tables that are added, not multiplied
    | ssm_conv1d | shortconv\.conv | patch_embd                     # convolutions
    | time_mix_(first | [wavg][0-2] | decay_w[12] | lerp_fused)     # RWKV
    | altup | laurel | per_layer_model_proj                         # Gemma 3n
    """,
    re.VERBOSE,
)
_LEAST_BLOCK = min(target.block_size for target in TARGETS)


@dataclass(frozen=True)
class Choice:
    info: TensorInfo
    type: WeightType | None
    """None if its bytes are copied."""
    obstacle: str | None = None
    """Why this matrix cannot have the type that was asked for."""

    @property
    def type_name(self) -> str:
        return self.type.name if self.type else self.info.type_name


def choose(info: TensorInfo, wanted: WeightType) -> Choice:
    if info.dtype is None and info.type_name not in SOURCE_TYPES:
        raise FileError(
            f"{info.path}: the tensor {info.name!r} is already {info.type_name}, and quantizing twice would add "
            "both errors: start from a 16-bit or Q8_0 model"
        )
    is_matrix = info.name.endswith(".weight") and math.prod(info.shape[:-1]) > 1 and info.shape[-1] > 0
    if not is_matrix or info.type_name not in SOURCE_TYPES or _LEFT_ALONE.search(info.name):
        return Choice(info, None)
    chosen, obstacle = nearest_possible(wanted, *info.shape[-2:])
    if chosen and chosen.pack_rows > 1 and info.name.endswith("token_embd.weight"):
        chosen, obstacle = _plain(chosen), "ik_llama.cpp cannot look up one row of an interleaved type"
    return Choice(info, None if chosen and chosen.name == info.type_name else chosen, obstacle)


def nearest_possible(wanted: WeightType, rows: int, cols: int) -> tuple[WeightType | None, str | None]:
    """The type that a matrix gets, if any, and why it is not the wanted one."""
    if cols % _LEAST_BLOCK:
        return None, f"{cols} columns are not a multiple of {_LEAST_BLOCK}"
    if cols % wanted.block_size:
        return _with_small_blocks(wanted), f"{cols} columns are not a multiple of {wanted.block_size}"
    if rows % wanted.pack_rows:
        return _plain(wanted), f"{rows} rows are not a multiple of {wanted.pack_rows}"
    return wanted, None


def _plain(interleaved: WeightType) -> WeightType:
    return TYPES[interleaved.name.removesuffix("_R4")]


def _with_small_blocks(wanted: WeightType) -> WeightType:
    """The smallest that has no fewer bits. IQ4_NL comes before Q4_0, as its error is lower at the same size."""
    candidates = (TYPES[name] for name in ("IQ4_NL", "Q5_0", "Q8_0"))
    return next(candidate for candidate in candidates if candidate.bits_per_weight >= wanted.bits_per_weight)
