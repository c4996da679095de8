"""Times prompts and generation at each filling of the cache."""

import statistics
import time
from collections.abc import Iterator

import torch
from torch import Tensor

from ggufmm.errors import GpuError
from ggufmm.sweep.report import Row, Schedule
from ggufmm.sweep.stepper import Stepper

_PROMPT_ROUNDS = 3


class Graph:
    """One call of a stepper, on a fixed number of tokens."""

    def __init__(self, stepper: Stepper, tokens: int, logits: int) -> None:
        self._stepper = stepper
        self._ids = torch.zeros(1, tokens, dtype=torch.int64, device=stepper.start.device)
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stepper.start.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            stepper(self._ids, logits)  # compiles
        with torch.cuda.graph(self._graph, stream=stream):
            self.logits = stepper(self._ids, logits)
        self._graph.replay()  # the first replay also uploads the graph

    def seconds(self, ids: Tensor, start: int) -> float:
        """To append `ids` [1, any multiple of the tokens] from `start` on. The host waits for every step."""
        steps = ids.split(self._ids.shape[1], 1)
        self._stepper.start.fill_(start)
        torch.cuda.synchronize()
        began = time.perf_counter()
        for step in steps:
            self._ids.copy_(step)
            self._graph.replay()
            torch.cuda.synchronize()
        seconds = time.perf_counter() - began
        if not self.logits.isfinite().all():
            raise GpuError(f"the model's logits are not finite after position {start}: try another --dtype")
        return seconds


def measure(name: str, stepper: Stepper, schedule: Schedule) -> Iterator[Row]:
    pp, tg, context, _ = schedule
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(stepper.model.config.vocab_size, (1, context), generator=generator).to(stepper.start.device)
    prompt, steps = Graph(stepper, pp, 1), {size: Graph(stepper, size, size) for size in (1, *schedule.steps)}
    for n_kv in schedule.fillings:
        generating = {size: step.seconds(ids[:, n_kv : n_kv + tg // size * size], n_kv) for size, step in steps.items()}
        # The prompt comes last, as it leaves the cache filled for the next row.
        t_pp = statistics.median(prompt.seconds(ids[:, n_kv : n_kv + pp], n_kv) for _ in range(_PROMPT_ROUNDS))
        costs = {size: generating[size] / (tg // size) / (generating[1] / tg) for size in schedule.steps}
        yield Row(name, pp, tg, n_kv, t_pp, generating[1], costs)
