"""Everything that needs a GPU, in one report: ``make gpu-check``. See docs/benchmark.md."""
