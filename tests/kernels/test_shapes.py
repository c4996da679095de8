"""Ragged shapes, strides and the `out` argument."""

import numpy as np
import pytest

import ggufmm
from ggufmm.families.blas import DequantBlas
from ggufmm.families.few import MmqFew
from ggufmm.families.mmq import MmqDp4a, MmqMma
from ggufmm.families.wgmma import MmqWgmma
from ggufmm.synthetic import random_weights
from tests.support import activations, assert_meets_contract, every_family

RAGGED = [(1, 32, 1), (3, 192, 3), (48, 288, 9), (65, 576, 17), (129, 2880, 7), (127, 288, 65), (18, 576, 257)]
DIVISIONS = [
    MmqWgmma(1, 16),
    MmqWgmma(2, 48, cluster=3),
    MmqWgmma(1, 32, teams=2, cluster=2),
    MmqWgmma(1, 8, teams=2),
    MmqWgmma(5, 16, cluster=2),
    MmqWgmma(2, 32, per_sm=2),
    MmqFew(16, 3, 1, 2, 3),
    MmqFew(8, 2, 2, 2, 5),
    MmqFew(4, 5, 1, 1, 2),
    MmqWgmma(1, 64, per_sm=2),
    MmqMma(2, 2, 2, 48),
    MmqMma(1, 1, 4, 16),
    MmqDp4a(2, 2, 2, 16),
    DequantBlas(64),
]


@every_family
@pytest.mark.parametrize(("rows", "cols", "tokens"), RAGGED)
def test_ragged_shapes_write_all_of_out_and_nothing_else(device, family, rows, cols, tokens):
    w, x = random_weights("Q4_0", (rows, cols)), activations((tokens, cols), "float16")
    device.require(family, w)
    frame = device.put(np.full((tokens + 2, rows + 3), np.nan, np.float16))
    ggufmm.matmul(device.put(x), device.put(w), out=frame[1:-1, 2:-1], kernel=family)
    frame = device.get(frame)
    assert_meets_contract(frame[1:-1, 2:-1], x, w, family)
    frame[1:-1, 2:-1] = np.nan
    assert np.isnan(frame).all()


@pytest.mark.parametrize("variant", DIVISIONS, ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_ways_to_divide_the_work(device, variant, dtype):
    if getattr(variant, "cluster", 1) > 1 and not device.profile.clusters:
        pytest.skip("clusters need Hopper")
    w = random_weights("Q8_0", (150, 1184))
    device.check(activations((83, 1184), dtype), w, variant, bias=activations(150, dtype) / 10)


VIEWS = {
    "first columns": lambda big: big[:8, :512],
    "odd offset": lambda big: big[:8, 1:513],
    "transposed": lambda big: big[:512, :8].T,
    "reversed": lambda big: big[7::-1, :512],
    "every other column": lambda big: big[:8, ::2],
    "uneven batches": lambda big: big[:12].reshape(2, 6, 1024)[:, :4, :512],
    "even batches": lambda big: big[:8].reshape(2, 4, 1024)[..., 512:],
}


@every_family
@pytest.mark.parametrize("view", VIEWS)
def test_strided_input_is_the_same_as_its_copy(device, family, view):
    w, big = random_weights("Q4_0", (16, 512)), activations((512, 1024), "float16")
    expected = device.matmul(VIEWS[view](big), w, family)
    y = ggufmm.matmul(VIEWS[view](device.put(big)), device.put(w), kernel=family)
    np.testing.assert_array_equal(device.get(y), expected)


def test_a_vector_gives_a_vector(device):
    w, x = random_weights("Q4_0", (16, 512)), activations(512, "float16")
    np.testing.assert_array_equal(device.matmul(x, w, None), device.matmul(x[None], w, None)[0])


@every_family
def test_out_may_be_the_input_or_transposed(device, family):
    w, x = random_weights("Q4_0", (512, 512)), activations((8, 512), "float16")
    expected, prepared = device.matmul(x, w, family), device.put(w)
    same, transposed = device.put(x), device.put(x.T).T
    assert ggufmm.matmul(same, prepared, out=transposed, kernel=family) is transposed
    assert ggufmm.matmul(same, prepared, out=same, kernel=family) is same
    np.testing.assert_array_equal(device.get(transposed), expected)
    np.testing.assert_array_equal(device.get(same), expected)
