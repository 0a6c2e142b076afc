"""Picks a pass's block sizes by timing them.

``triton.autotune`` would rerun single launches, which here update their buffers in place, and it fails under the
interpreter. A whole pass can be repeated safely.
"""

from collections.abc import Callable, Hashable
from functools import partial

import torch
from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

from lightning_gtl.kernels._triton.launching import Tuning

_fastest: dict[Hashable, Tuning] = {}


def precision(device: torch.device) -> str:
    """TF32 exactly where torch's own float32 products would use it."""
    if torch.backends.cuda.matmul.fp32_precision != "tf32":
        return "ieee"
    on_amd = device.type == "cuda" and torch.version.hip is not None
    return "ieee" if on_amd and "gfx942" not in torch.cuda.get_device_properties(device).gcnArchName else "tf32"


def choose(
    run: Callable[[Tuning], object], candidates: tuple[Tuning, ...], device: torch.device, shape: Hashable
) -> Tuning:
    """The fastest for this ``shape``. Block sizes set the order of sums, so a deterministic run takes the first."""
    if torch.are_deterministic_algorithms_enabled():
        return candidates[0]
    key = (candidates, device, shape)
    if key not in _fastest and can_time(device):
        _fastest[key] = min(candidates, key=partial(_milliseconds, run))
    return _fastest.get(key, candidates[0])


def can_time(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.cuda.is_current_stream_capturing()


def _milliseconds(run: Callable[[Tuning], object], candidate: Tuning) -> float:
    try:
        return do_bench(partial(run, candidate), warmup=2, rep=10, return_mode="median")
    except OutOfResources:  # a card with less shared memory than those that the sizes were chosen for
        return float("inf")
