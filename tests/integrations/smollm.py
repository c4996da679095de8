"""What a real model is asked, by the tests and by the benchmarks."""

import math
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM

TEXT = """\
The village stood at the bend of a wide river, and every spring the water rose over the lower fields. The farmers had \
learned long ago to plant late, after the flood had gone down and left a layer of dark mud behind it. In dry years \
they complained that the river had forgotten them, and in wet years they complained that it would not leave.

There was one bridge, built of stone in 1842, and one school, where a single teacher taught thirty children to read, \
write and count. She kept a map of the world on the wall and a jar of tadpoles on the window sill. When the children \
asked where the river went, she took them down to the bank, folded a boat out of paper, and told them that it would \
pass four towns and a great city before it reached the sea.

Water moves in a cycle, she explained. The sun warms the ocean, and some of the water turns into vapor and rises into \
the air. High above the ground the vapor cools and forms clouds, which the wind carries over the land. Then it falls \
as rain or snow, runs down the hills into streams, and returns at last to the place where it began. The children did \
not quite believe her, but for the rest of that summer they looked at the clouds and wondered which one held their boat.
"""
MANUAL = "\n".join(topics.values())
"""Python's own, as a long text."""


def dequantized_by_transformers(path, device, **options):
    path = Path(path)
    return AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name, dtype=torch.float32, **options).to(
        device
    )


@torch.no_grad()
def perplexity(model, tokenizer, text=TEXT):
    """Over up to 32 windows of 512 tokens."""
    ids = tokenizer(text, return_tensors="pt", verbose=False).input_ids.to(model.device)
    return math.exp(torch.stack([model(window, labels=window).loss for window in ids.split(512, 1)[:32]]).mean())


def answer(model, tokenizer, question, tokens):
    chat = [{"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(model.device)
    generated = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
    return tokenizer.decode(generated[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
