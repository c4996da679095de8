"""ik_llama.cpp's non-linear types: a table of levels that each group may shift up."""

from dataclasses import replace

from codegen.bits import bits, fifth_r4, nib32, nib64, nib_r4, one256
from codegen.codes import Levels
from codegen.declaration import Declaration

IQ4_KS = Declaration(
    name="IQ4_KS",
    id=144,
    lineage="ik",
    block_size=256,
    header="f32",
    fields={"sc": 8, "qs": 128},
    codes=Levels(nib32("qs"), "levels_4bit"),
    per_group={"up": bits("sc", "b", width=1), "s": bits("sc", "b", "1", 7)},
    scale="2 * s - 127",
    shift="4 * up",
)

IQ5_KS = replace(
    IQ4_KS,
    name="IQ5_KS",
    id=152,
    fields={"sc": 8, "qs": 128, "qh": 32},
    codes=Levels(nib64("qs") + one256("qh"), "levels_5bit"),
    shift="2 * up",
)

IQ4_KS_R4 = replace(
    IQ4_KS,
    name="IQ4_KS_R4",
    id=344,
    pack_rows=4,
    fields={"sc": 32, "qs": 512},
    codes=Levels(nib_r4("qs"), "levels_4bit"),
    per_group={"up": bits("sc", "4 * b + r", width=1), "s": bits("sc", "4 * b + r", "1", 7)},
)

IQ5_KS_R4 = replace(
    IQ4_KS_R4,
    name="IQ5_KS_R4",
    id=352,
    fields={"sc": 32, "qs": 512, "qh": 128},
    codes=Levels(nib_r4("qs") + fifth_r4("qh"), "levels_5bit"),
    shift="2 * up",
)
