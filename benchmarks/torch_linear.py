"""Host time of an eager one-token `ggufmm.torch.Linear`, beside `nn.Linear`."""

import statistics
import time
from collections.abc import Callable

import torch

import ggufmm
from ggufmm.synthetic import random_weights
from ggufmm.torch import Linear

CALLS, ROUNDS = 200, 21


def host_seconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    w = random_weights("Q4_K", (1024, 4096)).to(torch.device("cuda"))
    x = torch.ones(1, 1, 4096, dtype=torch.float16, device="cuda")
    dense, quantized = torch.nn.Linear(4096, 1024, bias=False, dtype=x.dtype, device=x.device), Linear(w)
    calls = {"nn.Linear": lambda: dense(x), "Linear": lambda: quantized(x), "matmul": lambda: ggufmm.matmul(x, w)}
    with torch.no_grad():
        rounds = [[host_seconds(call) for call in calls.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(calls, medians, strict=True):
        print(f"{name}: {1e6 * median:.1f} us, {median / medians[0]:.2f}x")


if __name__ == "__main__":
    main()
