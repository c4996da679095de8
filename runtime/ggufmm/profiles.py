"""What dispatch knows of each GPU architecture."""

import re
from dataclasses import dataclass, replace

from ggufmm.errors import InputError

KIB = 1024


@dataclass(frozen=True)
class Rule:
    """Up to `tokens` tokens, or for any number if None, run `family`."""

    tokens: int | None
    family: str
    source: str


@dataclass(frozen=True)
class Profile:
    capability: int
    """The compute capability, as 10 * major + minor."""
    name: str
    sms: int
    """Of a typical card. A GPU at hand reports its own."""
    shared_bytes: int
    """The most that one block may use."""
    widest_tile: int
    """In tokens, for `mmq_dp4a` and `mmq_mma`."""
    rules: tuple[Rule, ...]
    clusters: tuple[int, ...] = ()
    """How many clusters of 1, 2, ... 8 blocks run at once, at a block to an SM."""

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"


_UPSTREAM = "llama.cpp's threshold"
_VOLTA = (Rule(8, "mmvq", _UPSTREAM), Rule(63, "mmq_dp4a", _UPSTREAM), Rule(None, "dequant_blas", _UPSTREAM))
_TURING = (Rule(8, "mmvq", _UPSTREAM), Rule(None, "mmq_mma", _UPSTREAM))
_AMPERE = (Rule(16, "mmq_few", "measured on an H100 that ran this profile"), Rule(None, "mmq_mma", _UPSTREAM))
_HOPPER = (Rule(8, "mmq_few", "measured on an H100"), Rule(None, "mmq_wgmma", "measured on an H100"))

PROFILES = (
    Profile(70, "Volta", 80, 96 * KIB, 64, _VOLTA),
    Profile(75, "Turing", 68, 64 * KIB, 128, _TURING),
    Profile(80, "Ampere (A100)", 108, 163 * KIB, 128, _AMPERE),
    Profile(86, "Ampere", 82, 99 * KIB, 128, _AMPERE),
    Profile(89, "Ada", 128, 99 * KIB, 128, _AMPERE),
    Profile(90, "Hopper", 132, 227 * KIB, 128, _HOPPER, clusters=(132, 66, 39, 30, 22, 17, 15, 15)),
    Profile(120, "Blackwell", 170, 99 * KIB, 128, _AMPERE),
)


def parse_arch(arch: str) -> int:
    """The compute capability in a name such as "sm_86"."""
    if match := re.fullmatch(r"sm_([0-9]{2,3})a?", str(arch)):
        return int(match[1])
    raise InputError(f"an architecture is written like 'sm_86', not {arch!r}")


def find_profile(capability: int) -> Profile:
    """An architecture's profile or, for one that the table lacks, the nearest older one that it can run."""
    if capability < PROFILES[0].capability:
        raise InputError(f"sm_{capability} is too old: ggufmm needs Volta (sm_70) or later")
    # Hopper's profile uses instructions that no other architecture has.
    safe = [p for p in PROFILES if p.capability == capability or (p.capability < capability and not p.clusters)]
    if safe[-1].capability == capability:
        return safe[-1]
    return replace(safe[-1], capability=capability, name=f"treated as {safe[-1].name}")
