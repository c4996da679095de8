"""Types whose elements are -1, 0 or 1."""

from codegen.bits import bits, half, two128
from codegen.codes import Linear, Trits
from codegen.declaration import Declaration

TQ1_0 = Declaration(
    name="TQ1_0",
    id=34,
    lineage="mainline",
    block_size=256,
    fields={"qs": 52, "d": 2},
    # 32 bytes hold 160 elements, 16 hold 80, and 4 hold the last 16.
    codes=Trits(
        bits("qs", "when(i < 160, i % 32, when(i < 240, 32 + i % 16, 48 + i % 4))"),
        digit="when(i < 160, i // 32, when(i < 240, i // 16 % 5, i // 4 % 4))",
        count=52,
    ),
    per_block={"d": half("d")},
    scale="f16(d)",
)

TQ2_0 = Declaration(
    name="TQ2_0",
    id=35,
    lineage="mainline",
    block_size=256,
    fields={"qs": 64, "d": 2},
    codes=Linear(two128("qs"), zero=1),
    per_block={"d": half("d")},
    scale="f16(d)",
)

IQ1_BN = Declaration(
    name="IQ1_BN",
    id=134,
    lineage="ik",
    block_size=64,
    header="f16",
    fields={"qs": 13},
    # Three bytes hold 15 of each 16 elements, and the last byte holds every sixteenth.
    codes=Trits(
        bits("qs", "when(i % 16 < 15, 3 * (i // 16) + i % 16 // 5, 12)"),
        digit="4 - when(i % 16 < 15, i % 16 % 5, i // 16)",
        count=13,
    ),
    scale="1",
)

IQ2_BN = Declaration(
    name="IQ2_BN",
    id=135,
    lineage="ik",
    block_size=64,
    header="f32",
    fields={"qs": 16},
    codes=Linear(bits("qs", "i % 16", "2 * g", 2), zero=1),
    scale="1",
)
