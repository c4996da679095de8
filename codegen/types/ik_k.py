"""ik_llama.cpp's K types: a scale and a shift of the levels for each 16 elements, under a half float."""

from dataclasses import replace

from codegen.bits import bits, fifth_r4, half, nib32, nib64, nib_r4, one256, two128, two_r4
from codegen.codes import Levels, SharedLevels
from codegen.declaration import Declaration

_UP = bits("ex", bit="g", width=1)
_LOW = bits("sl", "b", "4 * (g % 2)", 4)

IQ2_K = Declaration(
    name="IQ2_K",
    id=137,
    lineage="ik",
    block_size=256,
    fields={"d": 2, "ex": 2, "sl": 8, "qs": 64},
    group_size=16,
    codes=Levels(two128("qs"), "levels_2bit"),
    per_block={"d": half("d")},
    per_group={"s": _LOW, "up": _UP},
    scale="f16(d) * (s - 8)",
    shift="5 * up",
)

IQ3_K = replace(
    IQ2_K,
    name="IQ3_K",
    id=138,
    fields={"d": 2, "ex": 2, "sh": 2, "sl": 8, "qs": 64, "qh": 32},
    codes=Levels(two128("qs") + one256("qh"), "levels_3bit"),
    per_group={"s": _LOW, "sign": bits("sh", bit="g", width=1), "up": _UP},
    scale="f16(d) * ((2 * s + 1) * pm(sign))",
    shift="4 * up",
)

IQ4_K = replace(
    IQ2_K,
    name="IQ4_K",
    id=139,
    fields={"d": 2, "ex": 2, "sh": 4, "sl": 8, "qs": 128},
    codes=Levels(nib32("qs"), "levels_4bit"),
    per_group={"s": _LOW + bits("sh", bit="2 * g", width=2), "up": _UP},
    scale="f16(d) * (s - 32)",
    shift="4 * up",
)

IQ5_K = replace(
    IQ4_K,
    name="IQ5_K",
    id=140,
    fields={"d": 2, "ex": 2, "sh": 4, "sl": 8, "qs": 128, "qh": 32},
    codes=Levels(nib64("qs") + one256("qh"), "levels_5bit"),
    shift="2 * up",
)

IQ6_K = replace(
    IQ2_K,
    name="IQ6_K",
    id=141,
    fields={"d": 2, "ex": 2, "sc": 16, "qs": 128, "qh": 64},
    codes=SharedLevels(nib64("qs") + two128("qh"), "levels_6bit"),
    per_group={"s": bits("sc", "g"), "up": _UP},
    scale="f16(d) * signed8(s)",
    shift="up",
)

_UP_R4 = bits("ex", "4 * (g % 2) + r", "b", 1)
_LOW_R4 = bits("sl", "4 * (g % 8) + r", "4 * (g // 8)", 4)

IQ2_K_R4 = replace(
    IQ2_K,
    name="IQ2_K_R4",
    id=337,
    pack_rows=4,
    fields={"d": 8, "ex": 8, "sl": 32, "qs": 256},
    codes=Levels(two_r4("qs"), "levels_2bit"),
    per_block={"d": bits("d", "2 * r", width=16)},
    per_group={"s": _LOW_R4, "up": _UP_R4},
)

IQ3_K_R4 = replace(
    IQ2_K_R4,
    name="IQ3_K_R4",
    id=338,
    fields={"d": 8, "ex": 8, "sh": 8, "sl": 32, "qs": 256, "qh": 128},
    codes=Levels(two_r4("qs") + bits("qh", "16 * b + 4 * r + i % 4", "c", 1), "levels_3bit"),
    per_group={"s": _LOW_R4, "sign": bits("sh", "4 * (g % 2) + r", "b", 1), "up": _UP_R4},
    scale=IQ3_K.scale,
    shift=IQ3_K.shift,
)

IQ4_K_R4 = replace(
    IQ2_K_R4,
    name="IQ4_K_R4",
    id=339,
    fields={"d": 8, "ex": 8, "sh": 16, "sl": 32, "qs": 512},
    codes=Levels(nib_r4("qs"), "levels_4bit"),
    per_group={"s": _LOW_R4 + bits("sh", "4 * (g % 4) + r", "2 * (g // 4)", 2), "up": _UP_R4},
    scale=IQ4_K.scale,
    shift=IQ4_K.shift,
)

IQ5_K_R4 = replace(
    IQ4_K_R4,
    name="IQ5_K_R4",
    id=340,
    fields={"d": 8, "ex": 8, "sh": 16, "sl": 32, "qs": 512, "qh": 128},
    codes=Levels(nib_r4("qs") + fifth_r4("qh"), "levels_5bit"),
    shift=IQ5_K.shift,
)
