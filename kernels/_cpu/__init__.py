"""The CPU back end: each pass is one call of code that numba compiles."""

from lightning_gtl.kernels._cpu.passes import backward, forward
from lightning_gtl.kernels._cpu.values import values_gradient

__all__ = ["backward", "forward", "values_gradient"]

takes_any_rank = True
