"""What follows from evaluating a declaration's formulas."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from codegen.bits import INDICES, Bits, width_of
from codegen.declaration import Declaration

_FUNCTIONS = {
    "when": lambda condition, then, otherwise: then if condition else otherwise,
    "signed8": lambda byte: byte - 2 * (byte & 0x80),
}
_SIGN_AND_EXPONENT = 0xFC00
_TYPICAL_HALF = 0x0C00  # 2^-12: with random codes and sub-scales, weights then stay around 1 or less


def _evaluate(formula: str, **names: int) -> Any:
    return eval(formula, _FUNCTIONS | names)


def positions(declared: Declaration, number: Bits, step: int) -> Iterator[list[int]]:
    """For each instance of a number in a block, one per `step` columns, its bits' positions."""
    for r, i in product(range(declared.pack_rows), range(0, declared.block_size, step)):
        names = {"r": r, "i": i} | {name: _evaluate(index, i=i) for name, index in INDICES.items()}
        yield [
            8 * declared.offsets[piece.field] + _evaluate(f"8 * ({piece.byte}) + {piece.bit}", **names) + bit
            for piece in number
            for bit in range(piece.width)
        ]


def _numbers(declared: Declaration) -> dict[str, tuple[Bits, int]]:
    return (
        {"code": (declared.codes.code, 1)}
        | {name: (number, declared.group_size) for name, number in declared.per_group.items()}
        | {name: (number, declared.block_size) for name, number in declared.per_block.items()}
    )


def check(declared: Declaration) -> None:
    """Preparing is lossless only if each bit of a block is declared exactly once."""
    uses = Counter(
        bit
        for number, step in _numbers(declared).values()
        for instance in positions(declared, number, step)
        for bit in instance
    )
    uses.subtract(range(8 * declared.pack_block_bytes))
    if wrong := sorted(bit for bit, surplus in uses.items() if surplus):
        raise ValueError(
            f"{declared.name}: {len(wrong)} bits are not declared exactly once within the block, "
            f"the first at byte {wrong[0] // 8}, bit {wrong[0] % 8}"
        )
    if declared.min and declared.ds_layout == "D4":
        raise ValueError(f"{declared.name}: a min needs the activations' sums, which D4 lacks")


def peak_scale(declared: Declaration) -> int:
    """The least power of two above every scale of a type that leaves its floats to the header."""
    ranges = [range(1 << width_of(number)) for number in declared.per_group.values()]
    peak = max(
        abs(_evaluate(declared.scale, **dict(zip(declared.per_group, values, strict=True))))
        for values in product(*ranges)
    )
    return 1 << int(peak).bit_length()


def pinned_bits(declared: Declaration) -> tuple[int, int]:
    """A mask and values for the bits that keep an otherwise random block finite and plausible."""
    mask = values = 0
    for name in declared.half_floats:
        for instance in positions(declared, *_numbers(declared)[name]):
            for bit, position in enumerate(instance):
                mask |= (_SIGN_AND_EXPONENT >> bit & 1) << position
                values |= (_TYPICAL_HALF >> bit & 1) << position
    return mask, values
