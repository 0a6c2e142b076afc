"""The graphs that are timed. In each matrix the row receives and the column sends."""

from typing import TypeAlias

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import depth_first_order
from scipy.spatial import KDTree

Matrix: TypeAlias = scipy.sparse.csr_array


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


def sensors(nodes: int, neighbours: int = 8) -> Matrix:
    """Points in the unit square, each joined to its nearest by a weight that falls with distance."""
    points = np.random.default_rng(0).random((nodes, 2))
    distances, nearest = KDTree(points).query(points, list(range(2, neighbours + 2)))
    weights = np.exp(-((distances / distances.mean()) ** 2)).astype(np.float32)
    return Matrix((weights.ravel(), (nearest.ravel(), np.arange(nodes).repeat(neighbours))), shape=(nodes, nodes))


def scaled_laplacian(weights: Matrix) -> Matrix:
    """What ChebConv filters with by default: -D^-1/2 A D^-1/2 without loops, where D sums each sender's weights."""
    links = weights.astype(np.float64) - scipy.sparse.diags_array(weights.diagonal().astype(np.float64))
    degrees = links.sum(axis=0)
    scale = scipy.sparse.diags_array(np.where(degrees > 0, degrees, np.inf) ** -0.5)
    return Matrix(-(scale @ links @ scale), dtype=np.float32).sorted_indices()


def _operator(nodes: int, first: np.ndarray, second: np.ndarray) -> Matrix:
    """Random complex entries on the edges, both ways, and on the diagonal. Each row's magnitudes add up to 1."""
    rows, columns = np.r_[first, second, :nodes], np.r_[second, first, :nodes]
    phases = np.exp(2j * np.pi * np.random.default_rng(1).random(len(rows)))
    values = (phases / np.bincount(rows)[rows]).astype(np.complex64)
    return Matrix((values, (rows, columns)), shape=(nodes, nodes))
