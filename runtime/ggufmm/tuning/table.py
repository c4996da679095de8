"""A tuning table, and its file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ggufmm.errors import FileError, InputError
from ggufmm.folders import write_atomically
from ggufmm.profiles import parse_arch

FORMAT = 1
REVISION = 2
"""Of the kernels. It rises when their speeds change so much that older timings would mislead."""


class Cell(NamedTuple):
    type: str
    rows: int
    cols: int
    activation_bits: int
    tokens: int


@dataclass(frozen=True)
class Table:
    arch: str
    gpus: tuple[str, ...]
    cells: dict[Cell, dict[str, float]]
    """The variants that beat the untuned choice, by name, with their time as a fraction of its."""
    revision: int = REVISION

    def save(self, path: Path) -> None:
        head = json.dumps({"format": FORMAT, "revision": self.revision, "arch": self.arch, "gpus": self.gpus})
        lines = ",\n".join(json.dumps([*cell, faster]) for cell, faster in sorted(self.cells.items()))
        write_atomically(path, f'{head[:-1]}, "cells": [\n{lines}\n]}}\n'.encode())


def load(path: Path) -> Table:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']!r}, and this ggufmm reads {FORMAT}")
        parse_arch(saved["arch"])
        cells = {
            Cell(str(name), *map(int, sizes)): {str(variant): float(time) for variant, time in faster.items()}
            for name, *sizes, faster in saved["cells"]
        }
        if not all(0 < time <= 1 for faster in cells.values() for time in faster.values()):
            raise ValueError("a relative time lies outside (0, 1]")
        return Table(saved["arch"], tuple(map(str, saved["gpus"])), cells, int(saved["revision"]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} cannot be read as a tuning table ({type(error).__name__}: {error})") from error


def merge(tables: Sequence[Table]) -> Table:
    """A variant keeps its worst time, and so stays only if it won on every GPU that timed its cell."""
    if len(kinds := {(table.arch, table.revision) for table in tables}) != 1:
        raise InputError(f"only tables of one architecture and revision can merge, but these are {sorted(kinds)}")
    cells: dict[Cell, dict[str, float]] = {}
    for table in tables:
        for cell, faster in table.cells.items():
            so_far = cells.get(cell, faster)
            cells[cell] = {name: max(time, so_far[name]) for name, time in faster.items() if name in so_far}
    gpus = tuple(dict.fromkeys(gpu for table in tables for gpu in table.gpus))
    return Table(tables[0].arch, gpus, cells, tables[0].revision)
