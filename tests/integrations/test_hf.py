"""`ggufmm.hf.load` on small random models."""

import copy
import pickle
import pickletools

import numpy as np
import pytest
import torch

import ggufmm
from ggufmm.hf.tokenizer import tokenizer_of
from ggufmm.torch import shortcut
from tests.integrations.llm_files import BYTE_TOKENS, BYTE_VOCABULARY, load_random, random_llm, write
from tests.integrations.support import assert_near

IDS = torch.tensor([[5, 200, 17, 263, 42, 9]])
MODEL_ERROR = 5e-2
"""With int8 activations in every layer."""


def _assert_matches(model, dense, limit=1e-4):
    assert type(model) is type(dense)
    with torch.no_grad():
        assert_near(model(IDS.to(model.device)).logits, dense(IDS).logits, limit)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "qwen3moe"])
@pytest.mark.parametrize(
    "types", ["Q4_0", "F16", {None: "Q8_0", "attn_k": "Q5_1", "ffn_up": "F16", "ffn_up_exps": "Q4_0"}], ids=str
)
def test_a_model_matches_its_dequantized_self(tmp_path, architecture, types):
    _assert_matches(*load_random(tmp_path, architecture, types))


@pytest.mark.parametrize("architecture", ["llama", "qwen3moe"])
def test_on_the_kernels(tmp_path, kernels, architecture):
    _assert_matches(*load_random(tmp_path, architecture, device=kernels, tie_word_embeddings=True), MODEL_ERROR)


@pytest.mark.parametrize(
    "types", ["IQ4_KS", "IQ4_KS_R4", {None: "IQ4_K_R4", "attn_q": "IQ3_KT", "attn_v": "Q6_0"}], ids=str
)
def test_llama_in_iks_types(tmp_path, types):
    _assert_matches(*load_random(tmp_path, types=types, attention_bias=True))


def test_choosing_three_experts_of_five(tmp_path):
    _assert_matches(*load_random(tmp_path, "qwen3moe", "IQ4_KS_R4", num_experts=5, moe_intermediate_size=256))


@pytest.mark.parametrize("types", ["Q4_0", "F16"])
def test_tied_embeddings_are_held_once(tmp_path, types):
    model, dense = load_random(tmp_path, types=types, tie_word_embeddings=True)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    _assert_matches(model, dense)


def test_llama_3s_rope(tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "original_max_position_embeddings": 16}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    plain, scaled = (random_llm("llama", **s)[0].model.rotary_emb.inv_freq for s in ({}, {"rope_parameters": rope}))
    _assert_matches(*load_random(tmp_path, extra={"rope_freqs.weight": (plain / scaled).numpy()}, rope_parameters=rope))


@pytest.mark.parametrize("kind", ["linear", "yarn"])
def test_rope_scaling(tmp_path, kind):
    rope = {"rope_type": kind, "rope_theta": 50.0, "factor": 4.0}
    rope |= {"original_max_position_embeddings": 16} if kind == "yarn" else {}
    scaling = {"type": kind, "factor": 4.0, "original_context_length": 16}
    stated = {f"qwen2.rope.scaling.{key}": value for key, value in scaling.items()}
    _assert_matches(*load_random(tmp_path, "qwen2", stated=stated, rope_parameters=rope))


@pytest.mark.parametrize(("types", "each_layer"), [("Q4_0", 4), ({None: "Q4_0", "attn_v": "Q8_0"}, 5)], ids=str)
def test_projections_of_one_input_run_as_one(tmp_path, monkeypatch, types, each_layer):
    model, calls, multiply = load_random(tmp_path, "qwen2", types)[0], [], shortcut.multiply
    monkeypatch.setattr(shortcut, "multiply", lambda *arguments: calls.append(1) or multiply(*arguments))
    model(IDS)
    assert len(calls) == 2 * each_layer + 1


def test_a_projection_called_by_hand_is_never_stale(tmp_path):
    model, dense = load_random(tmp_path)
    own, exact, x = model.model.layers[0].self_attn, dense.model.layers[0].self_attn, torch.ones(1, 256)
    own.q_proj(x)
    x[0, :100] = -1
    assert_near(own.k_proj(x), exact.k_proj(x), 1e-5)


def test_generating_copying_and_compiling(tmp_path):
    model, dense = load_random(tmp_path, "qwen2", tie_word_embeddings=True)
    assert torch.equal(*(each.generate(IDS, max_new_tokens=4, do_sample=False) for each in (model, dense)))
    twin = copy.deepcopy(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    _assert_matches(twin, dense)
    model.load_state_dict(twin.state_dict())
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    _assert_matches(model, dense)


def test_a_pickled_model_still_joins_and_reorders(tmp_path):
    model, dense = load_random(tmp_path, types={None: "IQ4_KS_R4", "attn_q": "IQ5_KS_R4"})
    _assert_matches(pickle.loads(pickle.dumps(model)), dense)


def test_the_names_in_a_pickled_model_stay(tmp_path_factory):
    """Saved models open only while each of these can be imported, the private ones too."""
    kinds = [("llama", "IQ4_KS_R4"), ("qwen3moe", "Q4_0")]
    models = [load_random(tmp_path_factory.mktemp("llm"), *kind)[0] for kind in kinds]
    opcodes = pickletools.genops(pickle.dumps(models, protocol=2))  # torch.save's, which has each name in one opcode
    assert {name for opcode, name, _ in opcodes if opcode.name == "GLOBAL" and name.startswith("ggufmm")} == {
        "ggufmm.hf.llama_rows _PairsApart",
        "ggufmm.torch.joint Joint",
        "ggufmm.torch.joint Projection",
        "ggufmm.torch.joint _Parent",
        "ggufmm.torch.joint _Recent",
        "ggufmm.torch.layers Embedding",
        "ggufmm.torch.layers Experts",
        "ggufmm.torch.layers Linear",
        "ggufmm.torch.layers Stack",
        "ggufmm.torch.mixins _blank",
    }


def test_pefts_lora_gets_the_gradients_of_a_dense_model(tmp_path):
    peft, gradients = pytest.importorskip("peft"), []
    for model in load_random(tmp_path, types="IQ4_KS_R4"):
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
        model(IDS, labels=IDS).loss.backward()
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]))
    assert_near(*gradients, 1e-4)


def test_loading_shows_progress(tmp_path, capsys):
    ggufmm.hf.load(write(tmp_path / "model.gguf", "llama", *random_llm("llama")[1:]), "cpu")
    assert "Loading: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stated": {"llama.expert_count": 8}}, "Mixtral"),
        ({"stated": {"llama.rope.dimension_count": 32}}, "RoPE on 32 of a head's 64"),
        ({"stated": {"llama.rope.scaling.type": "longrope", "llama.rope.scaling.factor": 2.0}}, "longrope"),
        ({"stated": {"llama.feed_forward_length": 512}}, r"ffn_gate.weight' has shape \(256, 256\)"),
        ({"stated": {"tokenizer.ggml.pre": "tekken"}}, "pre-tokenizer 'tekken'.*tokenizer="),
        ({"stated": {"tokenizer.ggml.model": "rwkv"}}, "tokenizer 'rwkv'"),
        ({"extra": {"blk.1.ffn_down.weight": None}}, "lacks the tensor 'blk.1.ffn_down.weight'"),
        ({"extra": {"blk.0.attn_sinks.weight": np.ones(8, np.float32)}}, "no place for its tensor 'blk.0.attn_sinks"),
    ],
)
def test_what_cannot_run_is_an_error(tmp_path, changes, message):
    with pytest.raises(ggufmm.FileError, match=f"model.gguf: .*{message}"):
        load_random(tmp_path, **changes)


def test_auto_is_the_default_dtype_and_no_device(tmp_path):
    assert load_random(tmp_path, dtype="auto")[0].dtype == torch.float32
    with pytest.raises(ggufmm.InputError, match="one device"):
        load_random(tmp_path, device="auto")


def test_an_unsupported_architecture_is_named(tmp_path):
    with pytest.raises(ggufmm.FileError, match="architecture 'mamba' is not supported; these are: llama"):
        ggufmm.hf.load(write(tmp_path / "model.gguf", "mamba", {}, {}))


def _tokenizer(vocabulary):
    return tokenizer_of({f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()})


@pytest.mark.parametrize(
    ("splitting", "tokens"),
    [
        ("qwen2", "he 1 2 3 4 <think> </s>"),
        ("smollm", "he 1 2 3 4 <think> </s>"),
        ("gpt-2", "he 1234 <think> </s>"),
        ("llama-bpe", "<s> he 123 4 <think> </s>"),
    ],
)
def test_byte_level_tokenizers(splitting, tokens):
    tokenizer = _tokenizer(BYTE_VOCABULARY | {"pre": splitting})
    ids = tokenizer("he1234<think></s>").input_ids
    assert [BYTE_TOKENS[id] for id in ids] == tokens.split()
    assert tokenizer.decode(ids, skip_special_tokens=True) == "he1234<think>"
    assert (tokenizer.bos_token, tokenizer.eos_token, len(tokenizer)) == ("<s>", "</s>", len(BYTE_TOKENS))


def test_a_sentencepiece_tokenizer():
    tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "▁a", "ab"]
    vocabulary = {"model": "llama", "tokens": tokens, "scores": np.array([0, 0, 0, 0, 0, -9, -9, -9, -2, -1.0])}
    vocabulary |= {"token_type": [2, 3, 3, 6, 6, 1, 1, 1, 1, 1], "unknown_token_id": 0}
    tokenizer = _tokenizer(vocabulary | {"bos_token_id": 1, "eos_token_id": 2})
    ids = tokenizer("ab aé").input_ids
    assert [tokens[id] for id in ids] == ["<s>", "▁", "ab", "▁a", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == "ab aé"


@pytest.mark.gpu
def test_loading_takes_little_more_memory_than_the_file(tmp_path, cuda):
    _, metadata, tensors = random_llm("llama", hidden_size=1024, intermediate_size=2048, tie_word_embeddings=True)
    path = write(tmp_path / "model.gguf", "llama", metadata, tensors)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats().get("requested_bytes.all.current", 0)  # without the allocator's rounding
    model, _ = ggufmm.hf.load(path)
    limit = 1.1 * path.stat().st_size + max(tensor.nbytes for tensor in tensors.values())
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= limit
    assert (model.dtype, model.device.type) == (torch.bfloat16, "cuda")
