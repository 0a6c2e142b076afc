"""``Gauge.classify`` without features, among hubs and isolated nodes and along roads, against simpler methods."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from lightning_gtl.gauge import Gauge
from lightning_gtl.gauge.fewshot import evidence, tasks
from lightning_gtl.gauge.fewshot.head import partition_measures
from lightning_gtl.gauge.fewshot.labels import shots_of
from lightning_gtl.gauge.graph import feature_graph
from lightning_gtl.gauge.probes import nearest_prototype
from lightning_gtl.gauge.structure import diameter_bound
from tests.gauge.graphs import lattice, ring, uneven_blocks


@pytest.fixture(scope="module")
def model():
    return Gauge.load()


def draws(y, shots, count):
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(len(y))
        shown = np.concatenate([order[y[order] == each][:shots] for each in np.unique(y)])
        yield np.where(np.isin(np.arange(len(y)), shown), y, -1)


def accuracy(guesses, y, given):
    return np.mean((np.asarray(guesses) == y)[given < 0])


def test_no_draw_of_labels_falls_far_below_the_embedding_among_hubs_and_isolated_nodes(model):
    edges, y = uneven_blocks(800, 2)
    graph = feature_graph(None, edges, len(y))
    seen, z, leads = model._views(graph), model._embed_graph(graph), []
    for given in draws(y, 5, 12):
        nearest = nearest_prototype(z, np.flatnonzero(given >= 0), given[given >= 0])
        leads.append(accuracy(model._chances(seen, given).argmax(1), y, given) - accuracy(nearest, y, given))
    assert np.mean(leads) > -0.01
    assert min(leads) > -0.05


def streets():
    places = np.random.default_rng(0).random((900, 2)) * [3, 1]
    edges = np.array([np.repeat(np.arange(900), 5), KDTree(places).query(places, 5)[1].ravel()])
    return edges, (places[:, 0] // 1).astype(int)


def quarters():
    rows, columns = np.divmod(np.arange(900), 30)
    return lattice(30), 2 * (rows >= 12) + (columns >= 17)


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("layout", [streets, quarters])
def test_roads_are_classified_as_well_as_by_label_propagation(model, layout, shots):
    edges, y = layout()
    graph = feature_graph(None, edges)
    seen, adjacency, leads = model._views(graph), graph.adjacency.toarray(), []
    step = adjacency / np.sqrt(np.outer(adjacency.sum(0), adjacency.sum(0)))
    spreading = np.linalg.inv(np.eye(len(y)) - 0.99 * step)
    for given in draws(y, shots, 6):
        propagated = (spreading @ (given[:, None] == np.unique(y))).argmax(1)
        leads.append(accuracy(model._chances(seen, given).argmax(1), y, given) - accuracy(propagated, y, given))
    assert np.mean(leads) > -0.03


def test_labels_reach_along_a_path_of_hundreds_of_edges(model):
    given = np.r_[0, np.full(598, -1), 1]
    found = model.classify(None, ring(600)[:, :-1], given).argmax(1).numpy()
    assert np.mean(found == (np.arange(600) >= 300)) > 0.97


def test_a_labelled_hub_does_not_take_the_other_community(model):
    edges, y = uneven_blocks(400, 2)
    graph = feature_graph(None, edges, len(y))
    degree, given = graph.adjacency.sum(axis=1), np.full(len(y), -1)
    given[np.argmax(degree * (y == 0))] = 0
    given[np.argmax((degree == 8) & (y == 1))] = 1
    far = evidence.from_labels(model._views(graph), shots_of(given)[0])[-1].argmax(0).numpy()
    assert np.mean((far == y)[degree > 0]) > 0.9


def test_modularity_and_assortativity_equal_networkx(model):
    whole = nx.karate_club_graph()
    edges, weights = np.array(whole.edges).T, [weight for *_, weight in whole.edges(data="weight")]
    parts = np.array([whole.nodes[node]["club"] == "Officer" for node in whole])
    chances = torch.from_numpy(np.array([[parts, ~parts]], np.float32))
    weighted = partition_measures(chances, model._views(feature_graph(None, edges, None, weights)))[0]
    assert weighted[0] == pytest.approx(nx.community.modularity(whole, [parts.nonzero()[0], (~parts).nonzero()[0]]))
    plain = partition_measures(chances, model._views(feature_graph(None, edges)))[0]
    assert plain[1] == pytest.approx(nx.attribute_assortativity_coefficient(whole, "club"), abs=0.02)


def test_the_training_family_has_hubs_isolated_nodes_and_roads():
    blocks, regions = (
        [tasks.synthetic(np.random.default_rng(seed), kind) for seed in range(8)] for kind in ("blocks", "regions")
    )
    degrees = [graph.adjacency.sum(axis=1) for graph in blocks]
    assert max(each.max() / each.mean() for each in degrees) > 20
    assert max(np.mean(each == 0) for each in degrees) > 0.2
    assert max(diameter_bound(graph.adjacency) for graph in regions) > 100
    assert {graph.x.shape[1] > 1 for graph in blocks} == {graph.x.shape[1] > 1 for graph in regions} == {False, True}
