"""Types in which an index chooses four or eight elements from a grid."""

from dataclasses import replace

from codegen.bits import Bits, bits, half
from codegen.codes import Grid
from codegen.declaration import Declaration

# The IQ1 types are a grid's -1, 0 or 1, plus or minus an eighth.
IQ1_S = Declaration(
    name="IQ1_S",
    id=19,
    lineage="both",
    block_size=256,
    fields={"d": 2, "qs": 32, "qh": 16},
    codes=Grid((bits("qs", "o") + bits("qh", "2 * b", "3 * (o % 4)", 3),), "grid_iq1", value="8 * entry - 1"),
    per_block={"d": half("d")},
    per_group={"s": bits("qh", "2 * b + 1", "4", 3), "down": bits("qh", "2 * b + 1", "7", 1)},
    scale="f16(d) * 0.125 * (2 * s + 1)",
    shift="2 - 2 * down",
)

IQ1_M = Declaration(
    name="IQ1_M",
    id=29,
    lineage="both",
    block_size=256,
    fields={"qs": 32, "qh": 16, "sc": 8},
    group_size=16,
    codes=Grid(
        (bits("qs", "o") + bits("qh", "g", "4 * (o % 2)", 3),),
        "grid_iq1",
        signs=bits("qh", "g", "4 * (o % 2) + 3", 1),
        value="8 * entry + pm(sign)",
    ),
    per_block={
        "d": bits("sc", "1", "4", 4) + bits("sc", "3", "4", 4) + bits("sc", "5", "4", 4) + bits("sc", "7", "4", 4)
    },
    per_group={"s": bits("sc", "2 * (g // 4)", "3 * (g % 4)", 3)},
    scale="f16(d) * 0.125 * (2 * s + 1)",
)

IQ1_S_R4 = Declaration(
    name="IQ1_S_R4",
    id=219,
    lineage="ik",
    block_size=32,
    header="f16",
    pack_rows=4,
    fields={"qs": 16, "qh": 8},
    codes=Grid((bits("qs", "4 * o + r") + bits("qh", "2 * r", "3 * o", 3),), "grid_iq1", value="8 * entry - 1"),
    per_group={"s": bits("qh", "2 * r + 1", "4", 3), "down": bits("qh", "2 * r + 1", "7", 1)},
    scale="0.125 * (2 * s + 1)",
    shift="2 - 2 * down",
)

IQ1_M_R4 = replace(
    IQ1_S_R4,
    name="IQ1_M_R4",
    id=229,
    fields={"qs": 16, "qh": 8, "sc": 4},
    group_size=16,
    codes=Grid(
        (bits("qs", "4 * o + r") + bits("qh", "4 * g + r", "4 * (o % 2)", 3),),
        "grid_iq1",
        signs=bits("qh", "4 * g + r", "4 * (o % 2) + 3", 1),
        value="8 * entry + pm(sign)",
    ),
    per_group={"s": bits("sc", "r", "4 * g", 4)},
    scale="0.125 * s",
    shift=None,
)

IQ2_XXS = Declaration(
    name="IQ2_XXS",
    id=16,
    lineage="both",
    block_size=256,
    fields={"d": 2, "qs": 64},
    codes=Grid((bits("qs", "8 * b + o % 4"),), "grid_iq2_xxs", signs=bits("qs", "8 * b + 4", "7 * (o % 4)", 7)),
    per_block={"d": half("d")},
    per_group={"s": bits("qs", "8 * b + 7", "4", 4)},
    scale="f16(d) * 0.125 * (2 * s + 1)",
)

IQ2_XS = replace(
    IQ2_XXS,
    name="IQ2_XS",
    id=17,
    fields={"d": 2, "qs": 64, "sc": 8},
    group_size=16,
    codes=Grid((bits("qs", "2 * o", width=9),), "grid_iq2_xs", signs=bits("qs", "2 * o + 1", "1", 7)),
    per_group={"s": bits("sc", "b", "4 * (g % 2)", 4)},
)

IQ2_S = replace(
    IQ2_XS,
    name="IQ2_S",
    id=22,
    fields={"d": 2, "qs": 32, "sg": 32, "qh": 8, "sc": 8},
    codes=Grid((bits("qs", "o") + bits("qh", "b", "2 * (o % 4)", 2),), "grid_iq2_s", signs=bits("sg", "o")),
)

IQ3_XXS = replace(
    IQ2_XXS,
    name="IQ3_XXS",
    id=18,
    fields={"d": 2, "qs": 64, "sg": 32},
    codes=Grid(
        (bits("qs", "2 * o"), bits("qs", "2 * o + 1")), "grid_iq3_xxs", signs=bits("sg", "4 * b", "7 * (o % 4)", 7)
    ),
    per_group={"s": bits("sg", "4 * b + 3", "4", 4)},
    scale="f16(d) * 0.25 * (2 * s + 1)",
)

IQ3_S = replace(
    IQ2_XXS,
    name="IQ3_S",
    id=21,
    fields={"d": 2, "qs": 64, "qh": 8, "sg": 32, "sc": 4},
    codes=Grid(
        tuple(bits("qs", f"2 * o + {n}") + bits("qh", "b", f"2 * (o % 4) + {n}", 1) for n in (0, 1)),
        "grid_iq3_s",
        signs=bits("sg", "o"),
    ),
    per_group={"s": bits("sc", bit="4 * b", width=4)},
    scale="f16(d) * (2 * s + 1)",
)


def _pair(n: int) -> Bits:
    """The five bits that choose the n-th pair of elements in a run."""
    return bits("qs", f"16 * (i // 64) + 4 * (o % 4) + {n}", "4 * (b % 2)", 4) + bits(
        "qh", f"4 * (o % 4) + {n}", "b", 1
    )


IQ2_KL = Declaration(
    name="IQ2_KL",
    id=157,
    lineage="ik",
    block_size=256,
    header="f16",
    fields={"sh": 2, "sl": 4, "qs": 64, "qh": 16},
    codes=Grid((_pair(0) + _pair(1), _pair(2) + _pair(3)), "grid_iq2_kl", value="entry"),
    per_group={"s": bits("sl", "b % 4", "4 * (b // 4)", 4) + bits("sh", bit="2 * b", width=2)},
    scale="s - 32",
)
