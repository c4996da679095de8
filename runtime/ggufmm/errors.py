"""The exceptions that ggufmm raises."""


class Error(Exception):
    """The base of them all."""


class InputError(Error, ValueError):
    """An argument has the wrong shape, dtype, device, size or name."""


class FileError(Error, ValueError):
    """A GGUF file is missing or damaged, or a tensor in it has a type that cannot be read."""


class GpuError(Error, RuntimeError):
    """The GPU, its driver or a CUDA library is missing or has failed."""
