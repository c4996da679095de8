"""Expands weight type declarations into CUDA, NumPy decoders and a manifest."""
