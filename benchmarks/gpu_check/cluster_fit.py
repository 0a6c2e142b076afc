"""A short fit of the config "cluster" under ddp: compiled whole, and on CUDA replayed. Off CUDA it is narrowed."""

import argparse
import json
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.gpu_check import cluster
from lightning_gtl.cli.fit import run
from lightning_gtl.cli.runs import quietly
from lightning_gtl.training.watchdog import CHECK_EVERY

# The first two windows of the log hold the count of flops, the compiling and the capture.
_STEPS = 1 + 3 * CHECK_EVERY


def fit(device: str, ranks: int, result: Path, timed: bool) -> None:
    hardware = {"accelerator": device, "devices": ranks, "strategy": "ddp", "default_root_dir": result.with_suffix("")}
    # It starts its own ranks, also under SLURM.
    hardware["plugins+"] = "lightning.pytorch.plugins.environments.LightningEnvironment"
    settings = [f"--trainer.{name}={value}" for name, value in hardware.items()]
    if device != "cuda":
        settings += [*cluster.NARROW, "--data.snapshots_per_graph=1", "--data.evaluation_snapshots=2"]
    cli = cluster.configured(_STEPS, settings)
    with patch.object(torch, "compile", partial(torch.compile, fullgraph=True)):
        (cluster.fit_uncertified if timed else run)(cli)
    if not cli.trainer.is_global_zero:
        return
    curves = cli.model.step_log.curves
    speed, losses = curves.speed[-1], [row["step/loss"] for row in curves.steps]
    first, last = sum(losses[:CHECK_EVERY]) / CHECK_EVERY, sum(losses[-CHECK_EVERY:]) / CHECK_EVERY
    if not last < first:
        raise SystemExit(f"the loss did not fall: {first:.3g}, and then {last:.3g}")
    if timed:
        result.write_text(json.dumps(speed | {"device": torch.cuda.get_device_name() if device == "cuda" else "CPU"}))
    figures = [f"{name.removeprefix('speed/')} {value:.3g}" for name, value in speed.items() if timed and "/" in name]
    print(", ".join([f"loss from {first:.3g} to {last:.3g}", *figures]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("result", type=Path)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--timed", action="store_true", help="write the last steps' speed, and make no certificate")
    with quietly():
        fit(**vars(parser.parse_args()))
