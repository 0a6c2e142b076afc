"""Launches every Triton kernel in every configuration on small, awkward inputs, for compute-sanitizer to watch."""

import warnings
from functools import partial

import torch

from lightning_gtl.kernels import SparseOperator, cheb_conv, cheb_filter
from lightning_gtl.kernels.bench.ceilings import matmul_precision
from lightning_gtl.kernels.bench.contenders import contenders
from lightning_gtl.kernels.bench.correctness import pose
from lightning_gtl.kernels.bench.graphs import feeders, hub_graph, sensors
from lightning_gtl.kernels.bench.workloads import Workload

# Both strategies, hubs, part-filled blocks, either side the narrower, and several real signals.
WORKLOADS = [
    Workload("tiles", "complex", partial(feeders, 7), 4, 19, 37, with_baselines=False),
    Workload("rows", "complex", partial(hub_graph, 701), 4, 37, 19, with_baselines=False),
    Workload("tiles", "real", partial(sensors, 45), 3, 5, 7, signals=3, with_baselines=False),
    Workload("rows", "real", partial(sensors, 1031), 3, 7, 5, signals=3, with_baselines=False),
    Workload("filter", "complex", partial(feeders, 7), 4, 19, 19, with_baselines=False, depthwise=True),
]


def launch_all(device: torch.device) -> None:
    for workload in WORKLOADS:
        problem = pose(workload, device)
        (ours,) = contenders(problem, with_compiled=False)
        problem.check(ours.name, ours.prepare()())
        if not workload.is_layer:
            # Before "auto" trusts a strategy, it tries each of its configurations.
            function = cheb_filter if workload.depthwise else cheb_conv
            function(problem.x, SparseOperator.from_scipy(problem.operator).to(device), problem.weight)
        print(f"{workload.sweep}, {workload.name}, {torch.get_float32_matmul_precision()}: right", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("error", "cheb_conv|cheb_filter")
    # This turns tuning off, which would repeat each slowed launch many times.
    torch.use_deterministic_algorithms(True, warn_only=True)
    for precision in ("highest", "high"):
        with matmul_precision(precision):
            launch_all(torch.device("cuda"))
    torch.cuda.synchronize()
