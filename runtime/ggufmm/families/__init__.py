"""The host's side of each kernel family: which variants exist, and how to launch them."""

from ggufmm.families.base import Variant
from ggufmm.families.blas import DequantBlas
from ggufmm.families.few import MmqFew
from ggufmm.families.mmq import MmqDp4a, MmqMma
from ggufmm.families.mmvq import Mmvq, MmvqInterleaved
from ggufmm.families.wgmma import MmqWgmma

_ALL: tuple[type[Variant], ...] = (Mmvq, MmvqInterleaved, MmqFew, MmqDp4a, MmqMma, MmqWgmma, DequantBlas)
FAMILIES = {family.family: family for family in _ALL}
