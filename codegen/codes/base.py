"""What the generator asks of a kind of codes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from codegen.bits import Bits, width_of

TABLES: dict[str, list[Any]] = json.loads((Path(__file__).parent.parent / "tables.json").read_text())
# Two of IQ2_KL's pairs at a time make a grid like the others.
TABLES["grid_iq2_kl"] = [first + second for second in TABLES["pairs_iq2_kl"] for first in TABLES["pairs_iq2_kl"]]


class Codes(ABC):
    template: ClassVar[str]
    span: ClassVar[int] = 1
    """The columns that one code stands for."""

    @property
    @abstractmethod
    def numbers(self) -> dict[str, Bits]:
        """A code's parts, in the order in which the CUDA decoder takes them."""

    @property
    @abstractmethod
    def byte_zero(self) -> int:
        """The CUDA decoder yields the unsigned bytes `q + byte_zero`."""

    @property
    @abstractmethod
    def instructions(self) -> int:
        """About how many it spends on eight elements."""

    @property
    def bound(self) -> int:
        """A power of two that no `q` exceeds in magnitude."""
        return 128

    @property
    def numpy_numbers(self) -> dict[str, Bits]:
        """What the NumPy decoder reads."""
        return self.numbers

    @property
    def table_bytes(self) -> int:
        """Of shared memory."""
        return 0

    def slice_bytes(self, block_size: int) -> int:
        """Prepared bytes for 16 rows by 64 columns."""
        code_bits = sum(map(width_of, self.numbers.values()))
        return 16 * 64 // self.span * (24 if code_bits == 23 else code_bits) // 8  # as `run_record_bits` rounds


def words_of(entries: Sequence[int]) -> list[int]:
    return [int.from_bytes(bytes(e & 0xFF for e in entries[at : at + 4]), "little") for at in range(0, len(entries), 4)]


def palette_words(entries: Sequence[int]) -> list[int]:
    """The words of a `Palette` of up to 16 bytes. Entries eight apart must have equal top bits."""
    first, second = [*entries, *[0] * 8][:8], entries[8:]
    # The lookup that does not answer gives 0xFF if its entry's top bit is set. Leaving that bit set in
    # the first eight only, and inverting their partners to match, makes the XOR of both right.
    return words_of([*first, *(entry ^ 0xFF if entry & 0x80 else entry for entry in second)])
