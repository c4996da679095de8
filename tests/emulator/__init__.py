"""Compiles the generated CUDA for the host and runs it, so that kernels are tested without a GPU.

Only the `ptx*.cuh` headers are replaced. Timing, asynchrony and the driver are not modelled.
"""
