"""The Triton back end. It has never run on a GPU: every figure here comes from the compiler or from a count.

A graph of up to 1,024 nodes is *small*: one program can own it, so one launch runs all orders. A *large* graph goes in
steps, a launch for each order. A mixed batch takes both paths, each on its own rows.

**`cheb_filter`.** The backward pass is the forward recurrence on the adjoint, which also sums each term times conj(x).

| Kernel | Takes | Launches a pass | Terms in memory |
|---|---|--:|--:|
| `resident_kernel` | Small graphs | 1 | 0 |
| `step_kernel` | Large graphs | K, and K - 1 of `hub_kernel` if there are hubs | 2 |

- **On chip.** Small graphs are packed into tiles of 128, 256, 512 or 1,024 rows: the lowest that holds them all. A
  program keeps a tile's two terms and its sum in registers, 16 columns wide, or 8 at 1,024 rows. Backward on a complex
  operator, the two tallest tiles are half as wide. A flat `tl.gather` fetches neighbours through at most 32 KB of
  shared memory, 16 bytes at a time. Only the operator's entries and the weights are read at each order.
- **A tile is as slow as its longest row**, since it takes a step for every two of that row's entries.
- **The weight's gradient** has no atomic additions. Each tile writes K + 1 rows of partial sums, which torch adds up.
  The steps' partial sums are added up every 12 orders, so they do not grow with K.
- **Capture.** The tables are built with the operator, and a launch depends only on their shapes and on two constants:
  the tiles' height, and whether all graphs are small. If they are, or the shapes are fixed, the list of tiles is padded
  to a length that depends only on that height and N. So a captured filter also serves another operator with the same
  shapes and constants, copied in place.

**`cheb_conv`.** With g the output's gradient behind the ReLU, `U_k = T_k(L^H) g`, and Clenshaw's
`b_k = x W_k + 2 L b_{k+1} - b_{k+2}`:

| Kernel | Computes | Launches in tiles | In steps |
|---|---|--:|--:|
| `clenshaw_kernel` | The forward pass: gather, channel product, bias and ReLU | 1 | K |
| `adjoint_kernel` | The ReLU's gate, and all U_k | 1 | K |
| `products_kernel` | `U W^H` for x; for each slot of rows, `x^T U` and U_0's sum | 1 | 1 |
| `fold_kernel` | The sum over slots, and complex gradients from their real blocks | 1 | 1 |
| `hub_kernel` | The partial sums of hubs, if there are any | 0 | 2 (K - 1) |

If the operator's values need a gradient, both recurrences run once more, and `values_kernel` gives entry (i, j) the sum
over k and signals of `s_k U_k[i] . conj(b_{k+1}[j])`, with s_0 = 1 and otherwise 2. Those two run on the output's side,
also in a layer that widens.

- **Tiles.** Consecutive graphs are packed into tiles of up to 128 rows, and a taller small graph is a tile of its own.
  A program owns a tile and a block of columns, and runs all orders with a barrier between them. Several signals on a
  small operator share a tile. One signal on one graph of over 256 nodes goes in steps, which use more of the card.
- **The narrower side.** The table is for a layer that does not widen. One that does keeps the K terms of its input, and
  ends with one product: 2 launches. If it widens twofold, or x needs no gradient, the backward pass also recurs on that
  side, with Clenshaw's form for x: 5 launches and two copies of a weight.
- **Rows by degree.** A block takes as many steps as its longest row has entries, so each tile's rows are taken by
  falling degree, and a large graph's in windows of 8,192. That gains nothing in a tile that is one block.
- **Terms go through the cache.** A program writes a term and gathers it back with 16-byte loads, which leaves its
  registers and shared memory to the product. A dense tile of L would carry a NaN from one graph into the others. On the
  output's side the forward pass holds two terms, and the backward pass K.
- **TF32** instructions cut their operands off, so those of a single TF32 product are first rounded to the nearest.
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
- **The trial.** At first use on a device, "auto" compares every configuration with float64 on the CPU, on real and
  complex inputs. The filter and each half precision have their own trial; a half precision that fails is widened to
  single. A lack of memory is no verdict: that call takes the reference, and the next one tries again.
- **Counts.** `traffic.conv_traffic` and `traffic.filter_traffic` give a shape's launches and the bytes that its kernels
  ask of global memory. `traffic.working_lanes` gives the share of gathers that fetch an entry.

The tests need no GPU. In Triton's interpreter, which hides races, they check every configuration against float64, with
NaN-filled buffers between guard bands, and the layer's offsets past 2^31. They compile every configuration for sm_90,
and each kernel's first for sm_80 and gfx942, and check pipelining, spills, shared memory and matrix instructions.
`python -m tests.kernels.compile_report sm_90` prints registers and occupancy.

Triton 3.6 assembles with ptxas 12.8, which miscompiles some `wgmma` code. Under 3.6.0 that command gives 51 binaries,
none of which spills. A scan of the 21 that hold `wgmma` found no register touched while one is in flight, and no unset
descriptor. No test repeats that scan. The interpreter of triton 3.6 needs numpy below 2.4.
"""
