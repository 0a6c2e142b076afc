"""The speed of sensor networks on one thread: what gaps cost, a live snapshot, and one snapshot of a large network.

The first two are in the process's CPU time. The last is beside harmonic interpolation by a sparse direct solve.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

import lightning_gtl as gtl
from benchmarks.scenes import show, show_machine

NEIGHBOURS, READ_SHARE, WAVES = 8, 0.2, 60
# Nodes, the share of them with a sensor, and snapshots. At 400 sensors a single tile is at its largest.
GAPPY_NETWORKS = ((30, 0.7, 1536), (400, 1.0, 48), (2000, 0.5, 24), (5000, 0.2, 16))
RANDOM_GAPS, SHORT_HISTORY = (0.05, 0.45, 0.8), 120
LIVE_NODES, LIVE_HISTORY, LIVE_CALLS, LIVE_SILENT = 2000, 500, 15, 0.05
PARTS = ("gaps", "live", "large")


def cloud(nodes: int) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """Stations at the same density whatever their number, in a field of waves: the graph, positions and truth."""
    rng = np.random.default_rng(0)
    positions = rng.random((nodes, 2)) * nodes**0.5
    nearest = KDTree(positions).query(positions, NEIGHBOURS + 1)[1][:, 1:]
    joined = sp.csr_array((np.ones(nearest.size), (np.arange(nodes).repeat(NEIGHBOURS), nearest.ravel())), (nodes,) * 2)
    waves = np.sin(positions @ rng.normal(0, 0.2, (2, WAVES)) + rng.uniform(0, 7, WAVES)).sum(1) / (WAVES / 2) ** 0.5
    return joined.maximum(joined.T), positions, waves + 0.1 * rng.standard_normal(nodes)


def series(
    nodes: int, share: float, snapshots: int, past: int
) -> tuple[sp.csr_array, np.ndarray, np.ndarray, np.ndarray]:
    """Moving waves on a ``cloud``: the graph, the positions, the readings and a history."""
    (graph, positions, _), rng = cloud(nodes), np.random.default_rng(0)
    phases = positions @ rng.normal(0, 0.3, (2, WAVES)) + rng.uniform(0, 7, WAVES)
    turns = np.arange(past + snapshots)[:, None] / rng.uniform(4, 40, WAVES)
    values = (np.exp(1j * turns) @ np.exp(1j * phases.T)).imag / (WAVES / 2) ** 0.5
    values += 0.15 * rng.standard_normal(values.shape)
    return graph, positions, np.where(rng.random(nodes) < share, values[past:], np.nan), values[:past]


def cpu_seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def gap_ratios(predictor: gtl.Predictor) -> Iterator[dict]:
    for nodes, share, snapshots in GAPPY_NETWORKS:
        graph, positions, readings, history = series(nodes, share, snapshots, SHORT_HISTORY)
        times, draws = np.arange(snapshots)[:, None], np.random.default_rng(1).random(readings.shape)
        gaps = {"empty row": times == snapshots // 2, "outage": times >= snapshots // 4}
        gaps |= {f"{each:.0%}": draws < each for each in RANDOM_GAPS}
        for past in (None, history):
            seconds = partial(cpu_seconds, partial(predictor.predict, graph, history=past, positions=positions))
            whole = min(seconds(readings) for _ in range(2))
            row = {"nodes": nodes, "snapshots": snapshots, "history": past is not None, "no gaps, s": whole}
            yield row | {name: seconds(np.where(each, np.nan, readings)) / whole for name, each in gaps.items()}


def live_snapshots(predictor: gtl.Predictor) -> Iterator[dict]:
    graph, positions, readings, history = series(LIVE_NODES, 0.5, 1 + LIVE_CALLS, LIVE_HISTORY)
    thinned = np.where(np.random.default_rng(1).random(readings.shape) < LIVE_SILENT, np.nan, readings)
    for past in (None, history):
        prepared = predictor.prepare(graph, past, positions)
        seconds = {
            "not prepared": cpu_seconds(predictor.predict, graph, readings[:1], past, positions),
            "first call": cpu_seconds(prepared.predict, readings[:1]),
        }
        for name, rows in (("later calls", readings), (f"with {LIVE_SILENT:.0%} silent", thinned)):
            seconds[name] = float(np.median([cpu_seconds(prepared.predict, row[None]) for row in rows[1:]]))
        yield {"history": past is not None} | {name: 1000 * each for name, each in seconds.items()}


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
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    show_machine()
    torch.set_num_threads(1)
    predictor = gtl.Predictor.load()
    if "gaps" in options.parts:
        show("The time with gaps, over that without:", [*gap_ratios(predictor)])
    if "live" in options.parts:
        show(f"A live snapshot of {LIVE_NODES:,} nodes, half of them read, in ms:", [*live_snapshots(predictor)])
    if "large" not in options.parts:
        return
    # A process for each size, so that its peak memory is its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.starmap(measured, [(nodes, options.repeats) for nodes in options.nodes], chunksize=1)
    show(f"One snapshot, with {READ_SHARE:.0%} of the nodes read:", [row for rows in sizes for row in rows])


if __name__ == "__main__":
    main()
