"""List a GGUF file's tensors and types."""

import argparse
from collections import Counter

from ggufmm.cli.text import printable, shape_text
from ggufmm.files import model


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a GGUF file, or any part of a split one")


def run(arguments: argparse.Namespace) -> None:
    opened = model.open(arguments.file)
    infos = list(opened.infos.values())
    names = [printable(info.name) for info in infos]
    width = min(max(map(len, names), default=0), 80)
    for name, info in zip(names, infos, strict=True):
        size = "not supported" if info.raw is None else f"{info.raw.size:,} bytes"
        print(f"{name:<{width}}  {info.type_name:<10}{shape_text(info.shape):>20}{size:>22}")
    counts = Counter(info.type_name for info in infos).most_common()
    print(f"{len(infos)} tensors:", ", ".join(f"{count} {type_name}" for type_name, count in counts) or "none")
