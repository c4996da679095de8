"""Loads and launches kernels through the CUDA driver."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from cuda.bindings import driver

from ggufmm.cuda import compiler, cublas
from ggufmm.cuda.kernel import Kernel, Launch, Launcher
from ggufmm.cuda.status import check
from ggufmm.errors import GpuError
from ggufmm.layout import SLICE_COLS
from ggufmm.profiles import find_profile

_MOST_ARG_BYTES = 256


class _ThreadState(threading.local):
    """A launch releases the GIL, so each thread has its own of whatever the driver reads meanwhile."""

    def __init__(self) -> None:
        self.args = ctypes.create_string_buffer(_MOST_ARG_BYTES)
        self.pointers = ctypes.c_void_p(ctypes.addressof(self.args))
        self.address = ctypes.addressof(self.pointers)


_thread = _ThreadState()


class CudaGpu:
    """A device, with its own profile or an imposed one. It must be current whenever it is used."""

    def __init__(self, index: int, imposed: int | None) -> None:
        self._index, self._device = index, check(driver.cuDeviceGet(index))
        self.name = check(driver.cuDeviceGetName(256, self._device)).partition(b"\0")[0].decode()
        own = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        if imposed and imposed > own:
            raise GpuError(
                f"{self.name} is sm_{own} and cannot run code for sm_{imposed}: choose an older architecture"
            )
        profile = find_profile(imposed or own)
        self._target = compiler.target_for(profile.capability, native=profile.capability == own)
        if profile.clusters and profile.capability != own:
            raise GpuError(f"{profile.name}'s code runs only on {profile.name}, and {self.name} is sm_{own}")
        self._functions: dict[Kernel, Any] = {}
        shared_bytes = min(profile.shared_bytes, self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        self.profile = replace(profile, sms=self._attribute("MULTIPROCESSOR_COUNT"), shared_bytes=shared_bytes)
        if profile.clusters:
            self.profile = replace(self.profile, clusters=tuple(map(self._resident_clusters, range(1, 9))))

    def bind(self, launch: Launch) -> Launcher:
        return self._launcher(launch)

    @functools.lru_cache(maxsize=4096)  # noqa: B019 (a GPU lives as long as the process)
    def _launcher(self, launch: Launch) -> Launcher:
        function = self._function(launch.kernel)
        config_on = functools.lru_cache(maxsize=8)(functools.partial(self._config, launch))

        def launcher(stream: int, args: bytes) -> None:
            _thread.args.raw = args
            returned = driver.cuLaunchKernelEx(config_on(stream), function, _thread.address, 0)
            if returned[0]:
                check(returned)

        return launcher

    def precompile(self, kernels: Iterable[Kernel]) -> None:
        with ThreadPoolExecutor() as pool:  # NVRTC runs without the GIL
            list(
                pool.map(
                    functools.partial(compiler.image_of, target=self._target), set(kernels) - self._functions.keys()
                )
            )

    def synchronize(self, stream: int) -> None:
        check(driver.cuStreamSynchronize(stream))

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def tensor_map(x: int, tokens: int, cols: int, stride: int, box_tokens: int) -> bytes:
        encoded = driver.cuTensorMapEncodeTiled(
            driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            2,
            x,
            [driver.cuuint64_t(cols), driver.cuuint64_t(tokens)],
            [driver.cuuint64_t(2 * stride)],
            [driver.cuuint32_t(SLICE_COLS), driver.cuuint32_t(box_tokens)],
            [driver.cuuint32_t(1), driver.cuuint32_t(1)],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return ctypes.string_at(check(encoded).getPtr(), 128)

    def gemm(
        self,
        stream: int,
        x: int,
        x_stride: int,
        w: int,
        y: int,
        sizes: tuple[int, int, int],
        workspace: tuple[int, int],
    ) -> None:
        cublas.gemm(self._index, stream, x, x_stride, w, y, sizes, workspace)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(driver.cuDeviceGetAttribute(attribute, self._device)))

    def _function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            module = check(driver.cuModuleLoadData(compiler.image_of(kernel, self._target)))
            function = check(driver.cuModuleGetFunction(module, kernel.name.encode()))
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(driver.cuFuncSetAttribute(function, limit, kernel.shared_bytes))
            if kernel.shares_sm:
                carve_out = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
                check(driver.cuFuncSetAttribute(function, carve_out, 100))
            self._functions[kernel] = function
        return self._functions[kernel]

    def _config(self, launch: Launch, stream: int) -> Any:
        attributes = []
        if launch.early and self.profile.capability >= 90:
            early = driver.CUlaunchAttribute()
            early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            attributes.append(early)
        if launch.cluster > 1:
            cluster = driver.CUlaunchAttribute()
            cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = launch.cluster, 1, 1
            attributes.append(cluster)
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.kernel.threads, 1, 1
        config.sharedMemBytes, config.hStream = launch.kernel.shared_bytes, driver.CUstream(stream)
        config.attrs, config.numAttrs = attributes, len(attributes)
        return config

    def _resident_clusters(self, size: int) -> int:
        """A cluster must fit within one of the chip's groups of SMs, whose sizes differ from card to card."""
        if size == 1:
            return self.profile.sms
        launch = Launch(Kernel("idle", "Idle", (), 32, self.profile.shared_bytes), size, cluster=size)
        return int(check(driver.cuOccupancyMaxActiveClusters(self._function(launch.kernel), self._config(launch, 0))))


_gpu = functools.cache(CudaGpu)


class ThreadContext(threading.local):
    """The driver needs a current context, which a new thread lacks. Reaching `gpu` through this binds it."""

    def __init__(self, current_device: Callable[[], int]) -> None:
        check(driver.cuInit(0))
        if not int(check(driver.cuCtxGetCurrent())):
            device = check(driver.cuDeviceGet(current_device()))
            check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
        self.gpu = _gpu
