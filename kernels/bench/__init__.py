"""What ``gtl bench`` runs: the kernels beside their baselines, checked and then timed.

**Answers come first.** Each contender's output and three gradients are compared with SciPy in double precision, to 1e-4
of the largest value, or 1e-2 with TF32. Inputs to the ReLU within that distance of zero get no gradient, since they may
fall on either side. The random x and weights have rank 8, which makes that answer cheap and no contender faster. In the
training step, the losses of two steps must agree. The sweeps `batches` and `network` compare the first step's results
and gradients with ours. Our back end is demanded by name, never "auto".

**Contenders take turns** of 50 ms or one call, so that a change in the machine's speed falls on all of them. Operators
are built beforehand, except in `training` and `batches`. The layers are called with `edge_index`, as a model calls
them. A baseline that cannot run keeps its row, with the cause under `fault`.

| Baseline | What it is |
|---|---|
| torch CSR | `torch.mm` with a sparse CSR tensor, under autograd. All signals share one product |
| PyG | PyG's `ChebConv`, or for complex weights a `MessagePassing` layer. Without PyG, the same calls: PyG-style |
| compiled | `torch.compile` around the sparse products; or on message passing, in real arithmetic |
| cached CSR, cached cuSPARSE | Our algorithm in library calls, with a cached adjoint and a hand-written backward pass |
| dense | Cached dense T_k(L). Left out past 300 dense numbers for each entry or 2^26 in all; 3,000 or 2^29 on a GPU |

**On a GPU** each call is timed between CUDA events, after the L2 cache is overwritten. The eager time starts on an idle
card, and so includes the host's work. Each pass that does not wait for the host is then captured in a CUDA graph,
checked again, and timed in the `replay_` columns.

**The roofline** is the longer of two times: the FLOPs at the measured rate of a large square `torch.mm`, and the least
bytes at the measured rate of a copy. On a GPU in float32, the rate is at least a third of the TF32 product's. Every
contender is credited with the same counts, for N nodes, E entries, B signals, and I and O channels:

| Count | `cheb_conv`, complex64 | `ChebConv`, float32 |
|---|---|---|
| FLOPs in the three channel products | 24 N K I O | 6 B N K I O |
| FLOPs in the two recurrences | 16 (K - 1) E min(I, O) | 4 B (K - 1) E min(I, O) |
| Least bytes | 24 (N (I + O) + K I O) + 24 E + 16 N | 4 B N (3 I + 2 O) + 12 K I O + 16 E + 16 N |

`cheb_filter` on C channels is credited with 24 N K C + 16 (K - 1) E C FLOPs, and 8 C (5 N + 3 K) + 24 E + 16 N bytes.
A share above 100% means that torch's product is below the machine's peak. Beside `least_mb`, `cpu_moved_mb` and
`triton_moved_mb` are what our two designs move. Each back end counts its own, on the host.

**Peak memory** is what one call adds to the resident set, or on a GPU to torch's allocator.

**The graphs.** Feeders are random trees of 28 to 38 nodes. Sparse graphs are a random tree plus random chords, of mean
degree 2.5, so neighbours lie far apart in memory. These operators are complex and have a diagonal. The `layer` sweep
joins random points in a square to their 8 nearest. Of a user's file only the graph is read: an edge list as undirected
and unweighted, and negative or complex weights by their magnitude. The training step builds the batch's operator, then
runs three layers (14, 64, 64, 64 channels), pooling, an MLP, the backward pass and AdamW.

Meshes are triangulations of random points. Their operator, and the power-law graph's, is the normalised adjacency with
random Hermitian phases. `--meshes` takes the small ones from a file: its connected components, or from an .npz file
with `nodes` and `edges`, which count each graph's, and an `edge_index` that numbers each graph's nodes from 0.
"""
