"""NVRTC compiles the kernels for every architecture, which needs no GPU."""

import re

import pytest

import ggufmm
from ggufmm.dtypes import BF16, F16, F32
from ggufmm.families import FAMILIES, conversions, routing
from ggufmm.families.task import Routes, Task
from ggufmm.profiles import PROFILES, find_profile
from ggufmm.quantizing import kernels as quantizing
from tests.support import every_type

compiler = pytest.importorskip("ggufmm.cuda.compiler", reason="needs cuda-bindings")


def _compile(launches, profile):
    """The compiler's logs."""
    try:
        target = compiler.target_for(profile.capability, native=True)
    except ggufmm.GpuError as error:
        pytest.skip(str(error))
    assert target.rstrip("a") == profile.arch
    logs = [compiler.compile_kernel(kernel, target)[1] for kernel in {launch.kernel for launch in launches}]
    assert logs
    for log in logs:
        # NVRTC 12.9 warns about sm_70 itself, whatever the code.
        assert not re.search("warning(?!: Architectures prior to)|Performance Loss", log), log
    return logs


def _launches(task, profile):
    able = [family for family in FAMILIES.values() if not family.obstacle(task, profile)]
    variants = [family.choose(task, profile) for family in able]
    return [launch for v in variants for launch in (*v.launches(task, profile), *routing.launches(v, task))]


@pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.arch)
@pytest.mark.parametrize(
    ("name", "tokens", "dtype"),
    [("IQ4_KS_R4", 3, F16), ("Q4_K", 512, BF16), ("Q6_K", 40, F32)],
    ids=["few", "many", "some"],
)
def test_every_family_compiles(profile, name, tokens, dtype):
    found = ggufmm.TYPES[name]
    weights = [conversions.rearrange(found, direction, 1, 16, 256) for direction in ("prepare", "restore")]
    weights += [conversions.dequantize(found, dtype, 16, 256), conversions.IDLE]
    _compile([*weights, *_launches(Task(found, 4096, 4096, tokens, dtype), profile)], profile)


@pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.arch)
@pytest.mark.parametrize(
    ("tokens", "activation", "routes"),
    [(2, "gelu", Routes(32, 4)), (100, None, Routes(32, 4, x_for_each_slot=True, summed=True))],
    ids=["gated", "summed"],
)
def test_every_routed_family_compiles(profile, tokens, activation, routes):
    _compile(_launches(Task(ggufmm.TYPES["MXFP4"], 2880, 2880, tokens, BF16, activation, routes), profile), profile)


@every_type
def test_every_type_keeps_wgmma_asynchronous(name):
    profile = find_profile(90)
    tasks = [Task(ggufmm.TYPES[name], 4096, 4096, tokens, F16) for tokens in (32, 4096)]
    _compile([FAMILIES["mmq_wgmma"].choose(task, profile).launches(task, profile)[0] for task in tasks], profile)


@pytest.mark.parametrize("profile", [PROFILES[0], find_profile(90)], ids=lambda profile: profile.arch)
@pytest.mark.parametrize(("name", "dtype"), [("Q8_0", F32), ("Q4_K", BF16), ("Q6_K", F16), ("IQ5_KS_R4", F16)])
def test_quantizers_compile_without_spills(profile, name, dtype):
    launches = [quantizing.row_peaks(dtype, 16), quantizing.quantize(ggufmm.TYPES[name], dtype, 16, 256)]
    for log in _compile(launches, profile):
        assert " 0 bytes spill stores" in log
