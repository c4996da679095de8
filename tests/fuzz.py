"""Mutates GGUF files, and uses all that the reader makes of them: `./run fuzz [SECONDS]`."""

import contextlib
import io
import itertools
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import ggufmm
from ggufmm.cli.main import main
from ggufmm.synthetic import random_weights
from tests.support import GOLDEN, activations, write_gguf

MEMORY_CAP = 2 << 30
EDGES = [0, 1, 2, 3, 4, 8, 9, 12, 30, 32, 255, 256, 2**16, 2**31 - 1, 2**31, 2**32, 2**56, 2**63 - 1, 2**63, 2**64 - 1]


def _originals(folder):
    """Each path with its bytes. The parts of the split model stay in place."""
    tensors = {"a.weight": random_weights("Q4_0", (2, 3, 32)), "a.scale": activations(2)}
    tensors |= {"b.weight": activations((2, 2, 3), "float16"), "b.scale": activations(1)}
    write_gguf(folder / "plain.gguf", tensors)
    write_gguf(folder / "split.gguf", tensors, split_max_tensors=2)
    (folder / "ik.gguf").write_bytes((GOLDEN / "ik-mixed.gguf").read_bytes())
    return [(path, path.read_bytes()) for path in sorted(folder.iterdir())]


def _mutated(original, rng):
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, width = rng.randrange(min(len(data), 800) or 1), rng.choice([1, 4, 8])
        # Counts and extents are small numbers, so aim at those more often than chance would.
        at = max(data.find(bytes(3), at) - 1, 0) if rng.random() < 0.5 else at
        match rng.randrange(8):
            case 0:
                del data[at : rng.choice([at + width, len(data)])]
            case 1:
                data[at:at] = data[rng.randrange(at + 1) :][: rng.randrange(40)]
            case 2:
                data[at : at + width] = rng.randbytes(width)
            case _:
                data[at : at + width] = rng.choice(EDGES).to_bytes(8, "little")[:width]
    return data


def _use(path):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        main(["inspect", str(path)])
    assert text.getvalue().replace("\n", "").isprintable()
    try:
        model = ggufmm.open(path)
    except ggufmm.FileError:
        return "refused"
    for name in model:
        with contextlib.suppress(ggufmm.FileError), np.errstate(all="ignore"):
            if isinstance(tensor := model[name], ggufmm.QuantizedTensor):
                assert ggufmm.dequantize(tensor).shape == tensor.shape
    return "read"


def run(folder, seeds):
    """How often each outcome came. Anything else is raised."""
    originals, outcomes = _originals(folder), Counter()
    for seed in seeds:
        rng, start = random.Random(seed), time.perf_counter()
        path, original = rng.choice(originals)
        path.write_bytes(_mutated(original, rng))
        try:
            outcomes[_use(path)] += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
        path.write_bytes(original)
        outcomes["over a second"] += time.perf_counter() - start > 1
    return outcomes


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    end = time.monotonic() + float(next(iter(sys.argv[1:]), 600))
    with tempfile.TemporaryDirectory() as folder:
        print(dict(run(Path(folder), itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()))))
