"""Parses the command line and reports errors."""

import argparse
import sys
from collections.abc import Sequence

from ggufmm.cli import bench, demo, inspect, quantize, sweep, tune
from ggufmm.cli.text import printable
from ggufmm.cuda.arch import use_arch
from ggufmm.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ggufmm", description="Multiply by GGUF's quantized weights on NVIDIA GPUs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (demo, inspect, bench, tune, quantize, sweep):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        command.set_defaults(run=module.run, arch=None)
        module.configure(command)
    arguments = parser.parse_args(argv)
    try:
        with use_arch(arguments.arch):
            arguments.run(arguments)
    except (Error, OSError, MemoryError) as error:
        print(f"ggufmm: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0
