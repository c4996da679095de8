"""Compiles kernels with NVRTC. This needs no GPU."""

import functools
from collections.abc import Mapping
from importlib.resources import files

from cuda.bindings import nvrtc

from ggufmm.arrays import INSTALL_HINT
from ggufmm.cuda.cache import cached
from ggufmm.cuda.kernel import Kernel
from ggufmm.cuda.status import check
from ggufmm.errors import GpuError

# Contraction is off so that two instances of a family round alike. Kernels write their FMAs out.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")


@functools.cache
def nvrtc_version() -> tuple[int, int]:
    try:
        major, minor = check(nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise GpuError(f"NVRTC could not be loaded: {INSTALL_HINT}") from error
    return major, minor


def target_for(capability: int, native: bool) -> str:
    """Machine code for a GPU's own architecture, or else PTX that its driver can translate."""
    version = nvrtc_version()
    known = [arch for arch in check(nvrtc.nvrtcGetSupportedArchs()) if arch <= capability]
    if not known:
        raise GpuError(f"NVRTC {version[0]} cannot compile for sm_{capability}: install ggufmm with its cuda12 extra")
    if native and capability in known:
        return "sm_90a" if capability == 90 else f"sm_{capability}"
    return f"compute_{max(known)}"


@functools.cache
def _shipped() -> dict[str, str]:
    return {file.name: file.read_text() for file in files("ggufmm.kernels").iterdir() if ".cu" in file.name}


def compile_kernel(kernel: Kernel, target: str, sources: Mapping[str, str] | None = None) -> tuple[bytes, str]:
    """The kernel's image and the compiler's log. `sources` stands in for the generated files."""
    headers = sources or _shipped()
    texts, names = [text.encode() for text in headers.values()], [name.encode() for name in headers]
    options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={target}", "--ptxas-options=-v")]
    program = check(nvrtc.nvrtcCreateProgram(kernel.source.encode(), b"kernel.cu", len(names), texts, names))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytes(check(nvrtc.nvrtcGetProgramLogSize(program)))
        check(nvrtc.nvrtcGetProgramLog(program, log))
        if status:
            raise GpuError(f"{kernel.name} did not compile for {target}:\n{log.decode()}")
        kind = "PTX" if target.startswith("compute") else "CUBIN"
        image = bytes(check(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)))
        check(getattr(nvrtc, f"nvrtcGet{kind}")(program, image))
        return image, log.decode()
    finally:
        check(nvrtc.nvrtcDestroyProgram(program))


def image_of(kernel: Kernel, target: str) -> bytes:
    """The kernel's image, from the disk cache if it is there."""
    used = [text for name, text in sorted(_shipped().items()) if name.endswith(".cuh") or name[:-3] in kernel.types]
    key = "\0".join([str(nvrtc_version()), target, *_OPTIONS, kernel.source, *used])
    return cached(key, lambda: compile_kernel(kernel, target)[0])
