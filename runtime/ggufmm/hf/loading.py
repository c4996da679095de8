"""`load`."""

import os

import torch
from tqdm.auto import tqdm
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

import ggufmm
from ggufmm.errors import FileError, GpuError
from ggufmm.hf.config import config_of
from ggufmm.hf.tensors import Tensors, bytes_in
from ggufmm.hf.tokenizer import tokenizer_of
from ggufmm.hf.weights import Filler
from ggufmm.torch.arrays import numpy_dtype, torch_dtype


def load(
    path: str | os.PathLike[str],
    device: torch.device | str = "cuda",
    dtype: torch.dtype | str | None = None,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    progress: bool = True,
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The causal language model in a GGUF file, in eval mode, and its tokenizer unless you give one.

    `dtype` is that of the activations: by default bfloat16 on a GPU, and float32 on the CPU.
    """
    device, file = torch.device(device), ggufmm.open(path)
    dtype = torch_dtype(dtype or ("float32" if device.type == "cpu" else "bfloat16"))
    numpy_dtype(dtype)
    try:
        config = config_of(file)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise GpuError("torch finds no GPU: check that it is a CUDA build, or pass device='cpu' for the reference")
        tokenizer = tokenizer_of(file.metadata) if tokenizer is None else tokenizer
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=dtype)
        with tqdm(desc="Loading", total=bytes_in(file, file), unit="B", unit_scale=True, disable=not progress) as bar:
            Filler(model, Tensors(file, config.num_hidden_layers, bar), device, dtype).fill()
    except FileError as error:
        raise FileError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    return model.eval(), tokenizer
