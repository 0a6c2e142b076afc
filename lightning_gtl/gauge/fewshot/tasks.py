"""Labelled graphs to pre-train the head on: synthetic ones, and altered parts of real ones."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order
from scipy.special import softmax
from scipy.stats import rankdata

from lightning_gtl.gauge.graph import FeatureGraph, Matrix, feature_graph, with_labels
from lightning_gtl.gauge.structure import role_measures

# What the labels follow, and how often.
KINDS = {"homophily": 0.42, "heterophily": 0.17, "features": 0.2, "roles": 0.14, "neighbours": 0.07}
_FEWEST_NODES, _MOST_NODES = 120, 1400
_SMALLEST_CLASS, _MOST_EDGES_A_NODE, _TOPICS = 4, 15, 32


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def synthetic(rng: np.random.Generator, kind: str | None = None) -> FeatureGraph:
    """Nodes lie in a latent space, in communities. Classes may show in their places, links, degrees and features."""
    kind = kind or str(rng.choice(list(KINDS), p=list(KINDS.values())))
    nodes = round(_between(rng, _FEWEST_NODES, _MOST_NODES))
    classes = min(round(_between(rng, 2, 16 if kind == "homophily" else 7)), nodes // 30)
    shares = rng.dirichlet(np.full(classes, _between(rng, 1.5, 30)))
    y = rng.choice(classes, nodes, p=0.9 * shares + 0.1 / classes)
    y[: classes * _SMALLEST_CLASS] = np.arange(classes * _SMALLEST_CLASS) % classes
    edges, places, activity = _edges(rng, y, kind)
    adjacency = feature_graph(None, edges, nodes).adjacency
    code = np.eye(classes)[y]
    signal = _between(rng, *{"homophily": (0.18, 1.4), "roles": (0.02, 0.4)}.get(kind, (0.15, 1.5)))
    if kind == "roles":
        measure = activity if rng.random() < 0.65 else role_measures(adjacency)[:, rng.integers(5)]
        level = rankdata(rankdata(measure) / nodes + rng.normal(0, _between(rng, 0.03, 0.3), nodes)) / (nodes + 1)
        y = np.searchsorted(np.cumsum(shares if rng.random() < 0.3 else np.full(classes, 1 / classes))[:-1], level)
        code = np.eye(classes)[y]
    elif kind == "neighbours":
        code = adjacency @ (code - code.mean(axis=0)) / np.sqrt(adjacency.sum(axis=1).clip(min=1))[:, None]
    bare = rng.random() < {"roles": 0.7, "homophily": 0.2, "heterophily": 0.05}.get(kind, 0)
    x = None if bare else _features(rng, signal * code, places, activity)
    y = np.where(rng.random(nodes) < rng.uniform(0, 0.15), rng.permutation(y), y)
    return with_labels(feature_graph(x, edges, nodes), y)


def _edges(rng: np.random.Generator, y: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Also each node's latent place, and the logarithm of its taste for links."""
    nodes, classes, axes = len(y), y.max() + 1, rng.integers(4, 13)
    split = round(_between(rng, 1, 16))
    if kind == "homophily":
        apart, community = _between(rng, 0.9, 2.5), y * split + rng.integers(split, size=nodes)
    else:
        apart, community = rng.uniform(0, 0.4) * (kind == "features"), rng.integers(3 * split, size=nodes)
    centres = rng.uniform(0, 1.5) * rng.standard_normal((community.max() + 1, axes))
    places = apart * rng.standard_normal((classes, axes))[y] + centres[community] + rng.standard_normal((nodes, axes))
    activity = rng.uniform(0.7 if kind == "roles" else 0.1, 1.5) * rng.standard_normal(nodes)
    if kind != "roles":
        activity += _between(rng, 0.05, 0.5 if kind == "homophily" else 1.0) * rng.standard_normal(classes)[y]
    squares = np.square(places).sum(axis=1)
    closeness = (2 * places @ places.T - squares - squares[:, None]) / axes
    logits = _between(rng, *((2, 10) if kind == "homophily" else (0.2, 6))) * closeness + activity
    if kind == "heterophily":
        affinity = rng.standard_normal((classes, classes))
        affinity = (affinity + affinity.T) / 2**0.5 - rng.uniform(0, 2) * np.eye(classes)
        logits += _between(rng, 0.3, 1.5) * affinity[y][:, y]
    np.fill_diagonal(logits, -np.inf)
    degree = _between(rng, 6 if kind == "roles" else 2.5, min(40, nodes / 6))
    counts = rng.poisson((degree / 2 - 0.8) * nodes * softmax(activity)) + (rng.random(nodes) < rng.uniform(0.8, 1.1))
    tails = np.repeat(np.arange(nodes), counts)
    running = (softmax(logits, axis=1).cumsum(axis=1) + np.arange(nodes)[:, None]).ravel()
    heads = np.searchsorted(running, tails + rng.random(len(tails))) % nodes
    astray = rng.random(len(tails)) < _between(rng, 0.01, 0.2)
    # Each community has topics of its own too, so that features may agree along edges and still say little of a class.
    topics = rng.standard_normal((len(centres), _TOPICS)) * (axes / _TOPICS) ** 0.5
    places = np.c_[places, _between(rng, 0.2, 3) * places.std() * topics[community]]
    return np.stack([tails, np.where(astray, rng.permutation(heads), heads)]), places, activity


def _features(rng: np.random.Generator, code: np.ndarray, places: np.ndarray, activity: np.ndarray) -> Matrix:
    """Words, measurements or flags. Beside the classes' ``code``, they show places and factors of no meaning."""
    nodes, factors = len(code), rng.integers(2, 30)
    private = rng.standard_normal((nodes, factors)) / np.arange(1, factors + 1) ** 0.5
    parts = (places - places.mean(axis=0), _between(rng, 0.25, 2)), (private, _between(rng, 0.3, 1.3))
    scaled = [size * part / np.sqrt(np.square(part).sum(axis=1).mean()) for part, size in parts]
    latent = np.c_[code * np.exp(rng.normal(0, 0.3, code.shape[1])), *scaled, _between(rng, 0.01, 0.3) * activity]
    if rng.random() < 0.65:
        words = round(_between(rng, 150, 1200))
        logits = latent @ rng.standard_normal((latent.shape[1], words))
        logits -= rng.uniform(0.4, 1.1) * np.log(np.arange(words) + 5)
        lengths = _between(rng, 8, 150) * np.exp(rng.normal(0, rng.uniform(0.1, 0.9), (nodes, 1)))
        return sp.csr_array(rng.random(logits.shape) < -np.expm1(-lengths * softmax(logits, axis=1)), dtype=np.float32)
    width = round(_between(rng, 4, 300))
    x = latent @ rng.standard_normal((latent.shape[1], width))
    x += _between(rng, 0.15, 0.9) * width**0.25 * rng.standard_normal(x.shape)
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
    nodes = np.unique(np.concatenate([order[: round(_between(rng, 2 * _FEWEST_NODES, _MOST_NODES))], *some]))
    y = np.unique(y[nodes], return_inverse=True)[1]
    x, edges = graph.x[nodes], np.array(sp.triu(adjacency[nodes][:, nodes]).nonzero())
    kept = min(rng.uniform(0.6, 1.4), _MOST_EDGES_A_NODE * len(nodes) / max(edges.shape[1], 1))
    edges = edges[:, rng.random(edges.shape[1]) < kept]
    ids = (x != 0).sum(axis=0).max() <= 1
    x, change = x[:, np.flatnonzero(rng.random(x.shape[1]) < rng.uniform(0.4, 1.6))], rng.random()
    if change < 0.25 and not ids:
        edges = _edges(rng, y, str(rng.choice(["homophily", "heterophily", "features"])))[0]
    return with_labels(feature_graph(None if ids or change > 0.9 else x, edges, len(nodes)), y)


def drawn_labels(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    """The nodes whose labels an episode shows: equally many of each class, or a share of all. Each class has one."""
    order = rng.permutation(len(y))
    members = [order[y[order] == each] for each in range(y.max() + 1)]
    if rng.random() < 0.8:
        shots = rng.choice([1, 2, 3, 5, 10, 20], p=[0.33, 0.1, 0.1, 0.32, 0.09, 0.06])
        return np.concatenate([each[: max(1, min(shots, len(each) - 1))] for each in members])
    return np.union1d(order[: round(_between(rng, 0.02, 0.7) * len(y))], [each[0] for each in members])
