"""The ways in which an element's stored code becomes its integer q.

Each has a CUDA decoder in `templates/decoders`, which yields the unsigned byte `q + byte_zero`
and spends about `instructions` on two quads.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from codegen.bits import Bits, width_of

TABLES: dict[str, list[int]] = json.loads(Path(__file__).with_name("tables.json").read_text())


@dataclass(frozen=True)
class Linear:
    """q = code - zero, or the code as two's complement if `signed`."""

    code: Bits
    zero: int = 0
    signed: bool = False

    template = "linear"

    @property
    def byte_zero(self) -> int:
        return 128 if self.signed else self.zero

    @property
    def instructions(self) -> int:
        return 2 if width_of(self.code) == 8 else 4 * width_of(self.code).bit_count() - 1


@dataclass(frozen=True)
class Levels:
    """q = table[code], for a table of 16 or 32 levels."""

    code: Bits
    table: str

    template = "levels"

    @property
    def levels(self) -> list[int]:
        return TABLES[self.table]

    @property
    def byte_zero(self) -> int:
        """The least bias from 128 up that leaves neighbouring levels with equal top bits."""
        neighbours = list(zip(self.levels[::2], self.levels[1::2], strict=True))
        return next(
            zero
            for zero in range(128, 256 - max(self.levels))
            if all((even + zero) >> 7 == (odd + zero) >> 7 for even, odd in neighbours)
        )

    @property
    def instructions(self) -> int:
        return 9 if width_of(self.code) == 4 else 19

    @property
    def registers(self) -> list[list[int]]:
        """For each 16 levels, the four words that `LevelCodes` looks them up in."""
        biased = [level + self.byte_zero for level in self.levels]
        pages = [biased[:16]]
        if width_of(self.code) == 5:
            pages.append([low ^ high for low, high in zip(biased[:16], biased[16:], strict=True)])
        return [_page_words(page) for page in pages]


def _page_words(page: list[int]) -> list[int]:
    # The unselected half of a lookup gives 0xFF if its entry's top bit is set. Setting that bit
    # in the even half only, and inverting the odd entry to match, makes the XOR of both right.
    even = bytes(page[::2])
    odd = bytes(entry ^ 0xFF if entry & 0x80 else entry for entry in page[1::2])
    return [int.from_bytes(half[at : at + 4], "little") for half in (even, odd) for at in (0, 4)]


Codes = Linear | Levels
