"""The CPU back end: each pass is one call of code that numba compiles."""

from lightning_gtl.kernels._cpu.passes import backward, forward

__all__ = ["backward", "forward"]

takes_any_rank = True
