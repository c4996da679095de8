"""Keeps scratch reserved for as long as a CUDA graph that captured it lives.

CuPy's pool knows nothing of graphs: it would hand the memory out again while replays still write it.
"""

import ctypes
import sys
import threading
import weakref
from dataclasses import dataclass, field

import cupy
from cuda.bindings import driver

from ggufmm.arrays import Array
from ggufmm.cuda.status import check

# The driver calls a destructor on its own thread, where taking the GIL could deadlock.
# C's time() serves instead: it writes a nonzero value through the pointer that it is given.
_WRITE_NONZERO = ctypes.cdll.msvcrt._time64 if sys.platform == "win32" else ctypes.CDLL(None).time


class _Loan:
    """Lives as long as an array that was cut from a buffer."""


@dataclass
class _Buffer:
    array: Array
    loans: weakref.WeakSet[_Loan] = field(default_factory=weakref.WeakSet)


@dataclass
class _Reservation:
    buffers: dict[int, list[_Buffer]] = field(default_factory=dict)
    """By stream."""
    released: ctypes.c_int64 = field(default_factory=ctypes.c_int64)


_by_capture: dict[int, _Reservation] = {}
_lock = threading.Lock()


def release_unused() -> None:
    """Give back the scratch of graphs that have been destroyed."""
    if _by_capture:
        with _lock:
            for capture in [capture for capture, reservation in _by_capture.items() if reservation.released]:
                del _by_capture[capture]


def reserve(stream: int, size: int) -> Array:
    """`size` bytes for a stream that is capturing. Its later work reuses them once the array is gone."""
    _, capture, graph, *_ = check(driver.cuStreamGetCaptureInfo(stream))
    with _lock:
        if int(capture) not in _by_capture:
            flag = _by_capture.setdefault(int(capture), _Reservation()).released
            destructor = driver.CUhostFn(ctypes.cast(_WRITE_NONZERO, ctypes.c_void_p).value)
            no_sync = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
            token = check(driver.cuUserObjectCreate(ctypes.addressof(flag), destructor, 1, no_sync))
            check(
                driver.cuGraphRetainUserObject(
                    graph, token, 1, driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
                )
            )
        buffers = _by_capture[int(capture)].buffers.setdefault(stream, [])
    buffer = next((buffer for buffer in buffers if buffer.array.size >= size and not buffer.loans), None)
    if buffer is None:
        buffers.append(buffer := _Buffer(cupy.empty(size, cupy.uint8)))
    buffer.loans.add(loan := _Loan())
    memory = cupy.cuda.UnownedMemory(buffer.array.data.ptr, size, loan, buffer.array.data.device_id)
    return cupy.ndarray((size,), cupy.uint8, cupy.cuda.MemoryPointer(memory, 0))
