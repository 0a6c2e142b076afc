"""Benchmarks on the fields of simulators, and the contract of their peers."""

from collections.abc import Callable

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.errors import InputError

# From a graph and its readings [snapshots, N, channels], NaN where unread, to the field in the same shape.
Estimate = Callable[[Graph, np.ndarray], np.ndarray]
# From training graphs, their meters, seconds of CPU time and a seed.
Fit = Callable[[list[Graph], Meters, float, int], Estimate]


def positions_of(graph: Graph) -> np.ndarray:
    if graph.positions is None:
        raise InputError("the peers need graphs with positions")
    return graph.positions


def field_moments(graphs: list[Graph]) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and standard deviation. Refuses graphs that the peers cannot learn from."""
    if not graphs:
        raise InputError("the peers need at least one training graph")
    if not all(np.array_equal(graph.signal, graph.target) for graph in graphs):
        raise InputError("the peers need a target that is the signal, without gaps")
    values = np.concatenate([graph.target.reshape(-1, graph.target.shape[2]) for graph in graphs], dtype=np.float64)
    deviation = values.std(axis=0)
    return values.mean(axis=0), np.where(deviation > 0, deviation, 1)
