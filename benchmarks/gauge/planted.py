"""How well substructures finds shapes planted in a random graph: python -m benchmarks.gauge.planted [GRAPH ...]"""

import sys

import networkx as nx
import numpy as np
import pandas as pd

from lightning_gtl.gauge import Gauge, Substructures
from lightning_gtl.gauge.graph import FeatureGraph, feature_graph
from lightning_gtl.gauge.sources import read_graph

SHAPES = {
    "tree": nx.balanced_tree(2, 5),
    "grid": nx.grid_2d_graph(9, 9),
    "path": nx.path_graph(25),
    "star": nx.star_graph(16),
}
_HOST, _GRAPHS = 150, 10


def planted(names: list[str], seed: int) -> tuple[FeatureGraph, dict[str, np.ndarray]]:
    """A scale-free graph without features, and each shape's nodes. One edge joins a shape, between random nodes."""
    rng, whole, members = np.random.default_rng(seed), nx.barabasi_albert_graph(_HOST, 3, seed=seed), {}
    for name in names:
        members[name] = len(whole) + np.arange(len(SHAPES[name]))
        whole = nx.disjoint_union(whole, SHAPES[name])
        whole.add_edge(int(rng.choice(members[name])), int(rng.integers(_HOST)))
    return feature_graph(None, np.array(whole.edges).T), members


def recovery(found: Substructures, members: np.ndarray) -> float:
    """The largest Jaccard index of the shape and a component."""
    parts = ({*rows.index} for _, rows in found.nodes.query("component >= 0").groupby("component"))
    return max((len(each & {*members}) / len(each | {*members}) for each in parts), default=0.0)


def best_recovery(graph: FeatureGraph, errors: np.ndarray, members: np.ndarray) -> float:
    """By any component at any tau."""
    whole, joined, best = nx.from_scipy_sparse_array(graph.adjacency), nx.utils.UnionFind(), 0.0
    levels, shape = errors.round(4), {*members}
    for tau in np.unique(levels):
        for node in np.flatnonzero(levels == tau):
            joined.union(node, *(each for each in whole[node] if levels[each] <= tau))
        best = max(best, *(len(each & shape) / len(each | shape) for each in joined.to_sets()))
    return best


def _both(model: Gauge, graph: FeatureGraph) -> dict[str, Substructures]:
    median = float(np.nanmedian(model._graph_errors(graph).numpy()))
    taus = {"default": None, "median error": max(median + 1e-4, 0.05)}
    return {name: model._graph_substructures(graph, tau, 3) for name, tau in taus.items()}


def main() -> None:
    model, rows = Gauge.load(), []
    for names in [*([name] for name in SHAPES), list(SHAPES)]:
        for graph, members in (planted(names, seed) for seed in range(_GRAPHS)):
            case, errors = "alone" if len(names) == 1 else "all four", model._graph_errors(graph).numpy()
            rows += [(case, "hindsight", name, best_recovery(graph, errors, nodes)) for name, nodes in members.items()]
            for tau, found in _both(model, graph).items():
                rows += [(case, tau, name, recovery(found, nodes)) for name, nodes in members.items()]
    table = pd.DataFrame(rows, columns=["planted", "tau", "shape", "jaccard"])
    print(table.pivot_table("jaccard", ["planted", "tau"], "shape", sort=False).round(2))
    for graph in map(read_graph, sys.argv[1:]):
        for tau, found in _both(model, graph).items():
            sizes = sorted(found.components["nodes"], reverse=True)
            print(f"{graph.name}, {graph.nodes} nodes, {tau}: {len(sizes)} components, the largest {sizes[:5]}")


if __name__ == "__main__":
    main()
