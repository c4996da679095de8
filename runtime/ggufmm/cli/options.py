"""Options that several commands share."""

import argparse
import re

from ggufmm.dtypes import DTYPES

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


def add_arch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="run an older architecture's profile and code, such as sm_75, on this GPU")
