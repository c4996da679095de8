"""Quantizing arrays."""

import numpy as np
import pytest

import ggufmm
from ggufmm.quantizing import tensors
from ggufmm.quantizing.tensors import TARGETS
from tests.support import GOLDEN, activations, every_dtype

UPSTREAM = np.load(GOLDEN / "quantize.npz")
UPSTREAM_ERRORS = dict(zip(UPSTREAM["types"].tolist(), UPSTREAM["error"].tolist(), strict=True))

every_target = pytest.mark.parametrize("name", [target.name for target in TARGETS])
# One of each way to store a scale: alone, times a block's, with a min, and times a row's.
every_kind = pytest.mark.parametrize("name", ["Q4_0", "Q6_K", "Q4_K", "IQ4_KS_R4"])


@pytest.fixture
def quantize(device, monkeypatch):
    """`ggufmm.quantize`, with `device` as the GPU that NumPy arrays visit."""
    monkeypatch.setattr(tensors, "cupy_library", lambda: device.library)
    return ggufmm.quantize


def _error(w, values, importance=1.0):
    exact, root = values.astype(np.float64), np.sqrt(importance)
    return np.linalg.norm((ggufmm.dequantize(w) - exact) * root) / np.linalg.norm(exact * root)


def _usual_error(name):
    """A bound for Gaussian values, which halves with each bit."""
    return 2.2 * 2.0 ** -ggufmm.TYPES[name].bits_per_weight


@pytest.mark.parametrize("name", UPSTREAM_ERRORS)
def test_the_error_is_no_higher_than_upstreams(quantize, name):
    assert _error(quantize(UPSTREAM["values"], name), UPSTREAM["values"]) <= UPSTREAM_ERRORS[name]


@every_target
def test_each_matrix_of_a_ragged_stack_is_as_it_would_be_alone(quantize, name):
    found = ggufmm.TYPES[name]
    values = activations((3, 5 * found.pack_rows, 3 * found.block_size))
    w = quantize(values, name)
    assert (w.type, w.shape, w.device) == (found, values.shape, "cpu")
    assert _error(w, values) < _usual_error(name)
    np.testing.assert_array_equal(w.to_bytes(), np.concatenate([quantize(one, name).to_bytes() for one in values]))


def _awkward_values(found):
    values = activations((8, 512))
    values[0] = 0
    values[1] = 0.37
    values[2] = -0.37
    values[3] = np.where(np.arange(512) % 100, 0, values[3])
    values[4] *= 1e-42
    values[5] *= 0.999 * found.largest / float(np.abs(values[5]).max())
    values[6, 0] = 1e4
    values[7] = np.abs(values[7])
    return values


@pytest.mark.gpu
@every_target
def test_the_gpu_finds_the_emulators_values(gpu, emulator, name):
    """So what is measured of a model without a GPU holds with one."""
    for values in (_awkward_values(ggufmm.TYPES[name]), UPSTREAM["values"]):
        found = (ggufmm.quantize(device.put(values), name).to("cpu") for device in (gpu, emulator))
        np.testing.assert_array_equal(*map(ggufmm.dequantize, found))


@every_target
def test_awkward_values(quantize, name):
    values = _awkward_values(ggufmm.TYPES[name])
    decoded = ggufmm.dequantize(quantize(values, name)).astype(np.float64)
    errors, norms = np.linalg.norm(decoded - values, axis=1), np.linalg.norm(values.astype(np.float64), axis=1)
    assert errors[0] == 0
    assert errors[4] < 1e-6  # far below the least half float
    assert (errors < 1.5 * _usual_error(name) * norms)[[1, 2, 3, 5, 6, 7]].all(), errors / norms


def test_a_float32_header_keeps_tiny_rows(quantize):
    values = activations((4, 256)) * np.float32(1e-30)
    assert _error(quantize(values, "IQ4_KS"), values) < _usual_error("IQ4_KS")


@every_kind
def test_importance_lowers_the_weighted_error(quantize, name):
    values, importance = activations((8, 512)), np.exp(2 * activations(512, seed=2))
    plain, weighted = (_error(quantize(values, name, given), values, importance) for given in (None, importance))
    assert weighted < 0.9 * plain


@every_kind
@pytest.mark.parametrize("level", [0, 2.0**-100, 2.0**100])
def test_even_importance_changes_nothing(quantize, name, level):
    values = activations((4, 256))
    even = quantize(values, name, np.full(256, level, np.float32))
    np.testing.assert_array_equal(even.to_bytes(), quantize(values, name).to_bytes())


def test_each_expert_has_its_own_importance(device, quantize):
    values, importance = activations((3, 4, 256)), activations((3, 256), seed=2) ** 2
    alone = [quantize(one, "Q4_K", weights).to_bytes() for one, weights in zip(values, importance, strict=True)]
    np.testing.assert_array_equal(quantize(values, "Q4_K", device.put(importance)).to_bytes(), np.concatenate(alone))


@every_dtype
def test_gpu_arrays_of_any_dtype_and_strides_stay_there(device, quantize, dtype):
    big = activations((96, 96), dtype)
    for view in (lambda a: a, lambda a: a[::2, :64], lambda a: a[:, 1:33], lambda a: a.T):
        w = quantize(view(device.put(big)), "Q4_0")
        assert w.device == "cuda:0"
        np.testing.assert_array_equal(w.to_bytes(), quantize(view(big).astype(np.float32), "Q4_0").to_bytes())


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "is nan, but must be finite"), (-np.inf, "is -inf, but must be finite"), (1e9, "Q4_0 holds no more")],
)
def test_a_value_that_cannot_be_stored_is_named(quantize, value, message):
    values = activations((2, 3, 576))
    values[1, 2, 570] = value
    with pytest.raises(ggufmm.InputError, match=rf"values\[1, 2, 570\] .*{message}"):
        quantize(values, "Q4_0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((activations((4, 256)), "IQ2_KT"), "no quantizer for IQ2_KT; these have one: .*Q4_K"),
        ((activations((4, 96)), "Q4_K"), "multiple of 256 columns"),
        ((activations((6, 256)), "IQ4_KS_R4"), "multiple of 4 rows"),
        ((activations((0, 256)), "Q4_K"), "extents"),
        ((activations(256), "Q4_K"), r"must be \[rows, cols\]"),
        ((np.ones((4, 256)), "Q4_K"), "values must be float32, float16 or bfloat16"),
        (([[1.0] * 32], "Q4_0"), "not a list"),
        ((activations((4, 256)), "Q4_K", np.ones(4, np.float32)), r"importance must have shape \(256,\)"),
        ((activations((4, 256)), "Q4_K", np.full(256, -1, np.float32)), r"importance\[0\] is -1"),
        ((activations((4, 256)), "Q4_K", np.full(256, np.nan, np.float32)), r"importance\[0\] is nan"),
    ],
)
def test_bad_arguments_are_refused_before_a_gpu_is_needed(arguments, message):
    with pytest.raises(ggufmm.InputError, match=message):
        ggufmm.quantize(*arguments)


@pytest.mark.gpu
@every_kind
def test_the_gpu_writes_the_emulators_bytes(gpu, emulator, name):
    """So what is measured of a model without a GPU holds with one."""
    real, emulated = (
        device.get(tensors.encode(device.library, device.put(UPSTREAM["values"]), ggufmm.TYPES[name], None))
        for device in (gpu, emulator)
    )
    np.testing.assert_array_equal(real, emulated)
