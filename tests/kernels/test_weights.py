"""Preparing, restoring and dequantizing."""

import numpy as np
import pytest

import ggufmm
from ggufmm import layout
from ggufmm.dtypes import find_dtype
from ggufmm.synthetic import random_weights
from tests.support import activations, every_dtype, every_type, golden


@every_type
@pytest.mark.parametrize("suffix", ["", "_bits"])
def test_golden_bytes_and_values_survive_preparing(device, name, suffix):
    w, values = golden(name, suffix)
    prepared = device.put(w)
    np.testing.assert_array_equal(prepared.to_bytes(), w.to_bytes())
    np.testing.assert_array_equal(device.get(ggufmm.dequantize(prepared)), values)


@every_type
def test_ragged_stack_of_experts(device, name):
    found = ggufmm.TYPES[name]
    w = random_weights(name, (3, 16 + 3 * found.pack_rows, 2048 + 3 * max(32, found.block_size)))
    prepared = device.put(w)
    np.testing.assert_array_equal(prepared.to_bytes(), w.to_bytes())
    np.testing.assert_array_equal(device.get(ggufmm.dequantize(prepared)), ggufmm.dequantize(w))


@every_type
def test_any_bytes_come_back_exactly(device, name):
    size = 20 * ggufmm.TYPES[name].row_bytes(512)
    raw = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    raw[: size // 4] = 0xFF  # NaN in every float
    np.testing.assert_array_equal(ggufmm.from_bytes(device.put(raw), name, (20, 512)).to_bytes(), raw)


def test_bytes_at_an_odd_address(device):
    w, values = golden("Q4_K")
    shifted = device.put(np.concatenate([np.zeros(1, np.uint8), w.to_bytes()]))[1:]
    np.testing.assert_array_equal(device.get(ggufmm.dequantize(ggufmm.from_bytes(shifted, "Q4_K", w.shape))), values)


@every_dtype
@pytest.mark.parametrize("id_dtype", [np.int32, np.int64])
def test_get_rows(device, dtype, id_dtype):
    w, values = golden("IQ4_KS_R4")
    ids = np.array([[15, 9, 0], [3, 9, 3], [6, 9, 2]], id_dtype)
    rows = ggufmm.get_rows(device.put(w), device.put(ids)[:, ::2], dtype)
    np.testing.assert_array_equal(device.get(rows), values[ids[:, ::2]].astype(find_dtype(dtype).numpy))


def test_rows_that_do_not_exist_are_nan(device):
    w, values = golden("IQ4_KS_R4")
    rows = device.get(ggufmm.get_rows(device.put(w), device.put(np.array([-1, 5, 16, 2**32 + 1]))))
    np.testing.assert_array_equal(rows[1], values[5])
    assert np.isnan(rows[[0, 2, 3]]).all()


def test_empty_inputs_give_empty_results(device):
    w = device.put(golden("Q4_K")[0])
    assert ggufmm.get_rows(w, device.put(np.zeros(0, np.int32))).shape == (0, 1024)
    assert ggufmm.matmul(device.put(activations((2, 0, 1024))), w).shape == (2, 0, 16)


def _growth(name, cols):
    found = ggufmm.TYPES[name]
    cols -= cols % found.block_size
    return layout.prepared_bytes(found, 1, 1024, cols) / (1024 * found.row_bytes(cols))


@every_type
@pytest.mark.parametrize("cols", [1536, 2880, 4096, 14336])
def test_prepared_weights_are_at_most_5_percent_larger(request, name, cols):
    if name == "IQ4_KSS":
        assert _growth(name, cols) <= 1.065
        request.applymarker(pytest.mark.xfail(strict=True, reason="expanding its Gray code costs 6.25%"))
    assert _growth(name, cols) <= 1.05
