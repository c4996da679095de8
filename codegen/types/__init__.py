"""The built-in weight types. Every declaration in this package's modules is one."""

from codegen.declaration import Declaration
from codegen.types import ik_levels, k_quants, small_blocks

DECLARATIONS = [
    value
    for module in (small_blocks, k_quants, ik_levels)
    for value in vars(module).values()
    if isinstance(value, Declaration)
]
