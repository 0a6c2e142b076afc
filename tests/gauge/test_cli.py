"""``gtl gauge``, from files to files."""

import json

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
import torch
import yaml

from lightning_gtl.cli.gauge.running import configured
from lightning_gtl.cli.main import main
from lightning_gtl.gauge import Gauge, GaugeArchitecture, PretrainDataModule, PretrainModule
from tests.gauge.graphs import planted, ring
from tests.support import awkward_net

QUIET = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar", "false"]
CLASSES = np.array(["=cat", "dog", "<b>"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = planted(features=6, signal=1)
    np.savez("graph.npz", **graph)
    np.savez("bare.npz", edge_index=graph["edge_index"])
    ids = np.array([f"<i>{node}" for node in range(120)])
    pd.DataFrame(ids[graph["edge_index"].T], columns=["source", "target"]).to_csv("edges.csv", index=False)
    nodes = pd.DataFrame(graph["x"], pd.Index(ids, name="id")).add_prefix("f")
    nodes.assign(label=np.where(np.arange(120) < 9, CLASSES[graph["y"]], "")).to_csv("nodes.csv")
    nodes.iloc[:, ::-1].assign(label=CLASSES[graph["y"]]).to_csv("truth.csv")


def gauge(*arguments):
    return main(["gauge", *map(str, arguments)])


def test_pretrain_finetune_and_evaluate_chain(tmp_path):
    short = ["--trainer.max_epochs", 2, "--data.steps_per_epoch=2", "--model.architecture.width", 24]
    assert gauge("pretrain", "graph.npz", *short, "bare.npz", "--out", "pre", *QUIET) == 0
    model = Gauge.load("pre/model.safetensors")
    assert (model.architecture.width, model.pretrained_on) == (24, ["bare", "graph"])
    assert pd.read_csv("pre/logs/version_0/metrics.csv")["train/effective_rank"].between(2, 24).sum() == 2
    assert gauge("pretrain", "--config", "pre/config.yaml", "--ckpt_path=last", "--trainer.max_epochs=3") == 0
    assert pd.read_csv("pre/logs/version_1/metrics.csv").dropna(subset="train/loss")["epoch"].tolist() == [2]

    tuning = ["edges.csv", "--features", "nodes.csv", "--model", "pre/model.safetensors", "--trainer.max_epochs=3"]
    assert gauge("finetune", *tuning, "--out", "tuned", *QUIET) == 0
    predictions = pd.read_csv("tuned/predictions.csv")
    assert predictions["split"].notna().tolist() == [True] * 9 + [False] * 111
    right = predictions["prediction"] == np.array(["'=cat", "dog", "<b>"])[np.arange(120) % 3]
    assert right.mean() > 0.9
    assert gauge("evaluate", "edges.csv", "--features=truth.csv", "--model=tuned/model.safetensors", "--out=e") == 0
    assert pd.read_csv("e/scores.csv")["mean"].item() == pytest.approx(100 * right.mean())


def test_the_published_finetuning_keeps_the_best_epoch_across_a_resume(tmp_path):
    # On labels that mean nothing, validation only gets worse.
    np.savez("noise.npz", **planted() | {"y": np.random.default_rng(0).integers(3, size=120)})
    settings = ["noise.npz", "--config=published", "--shots=5", "--model.learning_rate=0.3", "--ckpt_path=last"]
    for epochs in (3, 6):
        assert (
            gauge(
                "finetune",
                *settings,
                f"--trainer.max_epochs={epochs}",
                "--trainer.check_val_every_n_epoch=1",
                "--out=2024",
                *QUIET,
            )
            == 0
        )
    logs = pd.concat(map(pd.read_csv, sorted(tmp_path.glob("2024/logs/*/metrics.csv")))).dropna(subset="val/task")
    assert logs["epoch"].tolist() == list(range(6))
    assert logs["val/task"].argmin() < 3
    (best,) = tmp_path.glob(f"2024/logs/best/epoch={logs['val/task'].argmin()}-*")
    kept = Gauge.load("2024/model.safetensors").network.head.weight
    assert kept.equal(torch.load(best)["state_dict"]["network.head.weight"])


@pytest.mark.parametrize(
    ("arguments", "metric", "baseline"),
    [
        (["graph.npz"], "accuracy", "two-hop features"),
        (["bare.npz"], "auc", "Adamic-Adar"),
        (["rings.npz"], "mae", "constant guess"),
    ],
)
def test_evaluate_picks_the_task_and_shows_baselines(arguments, metric, baseline):
    sizes = np.arange(20) % 5 + 3
    edges = np.concatenate(
        [ring(size) + first for size, first in zip(sizes, sizes.cumsum() - sizes, strict=True)], axis=1
    )
    np.savez("rings.npz", edge_index=edges, node_graph=np.repeat(np.arange(20), sizes), y=sizes / 2)
    assert gauge("evaluate", *arguments, "--splits", 1, "--out", "out") == 0
    scores = pd.read_csv("out/scores.csv", index_col="method")
    assert {"GAUGE", "untrained backbone", baseline} <= set(scores.index)
    assert set(scores["metric"]) == {metric}
    assert ("classify" in scores.index) == (metric == "accuracy")


def test_substructures_are_written_and_drawn_with_ids_as_text(tmp_path):
    assert gauge("substructures", ".", "--out", "out") == 0
    components, errors = pd.read_csv("out/components.csv"), pd.read_csv("out/errors.csv")
    graph = np.load("graph.npz")
    np.testing.assert_allclose(errors["error"], Gauge.load().errors(graph["x"], graph["edge_index"]), atol=1e-4)
    np.testing.assert_allclose(
        errors.query("component >= 0").groupby("component")["error"].mean(), components["mean_error"], atol=1e-6
    )
    page = (tmp_path / "out/substructures.html").read_text()
    assert "&lt;i&gt;" in page
    assert "<i>" not in page
    assert gauge("substructures", "graph.npz", "--out", "none", "--tau", 0) == 0
    assert pd.read_csv("none/components.csv").empty


def test_embed_writes_the_vectors_with_their_ids():
    graph = np.load("graph.npz")
    expected = Gauge.load().embed(graph["x"], graph["edge_index"], own_weight=0)
    assert gauge("embed", ".", "--own-weight=0", "--out=out/z.csv") == 0
    assert gauge("embed", ".", "--own-weight=0", "--out=out/z.npz") == 0
    table, stored = pd.read_csv("out/z.csv", index_col="node"), np.load("out/z.npz")
    assert table.index.tolist() == stored["node"].tolist() == [f"<i>{node}" for node in range(120)]
    for found in (table, stored["z"]):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_classify_writes_chances_and_reads_no_test_label(capsys):
    pd.read_csv("nodes.csv").replace("dog", 'a, "b"').to_csv("nodes.csv", index=False)
    assert gauge("classify", ".", "--out=classes.csv") == 0
    table = pd.read_csv("classes.csv")
    assert table["given"].tolist() == [True] * 9 + [False] * 111
    assert np.mean(table["prediction"] == np.array(["'=cat", 'a, "b"', "<b>"])[np.arange(120) % 3]) > 0.9
    graph = dict(np.load("graph.npz"))
    expected = Gauge.load().classify(graph["x"], graph["edge_index"], np.where(table["given"], graph["y"], -1))
    np.testing.assert_allclose(table[["chance_=cat", 'chance_a, "b"', "chance_<b>"]], expected, atol=1e-3)

    wrong = np.where(table["given"], graph["y"], (graph["y"] + 1) % 3)
    np.savez("split.npz", **graph | {"y": wrong, "split": np.where(table["given"], 0, 2)})
    assert gauge("classify", "split.npz", "--out=classes.csv") == 0
    np.testing.assert_allclose(pd.read_csv("classes.csv").filter(like="chance_"), expected, atol=1e-3)
    assert gauge("classify", "graph.npz", "--shots=2", "--out=classes.csv") == 0
    assert "on 114 labels" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["classify", "bare.npz", "--out=out.csv"], "has no labels"),
        (["classify", "one.npz", "--out=out.csv"], "a single class"),
        (["classify", "fractions.npz", "--out=out.csv"], "are fractions"),
        (["classify", ".", "--out=nodes.csv"], "would overwrite the input"),
        (["embed", "graph.npz", "--out=graph.npz"], "would overwrite the input"),
        (["embed", "graph.npz", "--out=out"], "must be a .csv or .npz file"),
        (["pretrain-head", "one.npz", "--out=out"], "two classes of nodes"),
    ],
)
def test_embed_and_classify_name_mistakes(tmp_path, capsys, arguments, cause):
    np.savez("one.npz", edge_index=ring(4), y=[0, 0, -1, -1])
    np.savez("fractions.npz", edge_index=ring(4), y=[0.5, 1, 2, 3])
    assert gauge(*arguments) == 2
    assert cause in capsys.readouterr().err
    assert not [*tmp_path.glob("out*")]


def test_every_command_takes_the_columns_names():
    pd.read_csv("edges.csv").set_axis(["a", "b"], axis=1).assign(c=1).to_csv("edges.csv", index=False)
    pd.read_csv("truth.csv").rename(columns={"id": "2024", "label": "kind: no"}).to_csv("nodes.csv", index=False)
    named = [".", *(f"--column={each}" for each in ("source=a", "target=b", "id=2024", "label=kind: no"))]
    assert gauge("pretrain", *named, "--trainer.max_steps=1", "--out=pre", *QUIET) == 0
    assert gauge("finetune", *named, "--trainer.max_epochs=1", "--out=tuned", *QUIET) == 0
    assert gauge("finetune", "--config=tuned/config.yaml", "--out=again") == 0
    assert gauge("evaluate", *named, "--model=again/model.safetensors") == 0
    assert gauge("substructures", *named, "--out=parts") == 0
    assert pd.read_csv("again/predictions.csv")["label"].nunique() == 3


def test_a_grids_errors_are_by_bus():
    pp.to_json(net := awkward_net(), "grid.json")
    assert gauge("substructures", "grid.json", "--out", "out") == 0
    errors = pd.read_csv("out/errors.csv", index_col="bus")["error"]
    assert errors.index.tolist() == net.bus.index.tolist()
    assert errors.index[errors.isna()].tolist() == [90, 91]
    assert errors.dropna().between(0, 4).all()


def test_the_bundled_configs_hold_the_published_and_the_bundled_settings():
    def settings(name):
        return configured("pretrain", PretrainModule, PretrainDataModule, ["--config", name], {"graphs": ["a"]})

    assert settings("cpu").model.network.architecture == Gauge.load().architecture == GaugeArchitecture()
    published = settings("published")
    assert published.model.network.architecture == GaugeArchitecture("published", 512, 16, 2, 2, 0.01, 1.0, 0.1)
    assert (published.datamodule._fanouts, published.datamodule._steps_per_epoch) == ([20, 10], None)


def test_a_config_can_name_a_pyg_data_set(tmp_path):
    config = {"data": {"graph": {"class_path": "torch_geometric.datasets.KarateClub"}}, "trainer": {"max_epochs": 1}}
    (tmp_path / "karate.yaml").write_text(yaml.safe_dump(config))
    assert gauge("finetune", "--config", "karate.yaml", "--out", "run", *QUIET) == 0
    assert json.loads((tmp_path / "run/scores.json").read_text())["test"]["accuracy"] > 60


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pretrain"], "at least one graph"),
        (
            ["pretrain", "graph.npz", "--config", "quick"],
            "neither a file nor a bundled config (cpu, eight-gpus, multi-node, one-cpu, published",
        ),
        (["pretrain", "graph.npz", "edges.csv", "--features", "nodes.csv"], "2 graphs and 1 feature tables"),
        (["pretrain", "graph.npz", "--model.architecture.rank=200"], "must be below width"),
        (["finetune", "bare.npz"], "has no labels"),
        (["finetune", "graph.npz", "--shots", "0"], "shots must be 1 or more"),
        (["finetune", "graph.npz", "--model", "out/model.safetensors"], "would overwrite the input"),
        (["evaluate", "graph.npz", "--shots", "40"], "leave none to test on"),
        (["evaluate", "graph.npz", "--features", "nodes.csv"], "goes with an edge list"),
        (["substructures", "graph.npz", "--tau", "nan"], "tau must be 0 or more"),
        (["substructures", "nowhere.csv"], "does not exist"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(tmp_path, capsys, arguments, cause):
    assert gauge(*arguments, "--out", "out") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
