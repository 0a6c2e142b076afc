"""The Triton back end. docs/triton.md describes its kernels."""
