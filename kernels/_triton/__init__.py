"""The Triton back end.

With g the output's gradient behind the ReLU, `U_k = T_k(L^H) g`, and Clenshaw's `b_k = x W_k + 2 L b_{k+1} - b_{k+2}`:

| Kernel | Computes | Launches in tiles | Otherwise |
|---|---|--:|--:|
| `clenshaw_kernel` | The forward pass: gather, channel product, bias and ReLU | 1 | K |
| `adjoint_kernel` | The ReLU's gate, and all U_k | 1 | K |
| `products_kernel` | `U W^H` for x; for each slot of rows, `x^T U` and U_0's sum | 1 | 1 |
| `fold_kernel` | The sum over slots, and complex gradients from their real blocks | 1 | 1 |
| `hub_kernel` | The partial sums of hubs, if there are any | 0 | 2 (K - 1) |

If the operator's values need a gradient, both recurrences run once more, and `values_kernel` gives entry (i, j) the sum
over k and signals of `s_k U_k[i] . conj(b_{k+1}[j])`, with s_0 = 1 and otherwise 2.

- **Tiles.** Where no graph has over 128 nodes, consecutive graphs are packed into tiles of up to 128 rows. A program
  owns a tile and a block of columns, and runs all orders with a barrier between them. Several signals on a small
  operator share a tile; with more than one signal, an operator of up to 256 nodes is one tile.
- **Terms go through the cache.** A program writes a term and gathers it back with 16-byte loads. `tl.gather` compiles
  to warp shuffles, whose cost for each number grows with the tile's height. A dense tile of L would carry a NaN from
  one graph into the others. The forward pass holds two terms of the output's size, and the backward pass K.
- **Complex numbers** are interleaved real ones, so a channel product is one real `tl.dot`. A weight a + bi is expanded
  to a real 2 by 2 block in registers.
- **Half precision.** Outside autocast, real signals and their gradients are read and written as they are.
- **Pipelines.** The loops over dense blocks and over entries copy to shared memory asynchronously, steps ahead. For the
  entries the tuner can also choose plain loads, which use L1 and need no barrier.
- **Hubs.** Outside tiles, a row of more than 64 entries is cut into at most 64 pieces, so no program that owns rows
  takes more than 64 steps over entries and 64 over pieces. That short loop over pieces is not pipelined.
- **Launching.** No kernel is specialised on run-time values, so a configuration and a dtype make one binary. On NVIDIA
  cards the host keeps it and launches it directly. Offsets are 64-bit.
- **Tuning.** Each kernel is timed in its configurations when a shape is first seen, with node counts by powers of two.
  The widest blocks have the lowest occupancy, but read their operands the fewest times. During a graph capture nothing
  is timed, and a new shape gets the first configuration that suits its width.

The tests need no GPU. In Triton's interpreter, which hides TF32 rounding and races, they check every configuration
against float64, with NaN-filled buffers between guard bands, and offsets past 2^31. They compile every configuration
for sm_90, and each kernel's first for sm_80 and gfx942, and check pipelining, spills, shared memory and matrix
instructions. `python -m tests.kernels.compile_report sm_90` prints registers and occupancy. The interpreter of triton
3.6 needs numpy below 2.4.
"""
