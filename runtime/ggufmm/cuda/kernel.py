"""Descriptions of kernels and launches, and what a GPU must do with them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Protocol

from ggufmm.profiles import Profile
from ggufmm.weight_types import WeightType

Arguments = tuple[WeightType | str | int, ...]

# The assertion turns any disagreement between the host and the kernel into a compile error.
_SOURCE = """\
{includes}
using Instance = {instance};
static_assert(Instance::threads == {threads} && Instance::shared_bytes <= {shared_bytes});

extern "C" __global__ void __launch_bounds__(Instance::threads, Instance::min_blocks)
{name}(const __grid_constant__ Instance::Args args) {{
    Instance::run(args);
}}
"""


@dataclass(frozen=True)
class Kernel:
    """An instance of the struct template `struct` in `header`.cuh."""

    header: str
    struct: str
    arguments: Arguments
    threads: int
    shared_bytes: int = 0
    shares_sm: bool = False
    """Its successor needs much shared memory, and an SM cannot turn cache into that while a block runs."""

    @property
    def types(self) -> list[str]:
        return [argument.name.lower() for argument in self.arguments if isinstance(argument, WeightType)]

    @property
    def name(self) -> str:
        return "_".join(["ggufmm", self.header, *self.types])

    @property
    def source(self) -> str:
        files = [*(f"{name}.cu" for name in self.types), f"{self.header}.cuh"]
        arguments = ", ".join(str(value).lower() if isinstance(value, bool) else str(value) for value in self.arguments)
        return _SOURCE.format(
            includes="".join(f'#include "{file}"\n' for file in files),
            instance=f"{self.struct}<{arguments}>" if arguments else self.struct,
            threads=self.threads,
            shared_bytes=self.shared_bytes,
            name=self.name,
        )


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int
    cluster: int = 1
    early: bool = False
    """The kernel awaits its predecessor itself, so it may start before that has finished."""


Launcher = Callable[[int, bytes], None]
"""Launches on a stream, with the bytes of the kernel's `Args`."""


class Gpu(Hashable, Protocol):
    name: str
    profile: Profile

    def bind(self, launch: Launch) -> Launcher: ...
    def synchronize(self, stream: int) -> None: ...

    def precompile(self, kernels: Iterable[Kernel]) -> None:
        """Fill the disk cache on all cores, so that binding these kernels takes no time."""

    def tensor_map(self, x: int, tokens: int, cols: int, stride: int, box_tokens: int) -> bytes:
        """Describes a 16-bit matrix to TMA, in swizzled boxes 64 columns wide."""

    def gemm(
        self,
        stream: int,
        x: int,
        x_stride: int,
        w: int,
        y: int,
        sizes: tuple[int, int, int],
        workspace: tuple[int, int],
    ) -> None:
        """float32 y = x @ w.T, from float16. `sizes` is (tokens, rows, cols), `workspace` (pointer, bytes)."""
