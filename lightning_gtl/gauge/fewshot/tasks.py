"""Labelled graphs to pre-train the head on: synthetic ones, and altered parts of real ones."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order
from scipy.special import softmax
from scipy.stats import rankdata

from lightning_gtl.gauge.fewshot.layouts import between, block_edges, regions, road_edges
from lightning_gtl.gauge.graph import FeatureGraph, Matrix, feature_graph, with_labels
from lightning_gtl.gauge.structure import role_measures

# What the labels follow, and how often.
KINDS = {
    "homophily": 0.28,
    "blocks": 0.11,
    "regions": 0.15,
    "heterophily": 0.12,
    "features": 0.16,
    "roles": 0.12,
    "neighbours": 0.06,
}
# The share of each kind that has no features.
_BARE = {"roles": 0.7, "blocks": 0.65, "regions": 0.6, "homophily": 0.25, "heterophily": 0.05}
# Of the graphs whose labels ignore the edges' places, the share that are roads all the same. Of all but regions, the
# share in which some nodes lose their edges.
_ON_ROADS, _WITH_ISOLATED = 0.12, 0.15
_FEWEST_NODES, _MOST_NODES = 120, 1400
_SMALLEST_CLASS, _MOST_EDGES_A_NODE, _TOPICS = 4, 15, 32


def synthetic(rng: np.random.Generator, kind: str | None = None) -> FeatureGraph:
    """Nodes lie in a latent space, in communities. Classes may show in their places, links, degrees and features."""
    kind = kind or str(rng.choice(list(KINDS), p=list(KINDS.values())))
    nodes = round(between(rng, _FEWEST_NODES, _MOST_NODES))
    classes = min(round(between(rng, 2, 16 if kind in ("homophily", "regions") else 7)), nodes // 30)
    shares = rng.dirichlet(np.full(classes, between(rng, 1.5, 30)))
    y = rng.choice(classes, nodes, p=0.9 * shares + 0.1 / classes)
    y[: classes * _SMALLEST_CLASS] = np.arange(classes * _SMALLEST_CLASS) % classes
    if kind == "regions" or (kind in ("features", "neighbours") and rng.random() < _ON_ROADS):
        edges, places = road_edges(rng, nodes)
        activity = np.zeros(nodes)
        y = regions(rng, edges, places, classes) if kind == "regions" else y
        classes = y.max() + 1
    elif kind == "blocks":
        edges, activity = block_edges(rng, y)
        places = rng.standard_normal((nodes, 4))
    else:
        edges, places, activity = _edges(rng, y, kind)
    edges = edges if kind == "regions" else _isolating(rng, edges, nodes)
    adjacency = feature_graph(None, edges, nodes).adjacency
    code = np.eye(classes)[y]
    signals = {"homophily": (0.18, 1.4), "roles": (0.02, 0.4), "blocks": (0.05, 1.0), "regions": (0.05, 1.0)}
    signal = between(rng, *signals.get(kind, (0.15, 1.5)))
    if kind == "roles":
        measure = activity if rng.random() < 0.65 else role_measures(adjacency)[:, rng.integers(5)]
        level = rankdata(rankdata(measure) / nodes + rng.normal(0, between(rng, 0.03, 0.3), nodes)) / (nodes + 1)
        y = np.searchsorted(np.cumsum(shares if rng.random() < 0.3 else np.full(classes, 1 / classes))[:-1], level)
        code = np.eye(classes)[y]
    elif kind == "neighbours":
        code = adjacency @ (code - code.mean(axis=0)) / np.sqrt(adjacency.sum(axis=1).clip(min=1))[:, None]
    bare = rng.random() < _BARE.get(kind, 0)
    x = None if bare else _features(rng, signal * code, places, activity)
    y = np.where(rng.random(nodes) < rng.uniform(0, 0.15), rng.permutation(y), y)
    return with_labels(feature_graph(x, edges, nodes), y)


def _isolating(rng: np.random.Generator, edges: np.ndarray, nodes: int) -> np.ndarray:
    """At times, up to a third of the nodes lose their edges: those with few, more often."""
    if rng.random() >= _WITH_ISOLATED:
        return edges
    chance = 1 / np.bincount(edges.ravel(), minlength=nodes).clip(min=1)
    lost = rng.random(nodes) < between(rng, 0.02, 0.33) * chance / chance.mean()
    return edges[:, ~lost[edges].any(axis=0)]


def _edges(rng: np.random.Generator, y: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Also each node's latent place, and the logarithm of its taste for links."""
    nodes, classes, axes = len(y), y.max() + 1, rng.integers(4, 13)
    split = round(between(rng, 1, 16))
    if kind == "homophily":
        apart, community = between(rng, 0.9, 2.5), y * split + rng.integers(split, size=nodes)
    else:
        apart, community = rng.uniform(0, 0.4) * (kind == "features"), rng.integers(3 * split, size=nodes)
    centres = rng.uniform(0, 1.5) * rng.standard_normal((community.max() + 1, axes))
    places = apart * rng.standard_normal((classes, axes))[y] + centres[community] + rng.standard_normal((nodes, axes))
    activity = rng.uniform(0.7 if kind == "roles" else 0.1, 1.7) * rng.standard_normal(nodes)
    if kind != "roles":
        activity += between(rng, 0.05, 0.5 if kind == "homophily" else 1.0) * rng.standard_normal(classes)[y]
    squares = np.square(places).sum(axis=1)
    closeness = (2 * places @ places.T - squares - squares[:, None]) / axes
    logits = between(rng, *((2, 10) if kind == "homophily" else (0.2, 6))) * closeness + activity
    if kind == "heterophily":
        affinity = rng.standard_normal((classes, classes))
        affinity = (affinity + affinity.T) / 2**0.5 - rng.uniform(0, 2) * np.eye(classes)
        logits += between(rng, 0.3, 1.5) * affinity[y][:, y]
    np.fill_diagonal(logits, -np.inf)
    degree = between(rng, 6 if kind == "roles" else 2.5, min(40, nodes / 6))
    counts = rng.poisson((degree / 2 - 0.8) * nodes * softmax(activity)) + (rng.random(nodes) < rng.uniform(0.8, 1.1))
    tails = np.repeat(np.arange(nodes), counts)
    running = (softmax(logits, axis=1).cumsum(axis=1) + np.arange(nodes)[:, None]).ravel()
    heads = np.searchsorted(running, tails + rng.random(len(tails))) % nodes
    astray = rng.random(len(tails)) < between(rng, 0.01, 0.2)
    # Each community has topics of its own too, so that features may agree along edges and still say little of a class.
    topics = rng.standard_normal((len(centres), _TOPICS)) * (axes / _TOPICS) ** 0.5
    places = np.c_[places, between(rng, 0.2, 3) * places.std() * topics[community]]
    return np.stack([tails, np.where(astray, rng.permutation(heads), heads)]), places, activity


def _features(rng: np.random.Generator, code: np.ndarray, places: np.ndarray, activity: np.ndarray) -> Matrix:
    """Words, measurements or flags. Beside the classes' ``code``, they show places and factors of no meaning."""
    nodes, factors = len(code), rng.integers(2, 30)
    private = rng.standard_normal((nodes, factors)) / np.arange(1, factors + 1) ** 0.5
    parts = (places - places.mean(axis=0), between(rng, 0.25, 2)), (private, between(rng, 0.3, 1.3))
    scaled = [size * part / np.sqrt(np.square(part).sum(axis=1).mean()) for part, size in parts]
    latent = np.c_[code * np.exp(rng.normal(0, 0.3, code.shape[1])), *scaled, between(rng, 0.01, 0.3) * activity]
    if rng.random() < 0.65:
        words = round(between(rng, 150, 1200))
        logits = latent @ rng.standard_normal((latent.shape[1], words))
        logits -= rng.uniform(0.4, 1.1) * np.log(np.arange(words) + 5)
        lengths = between(rng, 8, 150) * np.exp(rng.normal(0, rng.uniform(0.1, 0.9), (nodes, 1)))
        return sp.csr_array(rng.random(logits.shape) < -np.expm1(-lengths * softmax(logits, axis=1)), dtype=np.float32)
    width = round(between(rng, 4, 300))
    x = latent @ rng.standard_normal((latent.shape[1], width))
    x += between(rng, 0.15, 0.9) * width**0.25 * rng.standard_normal(x.shape)
    shape = rng.random()
    return x if shape < 0.6 else np.exp(x / x.std()) if shape < 0.8 else (x > 0.5 * x.std()).astype(np.float32)


def altered(rng: np.random.Generator, graph: FeatureGraph) -> FeatureGraph:
    """A part of a labelled graph, at times with fewer classes, edges or features, or with synthetic edges."""
    y, adjacency = np.asarray(graph.y), graph.adjacency
    order = rng.permutation(graph.nodes)
    if rng.random() < 0.7:
        reached = breadth_first_order(adjacency, order[0], return_predecessors=False)
        order = np.r_[reached, order[~np.isin(order, reached)]]
    classes = rng.permutation(y.max() + 1)
    order = order[np.isin(y[order], classes[: rng.integers(2, len(classes) + 1)] if rng.random() < 0.4 else classes)]
    # With a few nodes of each class, which a neighbourhood may lack.
    some = [order[y[order] == each][:_SMALLEST_CLASS] for each in classes]
    nodes = np.unique(np.concatenate([order[: round(between(rng, 2 * _FEWEST_NODES, _MOST_NODES))], *some]))
    y = np.unique(y[nodes], return_inverse=True)[1]
    x, edges = graph.x[nodes], np.array(sp.triu(adjacency[nodes][:, nodes]).nonzero())
    kept = min(rng.uniform(0.6, 1.4), _MOST_EDGES_A_NODE * len(nodes) / max(edges.shape[1], 1))
    edges = edges[:, rng.random(edges.shape[1]) < kept]
    ids = (x != 0).sum(axis=0).max() <= 1
    x, change = x[:, np.flatnonzero(rng.random(x.shape[1]) < rng.uniform(0.4, 1.6))], rng.random()
    if change < 0.25 and not ids:
        edges = _edges(rng, y, str(rng.choice(["homophily", "heterophily", "features"])))[0]
    return with_labels(feature_graph(None if ids or change > 0.82 else x, edges, len(nodes)), y)


def drawn_labels(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    """The nodes whose labels an episode shows: equally many of each class, or a share of all. Each class has one."""
    order = rng.permutation(len(y))
    members = [order[y[order] == each] for each in range(y.max() + 1)]
    if rng.random() < 0.8:
        shots = rng.choice([1, 2, 3, 5, 10, 20], p=[0.33, 0.1, 0.1, 0.32, 0.09, 0.06])
        return np.concatenate([each[: max(1, min(shots, len(each) - 1))] for each in members])
    return np.union1d(order[: round(between(rng, 0.02, 0.7) * len(y))], [each[0] for each in members])
