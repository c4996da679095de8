"""Compiling, loading and launching kernels. Only `kernel` and `arch` import without the CUDA packages."""
