"""Quantize a 16-bit or Q8_0 GGUF model on the GPU."""

import argparse
import math
import os
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from ggufmm.arrays import cupy_library
from ggufmm.cli.text import printable
from ggufmm.errors import FileError
from ggufmm.files import model
from ggufmm.folders import open_atomically
from ggufmm.quantizing import recipe
from ggufmm.quantizing.models import write_quantized
from ggufmm.quantizing.tensors import TARGETS, find_target


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN", help="a GGUF file, or any part of a split one")
    add("output", type=Path, metavar="OUT", help="the GGUF file to write")
    add("type", metavar="TYPE", help=", ".join(map(str, TARGETS)))
    add("--overwrite", action="store_true", help="replace OUT if it exists")


def _check_output(path: Path, source: model.Model, overwrite: bool) -> None:
    if not path.parent.is_dir():
        raise FileError(f"{path}: its folder does not exist")
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise FileError(f"{path}: it is not a regular file: name the file to write")
    if any(map(path.samefile, source.paths)):
        raise FileError(f"{path}: it is the model being read, which would be lost: choose another name")
    if not overwrite:
        raise FileError(f"{path}: it already exists: choose another name, or pass --overwrite")


def run(arguments: argparse.Namespace) -> None:
    wanted, source, output = find_target(arguments.type), model.open(arguments.input), arguments.output
    _check_output(output, source, arguments.overwrite)
    choices = [recipe.choose(info, wanted) for info in source.infos.values()]
    library = cupy_library()
    for choice in choices:
        if choice.obstacle:
            print(printable(f"{choice.info.name}: {choice.type_name}, not {wanted}, as {choice.obstacle}"))

    weights = sum(math.prod(info.shape) for info in source.infos.values())
    with open_atomically(output) as file, tqdm(total=weights, unit=" weights", unit_scale=True) as bar:
        write_quantized(file, source, wanted, choices, library, bar.update)
        file.flush()
        os.fsync(file.fileno())  # so that a power cut cannot leave the name on half a model
        _check_output(output, source, arguments.overwrite)  # again, as minutes may have passed

    counts = ", ".join(f"{count} {name}" for name, count in Counter(c.type_name for c in choices).most_common())
    print(printable(f"Wrote {output}: {output.stat().st_size:,} bytes, {len(choices)} tensors: {counts or 'none'}"))
