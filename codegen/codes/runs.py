"""Kinds of codes that stand for runs of eight elements. Their positions may depend on `o`, but not on `e`."""

from dataclasses import dataclass

from codegen.bits import Bits, width_of
from codegen.codes.base import TABLES, Codes, palette_words


def _named(halves: tuple[Bits, ...], **others: Bits) -> dict[str, Bits]:
    return dict(zip(("first", "second"), halves, strict=False)) | {name: bits for name, bits in others.items() if bits}


@dataclass(frozen=True)
class Grid(Codes):
    """One index chooses eight entries of a table, or two choose four each. q is a formula of `entry` and `sign`."""

    template = "grid"
    span = 8

    indices: tuple[Bits, ...]
    table: str
    signs: Bits = ()
    """One for the run, or one for each element. With 7, the eighth makes their count even."""
    value: str = "entry * pm(sign)"

    @property
    def numbers(self) -> dict[str, Bits]:
        return _named(self.indices, signs=self.signs)

    @property
    def entries(self) -> list[int]:
        return sorted({entry for row in TABLES[self.table] for entry in row})

    @property
    def packed(self) -> list[int]:
        entries = self.entries
        return [sum(entries.index(entry) << 4 * at for at, entry in enumerate(row)) for row in TABLES[self.table]]

    @property
    def sign_at(self) -> int:
        return 2 if len(self.entries) <= 4 else 3

    @property
    def colours(self) -> list[int]:
        """The q of each nibble."""
        entries = (self.entries * 8)[: 1 << self.sign_at]
        signs = (0, 1) if self.signs else (0,)
        return [
            eval(self.value, {"entry": e, "sign": s, "pm": lambda bit: 1 - 2 * bit}) for s in signs for e in entries
        ]

    @property
    def byte_zero(self) -> int:
        return -min(self.colours)

    @property
    def palette(self) -> list[int]:
        return palette_words([colour + self.byte_zero for colour in self.colours])

    @property
    def instructions(self) -> int:
        return 5 + 4 * len(self.indices) + len(self.colours) // 8 * 3 + 2 * bool(self.signs)

    @property
    def table_bytes(self) -> int:
        return 4 << width_of(self.indices[0])


@dataclass(frozen=True)
class Trellis(Codes):
    """One seed generates eight elements, or two generate four each."""

    template = "trellis"
    span = 8

    seeds: tuple[Bits, ...]
    shared: Bits = ()
    """Goes on top of both seeds."""
    signs: Bits = ()
    """Replace the elements' own."""

    @property
    def numbers(self) -> dict[str, Bits]:
        return _named(self.seeds, shared=self.shared, signs=self.signs)

    @property
    def byte_zero(self) -> int:
        return 128 if self.signs else 126

    @property
    def instructions(self) -> int:
        return 52 if self.signs else 42
