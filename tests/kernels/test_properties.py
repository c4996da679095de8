"""Seeded random types, shapes, batches, dtypes, strides and families, against the reference."""

import math
import random

import numpy as np
import pytest

import ggufmm
from ggufmm.dtypes import DTYPES
from ggufmm.families import FAMILIES
from ggufmm.families.task import Routes, Task
from ggufmm.synthetic import random_weights
from tests.kernels import test_experts
from tests.support import activations, assert_meets_contract

CASES_FOR_EACH_SEED = 5
LEAST_RESULTS = 64  # of fewer, all may have cancelled so far that a relative error means nothing


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--cases") // CASES_FOR_EACH_SEED))


def _size(rng, most):
    """As likely in each octave."""
    return int(math.exp(rng.uniform(0, math.log(most + 1))))


def _strided(device, rng, x):
    """The same values on the device: as they are, as a window in an array of NaN, or transposed."""
    if (layout := rng.randrange(3)) != 1:
        return device.put(x.T).T if layout else device.put(x)
    step, before, after = rng.choice([1, 2]), rng.choice([0, 1, 8]), rng.choice([0, 3, 8])
    frame = np.full((step * len(x), before + x.shape[1] + after), np.nan, x.dtype)
    window = np.s_[::step, before : before + x.shape[1]]
    frame[window] = x
    return device.put(frame)[window]


def _check_seed(device, seed, cases, most_rows, most_cols, most_tokens):
    rng = random.Random(seed)
    kind, dtype = rng.choice(list(ggufmm.TYPES.values())), rng.choice(DTYPES)
    routes = Routes(_size(rng, 12), _size(rng, 4)) if seed % 4 == 3 else None
    rows = kind.pack_rows * _size(rng, most_rows // kind.pack_rows // (4 if routes else 1))
    cols = kind.block_size * _size(rng, most_cols // kind.block_size)
    w = random_weights(kind, (routes.experts, rows, cols) if routes else (rows, cols), seed)
    task = Task(kind, rows, cols, 1, dtype, routes=routes)
    family = rng.choice([name for name, family in FAMILIES.items() if not family.obstacle(task, device.profile)])
    for _ in range(cases):
        tokens = _size(rng, most_tokens) + (LEAST_RESULTS - 1) // rows
        x = activations((tokens, cols), dtype.name, rng.getrandbits(32))
        bias = rng.choice([None, activations(w.shape[:-1]) / 100])
        if routes:
            ids = np.random.default_rng(rng.getrandbits(32)).integers(-1, routes.experts + 1, (tokens, routes.used))
            ids[: LEAST_RESULTS // rows + 1, 0] %= routes.experts  # not padding
            test_experts.check(device, x, w, ids, family, bias, rng.choice([None, activations(ids.shape)]))
        else:
            y = ggufmm.matmul(_strided(device, rng, x), device.put(w), device.put(bias), kernel=family)
            assert_meets_contract(device.get(y), x, w, family, bias)


@pytest.mark.gpu
def test_on_a_gpu(gpu, seed):
    _check_seed(gpu, seed, CASES_FOR_EACH_SEED, 3000, 6000, 700)


@pytest.mark.parametrize("seed", range(12))
def test_on_the_emulator(emulator, seed):
    _check_seed(emulator, seed, 2, 100, 1024, 50)
