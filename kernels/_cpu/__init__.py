"""The CPU back end: each pass is one call of code that numba compiles.

- **Cache blocking.** Small graphs and signals go from input to output a few at a time. A large graph is swept once an
  order, with prefetching. Its last term exists only 60 rows at a time, and its first borrows the output's memory. The
  other sweeps wait for memory, which is why a large graph falls short of the matrix-product rate: each term of C
  channels that does not fit the cache moves up to `8 C (E + 2 N) + 12 E` bytes.
- **The narrower side.** The recurrence runs on the input's channels or, in Clenshaw's form, on the output's.
- **Vectorised gathers.** A row's sum stays in SIMD registers while the loop walks its entries.
- **Three real products for a complex one.** The rounding error is relative to a result's magnitude, not to its real
  and imaginary parts separately.
- **Products in registers.** On AVX2 and AVX-512, a layer of up to 2^15 weights uses a kernel that packs nothing, and
  prefetches the next rows while it multiplies. Other layers and processors use torch's own BLAS.
- **The depthwise filter** takes up to 32 complex channels of one graph through all orders, and keeps two terms.
- **Threads** are torch's OpenMP team, so `torch.set_num_threads` governs them. Each has its own rows. Where torch
  exports no GNU OpenMP entry point, only BLAS is threaded.
- **Buffers** of 4 MB or more come from numpy, which asks Linux for huge pages; torch's memory profiler does not see
  them. A thread that calls the op keeps 4 MB of scratch space.
"""

from lightning_gtl.kernels._cpu.passes import backward, forward
from lightning_gtl.kernels._cpu.values import values_gradient

__all__ = ["backward", "forward", "values_gradient"]

takes_any_rank = takes_transposed = True
