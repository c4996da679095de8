"""Kinds of codes that give each element its own."""

from dataclasses import dataclass, replace

from codegen.bits import Bits, width_of
from codegen.codes.base import TABLES, Codes, palette_words, words_of


@dataclass(frozen=True)
class _Elements(Codes):
    code: Bits

    @property
    def numbers(self) -> dict[str, Bits]:
        return {"code": self.code}


@dataclass(frozen=True)
class Linear(_Elements):
    """q = code - zero, or the code as two's complement if `signed`."""

    template = "linear"

    zero: int = 0
    signed: bool = False

    @property
    def byte_zero(self) -> int:
        return 128 if self.signed else self.zero

    @property
    def bound(self) -> int:
        return 1 << max(width_of(self.code), self.zero.bit_length())

    @property
    def instructions(self) -> int:
        return 2 if width_of(self.code) == 8 else 4 * width_of(self.code).bit_count() - 1


@dataclass(frozen=True)
class Levels(_Elements):
    """q = table[code], for a table of 2 to 32 levels."""

    template = "levels"

    table: str

    @property
    def levels(self) -> list[int]:
        return TABLES[self.table]

    @property
    def byte_zero(self) -> int:
        """The least bias from 128 up that leaves neighbouring levels with equal top bits, where that matters."""
        neighbours = list(zip(self.levels[::2], self.levels[1::2], strict=True)) if len(self.levels) > 8 else []
        return next(
            zero
            for zero in range(128, 256 - max(self.levels))
            if all((even + zero) >> 7 == (odd + zero) >> 7 for even, odd in neighbours)
        )

    @property
    def instructions(self) -> int:
        return {1: 5, 2: 5, 3: 7, 4: 9, 5: 19}[width_of(self.code)]

    @property
    def pages(self) -> list[list[int]]:
        """The words of each palette of `LevelTile`."""
        entries = [level + self.byte_zero for level in self.levels]
        if len(entries) <= 8:
            return [palette_words(entries)]
        entries[16:] = [low ^ high for low, high in zip(entries, entries[16:], strict=False)]
        return [
            palette_words(entries[at : at + 16 : 2] + entries[at + 1 : at + 16 : 2])
            for at in range(0, len(entries), 16)
        ]


class SharedLevels(Levels):
    """As `Levels`, for a table of up to 128, which lies in shared memory."""

    template = "shared_levels"
    byte_zero = 128
    instructions = 24

    @property
    def words(self) -> list[int]:
        return words_of([level + self.byte_zero for level in self.levels])

    @property
    def table_bytes(self) -> int:
        return 1024  # the rest of shared memory is aligned to that


class GrayLevels(Levels):
    """As `Levels`, once each aligned 16-bit word v has been replaced by u ^ 2u, where u = v >> 1."""

    template = "gray_levels"

    @property
    def numpy_numbers(self) -> dict[str, Bits]:
        (nibble,) = self.code
        return {"word": (replace(nibble, byte=f"({nibble.byte}) // 2 * 2", bit="0", width=16),)}


@dataclass(frozen=True)
class Trits(_Elements):
    """q = base-3 digit `digit` of the fraction code / 256, less 1. The codes are a block's first `count` bytes."""

    template = "trits"
    byte_zero = 1
    instructions = 24

    digit: str
    count: int

    def slice_bytes(self, block_size: int) -> int:
        return 16 * 64 * self.count // block_size


class E4m3(_Elements):
    """In place of q, the code as an 8-bit float."""

    template = "e4m3"
    byte_zero = 0
    instructions = 12
