"""Has llama.cpp score SmolLM2-135M-Instruct as ggufmm quantizes it, and as it quantizes it itself to the same types.

It needs llama-quantize and llama-perplexity on the PATH, and ggufmm's hf extra.
It fails if our perplexity is more than 1% above llama.cpp's.
"""

import argparse
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import ggufmm
from ggufmm import arrays
from ggufmm.quantizing import recipe
from ggufmm.quantizing.models import write_quantized
from ggufmm.quantizing.tensors import TARGETS, find_target

MAINLINE = [target.name for target in TARGETS if target.lineage != "ik"]


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def types_in(path: Path) -> dict[str, str]:
    return {name: info.type_name for name, info in ggufmm.open(path).infos.items()}


def quantize_both_ways(source: Path, name: str, library: arrays.Library, ours: Path, theirs: Path) -> None:
    model, wanted = ggufmm.open(source), find_target(name)
    choices = [recipe.choose(info, wanted) for info in model.infos.values()]
    with ours.open("wb") as file:
        write_quantized(file, model, wanted, choices, library, lambda _: None)
    types = types_in(ours)
    options = [f"^{re.escape(choice.info.name)}$={choice.type}" for choice in choices if choice.type]
    listed = [word for option in options for word in ("--tensor-type", option)]
    call("llama-quantize", *listed, "--token-embedding-type", types["token_embd.weight"], source, theirs, name, 1)
    if types_in(theirs) != types:
        sys.exit(f"llama-quantize chose other types than ours for {name}")


def perplexity(path: Path, text: Path, arguments: argparse.Namespace) -> float:
    options = ["--ctx-size", 512, "--batch-size", 512, "--chunks", arguments.chunks, "--threads", arguments.threads]
    log = call("llama-perplexity", "--model", path, "--file", text, *options)
    return float(re.findall(r"Final estimate: PPL = ([0-9.]+)", log)[0])


def emulated_library() -> arrays.Library:
    library: arrays.Library = importlib.import_module("tests.emulator.arrays").EmulatedLibrary()
    arrays.LIBRARIES["tests"] = lambda: library
    return library


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=MAINLINE, metavar="TYPE", help="default: %(default)s")
    parser.add_argument("--text", type=Path, help="default: the language reference that comes with Python")
    parser.add_argument("--chunks", type=int, default=16, help="of 512 tokens; default: %(default)s")
    parser.add_argument("--threads", type=int, default=-1, help="llama-perplexity's; default: all")
    parser.add_argument("--emulator", action="store_true", help="run our kernels on tests/emulator, without a GPU")
    arguments = parser.parse_args()
    library = emulated_library() if arguments.emulator else arrays.cupy_library()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs, text = (Path(folder, name) for name in ("f16.gguf", "ours.gguf", "theirs.gguf", "text"))
        text.write_text(arguments.text.read_text() if arguments.text else "\n".join(topics.values()))
        importlib.import_module("tests.integrations.llm_files").write_smollm(source)
        print(
            f"F16: {perplexity(source, text, arguments):.3f}\n{'type':<8}{'ggufmm':>10}{'llama.cpp':>11}{'change':>9}"
        )
        for name in arguments.types:
            quantize_both_ways(source, name, library, ours, theirs)
            mine, its = (perplexity(path, text, arguments) for path in (ours, theirs))
            ratios.append(mine / its)
            print(f"{name:<8}{mine:>10.3f}{its:>11.3f}{ratios[-1] - 1:>+9.2%}", flush=True)
    return int(max(ratios) > 1.01)


if __name__ == "__main__":
    sys.exit(main())
