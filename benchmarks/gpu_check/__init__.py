"""Everything that needs a GPU, in one report: ``make gpu-check``.

It installs nothing, and needs torch, SciPy, lazy-loader and jaxtyping. A part that lacks anything else is skipped by
name. The exit code is 0 only if a part passed and none failed.

| Part | Passes if |
|---|---|
| kernel tests | `tests/kernels` passes on the card, with graph capture, bit-for-bit repeats and over 2^31 numbers |
| racecheck, memcheck | compute-sanitizer finds nothing in any configuration, with torch's caching allocator off |
| fit | A certified fit with expansion, under `ddp` over NCCL, matches one CPU process on the reference back end |
| answers | `gtl bench --check` passes |
| benchmark | It runs in float32, in TF32 and beside `torch.compile`, and our kernels replay from a CUDA graph |

The parts that time nothing run side by side until 280 s, and fill the compilers' caches. The benchmarks then run alone,
until 460 s. A part that reaches its deadline fails. The deadlines are estimates for 16 cores and cold caches; with
fewer, run it twice or use `--only`.

The fits take the same global batches, without injected noise. In float32 the RMSE, the mean bound and W_x must lie
within 2% of the CPU's, and the vector by which training moved the weights within 10%. In bf16 the limits are 10% and
50%. The report's aims, of 5 times PyG, 3 times cached cuSPARSE and half the roofline on 100,000 nodes, are for an H100
and do not change the exit code.
"""
