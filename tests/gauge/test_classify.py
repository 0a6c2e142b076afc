"""``Gauge.classify``: its evidence against plain refits, its symmetries, its accuracy and its head's training."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.cli.gauge.running import configured
from lightning_gtl.cli.main import main
from lightning_gtl.gauge import Gauge
from lightning_gtl.gauge.fewshot import evidence, labels, tasks, views
from lightning_gtl.gauge.fewshot.head import Head
from lightning_gtl.gauge.graph import feature_graph
from lightning_gtl.gauge.losses import pretraining_terms
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.structure import role_measures
from lightning_gtl.training.gauge.episodes import EpisodeDataModule, EpisodeModule
from tests.gauge.graphs import planted, ring
from tests.gauge.test_model import GRAPHS
from tests.support import fitted

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1 = FIXTURES / "format-1/gauge"
VIEWS = len(views.NAMES)


@pytest.fixture(scope="module")
def model():
    return Gauge.load()


def first(y, shots):
    """The first few labels of each class."""
    rank = np.array([(y[:node] == y[node]).sum() for node in range(len(y))])
    return np.where(rank < shots, y, -1)


def accuracy(chances, y, given):
    return np.mean((chances.argmax(1).numpy() == y)[given < 0])


@pytest.mark.parametrize("shots", [4, 50], ids=["dual", "primal"])
def test_a_labelled_node_is_scored_as_if_it_had_no_label(model, shots):
    graph = read_graph(planted(180))
    seen, given = model._views(graph), first(graph.y, shots)
    found = evidence.from_labels(seen, labels.shots_of(given)[0])[..., 0].numpy()
    given[0] = -1
    without = evidence.from_labels(seen, labels.shots_of(given)[0])[..., 0].numpy()
    np.testing.assert_allclose(found[:VIEWS], without[:VIEWS], atol=1e-4)
    np.testing.assert_allclose(found[-2] / found[-2].sum(), without[-2] / without[-2].sum(), atol=1e-4)
    # The far walk reaches a label for 16 steps.
    adjacency, others = graph.adjacency.toarray(), given[:, None] == np.arange(3)
    roots = np.sqrt(adjacency.sum(0))
    step = 0.95 * adjacency / np.outer(roots, roots)
    far = sum(np.linalg.matrix_power(step, power)[0] for power in range(1, 17)) @ others / (roots @ others)
    np.testing.assert_allclose(found[-1] / found[-1].sum(), far / far.sum(), atol=1e-4)
    for place, z in enumerate(seen.vectors.double().numpy()):
        rows, wanted = z[given >= 0], np.eye(3)[given[given >= 0]]
        centred = rows - rows.mean(0)
        slopes = np.linalg.solve(centred.T @ centred + 0.3 * np.eye(views.WIDTH), centred.T @ wanted)
        np.testing.assert_allclose(found[VIEWS + place], (z[0] - rows.mean(0)) @ slopes, atol=1e-3)


def test_guesses_are_refitted_without_the_nodes_own(model):
    seen = model._views(read_graph(planted(180)))
    guesses = torch.from_numpy(np.random.default_rng(0).dirichlet([1, 2, 3], 180).T).float()
    found, shares = evidence.from_guesses(seen, guesses)[VIEWS:, :, 0], guesses.mean(1).numpy()
    for place, z in enumerate(seen.vectors.double().numpy()):
        scatter = z[1:].T @ z[1:] + 0.01 * 180 * np.eye(views.WIDTH)
        slopes = np.linalg.solve(scatter, z[1:].T @ (guesses.T[1:].numpy() - shares))
        np.testing.assert_allclose(found[place], z[0] @ slopes + shares, atol=1e-3)


@pytest.mark.parametrize(("most", "error"), [(5e8, 1e-6), (0, 0.02)], ids=["exact", "probed"])
def test_echoes_are_the_diagonals_of_powers_even_where_all_nodes_look_alike(model, monkeypatch, most, error):
    monkeypatch.setattr(evidence, "_MOST_EXACT", most)
    graph, nodes = feature_graph(None, np.c_[ring(400), ring(400, 2)]), np.arange(300)
    expected = [np.linalg.matrix_power(graph.adjacency.toarray() / 4, step).diagonal()[nodes] for step in range(1, 17)]
    assert np.abs(evidence.echoes(model._views(graph), torch.from_numpy(nodes)).numpy() - expected).mean() < error


def test_the_chebyshev_views_equal_powers_of_the_weighted_adjacency(model):
    given, rng = planted(90, features=200), np.random.default_rng(0)
    graph = feature_graph(given["x"], given["edge_index"], None, rng.uniform(0.1, 3, given["edge_index"].shape[1]))
    own, adjacency = views.FeatureMap.fit(graph, views.WIDTH).projected(graph), graph.adjacency.toarray()
    step, one = adjacency / np.sqrt(np.outer(adjacency.sum(0), adjacency.sum(0))), np.eye(90)
    low = np.linalg.matrix_power((one + step) / 2, 4)
    found = dict(zip(views.NAMES, model._views(graph).vectors, strict=True))
    for name, matrix in {
        "neighbours": step,
        "two steps": step @ step,
        "low-pass": low,
        "high-pass": one - step,
    }.items():
        expected = views.on_sphere(torch.from_numpy(matrix @ (own - own.mean(0))).float())
        torch.testing.assert_close(found[name], expected, atol=1e-4, rtol=0)


def test_the_roles_triangles_equal_networkx():
    whole = nx.powerlaw_cluster_graph(80, 3, 0.6, seed=0)
    found = role_measures(feature_graph(None, np.array(whole.edges).T).adjacency)
    assert found[:, 3].tolist() == list(nx.triangles(whole).values())
    np.testing.assert_allclose(found[:, 4], list(nx.clustering(whole).values()))


@pytest.mark.parametrize("name", [*(each for each in GRAPHS if each != "one node"), "many labels"])
def test_renumbering_nodes_and_classes_only_renumbers(model, monkeypatch, name):
    monkeypatch.setattr(evidence, "_MOST_EXACT", 0)
    large = planted(420)
    (x, edges), rng = GRAPHS.get(name, (large["x"], large["edge_index"])), np.random.default_rng(1)
    given = first(np.arange(len(x)) % 3, 100 if name == "many labels" else 2)
    order, classes = rng.permutation(len(x)), np.array([2, 0, 1, -1])
    chances = model.classify(x, edges, given)
    torch.testing.assert_close(chances.sum(1), torch.ones(len(x)))
    renumbered = model.classify(x[order], rng.permutation(order.argsort()[edges], axis=1), classes[given][order])
    torch.testing.assert_close(renumbered[:, classes[:3]], chances[order], atol=2e-3, rtol=0)


def hubs():
    whole = nx.barabasi_albert_graph(400, 4, seed=0)
    y = np.digitize([degree for _, degree in whole.degree], [6, 12])
    return {"x": np.random.default_rng(0).standard_normal((400, 30)), "edge_index": np.array(whole.edges).T, "y": y}


@pytest.mark.parametrize(
    ("graph", "least"),
    [
        (planted(450, signal=0.15), 0.9),
        (planted(450, within=1 / 3), 0.9),
        (planted(450, classes=2, within=0.05, signal=0.15), 0.9),
        (planted(450, within=0.9) | {"x": None}, 0.9),
        (hubs(), 0.75),
    ],
    ids=["homophily", "own features", "heterophily", "no features", "roles"],
)
def test_five_labels_a_class_find_what_the_classes_follow(model, graph, least):
    given = first(graph["y"], 5)
    assert accuracy(model.classify(graph["x"], graph["edge_index"], given), graph["y"], given) > least


def test_the_chances_are_calibrated_and_beat_an_untrained_head_on_new_graphs(model):
    torch.manual_seed(0)
    blank, found = Gauge(model.backbone, [], Head()), []
    for graph in (tasks.synthetic(np.random.default_rng([7, seed])) for seed in range(14)):
        seen, order = model._views(graph), np.random.default_rng(0).permutation(graph.nodes)
        for shots in (1, 5):
            given = first(graph.y[order], shots)[order.argsort()]
            ours, theirs = model._chances(seen, given), blank._chances(seen, given)
            found.append([ours.amax(1)[given < 0].mean(), *(accuracy(each, graph.y, given) for each in (ours, theirs))])
    confidence, trained, untrained = np.mean(found, axis=0)
    assert confidence == pytest.approx(trained, abs=0.05)
    assert trained > untrained + 0.03


def test_thousands_of_labels_approach_the_best_possible_accuracy(model):
    rng = np.random.default_rng(0)
    y = (rng.random(3500) < 0.2).astype(int)
    x = rng.standard_normal((3500, 10)) + 1.5 * np.outer(y, np.eye(10)[0])
    given, bayes = np.where(np.arange(3500) < 2000, y, -1), 1 / (1 + 4 * np.exp(1.125 - 1.5 * x[:, 0]))
    chances = model.classify(x, rng.integers(3500, size=(2, 7000)), given)
    assert accuracy(chances, y, given) > np.mean(((bayes > 0.5) == y)[2000:]) - 0.03
    assert np.abs(chances[2000:, 1].numpy() - bayes[2000:]).mean() < 0.08


def test_columns_are_class_numbers_and_labels_are_kept(model):
    graph = planted()
    given = np.array([0, 2, 5, -1])[first(graph["y"], 1)]
    chances = model.classify(graph["x"], graph["edge_index"], torch.from_numpy(given))
    assert chances[:3].equal(torch.eye(6)[[0, 2, 5]])
    assert not chances[:, [1, 3, 4]].any()
    masked = np.ma.masked_less(given, 0)
    for form in (np.where(given < 0, np.nan, given), masked, masked.astype(np.uint8), given[:, None].tolist()):
        assert model.classify(graph["x"], graph["edge_index"], form).equal(chances)
    assert model.classify(None, ring(6), [0, 1, *[-1] * 6]).shape == (8, 2)


def test_torchs_settings_and_a_frames_types_change_nothing(model):
    graph = planted()
    x, rest = np.c_[graph["x"], graph["y"] == 0], (graph["edge_index"], first(graph["y"], 2))
    expected = model.classify(x, *rest)
    torch.testing.assert_close(model.classify(pd.DataFrame(x).convert_dtypes(), *rest), expected)
    with torch.autocast("cpu"):
        torch.testing.assert_close(model.classify(x, *rest), expected)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(Gauge.load().classify(x, *rest), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["residual", "published", "residual-nodes"])
def test_released_files_classify_with_the_bundled_head(name):
    graph = planted()
    given = first(graph["y"], 5)
    chances = Gauge.load(FORMAT_1 / f"{name}.safetensors").classify(graph["x"], graph["edge_index"], given)
    assert accuracy(chances, graph["y"], given) > 0.9


@pytest.mark.parametrize("case", ["gauge-head", "gauge-head-no-features"])
@pytest.mark.parametrize("number", [2, 4])
def test_a_stored_head_gives_what_it_gave_when_written_also_if_saved_again(number, case, tmp_path):
    """Its weights rely on the views and the evidence, so a change to those needs a new revision."""
    folder = FIXTURES / f"format-{number}"
    stored = {"x": None, **np.load(folder / f"{case}.npz")}
    expected = stored.pop("chances")
    Gauge.load(folder / "gauge-head.safetensors").save(tmp_path / "again")
    for path in (folder / "gauge-head.safetensors", tmp_path / "again"):
        np.testing.assert_allclose(Gauge.load(path).classify(**stored), expected, atol=1e-4)


def test_a_format_2_run_resumes_on_the_views_that_it_began_with():
    module = EpisodeModule(str(FORMAT_1 / "residual.safetensors"), width=2, rounds=1)
    data, path = EpisodeDataModule(tasks=1, batch_size=1, steps_per_epoch=2), FIXTURES / "format-2/gauge-head.ckpt"
    assert fitted(module, data, path, max_epochs=2).global_step == 4
    assert module.frozen().weigher.settings["revision"] == data._task(0)[0].revision == 1
    before = torch.load(path)["state_dict"]["weigher.rounds.0.identity"]
    assert 0 < (module.weigher.rounds[0].identity - before).abs().max() < 0.02


def test_a_warm_start_takes_the_weights_of_an_earlier_revision():
    path = FIXTURES / "format-2/gauge-head.safetensors"
    started = EpisodeModule(str(path), width=4, rounds=2, frames=True, warm_start=True).weigher.state_dict()
    for name, weight in Gauge.load(path).weigher.state_dict().items():
        assert started.pop(name).equal(weight)
    assert [bool(each.any()) for each in started.values()] == [False, False]
    with pytest.raises(gtl.InputError, match="the width of the pretrained head, 4, not 32"):
        EpisodeModule(str(path), warm_start=True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([-1] * 4, "every label is unknown"),
        ([1, 1, -1, -1], "a single class"),
        ([0, 1, -1], "3 entries, and the graph has 4 nodes"),
        ([0, 1, -2, -1], "has -2 at node 2"),
        ([0, 0.5, 1, 1], "has 0.5 at node 1"),
        ([0, 1, np.inf, 1], "has the class inf"),
        ([0, 1, 10**9, 1], "has the class 1000000000"),
        (["a", "b", "", ""], "a class from 0 for each node"),
        (None, "a class from 0 for each node"),
        (np.eye(4), r"not float64 \[4, 4\]"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(model, given, cause):
    with pytest.raises(gtl.InputError, match=cause):
        model.classify(np.eye(4), ring(4), given)


@pytest.mark.parametrize(("nodes", "classes", "most"), [(500_001, 2, "500,000"), (20_000, 800, "12,500")])
def test_too_many_nodes_are_refused_before_the_work(model, nodes, classes, most):
    with pytest.raises(gtl.InputError, match=f"classify takes {most}"):
        model.classify(None, ring(4), np.arange(nodes) % classes)


def test_the_bundled_config_holds_the_bundled_heads_settings(model):
    cli = configured("pretrain-head", EpisodeModule, EpisodeDataModule, [], {})
    assert cli.model.weigher.settings == model.weigher.settings


def test_a_head_trains_resumes_and_leaves_the_backbone_alone(model, tmp_path, capsys):
    np.savez(tmp_path / "own.npz", **planted() | {"y": first(np.arange(120) % 3, 30)})
    command = ["gauge", "pretrain-head", str(tmp_path / "own.npz"), f"--out={tmp_path / 'run'}", "--ckpt_path=last"]
    command += ["--data.tasks=3", "--data.real_share=0.5", "--data.steps_per_epoch=6", "--data.batch_size=2"]
    command += ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false", "--model.rounds=2"]
    assert main([*command, "--trainer.max_epochs=2"]) == main([*command, "--trainer.max_epochs=3"]) == 0
    assert torch.load(tmp_path / "run/final.ckpt")["global_step"] == 18
    trained, graph = Gauge.load(tmp_path / "run/model.safetensors"), read_graph(planted(within=1 / 3, seed=1))
    assert (trained.weigher.settings["rounds"], "own" in trained.pretrained_on) == (2, True)
    assert trained._embed_graph(graph).equal(model._embed_graph(graph))
    assert trained.weigher.rounds[0].channel.bias.any()
    given = first(graph.y, 5)
    assert not trained._classify_graph(graph, given).allclose(model._classify_graph(graph, given))
    assert main([*command, "--model.rounds=1"]) == 2
    assert "with these settings" in capsys.readouterr().err


def test_a_backbone_may_train_with_the_head_and_its_frames(model, tmp_path):
    command = ["gauge", "pretrain-head", f"--out={tmp_path}", "--model.frames=true", "--model.dirichlet_weight=1"]
    command += ["--data.tasks=1", "--data.steps_per_epoch=12", "--data.batch_size=1", "--trainer.max_epochs=1"]
    command += [f"--model={FORMAT_1 / 'residual.safetensors'}", "--model.rounds=2"]
    assert main([*command, "--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]) == 0
    start, trained = Gauge.load(FORMAT_1 / "residual.safetensors"), Gauge.load(tmp_path / "model.safetensors")
    # The task that it trained on.
    graph = tasks.synthetic(np.random.default_rng([0, 1, 0]))
    before, after = (
        sum(pretraining_terms(*each._encode(each._backbone_inputs(graph).own, graph), graph.nodes).values())
        for each in (start, trained)
    )
    assert after < before
    errors = trained._graph_errors(graph)
    torch.testing.assert_close(trained._views(graph).of_nodes[:, 3], 2 * errors.nan_to_num() - 1)
    assert trained._classify_graph(graph, first(graph.y, 2)).isfinite().all()


def test_changing_the_backbones_view_equals_building_all_anew(model):
    graph, other = read_graph(planted()), Gauge.load(FORMAT_1 / "residual.safetensors")
    final = other._encode(other._backbone_inputs(graph).diffused, graph)[0].final
    changed, expected = model._views(graph).with_transported(final), other._views(graph)
    for name in ("vectors", "precision", "leverage", "of_views"):
        torch.testing.assert_close(getattr(changed, name), getattr(expected, name), atol=1e-4, rtol=1e-3)
