"""ik_llama.cpp's trellis types, which generate their elements from a seed."""

from dataclasses import replace

from codegen.bits import bits
from codegen.codes import Trellis
from codegen.declaration import Declaration

IQ1_KT = Declaration(
    name="IQ1_KT",
    id=158,
    lineage="ik",
    block_size=256,
    header="f32",
    fields={"sc": 8, "qs": 32, "qh": 16},
    codes=Trellis((bits("qs", "o") + bits("qh", "o % 16", "4 * (o // 16)", 4) + bits("sc", "b", "4 + o % 4", 1),)),
    per_group={"s": bits("sc", "b", width=4)},
    scale="level_4bit(s)",
)

IQ2_KT = replace(
    IQ1_KT,
    name="IQ2_KT",
    id=153,
    gain=1.05,
    fields={"sc": 4, "qs": 64},
    codes=Trellis((bits("qs", "2 * o", width=16),)),
    per_group={"s": bits("sc", "b % 4", "4 * (b // 4)", 4)},
)

IQ3_KT = replace(
    IQ2_KT,
    name="IQ3_KT",
    id=154,
    gain=1.01,
    fields={"sc": 4, "qs": 64, "sg": 32},
    codes=Trellis(
        (bits("qs", "2 * o", width=16),),
        signs=sum((bits("sg", f"8 * (o % 4) + {element}", "b", 1) for element in range(8)), ()),
    ),
    scale="s",
)

IQ4_KT = replace(
    IQ1_KT,
    name="IQ4_KT",
    id=155,
    fields={"sc": 32, "qs": 64, "qh": 32},
    codes=Trellis(
        tuple(
            bits("qs", f"2 * o + {n}")
            + bits("qh", f"2 * (o % 16) + {n}", "4 * (o // 16)", 4)
            + bits("sc", "4 * b + 1", f"6 * (o % 4) + {3 * n}", 3)
            for n in (0, 1)
        ),
        shared=bits("sc", "4 * b", width=1),
    ),
    per_group={"s": bits("sc", "4 * b", "1", 7)},
    scale="s - 64",
)
