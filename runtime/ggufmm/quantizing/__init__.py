"""Quantizing arrays and model files on the GPU."""
