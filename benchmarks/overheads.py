"""Measures what surrounds a matmul: compiling, loading, preparing, scratch memory and host time."""

import os
import statistics
import subprocess
import sys
import tempfile

import cupy
import torch

import ggufmm
from ggufmm.bench.timing import seconds_each
from ggufmm.cli.options import CORE_TYPES
from ggufmm.dtypes import find_dtype
from ggufmm.synthetic import random_weights
from ggufmm.torch import Linear

# In a new process, once CuPy has its context: the upload of a weight, then its first matmul.
FIRST_CALL = """
import sys, time, cupy, numpy, ggufmm
from ggufmm.synthetic import random_weights
host, x = random_weights("IQ5_KS_R4", (4096, 4096)), cupy.asarray(numpy.ones((int(sys.argv[1]), 4096), "float16"))
start = time.perf_counter()
w = host.to("cuda")
uploaded = time.perf_counter()
ggufmm.matmul(x, w)
cupy.cuda.Device().synchronize()
print(f"first upload {uploaded - start:.3f} s, first matmul {time.perf_counter() - uploaded:.3f} s", end="")
"""


def first_calls() -> None:
    for tokens in (1, 4096):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("compiled", "cached"):
                command = [sys.executable, "-c", FIRST_CALL, str(tokens)]
                environment = os.environ | {"GGUFMM_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
                print(f"{tokens} tokens, {state}:", subprocess.check_output(command, env=environment, text=True))


def preparing(name: str, shape: tuple[int, int]) -> float:
    """GB/s of GGUF bytes, host time included."""
    raw = cupy.asarray(random_weights(name, shape).to_bytes())
    rounds = [seconds_each(lambda: ggufmm.from_bytes(raw, name, shape), 8, True) for _ in range(5)]
    return int(raw.size) / 1e9 / statistics.median(rounds)


def scratch_share(dtype: str, tokens: int, rows: int = 4096, cols: int = 14336) -> float:
    scratch = ggufmm.plan("Q4_K", (rows, cols), tokens, dtype=dtype).scratch_bytes
    return scratch / (tokens * (rows + cols) * find_dtype(dtype).size)


def host_time() -> None:
    w, x = random_weights("Q4_K", (1024, 4096)).to("cuda"), cupy.ones((1, 4096), "float16")
    token = torch.ones(1, 4096, dtype=torch.float16, device="cuda")
    dense = torch.nn.Linear(4096, 1024, bias=False, dtype=token.dtype, device=token.device)
    layer, weight = Linear(random_weights("Q4_K", w.shape), device=token.device), dense.weight.detach()
    calls = {
        "matmul on CuPy": lambda: ggufmm.matmul(x, w),
        "matmul on torch": lambda: ggufmm.matmul(token, w),
        "F.linear": lambda: torch.nn.functional.linear(token, weight),
        "Linear": lambda: layer(token),
        "nn.Linear": lambda: dense(token),
    }
    with torch.no_grad():
        rounds = [[seconds_each(call, 200, False) for call in calls.values()] for _ in range(21)]
    for name, times in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"host time of {name}: {1e6 * statistics.median(times):.1f} us")


if __name__ == "__main__":
    first_calls()
    for shape in ((14336, 4096), (4096, 4096)):
        print(f"preparing {shape}, GB/s:", {name: round(preparing(name, shape)) for name in CORE_TYPES})
    for dtype in ("float16", "float32"):
        print(f"scratch over input and output, {dtype}:", [round(scratch_share(dtype, t), 2) for t in (1, 32, 4096)])
    host_time()
