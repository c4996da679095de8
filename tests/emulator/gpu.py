"""A GPU made of g++ and fibers."""

import atexit
import ctypes
import functools
import shutil
import struct
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np

from ggufmm.cuda.cache import cached

STAND_INS = Path(__file__).with_name("cuda")
FLAGS = "-std=c++20 -O1 -march=native -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -shared -fPIC -w"
FLAGS += " -fvisibility=hidden -U_FORTIFY_SOURCE -fcf-protection=none"
ENTRY = """
static Instance::Args given;
extern "C" [[gnu::visibility("default")]] bool launch(const void* args, int size, int blocks, int cluster, int shared) {
    if (size < sizeof given) return false;
    std::memcpy(&given, args, sizeof given);
    const bool finished = machine::launch([] { Instance::run(given); }, blocks, Instance::threads, cluster, shared);
    machine::fibers.clear();
    return finished;
}
"""


@functools.cache
def shipped_sources():
    return {file.name: file.read_text() for file in files("ggufmm.kernels").iterdir() if ".cu" in file.name}


@functools.cache
def _precompiled():
    """The standard headers that machine.h includes take longer to parse than a kernel takes to compile."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    subprocess.run(
        ["g++", *FLAGS.split(), "-c", STAND_INS / "machine.h", "-o", "machine.h.gch"], cwd=folder, check=True
    )
    return Path(folder, "machine.h.gch")


def compile_for_host(kernel, generated):
    wanted = {name: text for name, text in generated.items() if name.endswith(".cuh") or name[:-3] in kernel.types}
    sources = wanted | {path.name: path.read_text() for path in STAND_INS.iterdir()}
    sources["kernel.cpp"] = '#include "machine.h"\n' + kernel.source + ENTRY
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")

        def build():
            for name, text in sources.items():
                Path(folder, name).write_text(text)
            Path(folder, "machine.h.gch").symlink_to(_precompiled())
            subprocess.run(["g++", *FLAGS.split(), "kernel.cpp", "-o", library], cwd=folder, check=True)
            return library.read_bytes()

        library.write_bytes(cached(FLAGS + repr(sorted(sources.items())), build))
        launch = ctypes.CDLL(library).launch
    launch.restype = ctypes.c_bool
    return launch


@functools.cache
def _load(kernel):
    return compile_for_host(kernel, shipped_sources())


def _matrix(pointer, dtype, rows, cols, stride):
    size = np.dtype(dtype).itemsize
    memory = (ctypes.c_char * (((rows - 1) * stride + cols) * size)).from_address(pointer)
    return np.ndarray((rows, cols), dtype, memory, strides=(stride * size, size))


class EmulatedGpu:
    name = "emulator"

    def __init__(self, profile):
        self.profile = profile

    def bind(self, launch):
        assert launch.kernel.shared_bytes <= self.profile.shared_bytes
        assert launch.blocks > 0
        assert launch.blocks % launch.cluster == 0
        run = _load(launch.kernel)

        def launcher(stream, args):
            finished = run(args, len(args), launch.blocks, launch.cluster, launch.kernel.shared_bytes)
            assert finished, f"{launch} deadlocked, or got too few bytes of arguments"

        return launcher

    def synchronize(self, stream):
        pass

    def tensor_map(self, x, tokens, cols, stride, box_tokens):
        assert x % 16 == stride % 8 == 0
        return struct.pack("5q88x", x, tokens, cols, stride, box_tokens)

    def gemm(self, stream, x, x_stride, w, y, sizes, workspace):
        tokens, rows, cols = sizes
        activations = _matrix(x, np.float16, tokens, cols, x_stride).astype(np.float32)
        with np.errstate(invalid="ignore"):
            _matrix(y, np.float32, tokens, rows, rows)[...] = activations @ _matrix(w, np.float16, rows, cols, cols).T
