"""Chooses a kernel: a pure function of the type, the shape, the batch, the architecture and tuning tables."""

from dataclasses import dataclass

from ggufmm.arrays import cupy_library
from ggufmm.dtypes import find_dtype
from ggufmm.errors import InputError
from ggufmm.families import FAMILIES, routing
from ggufmm.families.base import Variant
from ggufmm.families.blas import DequantBlas
from ggufmm.families.few import MmqFew
from ggufmm.families.mmq import MmqDp4a
from ggufmm.families.task import INVARIANT_TOKENS, Routes, Task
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


def _stand_in(task: Task, profile: Profile) -> type[Variant]:
    if task.type.ds_layout:
        return MmqDp4a
    few_enough = task.tokens <= (32 if profile.capability >= 75 else INVARIANT_TOKENS)
    return MmqFew if task.routes or few_enough else DequantBlas


def _by_rule(task: Task, profile: Profile) -> tuple[Variant, str]:
    first, tokens = 1, task.matrix_tokens
    for rule in profile.rules:
        if rule.tokens is None or tokens <= rule.tokens:
            break
        first = rule.tokens + 1
    span = f"to {rule.tokens}" if rule.tokens else "or more"
    if obstacle := FAMILIES[rule.family].obstacle(task, profile):
        return _stand_in(task, profile).choose(task, profile), f"the rule's {rule.family} {obstacle}"
    reason = f"the rule for {first} {span} tokens{' to an expert' if task.routes else ''} ({rule.source})"
    return FAMILIES[rule.family].choose(task, profile), reason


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
    if task.routes and task.routes.experts > routing.MOST_EXPERTS:
        raise InputError(f"a stack may have up to {routing.MOST_EXPERTS} experts, not {task.routes.experts}")
    if kernel is not None:
        variant, reason = _as_requested(task, profile, kernel)
    elif task.routes:
        variant, reason = _by_rule(task, profile)
    else:
        tuned = winner(tables_for(profile.arch), task, lambda batch: candidates(batch, profile))
        variant, reason = tuned or _by_rule(task, profile)
    return Plan(variant, profile.arch, reason, routing.scratch_bytes(variant, task))


def plan(
    type: TypeLike,
    shape: tuple[int, ...],
    tokens: int,
    arch: str | None = None,
    *,
    dtype: object = "float16",
    kernel: str | None = None,
    used: int | None = None,
) -> Plan:
    """What `matmul` would run for weights of `shape` = (rows, cols), on `arch` or the current GPU.

    For `matmul_id`, `shape` is (experts, rows, cols), of which each token has `used`.
    """
    weight_type = find_type(type)
    if len(shape) != (2 if used is None else 3) or tokens < 1 or (used is not None and used < 1):
        raise InputError(
            "plan needs shape=(rows, cols), or (experts, rows, cols) and the number used, and at least one token, "
            f"not {shape}, used={used} and {tokens}"
        )
    weight_type.check_shape(shape)
    if arch:
        profile = find_profile(parse_arch(arch))
    else:
        library = cupy_library()
        profile = library.gpu(library.current_device()).profile
    routes = Routes(shape[0], used) if used else None
    task = Task(weight_type, shape[-2], padded_cols(shape[-1]), tokens, find_dtype(dtype), routes=routes)
    return choose(task, profile, kernel)
