"""Loads a chat model from a GGUF file: peak memory, perplexity and an answer.

From the root of a checkout: `python -m benchmarks.language_model FILE`.
"""

import argparse
import importlib
import time
from pathlib import Path

import torch

import ggufmm
from ggufmm.hf import load

smollm = importlib.import_module("tests.integrations.smollm")  # by name, as the tests are not type-checked


def report_memory(path: Path) -> None:
    largest = max(info.raw.size for info in ggufmm.open(path).infos.values() if info.raw is not None)
    size, held, peak = path.stat().st_size, torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    print(f"file {size / 1e6:.1f} MB, held {held / 1e6:.1f}, peak {peak / 1e6:.1f}")
    print(f"1.1x the file plus its largest tensor: {(1.1 * size + largest) / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype")
    parser.add_argument("--tokens", type=int, default=40, help="in the answer")
    parser.add_argument("--compare", action="store_true", help="also let transformers dequantize the file, to float32")
    options = parser.parse_args()
    start = time.perf_counter()
    model, tokenizer = load(options.file, options.device, options.dtype, progress=False)
    print(f"loaded in {time.perf_counter() - start:.1f} s")
    if model.device.type == "cuda":
        report_memory(options.file)
    print(f"perplexity in {model.dtype}: {smollm.perplexity(model, tokenizer):.4f}", flush=True)
    print(repr(smollm.answer(model, tokenizer, "What is the capital of France?", options.tokens)), flush=True)
    if options.compare:
        dense = smollm.dequantized_by_transformers(options.file, options.device)
        print(f"perplexity, dequantized by transformers: {smollm.perplexity(dense, tokenizer):.4f}")


if __name__ == "__main__":
    main()
