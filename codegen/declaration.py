"""The one statement of a weight type, from which all of its code is generated."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Literal

from codegen.bits import Bits, width_of
from codegen.codes import Codes

GGML_IDS: dict[str, int] = json.loads(Path(__file__).with_name("ggml_ids.json").read_text())


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """A type whose elements are `header * scale * (q + shift) - min`.

    `scale`, `min` and `shift` are formulas over the names in `per_block` and `per_group`. They
    read the same in Python and in C++, and may call `f16`, `signed8` and what `formulas.cuh` has.
    """

    name: str
    id: int
    lineage: Literal["mainline", "ik", "both"]
    block_size: int
    fields: Mapping[str, int]
    """The block's fields in order, with their sizes in bytes. In a pack, those of all its rows."""
    header: Literal["f16", "f32"] | None = None
    """The float that starts each row."""
    gain: float = 1.0
    """Multiplies the header."""
    pack_rows: int = 1
    """Rows whose blocks are interleaved."""
    group_size: Literal[16, 32] = 32
    """Elements that share `scale`, `min` and `shift`."""
    codes: Codes
    per_block: Mapping[str, Bits] = field(default_factory=dict)
    """Numbers that a block of 64 elements or more shares."""
    per_group: Mapping[str, Bits] = field(default_factory=dict)
    scale: str
    min: str | None = None
    shift: str | None = None
    ds_layout: Literal["D4", "DS4", "D2S6"] | None = "D4"
    """What goes with q8_1 activations: scales, or also sums of 32 or of 16. None if q is not an integer."""

    @property
    def offsets(self) -> dict[str, int]:
        return dict(zip(self.fields, accumulate(self.fields.values(), initial=0), strict=False))

    @property
    def pack_block_bytes(self) -> int:
        return sum(self.fields.values())

    @property
    def block_bytes(self) -> int:
        return self.pack_block_bytes // self.pack_rows

    @property
    def header_bytes(self) -> int:
        return {None: 0, "f16": 2, "f32": 4}[self.header]

    @property
    def block_bits(self) -> int:
        return sum(map(width_of, self.per_block.values()))

    @property
    def group_bits(self) -> int:
        return sum(map(width_of, self.per_group.values()))

    @property
    def slice_bytes(self) -> int:
        """Prepared bytes for the codes of 16 rows by 64 columns."""
        return self.codes.slice_bytes(self.block_size)

    @property
    def unit_bytes(self) -> int:
        """Prepared bytes for 16 rows by 256 columns. The generated source asserts this figure."""
        scale_bits = 256 // self.block_size * self.block_bits + 256 // self.group_size * self.group_bits
        return 16 * scale_bits // 8 + 4 * self.slice_bytes
