"""The bundled model as a user calls it."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torchmetrics.functional as metrics

import lightning_gtl as gtl
from lightning_gtl.gauge import FinetuneModule, Gauge, GaugeArchitecture, PretrainModule, evaluation, probes
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.model import BUNDLED
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.splits import split_edges, split_labels
from tests.gauge.graphs import lattice, planted, ring, rings_and_paths

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
RNG = np.random.default_rng(0)
EDGES = planted(150, degree=3)["edge_index"]
GRAPHS = {
    "wide": (planted(150, features=300)["x"], EDGES),
    "narrow": (RNG.standard_normal((150, 1)), EDGES),
    "words": (RNG.random((150, 500)) < 0.03, EDGES),
    "one-hot ids": (np.eye(150), EDGES),
    "two rows": (RNG.standard_normal((2, 200))[np.arange(150) % 2], EDGES),
    "constant": (np.full((150, 3), 0.1), EDGES),
    "lattice": (np.ones((81, 1)), lattice(9)),
    "ring": (np.ones((20, 1)), ring(20)),
    "mirrored path": (np.arange(21.0)[:, None], ring(21)[:, :-1]),
    "features that cancel": (np.eye(3)[np.arange(60) % 3], ring(60)),
    "cliques": (np.eye(4)[np.arange(24) % 4], np.array(nx.ring_of_cliques(6, 4).edges).T),
    "barbell": (np.ones((23, 1)), np.array(nx.barbell_graph(8, 7).edges).T),
    "no edges": (RNG.standard_normal((9, 4)), np.zeros((2, 0), int)),
    "one node": (np.ones((1, 4)), np.zeros((2, 0), int)),
}


@pytest.fixture(scope="module")
def model():
    return Gauge.load()


@pytest.mark.parametrize("form", ["residual", "published"])
@pytest.mark.parametrize("name", GRAPHS)
def test_renumbering_only_renumbers(model, name, form):
    torch.manual_seed(0)
    model = (
        model
        if form == "residual"
        else Gauge(Backbone(GaugeArchitecture(form, 16, 2)).eval().requires_grad_(False), [])
    )
    (x, edges), rng = GRAPHS[name], np.random.default_rng(1)
    order = rng.permutation(len(x))
    renumbered = x[order], rng.permutation(order.argsort()[edges], axis=1)
    z = model.embed(x, edges)
    assert z.isfinite().all()
    torch.testing.assert_close(model.embed(*renumbered), z[order], atol=1e-4, rtol=0)
    torch.testing.assert_close(
        model.errors(*renumbered), model.errors(x, edges)[order], atol=1e-3, rtol=0, equal_nan=True
    )


def test_every_form_of_the_same_graph_embeds_alike_and_draws_no_random_number(model):
    x, edges = torch.from_numpy(GRAPHS["words"][0]).float(), torch.from_numpy(EDGES)
    state, z = torch.get_rng_state(), Gauge.load().embed(x, edges)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(z, model.embed(x, edges))
    assert not z.requires_grad
    messy = torch.cat([edges.flip(0), edges[:, :9], torch.arange(5).expand(2, -1)], dim=1).int()
    for given in (x.double().requires_grad_(), x.to_sparse(), sp.csc_matrix(x.numpy()), x.bool().tolist()):
        torch.testing.assert_close(model.embed(given, messy), z, atol=1e-5, rtol=0)


def test_features_that_diffusion_cancels_are_kept(model):
    x, edges = GRAPHS["features that cancel"]
    assert probes.nearest_prototype(model.embed(x, edges), np.arange(3), np.arange(3)).tolist() == [0, 1, 2] * 20


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_embeds_as_the_cpu_does(model):
    on_gpu = Gauge.load(device="cuda").embed(*GRAPHS["wide"])
    torch.testing.assert_close(on_gpu.cpu(), model.embed(*GRAPHS["wide"]), atol=1e-3, rtol=0)


def test_embedding_imports_no_lightning_and_the_weights_are_small(model):
    code = (
        "import sys; from lightning_gtl.gauge import Gauge; Gauge.load().embed(None, [[0], [1]]); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"lightning", "torch_geometric", "pandapower"} & set(loaded)
    assert BUNDLED.stat().st_size < 5e6
    assert model.pretrained_on == ["actor", "airports_usa", "cora", "cornell", "tolokers"]


@pytest.mark.parametrize(("within", "signal", "margin"), [(0.8, 0.09, 2), (0.33, 0.3, 15)], ids=["homophilous", "not"])
def test_prototypes_beat_two_hop_features(model, within, signal, margin):
    graph = read_graph(planted(900, features=200, within=within, signal=signal))
    found = {name: np.mean(each) for name, each in evaluation.few_shot({"ours": model}, graph, 5, 10).items()}
    assert found["ours"] > found[evaluation.TWO_HOP] + margin


@pytest.mark.parametrize("x", [None, RNG.standard_normal((400, 64))], ids=["no features", "noise"])
def test_held_out_links_are_found_from_the_edges_alone(model, x):
    edges = np.array(nx.random_geometric_graph(400, 0.09, seed=0).edges).T
    seen, pairs, linked = split_edges(read_graph({"x": x, "edge_index": edges, "num_nodes": 400}), 0.1, 0)
    assert not seen.adjacency[pairs[0], pairs[1]].any()
    assert [tuple(sorted(pair)) in {*map(tuple, edges.T)} for pair in pairs.T] == linked.tolist()
    assert probes.area_under_roc(probes.cosines(model._embed_graph(seen), pairs), linked) > 0.95


def test_a_collections_unlinked_pairs_are_within_its_graphs():
    graph = read_graph(rings_and_paths())
    ends = graph.node_graph[split_edges(graph, 0.3, 0).pairs]
    assert (ends[0] == ends[1]).all()


def test_pretraining_lowers_the_error_on_an_unseen_graph(model):
    graph = read_graph(planted(600))
    assert model._graph_errors(graph).nanmean() < 0.9 * evaluation.untrained(model)._graph_errors(graph).nanmean()


def test_substructures_are_the_components_below_tau(model):
    graph = planted(150, degree=2)
    errors = model.errors(graph["x"], graph["edge_index"]).numpy()
    found = model.substructures(graph["x"], graph["edge_index"], tau=float(np.nanquantile(errors, 0.4)))
    whole = nx.Graph([(a, b) for a, b in graph["edge_index"].T if a != b])
    expected = [
        each for each in nx.connected_components(whole.subgraph(np.flatnonzero(errors <= found.tau))) if len(each) >= 3
    ]
    expected.sort(key=lambda nodes: errors[list(nodes)].mean())
    assert len(expected) > 1
    assert [set(rows["node"]) for _, rows in found.nodes.query("component >= 0").groupby("component")] == expected
    assert found.components["edges"].tolist() == [len(whole.subgraph(each).edges) for each in expected]
    assert set(np.flatnonzero(np.isnan(errors))) == set(range(150)) - set(whole)
    assert model.substructures(graph["x"], graph["edge_index"], tau=0).components.empty


def test_the_default_tau_finds_a_lattice_without_its_corners_and_a_whole_star(model):
    inside = (model.substructures(None, lattice(15)).nodes["component"].to_numpy() == 0).reshape(15, 15)
    assert inside[2:-2, 2:-2].all()
    assert not inside[::14, ::14].any()
    assert (inside == inside.T[::-1]).all()
    assert model.substructures(None, [[0] * 16, range(1, 17)]).components["nodes"].tolist() == [17]


def test_the_area_under_roc_equals_torchmetrics_with_ties():
    positive = RNG.random(200) < 0.4
    scores = np.round(RNG.random(200) * 0.7 + 0.2 * positive, 1)
    given = torch.tensor(scores), torch.tensor(positive).long(), "binary"
    assert probes.area_under_roc(scores, positive) == pytest.approx(float(metrics.auroc(*given)))


def test_few_shot_splits_hold_k_labels_a_class_and_do_not_overlap():
    graph = read_graph(planted() | {"y": np.r_[np.arange(100) % 3, [-1] * 20]})
    train, validation, test = split_labels(graph, 4, 0.1, 3)
    assert np.bincount(graph.y[train]).tolist() == [4, 4, 4]
    assert len(validation) == 10
    assert sorted([*train, *validation, *test]) == list(range(100))


@pytest.mark.parametrize("shots", [None, 10])
def test_stored_test_labels_neither_train_nor_validate(shots):
    train, validation, test = split_labels(read_graph(planted() | {"split": [0] * 60 + [2] * 60}), shots, 0.1, 0)
    assert len(validation)
    assert max(*train, *validation) < 60
    assert set(range(60, 120)) <= set(test)


@pytest.mark.parametrize(
    ("x", "edges", "cause"),
    [
        ([[1.0], [np.nan]], [[0], [1]], "NaN or infinity at 1 places, first at node 1, column 0"),
        (sp.csr_array([[0, np.inf], [0, 0]]), [[0], [1]], "first at node 0, column 1"),
        (np.ones((2, 1)), [[0], [2]], "names node 2, outside the 2 rows"),
        (np.ones((2, 1)), [[0], [-1]], "names node -1"),
        (np.ones((3, 1)), [[0, 1], [1, 2], [2, 0]], "transpose it"),
        (np.ones((2, 1)), [[0.0], [1.5]], "whole numbers"),
        (np.ones(2), [[0], [1]], r"\[nodes, features\]"),
        ([["a"], ["b"]], [[0], [1]], "real numbers"),
        (None, [[0], [10**12]], "number them from 0"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(model, x, edges, cause):
    with pytest.raises(gtl.InputError, match=cause):
        model.embed(x, edges)


def test_each_method_refuses_the_others_files():
    with pytest.raises(gtl.InputError, match="is GAUGE's"):
        gtl.Estimator.load(BUNDLED)
    with pytest.raises(gtl.InputError, match="is the dual path's"):
        Gauge.load(FORMAT_1 / "paper.safetensors")


@pytest.mark.parametrize("form", ["residual", "published"])
def test_format_1_files_give_what_they_gave_when_written(tmp_path, form):
    folder = FORMAT_1 / "gauge"
    stored = np.load(folder / "outputs.npz")
    given, batch = (stored["x"], stored["edge_index"]), stored["batch"]
    PretrainModule.load_from_checkpoint(folder / f"{form}.ckpt").save_model(tmp_path / "backbone")
    FinetuneModule.load_from_checkpoint(folder / f"{form}-nodes.ckpt").save_model(tmp_path / "nodes")
    for path in (folder / f"{form}.safetensors", tmp_path / "backbone"):
        model = Gauge.load(path)
        found = {"embed": model.embed(*given), "errors": model.errors(*given), "bare": model.embed(None, given[1])}
        for name, values in found.items():
            np.testing.assert_allclose(values, stored[f"{form} {name}"], atol=1e-3)
    for path in (folder / f"{form}-nodes.safetensors", tmp_path / "nodes"):
        np.testing.assert_allclose(Gauge.load(path).predict(*given), stored[f"{form} nodes"], atol=1e-3)
    graphs = Gauge.load(folder / f"{form}-graphs.safetensors").predict(*given, batch)
    np.testing.assert_allclose(graphs, stored[f"{form} graphs"], atol=1e-3)
