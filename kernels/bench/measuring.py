"""Clocks and memory gauges."""

import ctypes
import math
import re
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

Run = Callable[[], object]
Clock = Callable[[Run], float]
BURST_SECONDS = 0.05
_ROUNDS, _FEWEST_ROUNDS, _ENOUGH_SECONDS = 5, 3, 5.0
_FLUSHED_BYTES = 2**28


def time_in_turns(runs: Mapping[str, Run], clock: Clock, rounds: int | None) -> dict[str, list[float]]:
    """Seconds per call of warm runs. They take turns, so that a change in the machine's speed falls on all of them.

    Without ``rounds`` there are five, or as few as three if they are slow.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    began = time.perf_counter()
    for done in range(rounds or _ROUNDS):
        if not rounds and done >= _FEWEST_ROUNDS and time.perf_counter() - began > _ENOUGH_SECONDS:
            break
        for name, run in runs.items():
            burst_ends = time.perf_counter() + BURST_SECONDS
            seconds[name].append(clock(run))
            while time.perf_counter() < burst_ends:
                seconds[name].append(clock(run))
    return seconds


def eager_clock(device: torch.device) -> Clock:
    return _eager_cuda_seconds if device.type == "cuda" else _host_seconds


def device_seconds(run: Run) -> float:
    """The GPU is still emptying its cache when ``run`` is queued, so a single launch's latency is not counted."""
    _scratch().zero_()
    return _between_events(run)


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


def _host_seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _eager_cuda_seconds(run: Run) -> float:
    """From an idle GPU, so that the host's time between launches counts."""
    _scratch().zero_()
    torch.cuda.synchronize()
    return _between_events(run)


def _between_events(run: Run) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


@cache
def _scratch() -> Tensor:
    """Writing it pushes the last call's data out of the L2 cache."""
    return torch.empty(_FLUSHED_BYTES, dtype=torch.uint8, device="cuda")


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0])
