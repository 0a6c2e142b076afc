"""The graphs and layer shapes that are timed, and what each must cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import depth_first_order

Matrix: TypeAlias = scipy.sparse.csr_array
COMPLEX64_BYTES = 8


@dataclass(frozen=True)
class Workload:
    sweep: str
    name: str
    build: Callable[[], Matrix]
    orders: int = 4
    inputs: int = 64
    outputs: int = 64
    with_baselines: bool = True

    def product_flops(self, nodes: int) -> int:
        """Three products, of 8 FLOPs a complex multiply-add, however a contender really does them."""
        return 3 * 8 * nodes * self.orders * self.inputs * self.outputs

    def flops(self, nodes: int, entries: int) -> int:
        return self.product_flops(nodes) + 2 * 8 * (self.orders - 1) * entries * min(self.inputs, self.outputs)

    def least_bytes(self, nodes: int, entries: int) -> int:
        """Each pass reads the operator and its inputs once, and writes its outputs once."""
        features = 3 * nodes * (self.inputs + self.outputs) + 3 * self.orders * self.inputs * self.outputs
        return COMPLEX64_BYTES * features + 2 * (12 * entries + 8 * nodes)


def feeders(count: int, smallest: int = 28, largest: int = 38) -> Matrix:
    """A batch of random trees."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(smallest, largest + 1, count)
    roots = np.repeat(np.cumsum(sizes) - sizes, sizes)
    children = np.flatnonzero(np.arange(len(roots)) > roots)
    return _operator(len(roots), children, rng.integers(roots[children], children))


def sparse_graph(nodes: int, degree: float = 2.5) -> Matrix:
    """A random tree plus random chords. Neighbours are far apart in memory: the worst case for a gather."""
    rng = np.random.default_rng(0)
    children = np.arange(1, nodes)
    chords = rng.integers(0, nodes, (2, round(nodes * (degree / 2 - 1))))
    return _operator(nodes, np.r_[children, chords[0]], np.r_[rng.integers(0, children), chords[1]])


def renumbered_graph(nodes: int) -> Matrix:
    """``sparse_graph`` numbered depth first, as feeders often are, which puts most neighbours close in memory."""
    matrix = sparse_graph(nodes)
    order = depth_first_order(abs(matrix), 0, return_predecessors=False)
    return matrix[order][:, order].sorted_indices()


def hub_graph(nodes: int, hubs: int = 4) -> Matrix:
    """Every node hangs on one of a few hubs."""
    leaves = np.arange(hubs, nodes)
    return _operator(nodes, leaves, np.random.default_rng(0).integers(0, hubs, len(leaves)))


def graphons(count: int, nodes: int, width: float = 0.16) -> Matrix:
    """A batch from the paper's spatial graphon: points in the unit square, joined with a Gaussian probability."""
    rng = np.random.default_rng(0)
    points = rng.random((count, nodes, 2))
    squared = ((points[:, :, None] - points[:, None]) ** 2).sum(-1)
    graph, first, second = np.nonzero(np.triu(rng.random(squared.shape) < np.exp(-squared / (2 * width**2)), 1))
    return _operator(count * nodes, graph * nodes + first, graph * nodes + second)


def _operator(nodes: int, first: np.ndarray, second: np.ndarray) -> Matrix:
    """Random complex entries on the edges, both ways, and on the diagonal. Each row's magnitudes add up to 1."""
    rows, columns = np.r_[first, second, :nodes], np.r_[second, first, :nodes]
    phases = np.exp(2j * np.pi * np.random.default_rng(1).random(len(rows)))
    values = (phases / np.bincount(rows)[rows]).astype(np.complex64)
    return Matrix((values, (rows, columns)), shape=(nodes, nodes))


_BATCH = partial(feeders, 256)

WORKLOADS = [
    Workload("targets", "256 feeders", _BATCH),
    Workload("targets", "100,000 nodes", partial(sparse_graph, 100_000)),
    Workload("scaling", "100,000 in order", partial(renumbered_graph, 100_000), with_baselines=False),
    *(Workload("nodes", f"{nodes:,}", partial(sparse_graph, nodes)) for nodes in (100, 1_000, 10_000)),
    *(Workload("scaling", f"{n:,}", partial(sparse_graph, n), with_baselines=False) for n in (10**5, 300_000, 10**6)),
    *(Workload("degree", str(degree), partial(sparse_graph, 4_000, degree)) for degree in (2, 8, 32)),
    Workload("degree", "4 hubs", partial(hub_graph, 4_000)),
    *(
        Workload("graphon", f"{count} x {nodes}", partial(graphons, count, nodes))
        for count, nodes in ((64, 40), (8, 400))
    ),
    *(Workload("orders", str(orders), _BATCH, orders=orders) for orders in (1, 2, 8)),
    *(
        Workload("channels", f"{inputs} to {outputs}", _BATCH, inputs=inputs, outputs=outputs)
        for inputs, outputs in ((4, 4), (14, 32), (32, 32), (128, 16), (128, 128))
    ),
]
