"""Blocks of 32 to 128 elements under one half float."""

from dataclasses import replace

from codegen.bits import bits, half, nib32
from codegen.codes import Levels, Linear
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
)

Q4_1 = replace(
    Q4_0,
    name="Q4_1",
    id=3,
    fields={"d": 2, "m": 2, "qs": 16},
    codes=Linear(nib32("qs")),
    per_group={"d": half("d"), "m": half("m")},
    min="-f16(m)",
    ds_layout="DS4",
)

Q5_0 = replace(
    Q4_0,
    name="Q5_0",
    id=6,
    fields={"d": 2, "qh": 4, "qs": 16},
    codes=Linear(nib32("qs") + bits("qh", bit="i", width=1), zero=16),
)

Q5_1 = replace(
    Q4_1,
    name="Q5_1",
    id=7,
    fields={"d": 2, "m": 2, "qh": 4, "qs": 16},
    codes=Linear(nib32("qs") + bits("qh", bit="i", width=1)),
)

Q6_0 = replace(
    Q5_0,
    name="Q6_0",
    id=133,
    lineage="ik",
    fields={"d": 2, "qh": 8, "qs": 16},
    codes=Linear(nib32("qs") + bits("qh", "e", "4 * (o % 2) + 2 * g", 2), zero=32),
)

Q8_0 = replace(Q5_0, name="Q8_0", id=8, fields={"d": 2, "qs": 32}, codes=Linear(bits("qs", "i"), signed=True))

IQ4_NL = replace(Q4_0, name="IQ4_NL", id=20, codes=Levels(nib32("qs"), "levels_4bit"))

Q1_0 = Declaration(
    name="Q1_0",
    id=41,
    lineage="both",
    block_size=128,
    fields={"d": 2, "qs": 16},
    codes=Levels(bits("qs", "o", "e", 1), "levels_1bit"),
    per_block={"d": half("d")},
    scale="f16(d)",
)

Q2_0 = replace(
    Q1_0,
    name="Q2_0",
    id=42,
    lineage="mainline",
    block_size=64,
    codes=Linear(bits("qs", "i // 4", "2 * (i % 4)", 2), zero=1),
)
