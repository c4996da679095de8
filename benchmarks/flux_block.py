"""Times FLUX's two kinds of block at full width: dense bfloat16, diffusers' GGUF layers, and ggufmm's."""

import argparse
import copy
import functools
import statistics
import time
from typing import Any

import gguf
import torch
from diffusers.models.transformers.transformer_flux import FluxSingleTransformerBlock, FluxTransformerBlock
from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter, dequantize_gguf_tensor
from torch import nn

from ggufmm.diffusers import convert
from ggufmm.synthetic import random_weights

HEAD_DIM, DTYPE, ROUNDS, CALLS = 128, torch.bfloat16, 7, 5


@functools.cache
def _weights(name: str, rows: int, cols: int, device: str) -> Any:
    raw = torch.from_numpy(random_weights(name, (rows, cols)).to_bytes()).view(rows, -1)
    return GGUFParameter(raw.to(device), quant_type=gguf.GGMLQuantizationType[name])


def variants(dense: nn.Module, name: str, device: str) -> dict[str, nn.Module]:
    """All with the same random weights."""
    theirs, ours = copy.deepcopy(dense), copy.deepcopy(dense)
    for path, layer in dense.named_modules():
        if isinstance(layer, nn.Linear):
            weight = _weights(name, layer.out_features, layer.in_features, device)
            layer.weight.copy_(dequantize_gguf_tensor(weight))
            for block in (theirs, ours):
                quantized = GGUFLinear(layer.in_features, layer.out_features, True, DTYPE, "meta")
                quantized.weight, quantized.bias = weight, layer.bias
                block.set_submodule(path, quantized)
    convert(ours)
    return {"dense bfloat16": dense, "diffusers' GGUF": theirs, "ggufmm": ours}


def seconds(block: nn.Module, inputs: tuple[Any, ...], device: str) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        block(*inputs)
    synchronize()
    return (time.perf_counter() - start) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", default="Q4_K")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--heads", type=int, default=24)
    parser.add_argument("--tokens", type=int, default=4608, help="a ninth of them are text")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    width, text, device = options.heads * HEAD_DIM, options.tokens // 9, options.device
    shapes = ((1, options.tokens - text, width), (1, text, width), (1, width))
    angles = torch.randn(options.tokens, HEAD_DIM // 2, device=device).repeat_interleave(2, 1)
    inputs = (*(torch.randn(shape, dtype=DTYPE, device=device) for shape in shapes), (angles.cos(), angles.sin()))
    for kind in (FluxTransformerBlock, FluxSingleTransformerBlock):
        with torch.device(device):
            dense = kind(width, options.heads, HEAD_DIM).to(DTYPE)
        blocks = variants(dense, options.type, device)
        images = [block(*inputs)[1].double() for block in blocks.values()]
        rounds = [[seconds(block, inputs, device) for block in blocks.values()] for _ in range(ROUNDS)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for name, median, image in zip(blocks, medians, images, strict=True):
            error = (image - images[0]).norm() / images[0].norm()
            print(f"{kind.__name__}, {name}: {1e3 * median:.2f} ms, {median / medians[0]:.3f}x, differs by {error:.1e}")


if __name__ == "__main__":
    main()
