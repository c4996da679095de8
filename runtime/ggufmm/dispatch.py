"""Chooses a kernel: a pure function of the type, the shape, the batch and the architecture."""

from dataclasses import dataclass

from ggufmm.arrays import cupy_library
from ggufmm.dtypes import find_dtype
from ggufmm.errors import InputError
from ggufmm.families import FAMILIES
from ggufmm.families.base import Task, Variant
from ggufmm.profiles import Profile, find_profile, parse_arch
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
        return f"{self.kernel} on {self.arch}, {self.reason}: {self.variant}"


def choose(task: Task, profile: Profile, kernel: str | Variant | None = None) -> Plan:
    reason = "as requested"
    if kernel is None:
        first = 1
        for rule in profile.rules:
            if rule.tokens is None or task.tokens <= rule.tokens:
                break
            first = rule.tokens + 1
        span = f"to {rule.tokens}" if rule.tokens else "or more"
        kernel, reason = rule.family, f"the choice of {profile.name} for {first} {span} tokens ({rule.source})"
    family = type(kernel) if isinstance(kernel, Variant) else FAMILIES.get(kernel)
    if family is None:
        raise InputError(f"there is no kernel {kernel!r}; these exist: {', '.join(FAMILIES)}")
    if obstacle := family.obstacle(task, profile):
        raise InputError(f"{family.family} {obstacle}; leave out `kernel` to get one that runs on {profile.arch}")
    variant = kernel if isinstance(kernel, Variant) else family.choose(task, profile)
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
    return choose(Task(weight_type, *shape, tokens, find_dtype(dtype)), profile, kernel)
