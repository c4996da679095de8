"""A type that the project does not have takes one declaration, and no edit to anything else."""

import json
import sys
import types

import numpy as np
import pytest

import ggufmm
from codegen.bits import bits, half
from codegen.codes import Linear
from codegen.declaration import Declaration
from codegen.render import render
from ggufmm.dtypes import F16
from ggufmm.families import FAMILIES
from ggufmm.families.task import Task
from ggufmm.profiles import find_profile
from ggufmm.synthetic import random_weights
from tests.emulator import gpu as emulated
from tests.support import activations, every_family

Q3_0 = Declaration(
    name="Q3_0",
    id=1000,
    lineage="mainline",
    block_size=32,
    fields={"d": 2, "qs": 12},
    codes=Linear(bits("qs", bit="3 * i", width=3), zero=4),
    per_group={"d": half("d")},
    scale="f16(d)",
)


@pytest.fixture(scope="module")
def files():
    return render([Q3_0])


@pytest.fixture
def new_type(files, monkeypatch):
    """Q3_0, with its generated files in the places of the shipped ones."""
    decoder = types.ModuleType("ggufmm.kernels.q3_0")
    exec(files["q3_0.py"], vars(decoder))
    monkeypatch.setitem(sys.modules, decoder.__name__, decoder)
    monkeypatch.setitem(emulated.shipped_sources(), "q3_0.cu", files["q3_0.cu"])
    return ggufmm.WeightType(**json.loads(files["manifest.json"])["types"][0])


def test_its_numpy_decoder(new_type):
    codes = [i % 8 for i in range(32)]
    block = np.float16(0.5).tobytes() + sum(code << 3 * i for i, code in enumerate(codes)).to_bytes(12, "little")
    assert ggufmm.dequantize(ggufmm.from_bytes(block, new_type, (1, 32))).tolist() == [
        [(code - 4) / 2 for code in codes]
    ]


@every_family
def test_it_compiles_with_nvrtc(new_type, files, family):
    compiler = pytest.importorskip("ggufmm.cuda.compiler", reason="needs cuda-bindings")
    task, profile = Task(new_type, 4096, 4096, 4, F16), find_profile(90)
    for launch in FAMILIES[family].choose(task, profile).launches(task, profile):
        image, _ = compiler.compile_kernel(launch.kernel, "sm_90a", files)
        assert image.startswith(b"\x7fELF")


@every_family
def test_it_multiplies(emulator, new_type, family):
    w = random_weights(new_type, (19, 288))
    np.testing.assert_array_equal(emulator.put(w).to_bytes(), w.to_bytes())
    emulator.check(activations((4, 288), "float16"), w, family)
