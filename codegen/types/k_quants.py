"""Blocks of 256 elements under a half float, with an integer scale for each group."""

from dataclasses import replace

from codegen.bits import bits, half, nib32, nib64, one256, two128
from codegen.codes import Levels, Linear
from codegen.declaration import Declaration

Q2_K = Declaration(
    name="Q2_K",
    id=10,
    lineage="both",
    block_size=256,
    fields={"sc": 16, "qs": 64, "d": 2, "dmin": 2},
    group_size=16,
    codes=Linear(two128("qs")),
    per_block={"d": half("d"), "dmin": half("dmin")},
    per_group={"s": bits("sc", "g", "0", 4), "m": bits("sc", "g", "4", 4)},
    scale="f16(d) * s",
    min="f16(dmin) * m",
    ds_layout="D2S6",
)

Q3_K = Declaration(
    name="Q3_K",
    id=11,
    lineage="both",
    block_size=256,
    fields={"qh": 32, "qs": 64, "sc": 12, "d": 2},
    group_size=16,
    codes=Linear(two128("qs") + one256("qh"), zero=4),
    per_block={"d": half("d")},
    per_group={"s": bits("sc", "g % 8", "4 * (g // 8)", 4) + bits("sc", "8 + g % 4", "2 * (g // 4)", 2)},
    scale="f16(d) * (s - 32)",
)

Q4_K = Declaration(
    name="Q4_K",
    id=12,
    lineage="both",
    block_size=256,
    fields={"d": 2, "dmin": 2, "sc": 12, "qs": 128},
    codes=Linear(nib64("qs")),
    per_block={"d": half("d"), "dmin": half("dmin")},
    # Six bits each: whole for the first four groups, split over two bytes for the last four.
    per_group={
        "s": bits("sc", "when(b < 4, b, b + 4)", width=4) + bits("sc", "b % 4", "when(b < 4, 4, 6)", 2),
        "m": bits("sc", "b + 4", "when(b < 4, 0, 4)", 4) + bits("sc", "4 + b % 4", "when(b < 4, 4, 6)", 2),
    },
    scale="f16(d) * s",
    min="f16(dmin) * m",
    ds_layout="DS4",
)

Q5_K = replace(
    Q4_K,
    name="Q5_K",
    id=13,
    fields={"d": 2, "dmin": 2, "sc": 12, "qh": 32, "qs": 128},
    codes=Linear(nib64("qs") + one256("qh")),
)

Q6_K = Declaration(
    name="Q6_K",
    id=14,
    lineage="both",
    block_size=256,
    fields={"qs": 128, "qh": 64, "sc": 16, "d": 2},
    group_size=16,
    codes=Linear(bits("qs", "64 * (i // 128) + i % 64", "4 * (i // 64 % 2)", 4) + two128("qh"), zero=32),
    per_block={"d": half("d")},
    per_group={"s": bits("sc", "g")},
    scale="f16(d) * signed8(s)",
)

IQ4_XS = Declaration(
    name="IQ4_XS",
    id=23,
    lineage="both",
    block_size=256,
    fields={"d": 2, "sh": 2, "sl": 4, "qs": 128},
    codes=Levels(nib32("qs"), "levels_4bit"),
    per_block={"d": half("d")},
    per_group={"s": bits("sl", bit="4 * b", width=4) + bits("sh", bit="2 * b", width=2)},
    scale="f16(d) * (s - 32)",
)
