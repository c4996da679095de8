"""GGUF files as transformers models whose weights stay quantized."""

from ggufmm.hf.loading import load

__all__ = ["load"]
