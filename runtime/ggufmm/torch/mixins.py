"""Changes what a module does, without hooks.

torch.compile guards on a hook's id, so layers that are alike but for their hooks could not share a compilation.
"""

import functools
from typing import Any

from torch import nn


def _blank(mixin: type, base: type) -> Any:
    return object.__new__(_mixed(mixin, base))


@functools.cache
def _mixed(mixin: type, base: type) -> type:
    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (mixin, base), module.__getstate__()

    return type(base.__name__, (mixin, base), {"__reduce_ex__": reduce})


def mix_in(module: nn.Module, mixin: type) -> None:
    module.__class__ = _mixed(mixin, module.__class__)
