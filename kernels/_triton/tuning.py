"""Picks the precision of the products, and each kernel's block sizes by timing them.

``triton.autotune`` would rerun single launches, which here update their buffers in place, and it fails under the
interpreter. A kernel's whole sequence of launches can be repeated safely.
"""

from collections.abc import Callable, Hashable
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._triton.launching import Config


class Job(NamedTuple):
    """What a choice is kept for."""

    device: torch.device
    precision: str
    deterministic: bool
    kind: Hashable


chosen: dict[tuple[Config, int, Job], Config] = {}


def job_for(x: Tensor, layout: Layout, kind: Hashable) -> Job:
    """Sizes go by powers of two, so that batches of changing size are tuned once."""
    rows = x.numel() // x.shape[-1]
    degree = layout.matrix.values.shape[0] // x.shape[-2]
    kind = (x.dtype, rows.bit_length(), degree.bit_length(), kind)
    device = x.device
    return Job(device, precision(device), torch.are_deterministic_algorithms_enabled(), kind)


def precision(device: torch.device) -> str:
    """TF32 exactly where torch's own float32 products would use it. Otherwise float32's accuracy."""
    return _precisions(device)[torch.backends.cuda.matmul.fp32_precision == "tf32"]


@cache
def _precisions(device: torch.device) -> tuple[str, str]:
    if device.type != "cuda" or torch.version.hip is None:
        return "tf32x3", "tf32"
    # AMD's matrix units take float32 as it is.
    return "ieee", "tf32" if "gfx942" in torch.cuda.get_device_properties(device).gcnArchName else "ieee"


def in_precision(config: Config, precision: str) -> Config:
    return config._replace(precision=precision) if config.depth else config


def fitting(configs: tuple[Config, ...], width: int) -> list[Config]:
    """Those whose blocks ``width`` columns fill by over half, or else the narrowest."""
    return [config for config in configs if config.columns < 2 * width] or [min(configs, key=attrgetter("columns"))]


def choose(
    run: Callable[[Config], object], configs: tuple[Config, ...], width: int, job: Job, variant: int | None = None
) -> Config:
    """The ``variant``, or the fastest. Block sizes set the order of sums, so a deterministic run takes the first."""
    if variant is not None:
        return in_precision(configs[variant % len(configs)], job.precision)
    key = (configs[0], width, job)
    if known := chosen.get(key):
        return known
    choices = [in_precision(config, job.precision) for config in fitting(configs, width)]
    if capturing(job.device):
        return choices[0]
    timed = len(choices) > 1 and not job.deterministic and can_time(job.device)
    return chosen.setdefault(key, min(choices, key=partial(_milliseconds, run)) if timed else choices[0])


def can_time(device: torch.device) -> bool:
    return device.type == "cuda"


def capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is being recorded. Then nothing runs, and waiting for the device is an error."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _milliseconds(run: Callable[[Config], object], config: Config) -> float:
    try:
        return do_bench(partial(run, config), warmup=2, rep=10, return_mode="median")
    except OutOfResources:  # a card with less shared memory than those that the sizes were chosen for
        return float("inf")
