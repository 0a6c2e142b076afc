"""One snapshot on finer meshes of the same shapes, for the models of ``accuracy``: time, memory, and error."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.simulations.accuracy import model_path
from benchmarks.simulations.classical import fit_kriging
from benchmarks.study import Rows
from lightning_gtl.domains.field.simulators import Family, draw_geometry, solve

_SIZES, _SHAPES, _SNAPSHOTS, _FEW_SENSORS = (10_000, 100_000), 2, 3, 20


def _predicted(path: Path, graph: gtl.Graph, readings: np.ndarray) -> tuple[np.ndarray, float, float]:
    """In a process of its own: the estimates, the median seconds from the operator on, and the peak memory in GB."""
    torch.set_num_threads(1)
    predictor, found, seconds = gtl.Predictor.load(path), [], []
    for each in readings:
        start = time.perf_counter()
        found.append(predictor.predict(graph, each[None]).values[0])
        seconds.append(time.perf_counter() - start)
    return np.stack(found), float(np.median(seconds)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _measured(family: Family, nodes: int, path: Path) -> Rows:
    kriging = fit_kriging(protocol.graphs(family, "train", protocol.TRAINING_GRAPHS), protocol.METERS, 10, 0)
    rows = []
    for shape in range(_SHAPES):
        geometry = draw_geometry(family, nodes, np.random.default_rng([8, shape]))
        graph = solve(geometry, _SNAPSHOTS, np.random.default_rng([9, shape]))
        for sensors in (_FEW_SENSORS, round(protocol.RATE * nodes)):
            readings = protocol.read(graph, shape, sensors)
            # A forked or spawned child would inherit this process's peak memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                values, seconds, memory = pool.submit(_predicted, path, graph, readings).result()
            errors = {"ours": values, "kriging": kriging(graph, readings)}
            found = {name: protocol.rmse(each, graph, readings) for name, each in errors.items()}
            rows.append({"family": family, "nodes": nodes, "sensors": sensors, "s": seconds, "GB": memory, **found})
    return rows


def main() -> None:
    (options, steps), rows = protocol.started(__doc__, seconds=0), []
    for family in options.families:
        for nodes in _SIZES:
            rows += steps.step(f"scale-{family}-{nodes}", _measured, family, nodes, model_path(options.out, family))
    table = pd.DataFrame(rows).groupby(["family", "nodes", "sensors"], sort=False).mean().reset_index()
    steps.table("scale", table, "One snapshot")


if __name__ == "__main__":
    main()
