"""Multiply a weight at several batch sizes, and print the kernel, the error and the speed."""

import argparse
import time
from collections.abc import Callable

import numpy as np

from ggufmm import reference
from ggufmm.arrays import cupy_library
from ggufmm.cli import options
from ggufmm.cli.text import printable, shape_text
from ggufmm.dtypes import Dtype, find_dtype
from ggufmm.errors import GpuError, InputError
from ggufmm.files import model
from ggufmm.ops import dequantize, matmul
from ggufmm.synthetic import random_weights
from ggufmm.tensor import QuantizedTensor

Measure = Callable[[int], tuple[str, float, float]]
"""From a number of tokens to the kernel, its microseconds and its error."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a GGUF file; default: random IQ4_KS_R4 weights")
    parser.add_argument("--tensor", nargs="+", metavar="NAME", help="default: the largest matrix of each type in FILE")
    parser.add_argument("--dtype", choices=options.DTYPE_NAMES, default="float16")
    options.add_tokens(parser, [1, 4, 32, 512])
    options.add_arch(parser)


def _weights(file: str | None, names: list[str] | None) -> dict[str, QuantizedTensor]:
    if file is None:
        if names:
            raise InputError("--tensor needs a FILE to take it from")
        return {"random weights": random_weights("IQ4_KS_R4", (4096, 4096))}
    opened = model.open(file)
    matrices = {name: opened[name] for name, info in opened.infos.items() if info.is_quantized_matrix}
    if not names:
        by_size = sorted(matrices, key=lambda name: matrices[name].nbytes)
        names = list({matrices[name].type: name for name in by_size}.values())
    missing = [name for name in names if name not in matrices]
    if missing or not names:
        wanted = f" named {missing[0]!r}" if missing else ""
        raise InputError(f"{file} has no matrix of a supported quantized type{wanted}: see `ggufmm inspect`")
    return {name: matrices[name] for name in names}


def _on_gpu(w: QuantizedTensor, dtype: Dtype) -> Measure:
    from ggufmm.bench.cases import QuantizedCase

    case = QuantizedCase(w)
    return lambda tokens: case.time(tokens, dtype)


def _on_cpu(w: QuantizedTensor, dtype: Dtype) -> Measure:
    dense = dequantize(w)

    def measure(tokens: int) -> tuple[str, float, float]:
        x = np.random.default_rng(0).standard_normal((tokens, w.shape[1])).astype(dtype.numpy)
        start = time.perf_counter()
        y = matmul(x, w)
        microseconds = 1e6 * (time.perf_counter() - start)
        return "CPU reference", microseconds, reference.relative_error(y[:4], x[:4].astype(np.float64) @ dense.T)

    return measure


def run(arguments: argparse.Namespace) -> None:
    weights, dtype = _weights(arguments.file, arguments.tensor), find_dtype(arguments.dtype)
    try:
        library = cupy_library()
    except GpuError as error:
        print(f"No GPU: {error}.\nRunning the CPU reference instead, which is slow.")
        start = _on_cpu
    else:
        gpu = library.gpu(library.current_device())
        print(f"{gpu.name}, as {gpu.profile.arch}. Each kernel compiles on its first use.")
        start = _on_gpu
    for name, w in weights.items():
        print(f"\n{printable(name)}: {w.type}, {shape_text(w.shape)}, {dtype.name} activations")
        print(f"{'tokens':>7}  {'kernel':<17}{'error':>8}{'us':>12}{'GB/s':>9}{'TFLOP/s':>9}")
        measure = start(w, dtype)
        for tokens in arguments.tokens:
            kernel, us, relative = measure(tokens)
            gb, tflop = w.nbytes / us / 1e3, 2e-6 * tokens * w.shape[0] * w.shape[1] / us
            print(f"{tokens:>7}  {kernel:<17}{relative:>8.1e}{us:>12.1f}{gb:>9.1f}{tflop:>9.2f}", flush=True)
