"""Shards have exactly the values of their part of the whole."""

import numpy as np
import pytest

import ggufmm
from ggufmm.synthetic import random_weights
from tests.support import every_type


@every_type
@pytest.mark.parametrize(("axis", "number"), [("rows", -2), ("cols", -1)])
def test_shards_make_up_the_whole(name, axis, number):
    w = ggufmm.from_bytes(random_weights(name, (2, 12, 768)).to_bytes(), name, (2, 12, 768), [2, 3])
    shards = [ggufmm.dequantize(ggufmm.shard(w, axis, index, 2)) for index in range(2)]
    np.testing.assert_array_equal(np.concatenate(shards, number), ggufmm.dequantize(w))


def test_shards_are_as_even_as_their_multiple_allows():
    w = random_weights("Q4_0", (320, 32))
    assert [ggufmm.shard(w, "rows", index, 2).shape[0] for index in range(2)] == [160, 160]
    assert [ggufmm.shard(w, "rows", index, 2, multiple_of=64).shape[0] for index in range(2)] == [128, 192]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cols", 0, 3), "512 cols of IQ4_KS_R4 cannot make 3 shards in multiples of 256"),
        (("rows", 0, 2, 3), "8 rows of IQ4_KS_R4 cannot make 2 shards in multiples of 12"),
        (("rows", 2, 2), "no shard 2 of 2"),
        ((0, 0, 2), "by 'rows' or by 'cols'"),
    ],
)
def test_impossible_shards(arguments, message):
    with pytest.raises(ggufmm.InputError, match=message):
        ggufmm.shard(random_weights("IQ4_KS_R4", (8, 512)), *arguments)
