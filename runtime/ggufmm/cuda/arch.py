"""Running another architecture's profile and code on the GPU at hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ggufmm.profiles import find_profile, parse_arch

IMPOSED: ContextVar[int | None] = ContextVar("imposed compute capability", default=None)


@contextmanager
def use_arch(arch: str | None) -> Iterator[None]:
    """Within the block, dispatch as on `arch` and run the code that it would, translated by the driver.

    `arch`, such as "sm_75", must not be newer than the GPU. None means the GPU's own.
    """
    token = IMPOSED.set(find_profile(parse_arch(arch)).capability if arch else None)
    try:
        yield
    finally:
        IMPOSED.reset(token)
