"""The CPU back end: numba loops for the recurrence, torch's BLAS for the channel mixing."""

from lightning_gtl.kernels._cpu.passes import backward, forward

__all__ = ["backward", "forward"]
