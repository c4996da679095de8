"""A real model: SmolLM2-135M-Instruct. `--llm FILE` takes one that llama-quantize has made."""

import gguf
import pytest
from transformers import AutoConfig, AutoTokenizer

import ggufmm
from tests.integrations import smollm
from tests.integrations.llm_files import SMOLLM, write_smollm

pytestmark = pytest.mark.xdist_group("smollm")


def _quantize(name, values):
    kind = gguf.GGMLQuantizationType["Q8_0" if "token_embd" in name or "attn_v" in name else "Q4_0"]
    return ggufmm.from_bytes(gguf.quantize(values, kind), kind, values.shape)


@pytest.fixture(scope="module")
def path(request, tmp_path_factory):
    return request.config.getoption("--llm") or write_smollm(tmp_path_factory.mktemp("llm") / "smol.gguf", _quantize)


def test_perplexity_is_that_of_the_dequantized_file(request, real_place):
    device, path = real_place, request.getfixturevalue("path")
    model, tokenizer = ggufmm.hf.load(path, device)
    # The original config spares transformers a slow pass over the file's vocabulary.
    options = {} if request.config.getoption("--llm") else {"config": AutoConfig.from_pretrained(SMOLLM)}
    exact = smollm.dequantized_by_transformers(path, device, **options)
    for text in [smollm.TEXT] if device == "cpu" else [smollm.TEXT, smollm.MANUAL]:
        expected = smollm.perplexity(exact, tokenizer, text)
        assert expected < 30  # or the file itself is wrong
        assert smollm.perplexity(model, tokenizer, text) == pytest.approx(expected, rel=0.005)


@pytest.mark.gpu
def test_it_answers_sensibly(cuda, request):
    model, tokenizer = ggufmm.hf.load(request.getfixturevalue("path"))
    assert "Paris" in smollm.answer(model, tokenizer, "What is the capital of France?", 12)


def test_the_tokenizer_is_the_original(path):
    own, original = ggufmm.hf.load(path, "cpu")[1], AutoTokenizer.from_pretrained(SMOLLM)
    chat = [{"role": "user", "content": smollm.TEXT + "  naïve 猫 12345\n\n\tdef f(x): return x**2 🙂"}]
    ids = own.apply_chat_template(chat).input_ids
    assert ids == original.apply_chat_template(chat).input_ids
    assert own.decode(ids) == original.decode(ids)
    assert own.eos_token_id == original.eos_token_id
