"""The NumPy reference, which host tensors run on."""

import gguf
import numpy as np
import pytest

import ggufmm
from ggufmm import reference
from ggufmm.synthetic import random_weights
from tests.support import activations, every_dtype, every_type, golden


@every_type
@pytest.mark.parametrize("suffix", ["", "_bits"])
def test_decoders_equal_the_golden_values(name, suffix):
    w, values = golden(name, suffix)
    np.testing.assert_array_equal(ggufmm.dequantize(w), values, strict=True)


@pytest.mark.parametrize("name", ["Q4_0", "Q6_K", "IQ4_XS"])
def test_a_tensor_of_many_chunks_equals_the_gguf_package(name):
    w = random_weights(name, (3, 100, 2048))
    expected = gguf.dequantize(w.to_bytes().reshape(3, 100, -1), gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(ggufmm.dequantize(w), expected)


@every_dtype
def test_matmul(dtype):
    w, values = golden("IQ5_KS_R4")
    x, bias = activations((2, 3, 1024), dtype), activations(16)
    expected = (x.astype(np.float64) @ values.T.astype(np.float64) + bias).astype(x.dtype)
    np.testing.assert_array_equal(ggufmm.matmul(x, w, bias), expected, strict=True)
    out = np.empty((16, 3, 2), x.dtype).T
    assert ggufmm.matmul(x, w, bias, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_get_rows_reaches_into_packs():
    w, values = golden("IQ4_KS_R4")
    ids = np.array([[13, 2], [2, 7]])
    np.testing.assert_array_equal(ggufmm.get_rows(w, ids), values[ids])


def test_empty_inputs():
    w, _ = golden("Q4_K")
    assert ggufmm.matmul(activations((0, 1024)), w).shape == (0, 16)
    assert ggufmm.get_rows(w, np.zeros((2, 0), np.int64)).shape == (2, 0, 1024)


def test_the_model_of_q8_1_is_within_half_a_step_of_each_32s_own_scale():
    x = activations((4, 64)) * np.repeat([1, 1e6], 32).astype(np.float32)
    step = np.abs(x).reshape(4, 2, 32).max(axis=2).repeat(32, axis=1) / 127
    assert (np.abs(reference.round_to_q8_1(x) - x) <= 0.5001 * step).all()
