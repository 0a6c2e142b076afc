"""``Gauge.classify`` on hubs, isolated nodes and roads: python -m benchmarks.gauge.families

The head's training has graphs of these kinds too, from other generators.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from scipy.spatial import Delaunay, KDTree

from benchmarks.gauge.single_views import propagated, view_guesses, with_best
from benchmarks.scenes import show, show_machine
from benchmarks.study import Rows, quieten
from lightning_gtl.gauge import Gauge, evaluation
from lightning_gtl.gauge.graph import FeatureGraph, feature_graph, with_labels

SPLITS = 10
Drawn = tuple[np.ndarray, np.ndarray]  # the edges [2, E], and the classes [N]


def blocks(rng: np.random.Generator, classes: int, spread: float, isolated: float, degree: float) -> Drawn:
    """A degree-corrected block model, in which a fifth of the edges ignore the classes."""
    nodes = 1500
    y, activity = rng.integers(classes, size=nodes), rng.lognormal(0, spread, nodes) * (rng.random(nodes) > isolated)
    chance = np.outer(activity, activity) * (0.2 + 0.8 * classes * (y[:, None] == y))
    return np.array(np.triu(rng.random(chance.shape) < chance * degree * nodes / chance.sum(), 1).nonzero()), y


def streets(rng: np.random.Generator, nodes: int) -> Drawn:
    """A triangulation's shortest spanning tree, and a sixth of its other edges. Classes are six districts."""
    places = rng.random((nodes, 2))
    starts, heads = Delaunay(places).vertex_neighbor_vertices
    tails = np.repeat(np.arange(nodes), np.diff(starts))
    lengths = np.linalg.norm(places[tails] - places[heads], axis=1)
    tree = minimum_spanning_tree(sp.csr_array((lengths, (tails, heads)))).nonzero()
    more = (rng.random(len(tails)) < 1 / 12) & (lengths < 3 / nodes**0.5)
    return np.c_[np.array(tree), [tails[more], heads[more]]], KDTree(rng.random((6, 2))).query(places)[1]


def lattice(rng: np.random.Generator) -> Drawn:
    return _around_seeds(rng, nx.grid_2d_graph(45, 45))


def tree(rng: np.random.Generator) -> Drawn:
    return _around_seeds(rng, nx.random_labeled_tree(1500, seed=int(rng.integers(2**31))))


def small_world(rng: np.random.Generator) -> Drawn:
    whole = nx.watts_strogatz_graph(1500, 6, 0.02, seed=int(rng.integers(2**31)))
    return np.array(whole.edges).T, np.arange(1500) // 300


def spirals(rng: np.random.Generator) -> Drawn:
    """The eight nearest neighbours among points on three arms."""
    y, radius = np.arange(1500) % 3, rng.uniform(0.2, 1, 1500)
    turned = radius * np.exp(1j * (5 * radius + 2 * np.pi * y / 3))
    places = np.c_[turned.real, turned.imag] + rng.normal(0, 0.06, (1500, 2))
    return np.array([np.repeat(np.arange(1500), 9), KDTree(places).query(places, 9)[1].ravel()]), y


def _around_seeds(rng: np.random.Generator, whole: nx.Graph) -> Drawn:
    """A node's class is the nearest of four random nodes."""
    adjacency = sp.csr_matrix(nx.to_scipy_sparse_array(whole))
    y = dijkstra(adjacency, indices=rng.choice(len(whole), 4, replace=False)).argmin(axis=0)
    return np.array(adjacency.nonzero()), y


# A generator, and how far apart the classes lie in 32 features of unit noise. None: there are no features.
FAMILIES: dict[str, tuple[Callable[[np.random.Generator], Drawn], float | None]] = {
    "hubs and isolated nodes": (partial(blocks, classes=2, spread=1.7, isolated=0.2, degree=20), None),
    "the same, five classes": (partial(blocks, classes=5, spread=1.5, isolated=0.1, degree=16), None),
    "the same, weak features": (partial(blocks, classes=3, spread=1.7, isolated=0.2, degree=16), 0.7),
    "sparse blocks": (partial(blocks, classes=3, spread=1.0, isolated=0.0, degree=3), None),
    "streets": (partial(streets, nodes=1500), None),
    "streets, 8,000 nodes": (partial(streets, nodes=8000), None),
    "streets, weak features": (partial(streets, nodes=2500), 0.4),
    "lattice": (lattice, None),
    "tree": (tree, None),
    "small world": (small_world, None),
    "spirals": (spirals, None),
}


def drawn(name: str, seed: int = 0) -> FeatureGraph:
    rng, (generator, apart) = np.random.default_rng(seed), FAMILIES[name]
    edges, y = generator(rng)
    x = None if apart is None else rng.standard_normal((len(y), 32)) + apart * np.eye(32)[y]
    return replace(with_labels(feature_graph(x, edges, len(y)), y), name=name)


def scores(model: Gauge, graph: FeatureGraph) -> Rows:
    y, views, rows = np.asarray(graph.y), model._views(graph), Rows()
    for shots in (1, 5):
        for train, _, test in evaluation.few_shot_splits(graph, shots, SPLITS):
            labels = np.where(np.isin(np.arange(graph.nodes), train), y, -1)
            guesses = {"GAUGE": model._chances(views, labels).argmax(1).numpy()}
            guesses |= view_guesses(views, labels) | propagated(graph.adjacency, labels)
            right = {name: 100 * np.mean(guess[test] == y[test]) for name, guess in guesses.items()}
            rows.append({"shots": shots, "graph": graph.name, **right})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, metavar="FILE", help="default: the bundled model")
    model = Gauge.load(parser.parse_args().model)
    quieten()
    show_machine()
    rows = pd.DataFrame([row for name in FAMILIES for row in scores(model, drawn(name))])
    for shots, own in rows.groupby("shots"):
        table = with_best(own.drop(columns="shots").groupby("graph", sort=False).mean())
        table.loc["mean"] = table.mean()
        show(f"Labels a class: {shots}", table.round(1).reset_index())


if __name__ == "__main__":
    main()
