"""The int8 families' shortcuts in scaling their sums: mins on the tensor cores, and subnormal sums for groups of 16."""

import numpy as np
import pytest

import ggufmm
from ggufmm.families.mmq import MmqMma
from ggufmm.synthetic import random_weights
from tests.support import Routed, activations, assert_meets_contract, golden

WIDE = MmqMma(2, 2, 2, 64)  # takes the mins through the tensor cores, from Ampere on
SHORTCUTS = pytest.mark.parametrize(
    ("name", "kernel"),
    [*((name, WIDE) for name in ("Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K", "Q3_K", "IQ1_M")), ("Q2_K", "mmvq")],
    ids=str,
)


@SHORTCUTS
def test_every_token_meets_the_contract_by_itself(device, name, kernel):
    """Those of one sign make the mins cancel most of the product, and a constant one repeats each rounding error."""
    for suffix in ("", "_bits"):
        w, _ = golden(name, suffix)
        w = ggufmm.from_bytes(np.tile(w.to_bytes(), 14), name, (w.shape[0], 14 * w.shape[1]))
        normal = activations(w.shape[1])
        spiked = normal * np.resize([60] + 31 * [1], len(normal))
        x = np.float32([normal, abs(normal), 0 * normal + 0.3, spiked, 1e-30 * normal, 1e25 * normal])
        for token, y in zip(x, device.matmul(x, w, kernel), strict=True):
            assert_meets_contract(y, token, w, kernel)


@SHORTCUTS
def test_zeros_and_infinities_stay_with_their_tokens(device, name, kernel):
    w, x = golden(name)[0], activations((8, 1024))
    clean = device.matmul(x, w, kernel)
    x[1], x[2, 5], x[5, 1000] = 0, np.nan, np.inf
    y = device.matmul(x, w, kernel)
    assert not y[1].any()
    assert not np.isfinite(y[[2, 5]]).any()
    np.testing.assert_array_equal(np.delete(y, [1, 2, 5], 0), np.delete(clean, [1, 2, 5], 0))


@pytest.mark.parametrize("kernel", [WIDE, Routed(WIDE), MmqMma(1, 4, 1, 128)], ids=str)
@pytest.mark.parametrize("cols", [32, 352, 1440])
def test_mins_of_a_last_unit_that_ends_early(device, kernel, cols):
    device.check(activations((141, cols)), random_weights("Q4_1", (70, cols)), kernel)


@pytest.mark.parametrize("name", ["Q4_K", "Q6_K", "IQ4_K"])
@pytest.mark.parametrize("byte", [0x00, 0xFF])
def test_the_largest_integer_sums(device, name, byte):
    """Every code is at one end of its range, and every activation at 127 or -127."""
    w = random_weights(name, (16, 512))
    blocks = w.to_bytes().reshape(-1, w.type.block_bytes).copy()
    codes = slice(0, 192) if name == "Q6_K" else slice(16, None)
    blocks[:, codes] = byte
    w = ggufmm.from_bytes(blocks, name, w.shape)
    device.check(np.float32([512 * [1], 512 * [-1]]), w, WIDE)
