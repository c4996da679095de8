"""Ragged shapes for compute-sanitizer, in buffers of exactly their size: `./run sanitize`."""

import argparse
from itertools import product

import cupy
import numpy as np

import ggufmm
from ggufmm.arrays import cupy_library
from ggufmm.dtypes import F16
from ggufmm.families import FAMILIES
from ggufmm.families.task import Task
from ggufmm.synthetic import random_ids, random_weights
from tests.kernels import test_experts
from tests.kernels.test_int8_scaling import WIDE
from tests.kernels.test_shapes import DIVISIONS, RAGGED
from tests.support import ROUTED, Device, activations


def run_families(gpu, skipped, name, rows, cols, tokens, dtype):
    w = random_weights(name, (rows, cols))
    prepared = gpu.put(w)
    np.testing.assert_array_equal(prepared.to_bytes(), w.to_bytes())
    np.testing.assert_array_equal(gpu.get(ggufmm.dequantize(prepared)), ggufmm.dequantize(w))
    families = [
        f
        for f, family in FAMILIES.items()
        if f not in skipped and not family.obstacle(Task(w.type, rows, cols, tokens, F16), gpu.profile)
    ]
    for family in families:
        gpu.check(activations((tokens, cols), dtype), w, family, bias=activations(rows, dtype) / 100)
    return len(families)


def run_experts(gpu, skipped):
    """Both ways to sort, with padding, and both fusions."""
    up, down = test_experts.gated_weights("Q4_0", (5, 37, 288)), random_weights("Q4_0", (5, 37, 288))
    cases = []
    for family, tokens in product(set(ROUTED) - set(skipped), (3, 70)):
        ids = random_ids(tokens, 7, 3, skew=1) - 1
        cases.append((activations((tokens, 288), "float16"), up, ids, family, activations((5, 37, 2))))
        cases.append((activations((tokens, 3, 288)), down, ids, family, None, activations(ids.shape)))
    for family, (rows, cols, tokens) in product(set(ROUTED) - set(skipped), RAGGED[::2]):
        w, ids = random_weights("Q4_0", (3, rows, cols)), random_ids(tokens + 64 // rows, 3, 2)
        cases.append((activations((len(ids), cols), "float16"), w, ids, family, None, activations(ids.shape)))
    for variant in test_experts.DIVISIONS:
        cases.append((activations((280, 288), "bfloat16"), down, random_ids(280, 5, 1, skew=2), variant))
    for case in cases:
        test_experts.check(gpu, *case)
    return len(cases)


def main(names, skipped):
    cupy.cuda.set_allocator(None)
    gpu = Device(cupy_library())
    count = sum(run_families(gpu, skipped, "Q4_0", *shape, "float16") for shape in RAGGED)
    for name in names:
        found = ggufmm.TYPES[name]
        count += run_families(
            gpu, skipped, name, 16 + 3 * found.pack_rows, 512 + max(32, found.block_size), 11, "float32"
        )
    divisions = [*(("Q8_0", variant) for variant in DIVISIONS if variant.family not in skipped), ("Q4_1", WIDE)]
    for name, variant in divisions:
        gpu.check(activations((83, 1184), "bfloat16"), random_weights(name, (150, 1184)), variant)
    print(f"{count + len(divisions) + run_experts(gpu, skipped)} matmuls checked")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(ggufmm.TYPES))
    parser.add_argument("--skip", nargs="*", default=[], choices=FAMILIES)
    options = parser.parse_args()
    main(options.types, options.skip)
