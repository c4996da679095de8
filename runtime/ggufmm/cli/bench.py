"""Time ggufmm beside dense cuBLAS and llama.cpp, and write a CSV file and a plot."""

import argparse
import importlib.util
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from ggufmm.arrays import cupy_library
from ggufmm.bench import report
from ggufmm.bench.report import Result
from ggufmm.cli import options
from ggufmm.dtypes import F16, F32, Dtype, find_dtype
from ggufmm.errors import InputError
from ggufmm.families import FAMILIES
from ggufmm.synthetic import random_weights
from ggufmm.weight_types import TYPES, WeightType, find_type

if TYPE_CHECKING:
    from ggufmm.bench.ggml import Ggml

CORE_TYPES = ["IQ4_KS_R4", "IQ5_KS_R4", "IQ4_KS", "IQ5_KS", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "Q4_0", "Q8_0"]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--types", nargs="+", default=CORE_TYPES, metavar="TYPE", help="names, or 'all'; default: %(default)s")
    add("--shapes", nargs="+", type=options.shape, metavar="ROWSxCOLS", help="default: a Llama-3-8B layer")
    options.add_tokens(parser, [1, 2, 3, 4, 8, 16, 32, 64, 128, 512, 4096])
    add("--dtypes", nargs="+", choices=options.DTYPE_NAMES, default=["float16"], help="default: float16")
    add("--kernel", choices=FAMILIES, help="a family to run in place of the default")
    add("--interrupted", action="store_true", help="follow each of our matmuls with an elementwise kernel, timed too")
    add("--ggml-lib", type=Path, metavar="PATH", help="a shared library of llama.cpp's or ik_llama.cpp's CUDA back end")
    add("--csv", type=Path, default="bench.csv", metavar="PATH", help="default: %(default)s")
    add("--plot", type=Path, default="bench.png", metavar="PATH", help="default: %(default)s")
    options.add_arch(parser)


def _measure(
    arguments: argparse.Namespace, types: list[WeightType], dtypes: list[Dtype], peer: "Ggml | None"
) -> Iterator[Result]:
    from ggufmm.bench import cases

    halves = dict.fromkeys(F16 if dtype is F32 else dtype for dtype in dtypes)
    batches = sorted(set(arguments.tokens))
    for (rows, cols), weight_type in (progress := tqdm(list(product(arguments.shapes, [*types, None])), unit="weight")):
        progress.set_description(f"{weight_type or 'dense'} {rows}x{cols}")
        if weight_type is None:
            for half, tokens in product(halves, batches):
                yield Result("cuBLAS", "dense", half.name, rows, cols, tokens, "", cases.time_dense(rows, cols, tokens, half))
            continue
        w = random_weights(weight_type, (rows, cols))
        case = cases.QuantizedCase(w)
        for tokens in batches:
            for dtype in dtypes:
                timing = case.time(tokens, dtype, arguments.kernel, arguments.interrupted)
                yield Result(report.OURS, weight_type.name, dtype.name, rows, cols, tokens, *timing)
            if peer and peer.has(weight_type):
                yield Result(peer.name, weight_type.name, F32.name, rows, cols, tokens, "", peer.time(w, tokens))


def run(arguments: argparse.Namespace) -> None:
    types = list(dict.fromkeys(map(find_type, TYPES if arguments.types == ["all"] else arguments.types)))
    arguments.shapes = list(dict.fromkeys(arguments.shapes or report.LAYER))
    for weight_type, shape in product(types, arguments.shapes):
        weight_type.check_shape(shape)
    for path in (arguments.csv, arguments.plot):
        if not path.parent.is_dir():
            raise InputError(f"{path} cannot be written: the folder {path.parent} does not exist")
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("the plot needs matplotlib: install ggufmm with its bench extra")
    library, peer = cupy_library(), None
    gpu = library.gpu(library.current_device())
    if arguments.ggml_lib:
        from ggufmm.bench.ggml import Ggml

        peer = Ggml(arguments.ggml_lib, library.current_device())

    results: list[Result] = []
    try:
        for result in _measure(arguments, types, list(dict.fromkeys(map(find_dtype, arguments.dtypes))), peer):
            results.append(result)
    finally:  # an interrupted run keeps what it has measured
        if results:
            report.write_csv(results, arguments.csv)
    title = f"{gpu.name}, as {gpu.profile.arch}"
    print(title, report.table(results), sep="\n")
    report.plot(results, title, arguments.plot)
    print(f"Wrote {arguments.csv} and {arguments.plot}")
