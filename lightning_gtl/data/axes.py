"""The axes along which a graph's magnetic operators turn: its positions, or what stands in for them."""

import math
from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

MOST_AXES = 3
# A descriptor can stand in for a position if its mean squared step along an edge is below this share of its variance.
_SMOOTH = 0.5
_PIVOTS = 6
_REFINEMENTS = 8
_TIE_BREAK = 0.01


def in_box(positions: np.ndarray) -> np.ndarray:
    """About the centre of the bounding box, in halves of its diagonal: no unit or origin shows."""
    low, high = positions.min(axis=0), positions.max(axis=0)
    return (2 * positions - low - high) / (np.linalg.norm(high - low) or 1)


def sweep_order(axes: np.ndarray) -> np.ndarray:
    """The nodes along a skew direction, in which a regular mesh has no ties. So their numbers do not count."""
    return np.argsort(axes @ np.exp(-1.234 * np.arange(axes.shape[1])), kind="stable")


def kd_tiles(axes: np.ndarray, fewest: float) -> np.ndarray:
    """[tiles, n]: the leaves of a k-d tree, a power of two of them. To fill them, a few nodes stand twice."""
    nodes, count = len(axes), 2 ** max(0, math.ceil(math.log2(fewest)))
    places = count * math.ceil(nodes / count)
    tiles = sweep_order(axes)[np.arange(places) * nodes // places][None]
    # Rounded, so that a change of unit breaks no tie on a regular mesh.
    rounded = axes.round(9).T
    while len(tiles) < count:
        points = rounded[:, tiles]
        widest = np.ptp(points, axis=2).round(6).argmax(axis=0)
        order = points[widest, np.arange(len(tiles))].argsort(axis=1, kind="stable")
        tiles = np.take_along_axis(tiles, order, axis=1).reshape(2 * len(tiles), -1)
    return tiles


def smooth_columns(graphs: Iterable[tuple[sp.csr_array, np.ndarray]]) -> tuple[int, ...]:
    """The descriptors that change least along the edges, from each graph's undirected weights and descriptors."""
    shares = []
    for weights, descriptors in graphs:
        steps, variance = _squared_steps(weights, descriptors), descriptors.var(axis=0)
        shares.append(np.divide(steps, variance, out=np.full(len(steps), 2.0), where=steps > 0))
    roughness = np.median(shares, axis=0)
    return tuple(sorted(int(column) for column in roughness.argsort()[:MOST_AXES] if roughness[column] < _SMOOTH))


def count_derived(columns: tuple[int, ...]) -> int:
    """How many axes ``derived_axes`` gives."""
    return len(columns) if len(columns) > 1 else len(columns) + MOST_AXES


def derived_axes(weights: sp.csr_array, descriptors: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    """For a graph without positions: these descriptors, and if they are too few to place a node, ``distance_axes``."""
    descriptors = descriptors.astype(np.float64)
    parts = [descriptors[:, [column]] for column in columns]
    if len(columns) < count_derived(columns):
        parts.append(distance_axes(weights, descriptors))
    # Each has a unit of its own, so each is measured in its steps along an edge.
    return np.concatenate([each / (np.sqrt(_squared_steps(weights, each).sum()) or 1) for each in parts], axis=1)


def _squared_steps(weights: sp.csr_array, values: np.ndarray) -> np.ndarray:
    edges = weights.tocoo()
    return np.square(values[edges.row] - values[edges.col]).sum(axis=0) / max(edges.nnz, 1)


def distance_axes(weights: sp.csr_array, descriptors: np.ndarray) -> np.ndarray:
    """[N, MOST_AXES]: the principal axes of the distances on the graph from a few nodes that lie far apart.

    A heavier edge is shorter. The numbering counts only among nodes that neither edges nor descriptors tell apart.
    """
    lengths = weights.copy()
    lengths.data = np.sqrt(np.median(weights.data) / weights.data) if weights.nnz else weights.data
    count, component = connected_components(weights, directed=False)
    colour = _colours(weights, descriptors)
    columns, nearest = [], np.zeros(len(colour))
    for _ in range(_PIVOTS + 1):
        # In each component, the node farthest from the pivots so far.
        order = np.lexsort((colour, nearest.round(6), component))
        pivots = order[np.bincount(component).cumsum() - 1]
        columns.append(dijkstra(lengths, indices=pivots, min_only=True))
        nearest = columns[0] if len(columns) == 1 else np.min(columns[1:], axis=0)
    distances = np.stack(columns[1:], axis=1)
    distances -= distances.mean(axis=0)
    directions = np.linalg.eigh(distances.T @ distances)[1][:, : -MOST_AXES - 1 : -1]
    axes = distances @ (directions * np.where(np.exp(-np.arange(_PIVOTS)) @ directions < 0, -1, 1))
    # Many nodes are equally many hops from all pivots.
    axes += _TIE_BREAK * colour[:, None]
    # Components stand side by side, so that none is taken for another's neighbour.
    place = np.bincount(component, colour).argsort().argsort()
    axes[:, 0] += 2 * np.ptp(axes[:, 0]) * place[component] if count > 1 else 0
    return axes


def _colours(weights: sp.csr_array, descriptors: np.ndarray) -> np.ndarray:
    """A number for each node that follows any renumbering: Weisfeiler and Lehman's refinement, in real numbers."""
    walk = weights / max(weights.max(), np.finfo(float).tiny)
    spread = descriptors.std(axis=0)
    own = np.sin((descriptors - descriptors.mean(axis=0)) / np.where(spread > 0, spread, 1) + 1).sum(axis=1)
    colour = own
    for _ in range(_REFINEMENTS):
        colour = np.sin(own + walk @ (2 + colour))
    return colour.round(6)
