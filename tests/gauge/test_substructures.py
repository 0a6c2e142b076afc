"""The default tau, on shapes planted in a random graph."""

import networkx as nx
import numpy as np
import pytest

from benchmarks.gauge.planted import SHAPES, best_recovery, planted, recovery
from lightning_gtl.gauge import Gauge


@pytest.fixture(scope="module")
def model():
    return Gauge.load()


@pytest.mark.parametrize("names", [*([name] for name in SHAPES), list(SHAPES)], ids="+".join)
def test_planted_shapes_are_recovered(model, names):
    found = {name: [] for name in names}
    for graph, members in (planted(names, seed) for seed in range(20, 25)):
        parts = model._graph_substructures(graph, None, 3)
        for name in names:
            best = best_recovery(graph, parts.nodes["error"].to_numpy(), members[name])
            found[name].append([recovery(parts, members[name]), best])
    for name in names:
        ours, best = np.transpose(found[name])
        assert (ours > best - 0.1)[best > 0.6].all()
        # At the tau of its leaves, a tree has often joined the graph around it. Then no tau finds it.
        assert (ours > 0.65).sum() >= (1 if name == "tree" else 3)


def test_each_is_a_whole_component_at_its_own_tau_and_none_is_a_blob(model):
    whole = nx.barabasi_albert_graph(300, 4, seed=0)
    found = model.substructures(None, np.array(whole.edges).T)
    errors = found.nodes["error"].to_numpy()
    assert 0 < found.components["nodes"].max() < 75
    for row in found.components.itertuples():
        nodes = {*np.flatnonzero(found.nodes["component"] == row.component)}
        below = whole.subgraph(np.flatnonzero(errors <= row.max_error))
        assert nodes == nx.node_connected_component(below, min(nodes))
        assert row.edges == len(whole.subgraph(nodes).edges)
        assert row.max_error <= found.tau


@pytest.mark.parametrize(("edges", "least"), [(np.zeros((2, 0), int), 3), ([[0, 1], [1, 2]], 9)])
def test_a_graph_may_have_none(model, edges, least):
    found = model.substructures(np.eye(4), edges, min_nodes=least)
    assert found.components.empty
    assert (found.nodes["component"] == -1).all()
