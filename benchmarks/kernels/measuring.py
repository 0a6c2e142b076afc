"""Clocks, memory gauges and the machine's own limits."""

import ctypes
import math
import re
import time
from collections.abc import Callable
from pathlib import Path

import torch

Run = Callable[[], object]
BURST_SECONDS = 0.05


def time_in_turns(runs: dict[str, Run], device: torch.device, rounds: int) -> dict[str, list[float]]:
    """Seconds per call. The runs take turns, so that a change in the machine's speed falls on all of them."""
    for run in runs.values():
        run()
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            burst = 0.0
            while burst < BURST_SECONDS:
                seconds[name].append(_clock(run, device))
                burst += seconds[name][-1]
    return seconds


def peak_bytes(run: Run, device: torch.device) -> float:
    """The most memory that one call adds. On a CPU it is resident memory, which only Linux with glibc can give."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call would reuse freed memory unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return math.nan
    before = _status_bytes("VmRSS")
    run()
    return _status_bytes("VmHWM") - before


def matrix_product(device: torch.device) -> tuple[Run, int]:
    """A large square complex product, which is as fast as torch multiplies, and its FLOPs."""
    size = 4096 if device.type == "cuda" else 768
    left, right, out = torch.randn(3, size, size, dtype=torch.complex64, device=device)
    return lambda: torch.mm(left, right, out=out), 8 * size**3


def bytes_per_second(device: torch.device) -> float:
    """Bytes read plus bytes written, in a copy far larger than the caches."""
    source, target = torch.ones(2, 2**26, device=device)
    return 2 * source.nbytes / min(time_in_turns({"copy": lambda: target.copy_(source)}, device, 5)["copy"])


def _clock(run: Run, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    run()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0])
