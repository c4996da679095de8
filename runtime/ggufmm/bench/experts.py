"""Timing `matmul_id` on one shape, and checking what was timed."""

from typing import NamedTuple

import cupy
import numpy as np

from ggufmm.arrays import cupy_library
from ggufmm.bench.cases import Sample, Timing, poisoned, random_matrix
from ggufmm.bench.timing import Chain, chain_length, copies_of
from ggufmm.dispatch import choose
from ggufmm.dtypes import Dtype
from ggufmm.experts import matmul_id
from ggufmm.families.base import Variant
from ggufmm.families.task import Routes, Task
from ggufmm.layout import padded_cols
from ggufmm.synthetic import random_ids
from ggufmm.tensor import QuantizedTensor, from_bytes

DISTINCT_EXPERTS = 3
"""A stack repeats this many, as making all of them on the host would take longer than timing them."""


class Mixture(NamedTuple):
    experts: int
    used: int
    skew: float = 0

    def ids(self, tokens: int, link: int) -> np.ndarray:
        return random_ids(tokens, *self, seed=link)

    def copies(self, w: QuantizedTensor) -> int:
        return copies_of(w.nbytes // w.shape[0] * self.used)


class ExpertCase:
    """Copies on the GPU of a stack that repeats the experts of a host tensor."""

    def __init__(self, w: QuantizedTensor, mixture: Mixture) -> None:
        self.type, (distinct, self.rows, self.cols), self.mixture = w.type, w.shape, mixture
        matrices = w.to_bytes().reshape(distinct, -1)
        raw = cupy_library().upload(matrices)[np.arange(mixture.experts) % distinct]
        shape = (mixture.experts, self.rows, self.cols)
        self.copies = [from_bytes(raw, w.type, shape) for _ in range(mixture.copies(w))]
        self._samples = [Sample(from_bytes(matrix, w.type, shape[1:])) for matrix in matrices]

    def time(self, tokens: int, dtype: Dtype, kernel: str | Variant | None = None, interrupted: bool = False) -> Timing:
        library, routes = cupy_library(), Routes(self.mixture.experts, self.mixture.used)
        task = Task(self.type, self.rows, padded_cols(self.cols), tokens, dtype, routes=routes)
        variant = choose(task, library.gpu(library.current_device()).profile, kernel).variant
        x, (y, after_each) = (
            random_matrix(tokens, self.cols, dtype),
            poisoned(task.slots, self.rows, dtype, interrupted),
        )
        length = chain_length(len(self.copies), tokens)
        ids = [cupy.asarray(self.mixture.ids(tokens, link)) for link in range(length)]

        def call(link: int) -> None:
            out = y.reshape(tokens, routes.used, self.rows)
            matmul_id(x, self.copies[link % len(self.copies)], ids[link], out=out, kernel=variant)
            after_each()

        chain = Chain(call, length)
        kinds = ids[-1].get().ravel() % len(self._samples)
        errors = [
            sample.error(variant, x, y, slots // routes.used, slots)
            for kind, sample in enumerate(self._samples)
            if (slots := np.flatnonzero(kinds == kind)).size
        ]
        return Timing(variant.family, chain.median(), max(errors))
