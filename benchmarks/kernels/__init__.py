"""Times ``cheb_conv`` beside message passing and torch CSR: ``python -m benchmarks.kernels --help``."""
