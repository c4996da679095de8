"""What a quantizer must know of a type, worked out from its declaration.

The search takes a type whose numbers have these names: the half floats `d` and `dmin`, the integers `s` and `m`
that multiply them, and `up`, which shifts the levels.
"""

from dataclasses import dataclass

from codegen.analysis import evaluate
from codegen.bits import width_of
from codegen.codes import Levels, Linear
from codegen.declaration import Declaration

FILE_TYPES = {
    "Q4_0": 2,
    "Q5_0": 8,
    "Q8_0": 7,
    "Q4_K": 15,
    "Q5_K": 17,
    "Q6_K": 18,
    "IQ4_NL": 25,
    "IQ4_XS": 30,
    "IQ4_KS": 145,
    "IQ5_KS": 150,
    "IQ4_KS_R4": 345,
    "IQ5_KS_R4": 350,
}
"""The types that have a quantizer, and the `llama_ftype` that llama-quantize gives a file of each."""

_LARGEST_HALF = 65504


@dataclass(frozen=True)
class Progression:
    """The integers first + stride * index, each stored in `bits` bits as index ^ flip."""

    first: int
    stride: int
    bits: int
    flip: int

    @property
    def members(self) -> list[int]:
        return [self.first + self.stride * index for index in range(1 << self.bits)]

    def __str__(self) -> str:
        return f"Progression<{self.first}, {self.stride}, {self.bits}{f', {self.flip:#x}' if self.flip else ''}>"


def _progression(decoded: list[int]) -> Progression:
    """The one in which a stored number n means decoded[n]."""
    first, *rest = sorted(decoded)
    found = Progression(first, rest[0] - first if rest else 1, len(rest).bit_length(), decoded.index(first))
    if found.members != [decoded[index ^ found.flip] for index in range(len(decoded))]:
        raise ValueError(f"a quantizer needs evenly spaced integers, not {decoded}")
    return found


@dataclass(frozen=True)
class Quantizer:
    declared: Declaration

    @property
    def file_type(self) -> int:
        return FILE_TYPES[self.declared.name]

    @property
    def scales(self) -> Progression:
        return self._multiples(self.declared.scale, "s")

    @property
    def mins(self) -> Progression:
        return self._multiples(self.declared.min, "m")

    @property
    def shifts(self) -> Progression:
        return self._multiples(self.declared.shift, "up")

    @property
    def levels(self) -> list[int]:
        """The q of each code."""
        codes = self.declared.codes
        if isinstance(codes, Levels):
            return codes.levels
        if not isinstance(codes, Linear):
            raise ValueError(f"{self.declared.name}: a quantizer needs Linear or Levels codes")
        stored = range(1 << width_of(codes.code))
        return [evaluate("signed8(code)", code=code) if codes.signed else code - codes.zero for code in stored]

    @property
    def alphabet(self) -> str:
        """Its struct in `alphabets.cuh`."""
        if isinstance(self.declared.codes, Levels):
            return f"TableAlphabet<{', '.join(map(str, self.levels))}>"
        return f"EvenAlphabet<{_progression(self.levels)}>"

    @property
    def largest(self) -> float:
        """The type reaches every value of up to this magnitude, whatever else is in its block."""
        if self.declared.header == "f32":
            return 2.0**127  # rounding up from here stays finite
        reach = max(self.mins.members) if self.declared.min else max(self.scales.members) * max(self.levels)
        return float(_LARGEST_HALF * reach)

    def _multiples(self, formula: str | None, name: str) -> Progression:
        """What a formula gives as the number `name` runs through its values, if every half float is one."""
        stored = range(1 << width_of(self.declared.per_group.get(name, ())))
        return _progression([evaluate(formula or "0", f16=int, d=1, dmin=1, **{name: n}) for n in stored])


def quantizer_of(declared: Declaration) -> Quantizer | None:
    return Quantizer(declared) if declared.name in FILE_TYPES else None
