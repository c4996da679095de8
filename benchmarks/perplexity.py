"""Has llama.cpp score SmolLM2-135M-Instruct as ggufmm quantizes it, and as it quantizes it itself to the same types.

It needs llama-quantize and llama-perplexity on the PATH, and the packages gguf, huggingface_hub and safetensors.
It fails if our perplexity is more than 1% above llama.cpp's.
"""

# Its packages are not the project's.
# mypy: disable-error-code="import-not-found"

import argparse
import importlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

import ggufmm
from ggufmm import arrays
from ggufmm.quantizing import recipe
from ggufmm.quantizing.models import write_quantized
from ggufmm.quantizing.tensors import TARGETS, find_target

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAINLINE = [target.name for target in TARGETS if target.lineage != "ik"]


def convert(path: Path) -> None:
    """Write the model as an F16 GGUF file, with its tokenizer."""
    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    config, tokenizer = (json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get))
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates adjacent rows, not the halves of a head
            tensor = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        dtype = np.float32 if tensor.ndim == 1 else np.float16
        writer.add_tensor(names.get_name(name, (".weight",)) or name, tensor.astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def types_in(path: Path) -> dict[str, str]:
    return {name: info.type_name for name, info in ggufmm.open(path).infos.items()}


def quantize_both_ways(source: Path, name: str, library: arrays.Library, ours: Path, theirs: Path) -> None:
    model, wanted = ggufmm.open(source), find_target(name)
    choices = [recipe.choose(info, wanted) for info in model.infos.values()]
    with ours.open("wb") as file:
        write_quantized(file, model, wanted, choices, library, lambda _: None)
    types = types_in(ours)
    options = [f"^{re.escape(choice.info.name)}$={choice.type}" for choice in choices if choice.type]
    listed = [word for option in options for word in ("--tensor-type", option)]
    call("llama-quantize", *listed, "--token-embedding-type", types["token_embd.weight"], source, theirs, name, 1)
    if types_in(theirs) != types:
        sys.exit(f"llama-quantize chose other types than ours for {name}")


def perplexity(path: Path, text: Path, arguments: argparse.Namespace) -> float:
    options = ["--ctx-size", 512, "--batch-size", 512, "--chunks", arguments.chunks, "--threads", arguments.threads]
    log = call("llama-perplexity", "--model", path, "--file", text, *options)
    return float(re.findall(r"Final estimate: PPL = ([0-9.]+)", log)[0])


def emulated_library() -> arrays.Library:
    library: arrays.Library = importlib.import_module("tests.emulator.arrays").EmulatedLibrary()
    arrays.LIBRARIES["tests"] = lambda: library
    return library


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=MAINLINE, metavar="TYPE", help="default: %(default)s")
    parser.add_argument("--text", type=Path, help="default: the language reference that comes with Python")
    parser.add_argument("--chunks", type=int, default=16, help="of 512 tokens; default: %(default)s")
    parser.add_argument("--threads", type=int, default=-1, help="llama-perplexity's; default: all")
    parser.add_argument("--emulator", action="store_true", help="run our kernels on tests/emulator, without a GPU")
    arguments = parser.parse_args()
    library = emulated_library() if arguments.emulator else arrays.cupy_library()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs, text = (Path(folder, name) for name in ("f16.gguf", "ours.gguf", "theirs.gguf", "text"))
        text.write_text(arguments.text.read_text() if arguments.text else "\n".join(topics.values()))
        convert(source)
        print(
            f"F16: {perplexity(source, text, arguments):.3f}\n{'type':<8}{'ggufmm':>10}{'llama.cpp':>11}{'change':>9}"
        )
        for name in arguments.types:
            quantize_both_ways(source, name, library, ours, theirs)
            mine, its = (perplexity(path, text, arguments) for path in (ours, theirs))
            ratios.append(mine / its)
            print(f"{name:<8}{mine:>10.3f}{its:>11.3f}{ratios[-1] - 1:>+9.2%}", flush=True)
    return int(max(ratios) > 1.01)


if __name__ == "__main__":
    sys.exit(main())
