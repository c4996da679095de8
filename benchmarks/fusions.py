"""Times each fusion beside the same work done in separate kernels, in float16, and prints a Markdown table."""

from collections.abc import Callable
from functools import partial

import cupy

import ggufmm
from ggufmm.arrays import Array
from ggufmm.bench.cases import QuantizedCase, random_matrix
from ggufmm.bench.experts import DISTINCT_EXPERTS, ExpertCase, Mixture
from ggufmm.bench.timing import Chain, chain_length
from ggufmm.dtypes import F16
from ggufmm.synthetic import random_weights

TYPE, TOKENS, QWEN = "Q4_K", (1, 4, 16, 64, 512, 4096), Mixture(128, 8)
Call = Callable[[int], object]
Forms = tuple[Call, Call]
"""Fused and unfused: each runs a link of a chain."""

# An unfused form gets one extra kernel, written for the purpose.
_SWIGLU = cupy.ElementwiseKernel("T gate, T up", "T y", "float g = gate; y = g / (1 + __expf(-g)) * float(up)")
_WEIGHTED_SUM = cupy.RawKernel(
    """#include <cuda_fp16.h>
    extern "C" __global__ void weighted_sum(const uint4* terms, const __half* weights, uint4* y, int used) {
        float sums[8] = {};
        for (int slot = blockIdx.x * used; slot < (blockIdx.x + 1) * used; ++slot) {
            uint4 term = terms[slot * blockDim.x + threadIdx.x];
            for (int i = 0; i < 8; ++i) sums[i] += float(weights[slot]) * float(((__half*)&term)[i]);
        }
        uint4 packed;
        for (int i = 0; i < 8; ++i) ((__half*)&packed)[i] = sums[i];
        y[blockIdx.x * blockDim.x + threadIdx.x] = packed;
    }""",
    "weighted_sum",
)


def routings(tokens: int, links: int) -> list[Array]:
    return [cupy.asarray(QWEN.ids(tokens, link)) for link in range(links)]


def gating(copies: list[ggufmm.QuantizedTensor], tokens: int, links: int) -> Forms:
    halves = list(zip(copies, copies[len(copies) // 2 :] + copies, strict=False))
    joined = [ggufmm.gated(*pair) for pair in halves]
    *stack, rows, cols = copies[0].shape
    x, ids = random_matrix(tokens, cols, F16), routings(tokens, links)
    gate, up, y = cupy.empty((3, tokens, *[QWEN.used] * len(stack), rows), "float16")

    def multiply(w: ggufmm.QuantizedTensor | ggufmm.GatedTensor, link: int, out: Array) -> Array:
        return ggufmm.matmul_id(x, w, ids[link], out=out) if stack else ggufmm.matmul(x, w, out=out)

    def unfused(link: int) -> None:
        first, second = halves[link % len(halves)]
        _SWIGLU(multiply(first, link, gate), multiply(second, link, up), y)

    return lambda link: multiply(joined[link % len(joined)], link, y), unfused


def summing(copies: list[ggufmm.QuantizedTensor], tokens: int, links: int, by_cupy: bool = False) -> Forms:
    _, rows, cols = copies[0].shape
    x = random_matrix(tokens * QWEN.used, cols, F16).reshape(tokens, QWEN.used, cols)
    ids, weights = routings(tokens, links), random_matrix(tokens, QWEN.used, F16)
    terms, y = cupy.empty((tokens, QWEN.used, rows), "float16"), cupy.empty((tokens, rows), "float16")

    def unfused(link: int) -> None:
        ggufmm.matmul_id(x, copies[link % len(copies)], ids[link], out=terms)
        if by_cupy:
            cupy.multiply(terms, weights[..., None], out=terms).sum(1, out=y)
        else:
            _WEIGHTED_SUM((tokens,), (rows // 8,), (terms, weights, y, cupy.int32(QWEN.used)))

    return lambda link: ggufmm.matmul_id(x, copies[link % len(copies)], ids[link], out=y, weights=weights), unfused


def print_row(name: str, forms: Callable[..., Forms], copies: list[ggufmm.QuantizedTensor]) -> None:
    cells = []
    for tokens in TOKENS:
        links = chain_length(len(copies), tokens)
        fused, unfused = (Chain(call, links).median() for call in forms(copies, tokens, links))
        cells.append(f"{fused:.1f} / {unfused:.1f}")
    print("|", " | ".join([name, *cells]), "|")


def experts(rows: int, cols: int) -> list[ggufmm.QuantizedTensor]:
    return ExpertCase(random_weights(TYPE, (DISTINCT_EXPERTS, rows, cols)), QWEN).copies


if __name__ == "__main__":
    print("| fused / unfused, by tokens |", " | ".join(map(str, TOKENS)), "|\n|---|" + "--:|" * len(TOKENS))
    print_row("gated, 14336x4096", gating, QuantizedCase(random_weights(TYPE, (14336, 4096))).copies)
    print_row("gated, experts of 768x2048", gating, experts(768, 2048))
    print_row("weighted sum, experts of 2048x768", summing, experts(2048, 768))
    print_row("the same, against CuPy's multiply and sum", partial(summing, by_cupy=True), experts(2048, 768))
