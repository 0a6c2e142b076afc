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


@dataclass(frozen=True)
class Substructures:
    """Components are numbered from the lowest mean error.

    Attributes:
        components: ``component, nodes, edges, mean_error, max_error``.
        nodes: ``node, error, component``. The error is NaN without neighbours, and the component -1 outside all.
        tau: The largest error that a component's node may have.
    """

    components: pd.DataFrame
    nodes: pd.DataFrame
    tau: float


def _components(graph: FeatureGraph, errors: np.ndarray, tau: float) -> tuple[np.ndarray, sp.csr_array, np.ndarray]:
    """The nodes within ``tau``, their edges, and each one's component."""
    kept = np.flatnonzero(errors <= tau)
    within = graph.adjacency[kept][:, kept]
    return kept, within, connected_components(within, directed=False)[1]


def _default_tau(graph: FeatureGraph, errors: np.ndarray, min_nodes: int) -> float:
    """The median error, raised until a component is large enough."""
    known = np.sort(errors[~np.isnan(errors)]).astype(float)
    if not len(known):
        return _LEAST_DEFAULT_TAU
    candidates = (known[len(known) // 2 :] + _TIE).clip(min=_LEAST_DEFAULT_TAU)

    def suffices(tau: float) -> bool:
        return bool(np.bincount(_components(graph, errors, tau)[2]).max() >= min_nodes)

    return float(candidates[bisect_left(candidates, True, hi=len(candidates) - 1, key=suffices)])


def find_substructures(graph: FeatureGraph, errors: np.ndarray, tau: float | None, min_nodes: int) -> Substructures:
    if tau is not None and not tau >= 0:
        raise InputError(f"tau must be 0 or more, not {tau}: errors lie between 0 and 4")
    if min_nodes < 1:
        raise InputError(f"min_nodes must be 1 or more, not {min_nodes}")
    tau = _default_tau(graph, errors, min_nodes) if tau is None else tau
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
