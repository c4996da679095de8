"""Blocks of 32 elements under one half float."""

from codegen.bits import bits, half, nib32
from codegen.codes import Linear
from codegen.declaration import Declaration

Q4_0 = Declaration(
    name="Q4_0",
    id=2,
    lineage="both",
    block_size=32,
    fields={"d": 2, "qs": 16},
    codes=Linear(nib32("qs"), zero=8),
    per_group={"d": half("d")},
    scale="f16(d)",
    ds_layout="DS4",
)

Q8_0 = Declaration(
    name="Q8_0",
    id=8,
    lineage="both",
    block_size=32,
    fields={"d": 2, "qs": 32},
    codes=Linear(bits("qs", "i"), signed=True),
    per_group={"d": half("d")},
    scale="f16(d)",
)
