"""Quantizing torch tensors, and a model in place."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import ggufmm
from ggufmm.torch import Linear, quantize_linears
from tests.integrations.support import assert_near, randn


def test_any_tensor_quantizes_like_its_values(kernels):
    values, importance = randn(256, 8, device=kernels, dtype=torch.bfloat16).T.requires_grad_(), randn(256).abs()
    w = ggufmm.quantize(values, "Q4_0", importance)
    assert_near(ggufmm.dequantize(w), values, 0.12)
    same = ggufmm.quantize(values.detach().float().contiguous(), "Q4_0", importance.numpy())
    np.testing.assert_array_equal(w.to_bytes(), same.to_bytes())


def test_a_model_keeps_its_function(kernels):
    torch.manual_seed(0)
    shared = nn.Linear(256, 256)
    model = nn.Sequential(shared, nn.ReLU(), shared, nn.Linear(256, 64), nn.Linear(64, 7), nn.Linear(7, 4)).to(kernels)
    dense, x = copy.deepcopy(model), randn(3, 256, device=kernels)
    report = quantize_linears(model.eval(), "Q6_K")
    assert {name: kind.name for name, kind in report.types.items()} == {"0": "Q6_K", "3": "Q6_K", "4": "Q8_0"}
    assert report.reasons == {"4": "64 columns are not a multiple of 256", "5": "7 columns are not a multiple of 32"}
    assert (type(model[0]), model[2], model[0].training) == (Linear, model[0], False)
    assert_near(model[:4](x), dense[:4](x), 5e-2)
    assert_near(model(x), dense(x), 5e-2)


def test_layers_that_would_break_are_left_and_reported():
    layers = {name: nn.Linear(32, 32) for name in ("head", "gate", "hooked", "unwanted")}
    model = nn.ModuleDict(layers | {"table": nn.Embedding(32, 32), "attention": nn.MultiheadAttention(32, 2)})
    model.head.weight = model.table.weight
    model.hooked.register_forward_hook(print)
    report = quantize_linears(model, "Q4_0", skip=["unw*"])
    assert not report.types
    assert report.reasons == {
        "head": "its weight is tied to another module's",
        "gate": "it is named like a router",
        "hooked": "it has hooks or a class of its own",
        "unwanted": "it is skipped",
        "attention.out_proj": "its parent reads its weight",
    }


def test_a_bad_weight_is_named_and_nothing_changes(kernels):
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 8)).to(kernels)
    model[1].weight.data[3, 5] = torch.inf
    with pytest.raises(ggufmm.InputError, match=r"1.weight\[3, 5\] is inf"):
        quantize_linears(model, "Q4_0")
    assert [type(layer) for layer in model] == [nn.Linear] * 2
