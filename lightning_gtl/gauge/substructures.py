"""Tau-invariant substructures: connected parts of a graph whose nodes follow from their neighbours."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.graph import FeatureGraph

# Nodes that look alike differ by rounding, and must fall on the same side of the default tau.
_TIE = 1e-4
# Below this, errors differ for no reason worth showing.
_LEAST_DEFAULT_TAU = 0.05
# Above this, neighbours hardly predict a node.
_MOST_DEFAULT_TAU, _LEVELS = 0.5, 46


@dataclass(frozen=True)
class Substructures:
    """Components are numbered from the lowest mean error.

    Attributes:
        components: ``component, nodes, edges, mean_error, max_error``.
        nodes: ``node, error, component``. The error is NaN without neighbours, and the component -1 outside all.
        tau: The largest error that a component's node may have. By default each component has a tau of its own,
            its ``max_error``, and this one bounds them all.

    Examples:
        >>> from lightning_gtl.gauge import Gauge
        >>> found = Gauge.load().substructures(None, [[0, 1, 2, 3], [1, 2, 3, 0]], tau=0.5)
        >>> found.nodes["component"].tolist(), found.tau
        ([0, 0, 0, 0], 0.5)
    """

    components: pd.DataFrame
    nodes: pd.DataFrame
    tau: float


def _components(graph: FeatureGraph, errors: np.ndarray, tau: float) -> tuple[np.ndarray, sp.csr_array, np.ndarray]:
    """The nodes within ``tau``, their edges, and each one's component."""
    kept = np.flatnonzero(errors <= tau)
    within = graph.adjacency[kept][:, kept]
    return kept, within, connected_components(within, directed=False)[1]


def _levels(graph: FeatureGraph, errors: np.ndarray, min_nodes: int) -> np.ndarray:
    """The taus to try, upwards from the least that gives a component."""
    known = (np.sort(errors[~np.isnan(errors)]).astype(float) + _TIE).clip(min=_LEAST_DEFAULT_TAU)
    if not len(known):
        return np.array([_LEAST_DEFAULT_TAU])

    def suffices(tau: float) -> bool:
        return bool(np.bincount(_components(graph, errors, tau)[2]).max() >= min_nodes)

    first = known[bisect_left(known, True, hi=len(known) - 1, key=suffices)]
    later = np.unique(known[(known >= first) & (known <= max(first, _MOST_DEFAULT_TAU))])
    # By value, so that nodes which differ by rounding count once.
    return np.unique(later[np.searchsorted(later, np.linspace(first, later[-1], _LEVELS)).clip(max=len(later) - 1)])


def _own_taus(graph: FeatureGraph, errors: np.ndarray, min_nodes: int) -> tuple[np.ndarray, float]:
    """Each node's component or -1, and the largest tau. Those of all levels nest, and the best disjoint ones win.

    No single tau serves: one that admits a star's hub has long joined a grid to whatever surrounds it. A component
    scores its size, times the share of its edges that stay inside less what chance would give, times the share of its
    connected graph that it leaves out. It replaces those within it if it scores more than they do together.
    """
    levels, degree = _levels(graph, errors, min_nodes), graph.adjacency.sum(axis=1)
    part = connected_components(graph.adjacency, directed=False)[1]
    part_nodes, part_degree = np.bincount(part)[part], np.bincount(part, degree)[part]
    component, worth, largest = np.full(graph.nodes, -1), np.zeros(graph.nodes), levels[0]
    for level, tau in enumerate(levels):
        kept, within, found = _components(graph, errors, tau)
        sizes, share = np.bincount(found), np.bincount(found, 1 / part_nodes[kept])
        staying = np.bincount(found, within.sum(axis=1)) / np.bincount(found, degree[kept])
        by_chance = np.bincount(found, degree[kept] / part_degree[kept])
        score = sizes * (staying - by_chance) * (1 - share)
        if not level:
            # Whatever their scores, so that there is a component.
            score = score.clip(min=_TIE)
        better = ((sizes >= min_nodes) & (score > np.bincount(found, worth[kept]) + _TIE / 2))[found]
        component[kept[better]] = level * graph.nodes + found[better]
        worth[kept[better]] = (score / sizes)[found[better]]
        largest = tau if better.any() else largest
    return component, float(largest)


def find_substructures(graph: FeatureGraph, errors: np.ndarray, tau: float | None, min_nodes: int) -> Substructures:
    if tau is not None and not tau >= 0:
        raise InputError(f"tau must be 0 or more, not {tau}: errors lie between 0 and 4")
    if min_nodes < 1:
        raise InputError(f"min_nodes must be 1 or more, not {min_nodes}")
    if tau is None:
        found, tau = _own_taus(graph, errors, min_nodes)
        kept = np.flatnonzero(found >= 0)
        found, within = found[kept], graph.adjacency[kept][:, kept]
    else:
        kept, within, found = _components(graph, errors, tau)
    members = pd.DataFrame({"error": errors[kept].astype(float), "edges": np.diff(within.indptr)}).groupby(found)
    components = members.agg(
        nodes=("error", "size"), edges=("edges", "sum"), mean_error=("error", "mean"), max_error=("error", "max")
    )
    components = components[components["nodes"] >= min_nodes].sort_values("mean_error", kind="stable")
    component = np.full(graph.nodes, -1)
    component[kept] = components.index.get_indexer(found)
    components = components.assign(edges=components["edges"] // 2).reset_index(drop=True)
    nodes = pd.DataFrame({"node": graph.node_names(), "error": errors, "component": component})
    if graph.node_graph is not None:
        nodes.insert(1, "graph", graph.graph_names()[graph.node_graph])
    return Substructures(components.rename_axis("component").reset_index(), nodes, tau)
