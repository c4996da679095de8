"""What follows from evaluating a declaration's formulas."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from codegen.bits import INDICES, Bits, width_of
from codegen.codes import TABLES
from codegen.declaration import Declaration

_FUNCTIONS = {
    "when": lambda condition, then, otherwise: then if condition else otherwise,
    "signed8": lambda byte: byte - 2 * (byte & 0x80),
    "level_4bit": TABLES["levels_4bit"].__getitem__,
}
# For each kind of float, the bits to fix and their values. With random codes, weights then stay around 1 or less.
_PLAUSIBLE = {"f16": (0xFC00, 0x0C00), "e8m0": (0xF8, 0x70), "ue4m3": (0xF0, 0x10), "e4m3": (0x60, 0)}


def evaluate(formula: str, **names: object) -> Any:
    return eval(formula, _FUNCTIONS | names)


def positions(declared: Declaration, number: Bits, step: int) -> Iterator[list[int]]:
    """For each instance of a number in a block, one per `step` columns, its bits' positions."""
    for r, i in product(range(declared.pack_rows), range(0, declared.block_size, step)):
        names = {"r": r, "i": i} | {name: evaluate(index, i=i) for name, index in INDICES.items()}
        yield [
            8 * declared.offsets[piece.field] + evaluate(f"8 * ({piece.byte}) + {piece.bit}", **names) + bit
            for piece in number
            for bit in range(piece.width)
        ]


def _numbers(declared: Declaration) -> dict[str, tuple[Bits, int]]:
    return (
        {name: (number, declared.codes.span) for name, number in declared.codes.numbers.items()}
        | {name: (number, declared.group_size) for name, number in declared.per_group.items()}
        | {name: (number, declared.block_size) for name, number in declared.per_block.items()}
    )


def check(declared: Declaration) -> None:
    """Preparing is lossless only if each bit of a block is declared."""
    used = {
        bit for number in _numbers(declared).values() for instance in positions(declared, *number) for bit in instance
    }
    if wrong := sorted(used ^ set(range(8 * declared.pack_block_bytes))):
        raise ValueError(
            f"{declared.name}: {len(wrong)} bits are undeclared or outside the block, "
            f"the first at byte {wrong[0] // 8}, bit {wrong[0] % 8}"
        )
    sums_of = {"DS4": 32, "D2S6": 16}.get(declared.ds_layout or "")
    if (declared.min or sums_of) and (sums_of != declared.group_size or declared.shift):
        raise ValueError(
            f"{declared.name}: a min needs the activations' sums, DS4 for groups of 32 or D2S6 for 16, and no shift"
        )
    if declared.per_block and declared.block_size < 64:
        raise ValueError(f"{declared.name}: a block of {declared.block_size} is a group, so use per_group")


def peak_scale(declared: Declaration) -> int:
    """The least power of two above every scale of a type that leaves its floats to the header."""
    ranges = [range(1 << width_of(number)) for number in declared.per_group.values()]
    peak = max(
        abs(evaluate(declared.scale, **dict(zip(declared.per_group, values, strict=True))))
        for values in product(*ranges)
    )
    return 1 << int(peak).bit_length()


def pinned_bits(declared: Declaration) -> tuple[int, int]:
    """A mask and values for the bits that keep an otherwise random block finite and plausible."""
    mask = values = 0
    for kind, name in re.findall(r"(\w+)\((\w+)\)", f"{declared.scale} {declared.min} {declared.codes.template}(code)"):
        if kind not in _PLAUSIBLE:
            continue
        for instance in positions(declared, *_numbers(declared)[name]):
            for bit, position in enumerate(instance):
                mask |= (_PLAUSIBLE[kind][0] >> bit & 1) << position
                values |= (_PLAUSIBLE[kind][1] >> bit & 1) << position
    return mask, values
