"""ik_llama.cpp's KS types: a scale and a shift of the levels for each 32 elements, under a float for the row."""

from dataclasses import replace

from codegen.bits import bits, fifth_r4, nib32, nib64, nib_r4, one256, two128
from codegen.codes import GrayLevels, Levels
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

IQ4_KSS = replace(
    IQ4_KS,
    name="IQ4_KSS",
    id=146,
    fields={"qs": 128},
    codes=GrayLevels(nib32("qs"), "levels_4bit"),
    # The lowest bits of a group's eight words spell IQ4_KS's scale byte.
    per_group={
        "up": bits("qs", "16 * b", width=1),
        "s": sum((bits("qs", f"16 * b + {2 * word}", width=1) for word in range(1, 8)), ()),
    },
)

IQ2_KS = replace(
    IQ4_KS,
    name="IQ2_KS",
    id=145,
    header="f16",
    fields={"ex": 2, "sl": 4, "qs": 64},
    codes=Levels(two128("qs"), "levels_2bit"),
    per_group={"up": bits("ex", "0", "b", 1), "s": bits("sl", bit="4 * b", width=4) + bits("ex", "1", "b", 1)},
    scale="s - 16",
    shift="5 * up",
)

IQ3_KS = replace(
    IQ2_KS,
    name="IQ3_KS",
    id=156,
    fields={"ex": 2, "sl": 4, "qs": 64, "qh": 32},
    codes=Levels(two128("qs") + one256("qh"), "levels_3bit"),
    per_group={"up": bits("ex", "1", "b", 1), "s": bits("sl", "b % 4", "4 * (b // 4)", 4) + bits("ex", "0", "b", 1)},
    shift="4 * up",
)
