"""A graph with features on its nodes, or a collection of them as one, checked once on its way in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from lightning_gtl.data.arrays import MASKS_ARE_NAN, as_array, as_matrix
from lightning_gtl.data.sources import check_node_axis, checked_edges
from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.io.limits import check_stated

Matrix: TypeAlias = np.ndarray | sp.csr_array
Features: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix | None
Classes = list[int | str]
_MOST_SPARSE_DENSITY = 0.1
# Of the largest. Sums of smaller ones would vanish in single precision.
_LEAST_WEIGHT = 1e-12


@dataclass
class FeatureGraph:
    x: Matrix  # [N, F]
    adjacency: sp.csr_array  # symmetric, without loops; of ones, or of weights whose mean is 1
    name: str = ""
    ids: np.ndarray | None = None  # [N], the user's names for the nodes
    columns: list[str] | None = None  # and for the features
    node_graph: np.ndarray | None = None  # [N], in a collection
    graph_ids: np.ndarray | None = None
    # One label for each graph of a collection, or else for each node.
    y: np.ndarray | None = None  # places in ``classes``, -1 if unknown; or numbers [count, targets], NaN if unknown
    classes: Classes | None = None
    numbers: np.ndarray | None = None  # the labels as [count, targets], if they can be regressed on
    split: np.ndarray | None = None  # 0 trains, 1 validates, 2 tests, -1 does nothing
    places: np.ndarray | None = None  # [N, 2], to draw the nodes at

    @property
    def nodes(self) -> int:
        return int(self.x.shape[0])

    @property
    def items(self) -> int:
        """How many things can have a label."""
        return self.nodes if self.node_graph is None else len(self.members)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The nodes of each graph of a collection."""
        graph = np.zeros(self.nodes, int) if self.node_graph is None else self.node_graph
        return np.split(graph.argsort(kind="stable"), np.bincount(graph).cumsum()[:-1])

    def node_names(self) -> np.ndarray:
        return np.arange(self.nodes) if self.ids is None else self.ids

    def graph_names(self) -> np.ndarray:
        return np.arange(self.items) if self.graph_ids is None else self.graph_ids


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def stacked_features(parts: list[Matrix]) -> Matrix:
    if sum(x.size for x in parts) < _MOST_SPARSE_DENSITY * sum(x.shape[0] * x.shape[1] for x in parts):
        return sp.csr_array(sp.vstack([sp.csr_array(x) for x in parts]))
    return np.concatenate([dense(x) for x in parts])


def feature_graph(
    x: Features, edge_index: ArrayLike, nodes: int | None = None, edge_weight: ArrayLike | None = None
) -> FeatureGraph:
    """Edges count in both directions and once, without loops. With no ``x``, the features are a constant."""
    edges = checked_edges(as_array(edge_index, "edge_index"))
    counted = "nodes" if x is None else "rows of x"
    if x is None:
        count = nodes or (max(int(edges.max()), 0) + 1 if edges.size else 0)
        check_stated("the graph", count, "nodes", edges.size)
        x = np.ones((count, 1), np.float32)
    x = _checked_features(x, edges.size)
    if nodes is None:
        check_node_axis("x", x.shape, 2, edges)
    count = x.shape[0]
    if nodes not in (None, count):
        hint = ": is it transposed?" * (x.shape[1] == nodes)
        raise InputError(f"x has {count} rows, and the graph has {nodes} nodes{hint}")
    if len(outside := np.unique(edges[(edges < 0) | (edges >= count)])):
        raise InputError(f"edge_index names node {listing(outside)}, outside the {count} {counted} (0 to {count - 1})")
    weights = None if edge_weight is None else _checked_weights(edge_weight, edges.shape[1])
    return FeatureGraph(x, adjacency_of(edges, count, weights))


def adjacency_of(edges: np.ndarray, nodes: int, weights: np.ndarray | None = None) -> sp.csr_array:
    """An edge that is listed several times has its largest weight, and one of weight 0 is none."""
    if weights is not None:
        kept = np.flatnonzero((weights > 0) & (edges[0] != edges[1]))
        kept = kept[np.argsort(-weights[kept])]
        pairs, first = np.unique(edges[:, kept].min(axis=0) * nodes + edges[:, kept].max(axis=0), return_index=True)
        values = (weights[kept[first]] / weights[kept].max(initial=0)).clip(min=_LEAST_WEIGHT)
        upper = sp.csr_array((values * len(values) / values.sum(), np.divmod(pairs, nodes)), (nodes, nodes))
        return sp.csr_array(upper + upper.T)
    tails, heads = edges[:, edges[0] != edges[1]]
    adjacency = sp.csr_array((np.ones(2 * len(tails)), (np.r_[tails, heads], np.r_[heads, tails])), (nodes, nodes))
    adjacency.sum_duplicates()
    adjacency.data[:] = 1
    return adjacency


def _checked_weights(given: ArrayLike, edges: int) -> np.ndarray:
    weights = as_array(given, "edge_weight")
    if weights.shape not in ((edges,), (edges, 1)) or weights.dtype.kind not in "biuf":
        raise InputError(
            f"edge_weight must hold a real number for each of the {edges} edges, "
            f"not {weights.dtype} {list(weights.shape)}"
        )
    weights = weights.ravel().astype(np.float64)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise InputError(f"edge_weight must be finite and 0 or more, and is {weights[bad[0]]} at edge {bad[0]}")
    return weights


def _checked_features(given: Features, edge_values: int) -> Matrix:
    x = as_matrix(given, "x")
    if x.ndim != 2 or x.shape[0] == 0:
        raise InputError(f"x must have the shape [nodes, features], with a node or more, not {list(x.shape)}")
    if x.dtype == object:
        # As from a DataFrame whose columns differ in type.
        with refusing("x must hold real numbers, and has text or gaps", ValueError, TypeError):
            x = x.astype(np.float64)
    if x.dtype.kind not in "biuf":
        raise InputError(f"x must hold real numbers, not {x.dtype}")
    for count, what in zip(x.shape, ("nodes", "features"), strict=True):
        check_stated("x", count, what, x.size + edge_values)
    if x.shape[1] == 0:
        return np.ones((x.shape[0], 1), np.float32)
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    if sp.issparse(x) or np.count_nonzero(x) < _MOST_SPARSE_DENSITY * x.size:
        x = sp.csr_array(x, copy=True)
        x.sum_duplicates()
    values = x.data if sp.issparse(x) else x
    if (bad := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
        rows, columns = (each[bad] for each in sp.coo_array(x).coords) if sp.issparse(x) else bad.nonzero()
        first = f"first at node {rows[0]}, column {columns[0]}"
        raise InputError(f"x holds NaN or infinity at {len(rows)} places, {first} {MASKS_ARE_NAN}")
    return x


def with_labels(graph: FeatureGraph, labels: ArrayLike) -> FeatureGraph:
    """Whole numbers and text are classes, of which negative and empty ones are unknown. Fractions are targets."""
    y, count = as_array(labels, "y"), graph.items
    y = y.reshape(1, -1) if count == 1 else y
    if y.ndim not in (1, 2) or len(y) != count or not y.size:
        each = "node" if graph.node_graph is None else "graph"
        raise InputError(f"y must have one row for each {each} ({count}), not the shape {list(y.shape)}")
    y = y.reshape(count, -1)
    if y.dtype.kind not in "biufUS" or (y.dtype.kind == "f" and np.isinf(y).any()):
        raise InputError(f"y must hold classes or finite numbers, and holds {y.dtype}")
    if y.dtype.kind == "f" and (y.shape[1] > 1 or (np.nan_to_num(y) % 1).any()):
        graph.y = y.astype(np.float32)
    elif y.shape[1] > 1:
        raise InputError(f"y has {y.shape[1]} columns of classes: give one, or make them floats to regress on them")
    else:
        y = y[:, 0].astype(str) if y.dtype.kind in "US" else y[:, 0]
        known = ~np.isin(y, ("", "-1", "nan")) if y.dtype.kind == "U" else y >= 0
        classes, places = np.unique(y[known].astype(int) if y.dtype.kind == "f" else y[known], return_inverse=True)
        graph.y, graph.classes = np.full(count, -1), classes.tolist()
        graph.y[known] = places
    graph.numbers = y.reshape(count, -1).astype(np.float32) if y.dtype.kind in "biuf" else None
    return graph


def with_numbers(graph: FeatureGraph) -> FeatureGraph:
    """With its labels as a regression's targets, whole and negative ones too."""
    if graph.y is not None and graph.numbers is None:
        raise InputError(f"the labels of {graph.name} are text, which a regression cannot take")
    return replace(graph, y=graph.numbers, classes=None)


def as_collection(graph: FeatureGraph, node_graph: ArrayLike) -> FeatureGraph:
    owner = as_array(node_graph, "node_graph")
    if owner.shape != (graph.nodes,) or owner.dtype.kind not in "iuU" or (owner.dtype.kind == "U" and "" in owner):
        raise InputError(
            f"node_graph must name a graph for each of the {graph.nodes} nodes, not {owner.dtype} {list(owner.shape)}"
        )
    graph.graph_ids, graph.node_graph = np.unique(owner, return_inverse=True)
    tails, heads = graph.adjacency.nonzero()
    if len(across := np.flatnonzero(owner[tails] != owner[heads])):
        tail, head = graph.node_names()[[tails[across[0]], heads[across[0]]]]
        raise InputError(f"the edge from node {tail} to node {head} joins two graphs of the collection")
    return graph
