"""Turns cuda-bindings' status codes into exceptions."""

from typing import Any

from ggufmm.errors import GpuError


def check(returned: tuple[Any, ...]) -> Any:
    """The value, or the tuple of values, that follows the status."""
    status, *values = returned
    if status:
        raise GpuError(f"a CUDA call failed with {status.name}")
    return values[0] if len(values) == 1 else values
