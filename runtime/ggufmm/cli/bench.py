"""Time ggufmm beside dense cuBLAS and llama.cpp, and write a CSV file and a plot."""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from ggufmm.arrays import cupy_library
from ggufmm.bench import report
from ggufmm.bench.report import Result
from ggufmm.cli import options
from ggufmm.dtypes import F16, F32, find_dtype
from ggufmm.errors import InputError
from ggufmm.families import FAMILIES
from ggufmm.synthetic import random_weights

if TYPE_CHECKING:
    from ggufmm.bench.ggml import Ggml


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_cases(parser, [1, 2, 3, 4, 8, 16, 32, 64, 128, 512, 4096])
    add("--experts", nargs=2, type=options.count, metavar=("TOTAL", "USED"), help="time matmul_id on stacks of TOTAL")
    add("--skew", type=float, default=0, help="choose the n-th expert in proportion to n ** -SKEW; default: 0")
    add("--kernel", choices=FAMILIES, help="a family to run in place of the default")
    add("--interrupted", action="store_true", help="follow each of our matmuls with an elementwise kernel, timed too")
    add("--ggml-lib", type=Path, metavar="PATH", help="a shared library of llama.cpp's or ik_llama.cpp's CUDA back end")
    options.add_outputs(parser, "bench")
    options.add_arch(parser)


def _measure(arguments: argparse.Namespace, weights: list[options.Weight], peer: "Ggml | None") -> Iterator[Result]:
    from ggufmm.bench import cases, experts

    dtypes = list(dict.fromkeys(map(find_dtype, arguments.dtypes)))
    halves = dict.fromkeys(F16 if dtype is F32 else dtype for dtype in dtypes)
    batches = sorted(set(arguments.tokens))
    counts = total, used = arguments.experts or (1, 1)
    mixture = experts.Mixture(total, used, arguments.skew) if arguments.experts else None
    dense = [] if mixture else [(None, shape) for shape in dict.fromkeys(shape for _, shape in weights)]
    for weight_type, (rows, cols) in (progress := tqdm([*weights, *dense], unit="weight")):
        progress.set_description(f"{weight_type or 'dense'} {rows}x{cols}")
        if weight_type is None:
            for half, tokens in product(halves, batches):
                yield Result(
                    "cuBLAS", "dense", half.name, rows, cols, tokens, "", cases.time_dense(rows, cols, tokens, half)
                )
            continue
        w = random_weights(weight_type, (experts.DISTINCT_EXPERTS, rows, cols) if mixture else (rows, cols))
        case = experts.ExpertCase(w, mixture) if mixture else cases.QuantizedCase(w)
        for tokens in batches:
            for dtype in dtypes:
                timing = case.time(tokens, dtype, arguments.kernel, arguments.interrupted)
                yield Result(report.OURS, weight_type.name, dtype.name, rows, cols, tokens, *timing, *counts)
            if peer and peer.has(weight_type):
                us = peer.time(w, tokens, mixture)
                yield Result(peer.name, weight_type.name, F32.name, rows, cols, tokens, "", us, None, *counts)


def run(arguments: argparse.Namespace) -> None:
    weights = options.weights(arguments)
    if arguments.experts and arguments.experts[1] > arguments.experts[0]:
        raise InputError("--experts takes the total, then how many of those a token uses, such as 128 8")
    options.check_outputs(arguments)
    library, peer = cupy_library(), None
    gpu = library.gpu(library.current_device())
    if arguments.ggml_lib:
        from ggufmm.bench.ggml import Ggml

        peer = Ggml(arguments.ggml_lib, library.current_device())

    results: list[Result] = []
    try:
        for result in _measure(arguments, weights, peer):
            results.append(result)
    finally:  # an interrupted run keeps what it has measured
        if results:
            report.write_csv(results, arguments.csv)
    title = f"{gpu.name}, as {gpu.profile.arch}"
    print(title, report.table(results), sep="\n")
    report.plot(results, title, arguments.plot)
    print(f"Wrote {arguments.csv} and {arguments.plot}")
