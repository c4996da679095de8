"""`ggufmm.diffusers.convert` on a small FLUX transformer."""

import gguf
import pytest
import torch

import ggufmm
from ggufmm.torch import Linear
from tests.integrations.support import assert_near

pytest.importorskip("diffusers")
from diffusers import FluxTransformer2DModel, GGUFQuantizationConfig
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter

from tests.integrations.flux_files import denoise, write_flux


@pytest.fixture
def models(tmp_path):
    """As diffusers loads the file, and dense."""
    dense, quantization = write_flux(tmp_path / "flux.gguf", tmp_path), GGUFQuantizationConfig(torch.float32)
    path = str(tmp_path / "flux.gguf")
    return FluxTransformer2DModel.from_single_file(path, config=str(tmp_path), quantization_config=quantization), dense


@pytest.mark.parametrize("moves_first", [False, True])
def test_flux_matches_its_dequantized_self(models, place, moves_first):
    model, dense = models
    names = [name for name, layer in model.named_modules() if isinstance(layer, GGUFLinear)]
    assert ggufmm.diffusers.convert(model.to(place) if moves_first else model) == (names, {})
    assert {type(model.get_submodule(name)) for name in names} == {Linear}
    assert_near(denoise(model.to(place)), denoise(dense))


def test_layers_that_cannot_be_converted_are_left_and_reported(models):
    model, types = models[0], gguf.GGMLQuantizationType
    straddling, plain = model.context_embedder, model.proj_out
    straddling.weight = GGUFParameter(torch.zeros(64 * 64 // 256, 144, dtype=torch.uint8), quant_type=types.Q4_K)
    plain.weight = GGUFParameter(torch.zeros(16, 128, dtype=torch.uint8), quant_type=types.BF16)
    with pytest.warns(UserWarning, match="2 of .* layers were left as they were"):
        left = ggufmm.diffusers.convert(model).left
    assert left == {"context_embedder": "its Q4_K blocks straddle its rows of 64", "proj_out": "its type is BF16"}
    assert (model.context_embedder, model.proj_out) == (straddling, plain)


def _offload(model, device):
    model.enable_group_offload(torch.device(device), offload_type="leaf_level")
    return model


def test_offloading_after_converting(models, kernels):
    model, dense = models
    ggufmm.diffusers.convert(model)
    assert_near(denoise(_offload(model, kernels)), denoise(dense))


def test_what_cannot_be_converted_is_an_error(models):
    model, dense = models
    for given, message in [(dense, "no GGUFLinear"), ({}, "not a dict"), (_offload(model, "cpu"), "convert it first")]:
        with pytest.raises(ggufmm.InputError, match=message):
            ggufmm.diffusers.convert(given)
