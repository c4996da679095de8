"""Options that several commands share."""

import argparse
import importlib.util
import re
from itertools import product
from pathlib import Path

from ggufmm.bench.report import LAYER
from ggufmm.dtypes import DTYPES
from ggufmm.errors import InputError
from ggufmm.weight_types import TYPES, WeightType, find_type

Weight = tuple[WeightType, tuple[int, int]]
CORE_TYPES = ["IQ4_KS_R4", "IQ5_KS_R4", "IQ4_KS", "IQ5_KS", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "Q4_0", "Q8_0"]
DTYPE_NAMES = [dtype.name for dtype in DTYPES]


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]+)x([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"expected ROWSxCOLS, such as 14336x4096, not {text!r}")
    return int(match[1]), int(match[2])


def add_tokens(parser: argparse.ArgumentParser, default: list[int]) -> None:
    parser.add_argument("--tokens", nargs="+", type=count, default=default, metavar="N", help="default: %(default)s")


def add_cases(parser: argparse.ArgumentParser, tokens: list[int]) -> None:
    add = parser.add_argument
    add("--types", nargs="+", default=CORE_TYPES, metavar="TYPE", help="names, or 'all'; default: %(default)s")
    add("--shapes", nargs="+", type=shape, default=list(LAYER), metavar="ROWSxCOLS", help="default: a Llama-3-8B layer")
    add_tokens(parser, tokens)
    add("--dtypes", nargs="+", choices=DTYPE_NAMES, default=["float16"], help="default: float16")


def weights(arguments: argparse.Namespace) -> list[Weight]:
    """Each of `--types` in each of `--shapes`."""
    types = map(find_type, TYPES if arguments.types == ["all"] else arguments.types)
    pairs = list(dict.fromkeys(product(types, arguments.shapes)))
    for weight_type, extents in pairs:
        weight_type.check_shape(extents)
    return pairs


def add_outputs(parser: argparse.ArgumentParser, stem: str) -> None:
    parser.add_argument("--csv", type=Path, default=f"{stem}.csv", metavar="PATH", help="default: %(default)s")
    parser.add_argument("--plot", type=Path, default=f"{stem}.png", metavar="PATH", help="default: %(default)s")


def check_outputs(arguments: argparse.Namespace) -> None:
    """Before anything is measured."""
    for path in (arguments.csv, arguments.plot):
        if not path.parent.is_dir():
            raise InputError(f"{path} cannot be written: the folder {path.parent} does not exist")
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("the plot needs matplotlib: install ggufmm with its bench extra")


def add_arch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="run an older architecture's profile and code, such as sm_75, on this GPU")
