"""Times the rivals of the untuned choice."""

import statistics
from collections.abc import Sequence

from ggufmm.bench.cases import QuantizedCase
from ggufmm.bench.timing import Chain
from ggufmm.cuda.kernel import Gpu
from ggufmm.dispatch import candidates
from ggufmm.families.task import Task
from ggufmm.synthetic import random_weights
from ggufmm.tuning.selection import WORTHWHILE, cell_of
from ggufmm.tuning.table import Cell

_PAIRS = 7
_HOPELESS = 1.05


def _relative_time(rival: Chain, untuned: Chain) -> float:
    """They take turns, so that both meet the same clock and temperature."""
    ratios: list[float] = []
    while len(ratios) < _PAIRS and min(ratios, default=0) < _HOPELESS:
        ratios.append(rival.replay() / untuned.replay())
    return statistics.median(ratios)


def tune(tasks: Sequence[Task], gpu: Gpu) -> dict[Cell, dict[str, float]]:
    """The cells of tasks that share a type and shape. Every variant's output is checked before it is timed."""
    variants = {task: candidates(task, gpu.profile) for task in tasks}
    gpu.precompile(launch.kernel for task in tasks for v in variants[task] for launch in v.launches(task, gpu.profile))
    case = QuantizedCase(random_weights(tasks[0].type, (tasks[0].rows, tasks[0].cols)))
    cells = {}
    for task in tasks:
        chains = (case.checked_chain(task.tokens, task.dtype, variant)[0] for variant in variants[task])
        untuned = next(chains)
        times = {str(v): _relative_time(chain, untuned) for v, chain in zip(variants[task][1:], chains, strict=True)}
        cells[cell_of(task)] = {name: round(time, 3) for name, time in times.items() if time <= WORTHWHILE}
    return cells
