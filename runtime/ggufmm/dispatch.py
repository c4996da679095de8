"""Chooses a kernel: a pure function of the type, the shape, the batch, the architecture and tuning tables."""

from dataclasses import dataclass

from ggufmm.arrays import cupy_library
from ggufmm.dtypes import find_dtype
from ggufmm.errors import InputError
from ggufmm.families import FAMILIES
from ggufmm.families.base import Task, Variant
from ggufmm.families.blas import DequantBlas
from ggufmm.families.few import MmqFew
from ggufmm.layout import padded_cols
from ggufmm.profiles import Profile, find_profile, parse_arch
from ggufmm.tuning.selection import winner
from ggufmm.tuning.store import tables_for
from ggufmm.weight_types import TypeLike, find_type


@dataclass(frozen=True)
class Plan:
    """What a matmul would run, and why."""

    variant: Variant
    arch: str
    reason: str
    scratch_bytes: int

    @property
    def kernel(self) -> str:
        """The family's name, as `matmul` takes it."""
        return self.variant.family

    def __str__(self) -> str:
        return f"{self.variant} on {self.arch}: {self.reason}"


def _by_rule(task: Task, profile: Profile) -> tuple[Variant, str]:
    first = 1
    for rule in profile.rules:
        if rule.tokens is None or task.tokens <= rule.tokens:
            break
        first = rule.tokens + 1
    span = f"to {rule.tokens}" if rule.tokens else "or more"
    if obstacle := FAMILIES[rule.family].obstacle(task, profile):
        family = MmqFew if task.tokens <= 32 and not MmqFew.obstacle(task, profile) else DequantBlas
        return family.choose(task, profile), f"the rule's {rule.family} {obstacle}"
    return FAMILIES[rule.family].choose(task, profile), f"the rule for {first} {span} tokens ({rule.source})"


def candidates(task: Task, profile: Profile) -> list[Variant]:
    """What a tuner should time: the untuned choice first, then its rivals."""
    able = [family for family in FAMILIES.values() if not family.obstacle(task, profile)]
    rivals = [variant for family in able for variant in family.candidates(task, profile)]
    return list(dict.fromkeys([_by_rule(task, profile)[0], *rivals]))


def _as_requested(task: Task, profile: Profile, kernel: str | Variant) -> tuple[Variant, str]:
    family = type(kernel) if isinstance(kernel, Variant) else FAMILIES.get(kernel)
    if family is None:
        raise InputError(f"there is no kernel {kernel!r}; these exist: {', '.join(FAMILIES)}")
    if obstacle := family.obstacle(task, profile):
        raise InputError(f"{family.family} {obstacle}; leave out `kernel` to get one that runs on {profile.arch}")
    return kernel if isinstance(kernel, Variant) else family.choose(task, profile), "as requested"


def choose(task: Task, profile: Profile, kernel: str | Variant | None = None) -> Plan:
    if kernel is not None:
        variant, reason = _as_requested(task, profile, kernel)
    else:
        tuned = winner(tables_for(profile.arch), task, lambda batch: candidates(batch, profile))
        variant, reason = tuned or _by_rule(task, profile)
    return Plan(variant, profile.arch, reason, variant.scratch_bytes(task))


def plan(
    type: TypeLike,
    shape: tuple[int, int],
    tokens: int,
    arch: str | None = None,
    *,
    dtype: object = "float16",
    kernel: str | None = None,
) -> Plan:
    """What `matmul` would run for weights of `shape` = (rows, cols), on `arch` or the current GPU."""
    weight_type = find_type(type)
    if len(shape) != 2 or tokens < 1:
        raise InputError(f"plan needs shape=(rows, cols) and at least one token, not {shape} and {tokens}")
    weight_type.check_shape(shape)
    if arch:
        profile = find_profile(parse_arch(arch))
    else:
        library = cupy_library()
        profile = library.gpu(library.current_device()).profile
    return choose(Task(weight_type, shape[0], padded_cols(shape[1]), tokens, find_dtype(dtype)), profile, kernel)
