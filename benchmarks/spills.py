"""Compiles what dispatch chooses for the core types to each architecture's machine code, and lists any spills.

It needs no GPU. Name architectures to check only those: sm_70 needs NVRTC 12.
"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product, repeat

import ggufmm
from ggufmm.bench.report import LAYER
from ggufmm.cli.options import CORE_TYPES
from ggufmm.cuda.compiler import compile_kernel, target_for
from ggufmm.cuda.kernel import Kernel
from ggufmm.dispatch import choose
from ggufmm.dtypes import F16, F32
from ggufmm.families.task import Routes, Task
from ggufmm.profiles import PROFILES, Profile

TOKENS = [1, 2, 3, 4, 8, 16, 32, 63, 128, 512, 4096]


def kernels_of(profile: Profile) -> list[Kernel]:
    # Beyond 16 tokens, the dtype changes little but the stores.
    cases = [(tokens, F16) for tokens in TOKENS] + [(tokens, F32) for tokens in (8, 16)]
    tasks = [Task(ggufmm.TYPES[name], *shape, *case) for name, shape, case in product(CORE_TYPES, LAYER, cases)]
    experts = product(CORE_TYPES, (1, 16, 128, 512, 1024, 4096))
    tasks += [Task(ggufmm.TYPES[name], 768, 2048, tokens, F16, routes=Routes(128, 8)) for name, tokens in experts]
    return list({launch.kernel for task in tasks for launch in choose(task, profile).variant.launches(task, profile)})


def main(archs: list[str]) -> int:
    spilling = 0
    for profile in (profile for profile in PROFILES if profile.arch in archs):
        kernels = kernels_of(profile)
        with ThreadPoolExecutor() as pool:
            compiled = pool.map(compile_kernel, kernels, repeat(target_for(profile.capability, native=True)))
            for kernel, (_, log) in zip(kernels, compiled, strict=True):
                if spill := re.search(r"\b[1-9][0-9]* bytes spill stores", log):
                    print(profile.arch, kernel.struct, *kernel.arguments, spill[0], flush=True)
                    spilling += 1
        print(f"{profile.arch}: {len(kernels)} kernels compiled", flush=True)
    return min(spilling, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [profile.arch for profile in PROFILES[1:]]))
