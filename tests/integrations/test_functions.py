"""The public functions on torch tensors."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import ggufmm
from ggufmm.torch import Linear, custom_ops, stored
from ggufmm.torch.arrays import LIBRARY, to_numpy
from ggufmm.torch.gradients import ACTIVATIONS
from tests.integrations.support import assert_near, dense, dense_experts, put, randn, unit_weights
from tests.support import assert_meets_contract

W, UP = (unit_weights((24, 256), seed=seed) for seed in range(2))
EXPERTS = [unit_weights(shape, seed=seed) for seed, shape in enumerate([(4, 64, 256), (4, 64, 256), (4, 24, 64)])]
IDS = [[0, 3], [3, 3], [-1, 1]]


def _gradients(y, *inputs):
    return torch.autograd.grad(y, inputs, randn(*y.shape, device=y.device, seed=9))


def _assert_same_function(got, exact, *inputs):
    assert_near(got, exact)
    for found, wanted in zip(_gradients(got, *inputs), _gradients(exact, *inputs), strict=True):
        assert_near(found, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_matmul_meets_the_contract(kernels, dtype):
    x, bias = randn(3, 1, 256, device=kernels, dtype=dtype), randn(24, device=kernels)
    y, arch = ggufmm.matmul(x, put(W, kernels), bias), LIBRARY.gpu(0).profile.arch
    family = ggufmm.plan(W.type, W.shape, 3, arch).kernel
    assert (type(y), y.device) == (torch.Tensor, x.device)
    assert_meets_contract(to_numpy(y.cpu()), to_numpy(x.cpu()), W, family, to_numpy(bias.cpu()))


def test_weights_of_one_shape_share_a_launcher_and_nothing_else(kernels):
    x, unscaled = randn(3, 256, device=kernels), ggufmm.from_bytes(UP.to_bytes(), UP.type, UP.shape)
    for w in [W, UP, unscaled, unit_weights(W.shape, "Q8_0")] * 2:
        assert_near(ggufmm.matmul(x, put(w, kernels)), x @ dense(w, kernels).T)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_transforms_and_early_tracing_see_the_op(real_place):
    w, x = put(W, real_place), randn(3, 256, device=real_place)

    def multiply(x):
        return ggufmm.matmul(x, w)

    traced = make_fx(multiply, pre_dispatch=True)(torch.zeros_like(x))
    for transformed in (torch.func.functionalize(multiply), torch.vmap(multiply), traced):
        assert torch.equal(transformed(x), multiply(x))


def test_forward_mode_is_an_error_and_not_a_lost_tangent(real_place):
    w, x = put(W, real_place), randn(3, 256, device=real_place)
    with pytest.raises(ggufmm.InputError, match="forward-mode"):
        torch.func.jvp(lambda x: ggufmm.matmul(x, w), (x,), (x,))
    with forward_ad.dual_level(), pytest.raises(ggufmm.InputError, match="forward-mode"):
        ggufmm.matmul(forward_ad.make_dual(x, x), w)


def test_strided_and_empty_tensors(place):
    w, big = put(W, place), randn(256, 300, device=place)
    for x in (big[:3, :256], big[:3, 1:257], big[:, :3].T, big[0, :256].expand(3, -1)):
        assert torch.equal(ggufmm.matmul(x, w), ggufmm.matmul(x.contiguous(), w))
    assert ggufmm.matmul(big[:0, :256], w).shape == (0, 24)
    out = torch.zeros(24, 3, device=place).T
    assert ggufmm.matmul(x, w, out=out) is out
    assert torch.equal(out, ggufmm.matmul(x, w))


def test_overwriting_what_autograd_saved_is_noticed(place):
    out = torch.ones(3, 24, device=place)
    loss = (out * torch.ones_like(out, requires_grad=True)).sum()
    ggufmm.matmul(randn(3, 256, device=place), put(W, place), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_weights_come_back_exactly(place):
    w, ids = put(W, place), torch.tensor([[5, 0], [23, 5]], device=place).T
    np.testing.assert_array_equal(w.to_bytes(), W.to_bytes())
    assert torch.equal(ggufmm.dequantize(w, torch.float32), dense(W, place))
    assert torch.equal(ggufmm.get_rows(w, ids), dense(W, place)[ids])
    for half, host in zip(ggufmm.gated(w, put(UP, place)).split(), (W, UP), strict=True):
        np.testing.assert_array_equal(half.to_bytes(), host.to_bytes())


def test_columns_that_need_padding(emulated_torch):
    host = unit_weights((3, 13), "F8_E4M3")
    w, x = put(host, "cpu"), randn(2, 13).requires_grad_()
    assert torch.equal(ggufmm.dequantize(w), dense(host))
    _assert_same_function(ggufmm.matmul(x, w), x @ dense(host).T, x)


def test_gradients_of_matmul(place):
    x, bias = randn(3, 1, 256, device=place).requires_grad_(), randn(24, device=place).requires_grad_()
    _assert_same_function(ggufmm.matmul(x, put(W, place), bias), x @ dense(W, place).T + bias, x, bias)


@pytest.mark.parametrize(("name", "activation"), [("Q4_0", "silu"), ("Q4_0", "gelu"), ("IQ4_KS_R4", "gelu_tanh")])
def test_gradients_of_a_gated_matmul(place, name, activation):
    gate, up = (unit_weights((24, 256), name, seed) for seed in range(2))
    x, bias = randn(3, 256, device=place).requires_grad_(), randn(24, 2, device=place).requires_grad_()
    exact = ACTIVATIONS[activation](x @ dense(gate, place).T + bias[:, 0]) * (x @ dense(up, place).T + bias[:, 1])
    w = ggufmm.gated(put(gate, place), put(up, place), activation)
    _assert_same_function(ggufmm.matmul(x, w, bias), exact, x, bias)


def test_gradients_of_matmul_id(place):
    x, bias = randn(3, 256, device=place).requires_grad_(), randn(4, 64, device=place).requires_grad_()
    ids = torch.tensor(IDS, device=place)
    exact = (torch.einsum("tc,tkrc->tkr", x, dense(EXPERTS[0], place)[ids]) + bias[ids]) * (ids >= 0)[..., None]
    _assert_same_function(ggufmm.matmul_id(x, put(EXPERTS[0], place), ids, bias), exact, x, bias)


def test_gradients_of_an_expert_block(place):
    x, weights = randn(3, 256, device=place).requires_grad_(), randn(3, 2, device=place).requires_grad_()
    ids, (gate, up, down) = torch.tensor(IDS, device=place), (put(w, place) for w in EXPERTS)
    exact = dense_experts(x, *(dense(w, place) for w in EXPERTS), ids, weights)
    _assert_same_function(ggufmm.expert_block(x, ggufmm.gated(gate, up), down, ids, weights), exact, x, weights)


@pytest.mark.parametrize("op", ["matmul", "matmul_id", "no_grad", "routed no_grad", "dequantize", "get_rows"])
def test_opcheck(place, op):
    matrix, stack = ((stored.data_of(w), stored.describe(w)) for w in (put(W, place), put(EXPERTS[0], place)))
    x, bias, weights = (randn(*shape, device=place).requires_grad_() for shape in [(3, 256), (24,), (3, 2)])
    ids = torch.tensor(IDS, device=place)
    arguments = {
        "matmul": (custom_ops.matmul, (x, *matrix, bias, None)),
        "matmul_id": (custom_ops.matmul_id, (x, *stack, None, ids, weights, None)),
        "no_grad": (custom_ops.matmul_no_grad, (x.detach(), *matrix, None, None, None, None)),
        "routed no_grad": (custom_ops.matmul_no_grad, (x.detach(), *stack, None, ids, weights.detach(), None)),
        "dequantize": (custom_ops.dequantize, (*matrix, None, torch.float32)),
        "get_rows": (custom_ops.dequantize, (*matrix, ids.abs(), torch.float32)),
    }
    assert set(torch.library.opcheck(*arguments[op]).values()) == {"SUCCESS"}


def _assert_compiles(move, device):
    w, (gate, up, down) = move(W), map(move, EXPERTS)
    gate_up = ggufmm.gated(gate, up)

    def everything(x, ids, weights, out):
        ggufmm.matmul(x.detach(), w, out=out)
        y = ggufmm.matmul(x + ggufmm.get_rows(w, ids[:, 1]), w) + ggufmm.expert_block(x, gate_up, down, ids, weights)
        return y + ggufmm.dequantize(w, torch.float32)[:, 0]

    torch.compiler.reset()
    x, outs = randn(3, 256, device=device).requires_grad_(), [torch.zeros(3, 24, device=device) for _ in range(2)]
    inputs = (x, torch.tensor(IDS, device=device), randn(3, 2, device=device))
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    with torch.no_grad():  # compiles other ops, which must not serve the next call
        without_gradients = compiled(*inputs, outs[0])
    got, expected = compiled(*inputs, outs[0]), everything(*inputs, outs[1])
    assert torch.equal(without_gradients, expected)
    assert torch.equal(got, expected)
    assert torch.equal(*outs)
    assert_near(*_gradients(got, x), *_gradients(expected, x), 1e-6)


def test_compiling_needs_no_call_beforehand(place):
    _assert_compiles(lambda w: put(w, place), place)


@pytest.mark.gpu
def test_weights_in_cupys_memory(gpu, cuda):
    _assert_compiles(lambda w: w.to("cuda"), cuda)


def test_weights_in_another_librarys_memory(emulator, emulated_torch):
    _assert_compiles(emulator.put, emulated_torch)


def test_compiling_may_be_the_first_use_of_torch():
    script = """
import torch, ggufmm
w, x = ggufmm.from_bytes(bytes([0, 60] + 16 * [0x99]), "Q4_0", (1, 32)), torch.ones(32)
assert torch.compile(lambda x: ggufmm.matmul(x, w), fullgraph=True, backend="eager")(x).tolist() == [32]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_exporting_leaves_the_weights_usable():
    class Net(torch.nn.Module):
        def forward(self, x):
            return ggufmm.matmul(x, w)

    w, x = put(W, "cpu"), randn(3, 256).requires_grad_()
    with torch.inference_mode():
        exported = torch.export.export(Net(), (randn(3, 256, seed=1),), strict=False).module()
    assert torch.equal(exported(x.detach()), Net()(x))
    _assert_same_function(Net()(x), x @ dense(W).T, x)


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_exported_without_gradients_can_have_them(strict):
    x = randn(3, 256).requires_grad_()
    with torch.no_grad():
        exported = torch.export.export(Linear(W), (randn(3, 256, seed=1),), strict=strict).module()
    _assert_same_function(exported(x), x @ dense(W).T, x)


@pytest.mark.parametrize(("gradients", "op"), [(True, custom_ops.matmul), (False, custom_ops.matmul_no_grad)])
def test_compiled_code_has_a_derivative_only_with_gradients_on(gradients, op):
    called = []

    def backend(module, inputs):
        called.extend(node.target for node in module.graph.nodes if node.op == "call_function")
        return module

    torch.compiler.reset()
    with torch.set_grad_enabled(gradients):
        torch.compile(Linear(W), fullgraph=True, backend=backend)(randn(3, 256))
    assert called == [op]


def test_tracers_record_the_op():
    x, other = randn(3, 256), randn(3, 256, seed=1)
    assert torch.equal(make_fx(lambda x: ggufmm.matmul(x, W))(x)(other), ggufmm.matmul(other, W))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ggufmm.matmul(x[:, :128], W), r"\[..., 256\].*\(2, 128\)"),
        (lambda x: ggufmm.matmul(x.double(), W), "not float64"),
        (lambda x: ggufmm.matmul(x, x), "w must be a QuantizedTensor"),
        (lambda x: ggufmm.matmul(x, W, np.zeros(24, np.float32)), "cannot be mixed with a ndarray"),
        (lambda x: ggufmm.matmul(x, W, out=torch.zeros(2, 25)), r"out must be \(2, 24\)"),
        (lambda x: ggufmm.matmul(x.to("meta"), W), "an input is on meta"),
        (lambda x: ggufmm.matmul(x.detach().numpy(), W, x[0, :24]), "all of one kind"),
        (lambda x: ggufmm.dequantize(W, torch.int8), "not torch.int8"),
        (lambda x: ggufmm.from_bytes(x, "Q4_0", (1, 32)), "must hold uint8"),
    ],
)
def test_bad_arguments_name_their_cause(call, message, requires_grad):
    with pytest.raises(ggufmm.InputError, match=message):
        call(randn(2, 256).requires_grad_(requires_grad))


@pytest.mark.gpu
def test_torchs_allocator_holds_everything(cuda):
    before = torch.cuda.memory_allocated()
    w = W.to(torch.device(cuda))
    assert torch.cuda.memory_allocated() >= before + W.nbytes
    assert torch.equal(ggufmm.dequantize(w), dense(W, cuda))
    with pytest.raises(ggufmm.InputError, match="x is on cpu but the weights are on cuda:0"):
        ggufmm.matmul(randn(3, 256), w)


@pytest.mark.gpu
def test_a_cuda_graph_follows_its_input(cuda):
    w, x = put(W, cuda), randn(256, 3, device=cuda).T  # strided, so that it takes scratch
    expected, graph = ggufmm.matmul(2 * x, w), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # on a stream of its own, so a launch on any other would fail or be left out
        y = ggufmm.matmul(x, w)
    x *= 2
    others = [torch.full((1 << size,), 7, dtype=torch.uint8, device=cuda) for size in range(9, 20)]
    graph.replay()
    assert torch.equal(y, expected)
    assert all((other == 7).all() for other in others)
