"""Types whose elements are 4-bit or 8-bit floats. The 4-bit ones are doubled, which makes them integers."""

from codegen.bits import bits, nib32
from codegen.codes import E4m3, Levels
from codegen.declaration import Declaration

MXFP4 = Declaration(
    name="MXFP4",
    id=39,
    lineage="both",
    block_size=32,
    fields={"sc": 1, "qs": 16},
    codes=Levels(nib32("qs"), "fp4_doubled"),
    per_group={"s": bits("sc")},
    scale="e8m0(s)",
)

NVFP4 = Declaration(
    name="NVFP4",
    id=40,
    lineage="mainline",
    block_size=64,
    fields={"sc": 4, "qs": 32},
    group_size=16,
    codes=Levels(bits("qs", "8 * g + e", "4 * (o % 2)", 4), "fp4_doubled"),
    per_group={"s": bits("sc", "g")},
    scale="ue4m3(s) * 0.5",
)

F8_E4M3 = Declaration(
    name="F8_E4M3",
    id=43,
    lineage="mainline",
    block_size=1,
    fields={"qs": 1},
    codes=E4m3(bits("qs")),
    scale="1",
    ds_layout=None,
)
