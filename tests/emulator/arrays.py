"""An array library whose "GPU" arrays are in host memory."""

import contextlib
import ctypes
import functools
import math
import mmap
from dataclasses import replace

import numpy as np

from ggufmm.cuda.arch import IMPOSED
from ggufmm.profiles import find_profile
from tests.emulator.gpu import EmulatedGpu

_SMS = 4  # few, so that small matrices already take several waves


class DeviceArray(np.ndarray):
    pass


@functools.cache
def _gpu(capability):
    profile = find_profile(capability)
    return EmulatedGpu(replace(profile, sms=_SMS, clusters=profile.clusters and tuple(_SMS // n for n in range(1, 9))))


class EmulatedLibrary:
    is_torch = False

    def gpu(self, device):
        return _gpu(IMPOSED.get() or 90)

    def current_device(self):
        return 0

    def on(self, device):
        return contextlib.nullcontext()

    def stream(self):
        return 0

    def device_of(self, array):
        return 0

    def pointer(self, array):
        return array.ctypes.data

    def empty(self, shape, dtype):
        """Full of NaN, and followed within 16 bytes by a page that cannot be touched."""
        size = math.prod(shape) * dtype.itemsize
        end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        memory[:] = 0xFF
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0) == 0
        start = (end - size) // 16 * 16
        return memory[start : start + size].view(dtype).reshape(shape).view(DeviceArray)

    def upload(self, array):
        uploaded = self.empty(array.shape, array.dtype)
        uploaded[...] = array
        return uploaded

    def download(self, array):
        return np.array(array)

    def scratch(self, size):
        return self.empty((size,), np.dtype(np.uint8))
