"""The method: a CUDA graph holds a chain of matmuls over more weights than the L2 cache can keep."""

import statistics
import time
from collections.abc import Callable

import cupy

_CHAIN_BYTES = 300e6
_REPLAYS = 13


def copies_of(weight_bytes: int) -> int:
    return max(4, min(64, int(_CHAIN_BYTES // weight_bytes)))


def chain_length(copies: int, tokens: int) -> int:
    return max(copies, 48) if tokens <= 128 else min(copies, 8)


def rest_after(busy_seconds: float) -> None:
    """A GPU that has drawn full power lowers its clock for a while, which would charge one case to the next."""
    time.sleep(min(2 * busy_seconds, 1))


def chain_microseconds(call: Callable[[int], object], length: int) -> float:
    """The median time of a graph of `call(0)` ... `call(length - 1)`, over its length."""
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.get_current_stream().synchronize()
    with stream:
        call(0)
        stream.begin_capture()
        try:
            for link in range(length):
                call(link)
        finally:
            graph = stream.end_capture()
        milliseconds = []
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        for _ in range(_REPLAYS):
            start.record()
            graph.launch()
            stop.record()
            stop.synchronize()
            milliseconds.append(cupy.cuda.get_elapsed_time(start, stop))
    rest_after(sum(milliseconds) / 1e3)
    return float(1e3 * statistics.median(milliseconds) / length)
