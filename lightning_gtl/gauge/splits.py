"""Seeded splits of labels and of edges."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lightning_gtl.errors import InputError, listing, printable, require_at_least
from lightning_gtl.gauge.graph import FeatureGraph, adjacency_of

_HELD_OUT = 0.1


class Split(NamedTuple):
    """Nodes, or the graphs of a collection."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Links(NamedTuple):
    graph: FeatureGraph  # without the held-out edges
    pairs: np.ndarray  # [2, P]: those edges, and as many pairs that are no edge
    linked: np.ndarray  # [P]


def labelled(graph: FeatureGraph) -> np.ndarray:
    known = [] if graph.y is None else graph.y >= 0 if graph.classes is not None else ~np.isnan(graph.y).any(axis=1)
    if not np.any(known):
        raise InputError(f"{graph.name} has no labels: give it y, or a label column in its feature table")
    return np.flatnonzero(known)


def split_labels(graph: FeatureGraph, shots: int | None, validation: float | None, seed: int) -> Split:
    """``shots`` a class train and the rest test. Or the stored split; or 80/10/10 of graphs, or all nodes train."""
    if shots is not None and shots < 1:
        raise InputError(f"shots must be 1 or more, not {shots}")
    if validation is not None and not 0 <= validation < 0.9:
        raise InputError(f"validation must be a share from 0 to below 0.9, not {validation}")
    require_at_least(0, seed=seed)
    known = np.random.default_rng([seed, 1]).permutation(labelled(graph))
    stored = np.zeros(len(known), int) if graph.split is None else graph.split[known]
    validating = round((validation or 0) * len(known))
    if shots is not None:
        train = _first_of_each_class(graph, known[stored != 2], shots)
        chosen = known[(stored != 2) & ~np.isin(known, train)][:validating]
        found = Split(train, chosen, np.setdiff1d(known, np.r_[train, chosen]))
    elif graph.split is not None:
        train, chosen, test = (known[stored == part] for part in range(3))
        if not len(chosen):
            chosen, train = np.split(train, [round((validation or 0) * len(train))])
        found = Split(train, chosen, test)
    else:
        share = 0 if graph.node_graph is None else _HELD_OUT
        counts = np.round(np.array([share, share if validation is None else validation]) * len(known)).astype(int)
        found = Split(*reversed(np.split(known, counts.cumsum())))
    if not len(found.train):
        raise InputError(f"the split of {graph.name} has no label to train on")
    return Split(*map(np.sort, found))


def _first_of_each_class(graph: FeatureGraph, order: np.ndarray, shots: int) -> np.ndarray:
    if graph.classes is None or graph.y is None:
        raise InputError(f"shots counts labels per class, and those of {graph.name} are numbers")
    chosen = [order[graph.y[order] == label][:shots] for label in range(len(graph.classes))]
    if few := [name for name, own in zip(graph.classes, chosen, strict=True) if len(own) < shots]:
        warnings.warn(
            f"class {listing(few)} of {printable(graph.name)} has under {shots} labels, and trains on all", stacklevel=2
        )
    return np.concatenate(chosen)


def split_edges(graph: FeatureGraph, share: float, seed: int) -> Links:
    if not 0 < share < 1:
        raise InputError(f"the held-out share of edges must be between 0 and 1, not {share}")
    rng, nodes = np.random.default_rng([abs(seed), 2]), graph.nodes
    edges = rng.permutation(np.array(sp.triu(graph.adjacency).nonzero(), np.int64), axis=1)
    # In a collection, both ends are of one graph: telling the graphs apart would be too easy.
    sizes, members = np.array([*map(len, graph.members)]), np.concatenate(graph.members)
    pairs = sizes * (sizes - 1) // 2
    count, free = round(share * edges.shape[1]), pairs.sum() - edges.shape[1]
    if count < 1 or free < 1:
        raise InputError(f"{graph.name} has {edges.shape[1]} edges and {free} unlinked pairs: too few to predict links")
    unlinked = np.zeros((2, 0), np.int64)
    while unlinked.shape[1] < count:
        owner = rng.choice(len(sizes), max(2 * count, 1000), p=pairs / pairs.sum())
        drawn = members[(sizes.cumsum() - sizes)[owner] + rng.integers(sizes[owner], size=(2, len(owner)))]
        unlinked = np.c_[unlinked, drawn[:, (drawn[0] != drawn[1]) & (graph.adjacency[drawn[0], drawn[1]] == 0)]]
    seen = replace(graph, adjacency=adjacency_of(edges[:, count:], nodes))
    return Links(seen, np.c_[edges[:, :count], unlinked[:, :count]], np.arange(2 * count) < count)
