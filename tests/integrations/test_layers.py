"""`ggufmm.torch`'s modules."""

import copy
import io
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import ggufmm
from ggufmm.synthetic import random_ids
from ggufmm.torch import Embedding, Experts, Linear
from ggufmm.torch.arrays import LIBRARY
from tests.integrations.support import assert_near, dense, dense_experts, put, randn, unit_weights
from tests.support import GOLDEN

W = unit_weights((24, 256))
IDS = [[0, 3], [3, 3], [2, 1]]


class Net(nn.Module):
    def __init__(self, seed=0, up_type="Q4_0"):
        super().__init__()
        kinds = [((24, 256), "Q4_0"), ((4, 64, 256), "Q4_0"), ((4, 64, 256), up_type), ((4, 256, 64), "Q4_0")]
        self.hosts = table, *stacks = [unit_weights(*kind, seed + i) for i, kind in enumerate(kinds)]
        self.embedding, self.experts = Embedding(table), Experts(*stacks)
        self.head = Linear(table, randn(24, seed=seed))
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        x = self.embedding(ids[:, 0])
        return self.head(self.experts(16 * x, ids, x[:, :2]))

    def exact(self, ids):
        table, *stacks = (dense(w, ids.device) for w in self.hosts)
        x = table[ids[:, 0]]
        return dense_experts(16 * x, *stacks, ids, x[:, :2]) @ table.T + self.head.bias


def _reloaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("up_type", ["Q4_0", "Q8_0"])
def test_layers_match_dense_ones(place, up_type):
    net, ids = Net(up_type=up_type).to(place), torch.tensor(IDS, device=place)
    assert_near(net(ids) - net.head.bias, net.exact(ids) - net.head.bias)
    assert net.head.weight is net.embedding.weight


def test_casts_change_the_activations_and_not_the_weights(place):
    net, ids = Net().to(place).half(), torch.tensor(IDS, device=place)
    assert net(ids).dtype == net.head.bias.dtype == torch.float16
    assert_near(net(ids), net.exact(ids))
    np.testing.assert_array_equal(net.head.quantized.to_bytes(), net.hosts[0].to_bytes())


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize("is_gated", [False, True])
def test_a_layer_has_the_bits_and_the_errors_of_matmul(emulated_torch, arch, is_gated):
    w, bias = put(W, "cpu"), randn(24, 2) if is_gated else randn(24)
    w = ggufmm.gated(w, w) if is_gated else w
    layer, big = Linear(w, bias), randn(1024)
    inputs = [big[:768].view(3, 1, 256), big[:256], big[1:257], big[:512:2], big[:0].view(0, 256)]
    with ggufmm.use_arch(arch), torch.no_grad():
        for x in inputs * 2:  # a second call with the same shapes takes a shortcut, unless it has `out`
            y = layer(x)
            assert torch.equal(y, ggufmm.matmul(x, w, bias, torch.empty_like(y)))
    for x, message in [
        (big[:128], "x must have shape"),
        (big[0], "x must have shape"),
        (big[:256].double(), "float64"),
    ]:
        with pytest.raises(ggufmm.InputError, match=message):
            layer(x)
    with pytest.raises(ggufmm.InputError, match="x's dtype or float32"):
        layer.half()(big[:256])


@pytest.mark.parametrize("tokens", [3, 20])
def test_repeated_calls_of_experts_have_the_bits_of_expert_block(kernels, tokens):
    net = Net().to(kernels)
    gate_up, down = (put(w, kernels) for w in net.hosts[1::2])
    gate_up = ggufmm.gated(gate_up, put(net.hosts[2], kernels))
    for seed, (ids_dtype, weights_dtype) in enumerate([(torch.int64, torch.half), (torch.int32, torch.float)] * 2):
        x, weights = (randn(tokens, cols, device=kernels, seed=seed) for cols in (256, 2))
        ids = torch.from_numpy(random_ids(tokens, 5, 2, seed=seed)).to(kernels, ids_dtype)
        inputs = (ids, weights.to(weights_dtype))
        between = ggufmm.matmul_id(x.half(), gate_up, ids, out=x.new_empty(tokens, 2, 64).half())  # so no shortcut
        y = net.experts(x.half(), *inputs)
        assert torch.equal(y, ggufmm.matmul_id(between, down, ids, out=torch.empty_like(y), weights=inputs[1]))
        assert torch.equal(y, ggufmm.expert_block(x.half(), gate_up, down, *inputs))


def test_autocast(place):
    layer, x = Linear(W, randn(24), place), randn(3, 256, device=place).requires_grad_()
    with torch.autocast(place, torch.bfloat16):
        y = layer(x)
        y.sum().backward()
    assert y.dtype == torch.bfloat16
    assert_near(x.grad[0], dense(W).sum(0))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: _reloaded(net, weights_only=False)])
def test_copies_are_equal_and_independent(place, duplicate):
    net, ids = Net().to(place), torch.tensor(IDS, device=place)
    net.hosts, expected = None, net(ids)
    twin = duplicate(net)
    net.head.weight.zero_()
    assert torch.equal(twin(ids), expected)
    assert twin.head.weight.shape == net.head.weight.shape
    assert duplicate is not copy.deepcopy or twin.head.weight is twin.embedding.weight


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_holds_gguf_bytes_and_round_trips(place, assign):
    net, other, ids = Net().to(place), Net(seed=5).to(place), torch.tensor(IDS, device=place)
    state = _reloaded(net.state_dict())
    np.testing.assert_array_equal(state["head.weight"].flatten(), net.hosts[0].to_bytes())
    assert json.loads(bytes(state["head._extra_state"].tolist()))["format"] == 1
    other.load_state_dict(state, assign=assign)
    assert torch.equal(other.to(place)(ids), net(ids))


def _small_layers(seed):
    gate, up, down = (unit_weights((2, 32, 32), seed=seed + i) for i in range(3))
    head = Linear(unit_weights((4, 256), "IQ4_KS_R4", seed), randn(4, seed=seed))
    return nn.ModuleDict({"head": head, "experts": Experts(gate, up, down)})


def test_a_state_dict_of_format_1_loads():
    saved, layers = load_file(GOLDEN / "state-dict-format-1.safetensors"), _small_layers(seed=9)
    x, of_head, of_experts = (saved.pop(name) for name in ("x", "of_head", "of_experts"))
    layers.load_state_dict(saved)
    assert_near(layers.head(x), of_head, 1e-6)
    assert_near(layers.experts(x[:, :32], torch.tensor([[1, 0]]), x[:, :2]), of_experts, 1e-6)


def test_a_state_dict_brings_its_type():
    layer, source = Linear(W), Linear(unit_weights((24, 256), "Q8_0"))
    layer.load_state_dict(source.state_dict())
    assert torch.equal(layer(randn(2, 256)), source(randn(2, 256)))


def test_a_state_dict_that_does_not_fit_is_refused_and_changes_nothing():
    layer = Linear(W)
    state, expected = layer.state_dict(), layer(randn(2, 256))
    newer = torch.tensor(list(layer.description.replace('"format": 1', '"format": 2').encode()), dtype=torch.uint8)
    for bad, message in [
        (state | {"_extra_state": newer}, "saved in format 2"),
        (state | {"weight": dense(W)}, r"are \(24, 144\) in uint8"),
        ({"weight": state["weight"]}, "without _extra_state"),
        (Linear(unit_weights((12, 512))).state_dict(), r"saved with shape \(12, 512\)"),
    ]:
        with pytest.raises(ggufmm.InputError, match=message):
            layer.load_state_dict(bad)
    assert torch.equal(layer(randn(2, 256)), expected)


def test_offloading_is_a_plain_copy(kernels, monkeypatch):
    layer, x = Linear(W, device=kernels), randn(3, 256, device=kernels)
    prepared, expected = layer.weight.clone(), layer(x)
    with monkeypatch.context() as patch:
        patch.setattr(LIBRARY, "holds", lambda tensor: tensor.is_cuda)  # the emulator's CPU is a CPU again
        assert torch.equal(layer.cpu().weight, prepared.cpu())
        assert_near(layer(x.cpu()), x.cpu() @ dense(W).T, 1e-6)
        np.testing.assert_array_equal(layer.state_dict()["weight"].flatten(), W.to_bytes())
    assert torch.equal(layer.to(kernels).weight, prepared)
    assert torch.equal(layer(x), expected)


def test_bytes_that_an_offloading_hook_puts_in_place(kernels):
    layer, x = Linear(W, device=kernels), randn(3, 256, device=kernels)
    expected = layer(x)
    layer.weight.data = layer.state_dict()["weight"].to(kernels)
    assert torch.equal(layer(x), expected)
    layer.weight.data = layer.weight.data.flatten()
    with pytest.raises(ggufmm.InputError, match="are not the prepared Q4_0 weights"):
        layer(x)


def test_compiling(place):
    torch.compiler.reset()
    net, ids = Net().to(place), torch.tensor(IDS, device=place)
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in (ids, ids[:2]):
        assert torch.equal(compiled(batch), net(batch))


def test_inductor(kernels):
    """On a GPU, with its CUDA graphs."""
    torch.compiler.reset()
    net = nn.Sequential(Linear(unit_weights((256, 256))), Linear(W)).to(kernels)
    compiled = torch.compile(net, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        x = randn(3, 256, device=kernels, seed=seed)
        assert torch.equal(compiled(x), net(x))


def test_a_lora_trains_through_a_frozen_layer(place):
    first, second = Linear(unit_weights((256, 256)), device=place), Linear(W, device=place)
    x, target = randn(3, 256, device=place), randn(3, 24, device=place, seed=1)
    a, b = nn.Parameter(randn(256, 4, device=place) / 16), nn.Parameter(torch.zeros(4, 256, device=place))
    optimizer, losses = torch.optim.Adam([a, b], 0.01), []
    for _ in range(40):
        losses.append(nn.functional.mse_loss(second(first(x) + x @ a @ b), target))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Linear(dense(W)), "must be a QuantizedTensor"),
        (lambda: Linear(W, torch.zeros(23)), r"bias must be a torch tensor of shape \(24,\)"),
        (lambda: Embedding(W, torch.int8), "not torch.int8"),
        (lambda: Experts(W, W, W), "gate must be a stack of experts"),
        (lambda: Experts(*[unit_weights((2, 64, 32))] * 3), r"down must have shape \[2, rows, 64\]"),
        (lambda: Linear(W).to("meta")(randn(1, 256)), "the weights are on meta"),
    ],
)
def test_bad_arguments_name_their_cause(build, message):
    with pytest.raises(ggufmm.InputError, match=message):
        build()
