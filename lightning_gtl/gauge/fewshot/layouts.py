"""Synthetic graphs at the two ends of what ``tasks`` makes: small worlds with hubs, and long thin ones like roads."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.special import softmax
from scipy.stats import rankdata

_NEAREST, _WAVES = 10, 12


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def block_edges(rng: np.random.Generator, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A degree-corrected block model, in which quiet nodes get no edge. Also the logarithm of each node's activity."""
    nodes, classes = len(y), y.max() + 1
    tail = rng.standard_normal(nodes) if rng.random() < 0.6 else 0.6 * rng.exponential(size=nodes)
    activity = rng.uniform(0.3, 2) * tail + between(rng, 0.02, 0.4) * rng.standard_normal(classes)[y]
    activity[rng.random(nodes) < rng.uniform(-0.25, 0.25)] -= 8
    count = round(nodes * between(rng, 3, min(30, nodes / 6)) / 2)
    tails, heads = rng.choice(nodes, (2, count), p=softmax(activity))
    inside = rng.random(count) < rng.uniform(0.55, 0.97)
    # At times classes link to another one, as in a bipartite graph.
    partners = np.roll(np.arange(classes), int(rng.random() < 0.12))
    for each in range(classes):
        members, own = np.flatnonzero(y == partners[each]), inside & (y[tails] == each)
        heads[own] = rng.choice(members, own.sum(), p=softmax(activity[members]))
    return np.stack([tails, heads]), activity


def road_edges(rng: np.random.Generator, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Near places are joined, as anything from a tree to a mesh. Also the places [N, 2]."""
    aspect = between(rng, 1, 12)
    if rng.random() < 0.33:
        places = np.stack(np.divmod(np.arange(nodes), round((nodes / aspect) ** 0.5)), axis=1).astype(float)
        edges = KDTree(places).query_pairs(rng.choice([1.1, 1.5]), output_type="ndarray").T
        return edges[:, rng.random(edges.shape[1]) < rng.uniform(0.7, 1.4)], places
    places = rng.random((nodes, 2)) * [aspect, 1]
    towns = places[rng.integers(rng.integers(2, 20), size=nodes)]
    in_town = rng.random((nodes, 1)) < rng.uniform(-0.3, 0.8)
    places = np.where(in_town, towns + between(rng, 0.04, 0.2) * aspect**0.5 * rng.normal(size=(nodes, 2)), places)
    lengths, heads = (each[:, 1:].ravel() for each in KDTree(places).query(places, _NEAREST + 1))
    near = np.stack([np.repeat(np.arange(nodes), _NEAREST), heads])
    tree = minimum_spanning_tree(sp.csr_matrix((lengths * rng.lognormal(0, 0.3, len(heads)), near))).nonzero()
    ranks = np.tile(np.arange(_NEAREST), nodes)
    more = rng.random(len(heads)) < between(rng, 0.02, 3) * 0.75**ranks
    highways = rng.integers(nodes, size=(2, round(nodes * max(0, rng.uniform(-0.06, 0.03)))))
    return np.c_[np.array(tree), near[:, more], highways], places


def regions(rng: np.random.Generator, edges: np.ndarray, places: np.ndarray, classes: int) -> np.ndarray:
    """Up to ``classes``: districts around seeds, as the crow flies or by road, or bands of a smooth field."""
    nodes, way = len(places), rng.random()
    if way < 0.25:
        turns = between(rng, 0.7, 4) * rng.standard_normal((2, _WAVES)) / places.std(axis=0).mean()
        field = np.cos(places @ turns + rng.uniform(0, 2 * np.pi, _WAVES)).sum(axis=1)
        return (rankdata(field, "ordinal") - 1) * min(classes, 5) // nodes
    seeds = rng.choice(nodes, classes * rng.choice([1, 2, 3], p=[0.8, 0.1, 0.1]), replace=False)
    if way < 0.65:
        return KDTree(places[seeds]).query(places)[1] % classes
    roads = sp.csr_matrix((np.ones(edges.shape[1]), edges), (nodes, nodes))
    return dijkstra(roads, directed=False, indices=seeds, unweighted=True).argmin(axis=0) % classes
