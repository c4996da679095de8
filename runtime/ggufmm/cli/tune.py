"""Time the candidate kernels on this GPU, and store a table that dispatch then uses."""

import argparse
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from tqdm import tqdm

from ggufmm.arrays import cupy_library
from ggufmm.cli import options
from ggufmm.cli.text import printable
from ggufmm.dtypes import find_dtype
from ggufmm.errors import FileError, InputError
from ggufmm.families.task import Task
from ggufmm.files import model
from ggufmm.layout import padded_cols
from ggufmm.tuning import store, table
from ggufmm.tuning.selection import batches_tuned_with
from ggufmm.weight_types import TYPES


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="tune the types and shapes of this GGUF file's matrices")
    options.add_cases(parser, [1, 16, 32, 64, 128, 512])
    add("--merge", nargs="+", type=Path, metavar="TABLE", help="time nothing, and merge these tables by their worst")
    add("--output", type=Path, metavar="PATH", help="default: where dispatch looks")
    options.add_arch(parser)


def _weights_in(file: str) -> list[options.Weight]:
    infos = [info for info in model.open(file).infos.values() if info.is_quantized_matrix]
    if not infos:
        raise InputError(f"{file} has no matrix of a supported quantized type: see `ggufmm inspect`")
    return list(dict.fromkeys((TYPES[info.type_name], (info.shape[0], info.shape[1])) for info in infos))


def _existing(path: Path, arch: str) -> table.Table:
    """The table to add to. One that cannot be used is set aside, not overwritten."""
    if path.exists():
        try:
            return store.load_current(path, arch)
        except FileError as error:
            if not path.is_file():
                raise
            names = (path.with_name(f"{path.name}.old{number or ''}") for number in range(1000))
            kept = path.rename(next(name for name in names if not name.exists()))
            print(printable(f"{error}. It is now {kept}."))
    return table.Table(arch, (), {})


def _merge(paths: Iterable[Path], output: Path | None) -> None:
    merged = table.merge([table.load(path) for path in paths])
    path = output or store.user_path(merged.arch)
    merged = table.Table(merged.arch, merged.gpus, _existing(path, merged.arch).cells | merged.cells, merged.revision)
    merged.save(path)
    print(printable(f"Wrote {len(merged.cells)} cells, from {' and '.join(merged.gpus)}, to {path}"))


def run(arguments: argparse.Namespace) -> None:
    if arguments.merge:
        _merge(arguments.merge, arguments.output)
        return
    weights = _weights_in(arguments.file) if arguments.file else options.weights(arguments)
    batches = sorted({batch for tokens in arguments.tokens for batch in batches_tuned_with(tokens)})
    dtypes = {dtype.size: dtype for dtype in map(find_dtype, arguments.dtypes)}.values()  # 16-bit dtypes share cells
    library = cupy_library()
    gpu = library.gpu(library.current_device())
    from ggufmm.tuning.measure import tune

    path = arguments.output or store.user_path(gpu.profile.arch)
    existing = _existing(path, gpu.profile.arch)
    tuned = table.Table(existing.arch, tuple(dict.fromkeys([*existing.gpus, gpu.name])), dict(existing.cells))
    for weight_type, (rows, cols) in tqdm(weights, unit="weight"):
        tuned.cells.update(
            tune([Task(weight_type, rows, padded_cols(cols), *case) for case in product(batches, dtypes)], gpu)
        )
        tuned.save(path)  # an interrupted run keeps what it has measured
    print(f"{path} has {len(tuned.cells)} cells, and {sum(map(bool, tuned.cells.values()))} have a faster variant")
