"""What ``gtl bench`` runs: the kernels beside their baselines, checked and then timed. See docs/benchmark.md."""
