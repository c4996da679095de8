"""A transformers tokenizer from a GGUF file's vocabulary.

It builds on transformers' tokenizer classes. The GGUF converters of 5.17 would confuse Llama's first and last
tokens, ignore how a vocabulary splits text, and cut tokens such as `<think>` apart.
"""

from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers, processors
from transformers import GPT2Tokenizer, LlamaTokenizer, PreTrainedTokenizerFast, Qwen2Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.tokenization_utils_base import generate_merges

from ggufmm.errors import FileError

_LLAMA_3, _QWEN = ("llama-bpe", "llama3", "llama-v3"), ("qwen2", "deepseek-r1-qwen")
_SPLITTINGS = (*_LLAMA_3, *_QWEN, "smollm", "gpt-2")
_SPECIAL = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_CURE = "pass one as tokenizer=, from AutoTokenizer"


def _byte_level(stated: dict[str, Any], vocab: dict[str, int], special: dict[str, str | None]) -> Tokenizer:
    if (splitting := stated.get("pre")) not in _SPLITTINGS:
        raise FileError(f"its pre-tokenizer {splitting!r} is not among {', '.join(_SPLITTINGS)}: {_CURE}")
    merges = [tuple(merge.split(" ")) for merge in stated["merges"]]
    backend = (Qwen2Tokenizer if splitting in _QWEN else GPT2Tokenizer)(vocab, merges, **special).backend_tokenizer
    if splitting in _LLAMA_3:
        words = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
        spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer, backend.model.ignore_merges = pre_tokenizers.Sequence([words, spelling]), True
    elif splitting == "smollm":
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    return backend


def _sentencepiece(stated: dict[str, Any], vocab: dict[str, int], special: dict[str, str | None]) -> Tokenizer:
    merges = generate_merges(vocab, dict(zip(stated["tokens"], stated["scores"].tolist(), strict=True)))
    add_space = stated.get("add_space_prefix", True)
    return LlamaTokenizer(vocab, merges, add_prefix_space=add_space, **special).backend_tokenizer


def _framing(stated: dict[str, Any]) -> processors.TemplateProcessing:
    """Adds the first and last tokens that the file asks for."""
    defaults = {"bos": stated["model"] == "llama" or stated.get("pre") in _LLAMA_3, "eos": False}
    first, last = (
        [end] if stated.get(f"add_{end}_token", default) and f"{end}_token_id" in stated else []
        for end, default in defaults.items()
    )
    ids = {end: stated[f"{end}_token_id"] for end in first + last}
    return processors.TemplateProcessing(
        single=[*first, "$A", *last],
        pair=[*first, "$A", *last, *first, "$B", *last],
        special_tokens=[{"id": end, "ids": [id], "tokens": [stated["tokens"][id]]} for end, id in ids.items()],
    )


def tokenizer_of(metadata: dict[str, Any]) -> PreTrainedTokenizerFast:
    stated = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    builders = {"gpt2": (_byte_level, "merges"), "llama": (_sentencepiece, "scores")}
    if stated.get("model") not in builders:
        raise FileError(f"its tokenizer {stated.get('model')!r} is not among {', '.join(builders)}: {_CURE}")
    build, needed = builders[stated["model"]]
    if missing := {"tokens", needed} - stated.keys():
        raise FileError(f"its tokenizer lacks {' and '.join(sorted(missing))}: {_CURE}")
    tokens, ids = stated["tokens"], {name: stated.get(f"{key}_token_id") for name, key in _SPECIAL.items()}
    special = {name: None if id is None else tokens[id] for name, id in ids.items()}
    backend = build(stated, {token: id for id, token in enumerate(tokens)}, special)
    backend.add_tokens(
        [
            AddedToken(token, normalized=False, special=bool(kind == TokenType.CONTROL))
            for token, kind in zip(tokens, stated.get("token_type", ()), strict=False)
            if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
        ]
    )
    template = metadata.get("tokenizer.chat_template")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **special)
    tokenizer.backend_tokenizer.post_processor = _framing(stated)
    return tokenizer
