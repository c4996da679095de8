"""Times llama.cpp's or ik_llama.cpp's CUDA back end, through its C interface."""

import ctypes
import os
import statistics
import time
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufmm import reference
from ggufmm.bench.experts import Mixture
from ggufmm.bench.timing import chain_length, copies_of, rest_after
from ggufmm.cuda import cublas
from ggufmm.errors import GpuError, InputError
from ggufmm.tensor import QuantizedTensor, from_bytes
from ggufmm.weight_types import WeightType

_FLOAT32, _INT32, _USED_FOR_WEIGHTS = 0, 26, 1
_WARM_UPS, _RUNS = 5, 11  # ggml captures its own CUDA graph during the first runs


class _ContextOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("describe_only", c_bool))


_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "init": (c_void_p, [_ContextOptions]),
    "free": (None, [c_void_p]),
    "new_tensor_3d": (c_void_p, [c_void_p, c_int, c_int64, c_int64, c_int64]),
    "mul_mat_id": (c_void_p, [c_void_p] * 4),
    "mul_mat": (c_void_p, [c_void_p] * 3),
    "new_graph": (c_void_p, [c_void_p]),
    "build_forward_expand": (None, [c_void_p] * 2),
    "backend_cuda_init": (c_void_p, [c_int, c_void_p, c_void_p]),  # mainline ignores ik's two pointers
    "backend_free": (None, [c_void_p]),
    "backend_alloc_ctx_tensors": (c_void_p, [c_void_p] * 2),
    "backend_buffer_set_usage": (None, [c_void_p, c_int]),
    "backend_buffer_free": (None, [c_void_p]),
    "backend_tensor_set": (None, [c_void_p, c_void_p, c_size_t, c_size_t]),
    "backend_tensor_get": (None, [c_void_p, c_void_p, c_size_t, c_size_t]),
    "backend_graph_compute": (c_int, [c_void_p] * 2),
}


class Ggml:
    """A shared library that has ggml and its CUDA back end."""

    def __init__(self, path: Path, device: int) -> None:
        cublas.library()  # which the peer links against
        # ctypes would resolve every symbol at once, and a build of only the matmuls lacks some.
        loader = ctypes.CDLL(None)
        loader.dlopen.restype, loader.dlerror.restype = c_void_p, c_char_p
        if not (handle := loader.dlopen(os.fsencode(path.absolute()), os.RTLD_LAZY)):
            raise InputError(f"{path} could not be loaded as a shared library: {loader.dlerror()}")
        self._library, self._device = ctypes.CDLL(str(path), handle=handle), device
        for name, (result, arguments) in _FUNCTIONS.items():
            if not (function := getattr(self._library, f"ggml_{name}", None)):
                raise InputError(f"{path} lacks ggml_{name}: pass a build of ggml with its CUDA back end")
            function.restype, function.argtypes = result, arguments
        self.lineage = "ik" if hasattr(self._library, "quantize_iq4_ks") else "mainline"
        self.name = "ik_llama.cpp" if self.lineage == "ik" else "llama.cpp"

    def has(self, weight_type: WeightType) -> bool:
        return weight_type.lineage in (self.lineage, "both")

    def time(self, w: QuantizedTensor, tokens: int, mixture: Mixture | None = None) -> float:
        """Microseconds for each matmul of a chain, with float32 activations, which is all that ggml takes.

        With a mixture, `w` has the experts that the stack repeats.
        """
        ggml, (rows, cols) = self._library, w.shape[-2:]
        x = np.random.default_rng(0).standard_normal((tokens, cols), np.float32)
        matrices = w.to_bytes().reshape(-1, rows * w.type.row_bytes(cols))
        experts, copies = (mixture.experts, mixture.copies(w)) if mixture else (1, copies_of(w.nbytes))
        length, first_expert = chain_length(copies, tokens), 0
        with ExitStack() as cleanup:
            backend = ggml.ggml_backend_cuda_init(self._device, None, None)
            cleanup.callback(ggml.ggml_backend_free, backend)
            store, work = self._context(cleanup), self._context(cleanup)
            weights = [ggml.ggml_new_tensor_3d(store, w.type.id, cols, rows, experts) for _ in range(copies)]
            ggml.ggml_backend_buffer_set_usage(self._allocate(store, backend, cleanup), _USED_FOR_WEIGHTS)
            for tensor, expert in product(weights, range(experts)):
                self._fill(tensor, matrices[expert % len(matrices)], expert)

            graph = ggml.ggml_new_graph(work)
            inputs: list[tuple[Any, NDArray[Any]]] = []  # for each link, or ggml would quantize x only once
            for link in range(length):
                if mixture:
                    tensor = ggml.ggml_new_tensor_3d(work, _FLOAT32, cols, 1, tokens)
                    ids = ggml.ggml_new_tensor_3d(work, _INT32, mixture.used, tokens, 1)
                    inputs.append((ids, chosen := mixture.ids(tokens, link)))
                    output, first_expert = ggml.ggml_mul_mat_id(work, weights[link % copies], tensor, ids), chosen[0, 0]
                else:
                    tensor = ggml.ggml_new_tensor_3d(work, _FLOAT32, cols, tokens, 1)
                    output = ggml.ggml_mul_mat(work, weights[link % copies], tensor)
                inputs.append((tensor, x))
                ggml.ggml_build_forward_expand(graph, output)
            self._allocate(work, backend, cleanup)
            for tensor, array in inputs:
                self._fill(tensor, array)

            seconds = []
            for _ in range(_WARM_UPS + _RUNS):
                start = time.perf_counter()
                ggml.ggml_backend_graph_compute(backend, graph)
                seconds.append(time.perf_counter() - start)
            self._check(output, x[:1], from_bytes(matrices[first_expert % len(matrices)], w.type, (rows, cols)))
        rest_after(sum(seconds[_WARM_UPS:]))
        return 1e6 * statistics.median(seconds[_WARM_UPS:]) / length

    def _fill(self, tensor: Any, array: NDArray[Any], index: int = 0) -> None:
        """Its index-th part of this size."""
        self._library.ggml_backend_tensor_set(tensor, array.ctypes.data, index * array.nbytes, array.nbytes)

    def _context(self, cleanup: ExitStack) -> Any:
        context = self._library.ggml_init(_ContextOptions(8 << 20, None, True))
        cleanup.callback(self._library.ggml_free, context)
        return context

    def _allocate(self, context: Any, backend: Any, cleanup: ExitStack) -> Any:
        if not (buffer := self._library.ggml_backend_alloc_ctx_tensors(context, backend)):
            raise GpuError(f"{self.name} ran out of GPU memory")
        cleanup.callback(self._library.ggml_backend_buffer_free, buffer)
        return buffer

    def _check(self, output: Any, first_token: NDArray[np.float32], w: QuantizedTensor) -> None:
        got = np.empty((1, min(w.shape[0], 64)), np.float32)
        self._library.ggml_backend_tensor_get(output, got.ctypes.data, 0, got.nbytes)
        exact = reference.matmul(first_token, w.to_bytes()[: got.size * w.type.row_bytes(w.shape[1])], w.type)
        # Loose enough for int8 activations: this only shows that the peer did the work.
        if not (error := reference.relative_error(got, exact)) < 0.2:
            raise GpuError(f"{self.name} is wrong on {w}: its error is {error:.1e}")
