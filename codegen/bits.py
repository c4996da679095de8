"""Where a number's bits lie in a GGUF block.

Positions are formulas that read the same in Python and in C++. They may use `i`, the element's
column in its block, `r`, its row in an interleaved pack, the shorthands in `INDICES`, and
`when(condition, then, otherwise)`.
"""

from dataclasses import dataclass

INDICES = {
    "b": "i // 32",  # which 32 of the block
    "g": "i // 16",  # which 16
    "o": "i // 8",  # which 8
    "e": "i % 8",  # position within its 8
    "j": "i % 32",  # position within its 32
    "c": "i % 32 // 4",  # which 4 of its 32
}


@dataclass(frozen=True)
class Piece:
    """`width` adjacent bits, starting `bit` bits past byte `byte` of a field."""

    field: str
    byte: str
    bit: str
    width: int


Bits = tuple[Piece, ...]
"""An unsigned number as its pieces, lowest first. `low + high` joins two of them."""


def bits(field: str, byte: str = "0", bit: str = "0", width: int = 8) -> Bits:
    return (Piece(field, byte, bit, width),)


def width_of(number: Bits) -> int:
    return sum(piece.width for piece in number)


def half(field: str) -> Bits:
    """The sixteen bits of a half float."""
    return bits(field, width=16)


def nib32(field: str) -> Bits:
    """16 bytes hold 32 elements, the first 16 in the low nibbles."""
    return bits(field, "16 * b + i % 16", "4 * (g % 2)", 4)


def nib64(field: str) -> Bits:
    """32 bytes hold 64 elements, the first 32 in the low nibbles."""
    return bits(field, "32 * (i // 64) + j", "4 * (b % 2)", 4)


def two128(field: str) -> Bits:
    """32 bytes hold 128 elements, as four 2-bit planes."""
    return bits(field, "32 * (i // 128) + j", "2 * (b % 4)", 2)


def one256(field: str) -> Bits:
    """32 bytes hold 256 elements, as eight 1-bit planes."""
    return bits(field, "j", "b", 1)


def nib_r4(field: str) -> Bits:
    """64 bytes hold 32 columns of four rows; a word holds 2 x 4 adjacent columns of one row."""
    return bits(field, "64 * b + 32 * (c % 2) + 16 * (c // 4) + 4 * r + i % 4", "4 * (c // 2 % 2)", 4)


def two_r4(field: str) -> Bits:
    """32 bytes hold 32 columns of four rows; a word holds 4 x 4 adjacent columns of one row."""
    return bits(field, "32 * b + 16 * (c // 4) + 4 * r + i % 4", "2 * (c % 4)", 2)


def fifth_r4(field: str) -> Bits:
    """The bit that extends `nib_r4` to five."""
    return bits(field, "16 * b + 4 * r + i % 4", "4 * (c % 2) + c // 2", 1)
