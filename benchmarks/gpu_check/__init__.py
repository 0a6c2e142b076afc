"""Everything that needs a GPU, in one report: ``make gpu-check``.

It installs nothing, and needs torch, SciPy, lazy-loader and jaxtyping. A part that lacks anything else is skipped by
name. The exit code is 0 only if a part passed and none failed. **It has never run on a GPU.**

For a machine without a network, `python -m benchmarks.gpu_check.wheels LIST` prints the wheels to carry there, for
`pip download --no-deps`. LIST is that machine's `pip list`. It warns of versions there that those wheels exclude:
pandapower 3.5, for one, wants numpy below 2.5.

| Part | Passes if |
|---|---|
| kernel tests | `tests/kernels` passes on the card, with graph capture, bit-for-bit repeats and over 2^31 numbers |
| racecheck, memcheck | compute-sanitizer finds nothing in any configuration, with torch's caching allocator off |
| fit | Under `ddp` over NCCL, it matches the CPU's: GAUGE's, and four certified ones with expansion |
| fit, cluster | The config `cluster` compiles whole, replays, lowers its loss in 49 steps, and is certified |
| capture | Its two passes, narrowed and captured on one batch, give the CPU's gradients on others, within 0.1% |
| load | It has 10 million parameters and 1 GFLOP for each operator, and this host's workers feed 100 TFLOP/s |
| training step | The cluster's fit runs alone. Its last 16 steps give the share of the peak |
| answers | `gtl bench --check` passes |
| benchmark | It runs in float32, in TF32 and beside `torch.compile`, and our kernels replay from a CUDA graph |

The parts that time nothing run side by side until 250 s, and fill the compilers' caches. The timings then run alone,
until 465 s. A part that reaches its deadline fails. The deadlines are estimates for 16 cores and cold caches; with
fewer, run it twice or use `--only`.

The fits take the same global batches, without injected noise. In float32 the RMSE, the mean bound and W_x must lie
within 2% of the CPU's, and the vector by which training moved the weights within 10%. In bf16 the limits are 10% and
50%.

The report's aims are for an H100, and do not change the exit code. Each is "not measured" until it has run on one.

| Of | Aim |
|---|---|
| `cheb_conv` and `ChebConv` on 100,000 nodes | 5 times PyG, 3 times cached cuSPARSE, and half the roofline |
| `cheb_filter` | 10 times cached cuSPARSE on batches of meshes, and twice on one graph of 100,000 nodes |
| A training step of `cluster` | 30% of the dense bfloat16 peak |
"""
