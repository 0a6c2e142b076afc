"""One snapshot of a large sensor network on one thread, beside harmonic interpolation by a sparse direct solve."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

import lightning_gtl as gtl
from benchmarks.scenes import show, show_machine

NEIGHBOURS, READ_SHARE, WAVES = 8, 0.2, 60


def cloud(nodes: int) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """Stations at the same density whatever their number, in a field of waves: the graph, positions and truth."""
    rng = np.random.default_rng(0)
    positions = rng.random((nodes, 2)) * nodes**0.5
    nearest = KDTree(positions).query(positions, NEIGHBOURS + 1)[1][:, 1:]
    joined = sp.csr_array((np.ones(nearest.size), (np.arange(nodes).repeat(NEIGHBOURS), nearest.ravel())), (nodes,) * 2)
    waves = np.sin(positions @ rng.normal(0, 0.2, (2, WAVES)) + rng.uniform(0, 7, WAVES)).sum(1) / (WAVES / 2) ** 0.5
    return joined.maximum(joined.T), positions, waves + 0.1 * rng.standard_normal(nodes)


def harmonic(graph: sp.csr_array, readings: np.ndarray) -> np.ndarray:
    unread, values = np.isnan(readings), np.nan_to_num(readings)
    rows = sp.csr_array(laplacian(graph) + 1e-6 * sp.eye_array(len(values)))[unread]
    values[unread] = spsolve(rows[:, unread].tocsc(), -rows @ values)
    return values


def measured(nodes: int, repeats: int) -> list[dict]:
    torch.set_num_threads(1)
    (graph, positions, truth), predictor, rows = cloud(nodes), gtl.Predictor.load(), []
    readings = np.where(np.random.default_rng(1).random(nodes) < READ_SHARE, truth, np.nan)
    methods: dict[str, Callable[[], np.ndarray]] = {
        "bundled model": lambda: predictor.predict(graph, readings[None]).values[0],
        "with positions": lambda: predictor.predict(graph, readings[None], positions=positions).values[0],
        "harmonic": lambda: harmonic(graph, readings),
    }
    for name, method in methods.items():
        seconds = []
        for _ in range(repeats):
            start, values = time.perf_counter(), method()
            seconds.append(time.perf_counter() - start)
        error = np.sqrt(np.mean((values - truth)[np.isnan(readings)] ** 2))
        rows.append(
            {"nodes": nodes, "method": name, "first s": seconds[0], "median s": np.median(seconds), "RMSE": error}
        )
    return [row | {"process's peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 30_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    show_machine()
    # A process for each size, so that its peak memory is its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.starmap(measured, [(nodes, options.repeats) for nodes in options.nodes], chunksize=1)
    show(f"One snapshot, with {READ_SHARE:.0%} of the nodes read:", [row for rows in sizes for row in rows])


if __name__ == "__main__":
    main()
