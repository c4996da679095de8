"""Measures, separately, what interleaved activations and the rows per warp do to mmvq. Prints Markdown."""

import statistics
from itertools import product

import ggufmm
from ggufmm.arrays import cupy_library
from ggufmm.bench.cases import QuantizedCase
from ggufmm.dtypes import F16
from ggufmm.families.mmvq import Mmvq, MmvqInterleaved
from ggufmm.families.task import Task
from ggufmm.synthetic import random_weights

TYPES, ROWS, COLS = ["Q4_K", "Q5_K", "Q6_K", "IQ4_XS"], [256, 5120], [1536, 2304, 5120, 17408]
TOKENS = [2, 3, 4]
RIVALS = [(MmvqInterleaved, 16), *product([Mmvq, MmvqInterleaved], [4, 2, 1])]


def variants(task: Task) -> list[Mmvq]:
    """Plain mmvq with 16 rows to a warp, then its rivals."""
    split = Mmvq.choose(task, cupy_library().gpu(0).profile).split
    return [family(task.tokens, split, rows) for family, rows in [(Mmvq, 16), *RIVALS]]


def main() -> None:
    gpu = cupy_library().gpu(0)
    names = [f"{'interleaved, ' * (family is MmvqInterleaved)}{rows}" for family, rows in RIVALS]
    print("| type | rows | cols | plain, 16: us |", " | ".join(names), "|\n|---" + "|--:" * (3 + len(names)) + "|")
    for name, rows, cols in product(TYPES, ROWS, COLS):
        tasks = [Task(ggufmm.TYPES[name], rows, cols, tokens, F16) for tokens in TOKENS]
        gpu.precompile(launch.kernel for t in tasks for v in variants(t) for launch in v.launches(t, gpu.profile))
        case = QuantizedCase(random_weights(name, (rows, cols)))
        times = [[case.time(task.tokens, F16, variant).microseconds for variant in variants(task)] for task in tasks]
        plain, *others = map(statistics.geometric_mean, zip(*times, strict=True))
        print(f"| {name} | {rows} | {cols} | {plain:.1f} |", " | ".join(f"{t / plain - 1:+.0%}" for t in others), "|")


if __name__ == "__main__":
    main()
