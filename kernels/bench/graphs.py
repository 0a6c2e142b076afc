"""The graphs that are timed. In each matrix the row receives and the column sends."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, depth_first_order
from scipy.spatial import Delaunay, KDTree

Matrix: TypeAlias = scipy.sparse.csr_array
Meshes: TypeAlias = Callable[[int], list[Matrix]]  # gives so many graphs' weights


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


def power_law_graph(nodes: int, degree: float = 8, exponent: float = 2.3) -> Matrix:
    """Chung and Lu's weights: the share of nodes with d neighbours falls as d^-exponent. The numbering is random."""
    rng = np.random.default_rng(0)
    chances = rng.permutation(np.arange(1, nodes + 1) ** (-1 / (exponent - 1)))
    return _undirected(nodes, *rng.choice(nodes, (2, round(nodes * degree / 2)), p=chances / chances.sum()))


def mesh(nodes: int, seed: int = 0) -> Matrix:
    """The weights of a triangulation of random points in a square, numbered band by band."""
    points = np.random.default_rng(seed).random((nodes, 2))
    points = points[np.lexsort((points[:, 0], (points[:, 1] * nodes**0.5).astype(int)))]
    triangles = Delaunay(points).simplices
    return _undirected(nodes, triangles.ravel(), np.roll(triangles, 1, axis=1).ravel())


def small_meshes(count: int) -> list[Matrix]:
    """Of 400 to 490 nodes."""
    sizes = np.random.default_rng(0).integers(400, 491, count)
    return [mesh(nodes, seed) for seed, nodes in enumerate(sizes)]


def components(weights: Matrix) -> list[Matrix]:
    """Those with an edge, undirected and unweighted."""
    entries = weights.tocoo()
    weights = _undirected(weights.shape[0], entries.row, entries.col)
    labels = connected_components(weights, directed=False)[1]
    order, ends = np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()
    blocks = weights[order][:, order]
    return [blocks[first:end, first:end] for first, end in pairwise([0, *ends]) if end - first > 1]


def joined(graphs: Sequence[Matrix]) -> Matrix:
    return Matrix(scipy.sparse.block_diag(graphs))


def magnetic(weights: Matrix) -> Matrix:
    """The normalised adjacency with each edge turned by a random angle. It is Hermitian, so any order is stable."""
    upper = Matrix(scipy.sparse.triu(scaled_laplacian(weights)), dtype=np.complex64)
    upper.data *= np.exp(2j * np.pi * np.random.default_rng(1).random(upper.nnz))
    return Matrix(upper + upper.conj().T).sorted_indices()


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


def _undirected(nodes: int, first: np.ndarray, second: np.ndarray) -> Matrix:
    """A weight of 1 each way, with no loops."""
    apart = first != second
    edges = Matrix((np.ones(apart.sum()), (first[apart], second[apart])), shape=(nodes, nodes))
    return Matrix((edges + edges.T) > 0, dtype=np.float32)


def _operator(nodes: int, first: np.ndarray, second: np.ndarray) -> Matrix:
    """Random complex entries on the edges, both ways, and on the diagonal. Each row's magnitudes add up to 1."""
    rows, columns = np.r_[first, second, :nodes], np.r_[second, first, :nodes]
    phases = np.exp(2j * np.pi * np.random.default_rng(1).random(len(rows)))
    values = (phases / np.bincount(rows)[rows]).astype(np.complex64)
    return Matrix((values, (rows, columns)), shape=(nodes, nodes))
