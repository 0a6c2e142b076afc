"""The machine's own limits, measured: they make the roofline."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from statistics import median

import torch

from lightning_gtl.kernels.bench import measuring
from lightning_gtl.kernels.bench.measuring import Run


@cache
def matrix_product(device: torch.device, dtype: torch.dtype) -> tuple[Run, int]:
    """A large square product, which is as fast as torch multiplies, and its FLOPs."""
    size = 4096 if device.type == "cuda" else 768
    left, right, out = torch.randn(3, size, size, dtype=dtype).to(device)
    torch.mm(left, right, out=out)
    return lambda: torch.mm(left, right, out=out), (8 if dtype.is_complex else 2) * size**3


@cache
def bytes_per_second(device: torch.device) -> float:
    """Bytes read plus bytes written, in a copy far larger than the caches."""
    source, target = torch.ones(2, 2**28 if device.type == "cuda" else 2**26, device=device)
    return 2 * source.nbytes / min(_seconds(lambda: target.copy_(source), device))


def matrix_unit_rate(device: torch.device) -> float:
    """FLOP/s of a GPU's matrix units, where three TF32 products make one as exact as float32. torch uses no such."""
    if device.type != "cuda":
        return 0.0
    products = 3 if torch.get_float32_matmul_precision() == "highest" else 1
    return _tf32_rate(device) / products


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@cache
def _tf32_rate(device: torch.device) -> float:
    with matmul_precision("high"):
        product, flops = matrix_product(device, torch.float32)
        return flops / median(_seconds(product, device))


def _seconds(run: Run, device: torch.device) -> list[float]:
    run()
    clock = measuring.device_seconds if device.type == "cuda" else measuring.eager_clock(device)
    return measuring.time_in_turns({"run": run}, clock, 5)["run"]
