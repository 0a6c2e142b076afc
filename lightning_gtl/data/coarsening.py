"""A graph and its coarsened levels, on which a few filters reach across it.

Each level has a Hermitian operator ``L = D^-1/2 W D^-1/2``, whose Chebyshev terms stay bounded at any order. W has the
magnitudes of the graph's operator, and turns an edge by its direction and by the operator's own phase.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.axes import sweep_order
from lightning_gtl.data.operators import couplings

# An edge that runs one way only is turned by this angle.
_ONE_WAY_TURN = math.pi / 4
# Nodes are joined only along edges of this share of the heaviest edge at one of their ends.
_STRONG = 0.25
_ROUNDING = 1e-6
_COARSENING, _COARSEST_NODES = 4, 192


class GraphLevel(NamedTuple):
    shift: sp.csr_array  # L
    steps: np.ndarray  # [n, axes]: the nodes' places, in lengths of this level's typical edge
    parent: np.ndarray  # [n]: each node's aggregate, which is a node of the next level


class Hierarchy(NamedTuple):
    axes: np.ndarray  # [N, axes], in the unit box
    levels: list[GraphLevel]  # the graph itself first
    sweep: np.ndarray  # [N]: the nodes in an order that does not depend on their numbers


def levels_for(nodes: int) -> int:
    """How many levels it takes until a filter spans the coarsest."""
    return 1 + math.ceil(math.log(max(nodes / _COARSEST_NODES, 1), _COARSENING))


def coarsened(operator: sp.csr_array, axes: np.ndarray, count: int) -> Hierarchy:
    """``count`` levels, at a cost linear in the edges. The last one's only aggregate is the whole graph."""
    found = Hierarchy(axes, [], sweep_order(axes))
    magnitudes = abs(entries := couplings(operator))
    weights, turns = magnitudes + magnitudes.T, _turns(entries)
    for depth in range(count):
        parent = _aggregates(weights, axes) if depth < count - 1 else np.zeros(len(axes), int)
        found.levels.append(GraphLevel(_normalised(weights, turns), _in_edge_lengths(weights, axes), parent))
        members = sp.csr_array((np.ones(len(parent)), parent, np.arange(len(parent) + 1)))
        axes = members.T @ axes / np.bincount(parent)[:, None]
        weights = couplings(sp.csr_array(members.T @ weights @ members))
        turns = None if turns is None else couplings(sp.csr_array(members.T @ turns @ members))
    return found


def _turns(entries: sp.csr_array) -> sp.csr_array | None:
    """Each edge's weight times its angle, which is antisymmetric. None if the operator is symmetric."""
    magnitudes = abs(entries)
    # An assembled matrix is symmetric only up to rounding.
    if abs(entries - entries.T).sum() <= _ROUNDING * magnitudes.sum():
        return None
    turns = _ONE_WAY_TURN * (magnitudes - magnitudes.T)
    if np.iscomplexobj(entries):
        # Half the angle between an entry and its mirror image, which a Laplacian's sign does not change.
        phases = entries.multiply(entries.T.conj())
        phases.data = np.angle(phases.data) / 2
        turns = turns + (magnitudes + magnitudes.T).multiply((phases - phases.T) / 2)
    return sp.csr_array(turns)


def _normalised(weights: sp.csr_array, turns: sp.csr_array | None) -> sp.csr_array:
    edges, degree = weights.tocoo(), weights.sum(axis=1)
    values = edges.data / np.sqrt(degree[edges.row]) / np.sqrt(degree[edges.col])
    if turns is not None and edges.nnz:
        values = values * np.exp(1j * turns[edges.row, edges.col] / edges.data)
    single = np.complex64 if np.iscomplexobj(values) else np.float32
    return sp.csr_array((values.astype(single), weights.indices, weights.indptr), weights.shape)


def _in_edge_lengths(weights: sp.csr_array, axes: np.ndarray) -> np.ndarray:
    edges = weights.tocoo()
    lengths = np.linalg.norm(axes[edges.row] - axes[edges.col], axis=1)
    return (axes / lengths.mean() if lengths.any() else 0 * axes).astype(np.float32)


def _aggregates(weights: sp.csr_array, axes: np.ndarray) -> np.ndarray:
    """Each node in turn takes its free neighbours. Neither their order nor their numbers depend on the numbering."""
    from pyamg.aggregation.aggregate import naive_aggregation

    edges, order = weights.tocoo(), sweep_order(axes)
    rank, heaviest = order.argsort().astype(np.int32), weights.max(axis=1).toarray().ravel()
    strong = edges.data >= _STRONG * np.minimum(heaviest[edges.row], heaviest[edges.col])
    links = sp.csr_array((edges.data[strong], (rank[edges.row[strong]], rank[edges.col[strong]])), weights.shape)
    return naive_aggregation(links)[0].indices[rank].astype(int)
