"""What the benchmarks on simulated fields share: their graphs, sensors, fits and errors."""

import argparse
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer, seed_everything

import lightning_gtl as gtl
from benchmarks.scenes import show_machine
from benchmarks.simulations import Estimate
from benchmarks.study import Steps, quieten
from lightning_gtl.data.cache import SimulatedSet, cache_root
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.domains.field.simulators import FAMILIES, Family, draw_geometry, solve
from lightning_gtl.training.simulated import SIMULATORS

NODES, SNAPSHOTS, TRAINING_GRAPHS, TEST_GRAPHS = 500, 12, 400, 60
RATE, NOISE = 0.04, 0.01
METERS = gtl.Meters((0.03, 0.055), (NOISE,))
_SETS = ("train", "test", "crowded", "crowded candidates")


def started(description: str | None, seconds: float, families: tuple[Family, ...] = FAMILIES) -> tuple[Any, Steps]:
    """The command line's options, and the folder of finished steps."""
    parser = argparse.ArgumentParser(description=description, epilog="Run it again to resume it.")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=families)
    parser.add_argument("--seconds", type=float, default=seconds, help="for each fit, on one thread")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs/simulated-fields"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    quieten()
    show_machine()
    return options, Steps(options.out)


def _simulated(family: Family, name: str, causes: bool, index: int) -> gtl.Graph:
    rng = np.random.default_rng([7, _SETS.index(name), index])
    graph = solve(draw_geometry(family, NODES, rng, rare="crowded" in name), SNAPSHOTS, rng, causes)
    graph.name = f"{name}-{index}"
    return graph


def graphs(family: Family, name: str, count: int, causes: bool = False) -> list[gtl.Graph]:
    """Of one of the sets, which share no graph."""
    config = {"kind": "fields", "family": family, "set": name, "causes": causes, "simulators": SIMULATORS}
    return SimulatedSet(cache_root(None), dict(config), partial(_simulated, family, name, causes)).graphs(count)


def read(graph: gtl.Graph, seed: int, sensors: int | None = None) -> np.ndarray:
    """The same sensors in all snapshots."""
    rng = np.random.default_rng(seed)
    nodes = rng.permutation(graph.nodes)[: sensors or round(RATE * graph.nodes)]
    readings = np.full_like(graph.signal, np.nan)
    readings[:, nodes] = graph.signal[:, nodes] + NOISE * rng.standard_normal(readings[:, nodes].shape)
    return readings


def rmse(estimate: np.ndarray, graph: gtl.Graph, readings: np.ndarray) -> float:
    """At the unread nodes, of the error's length over the channels."""
    return float(np.sqrt(np.square(estimate - graph.target).sum(-1)[np.isnan(readings).all(-1)].mean()))


def mean_rmse(estimate: Estimate, tested: list[gtl.Graph]) -> float:
    trials = [(graph, read(graph, seed)) for seed, graph in enumerate(tested)]
    return float(np.mean([rmse(estimate(graph, readings), graph, readings) for graph, readings in trials]))


def fit(
    module: gtl.DualPathModule, data: gtl.GraphDataModule, seconds: float | None, seed: int, **options: Any
) -> Trainer:
    """Without ``callbacks`` it is never validated."""
    seed_everything(seed, verbose=False)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    options = quiet | ({} if "callbacks" in options else {"limit_val_batches": 0}) | options
    trainer = Trainer(max_time=timedelta(seconds=seconds) if seconds else None, accelerator="cpu", **options)
    trainer.fit(module, datamodule=data)
    return trainer


def estimate_of(module: gtl.DualPathModule) -> Estimate:
    predictor = gtl.Predictor(Model(module.network.eval(), None))
    return lambda graph, readings: predictor.predict(graph, readings).values
