"""Training on one graph with a long series: the splits, fine-tuning, resuming, ranks and files."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_file

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.domains.sensors import geometry
from lightning_gtl.domains.sensors.synthetic.dynamics import DYNAMICS
from lightning_gtl.domains.sensors.synthetic.layouts import LAYOUTS
from lightning_gtl.report.metrics import BY_STEP, LOSSES, METRICS
from tests.conformance import fields
from tests.devices import on_gpu
from tests.sites import site
from tests.support import fitted
from tests.test_distributed import TWO, finish, start

FIXTURES = Path(__file__).parent / "fixtures" / "format-2"
SITE = site(nodes=16, past=200, now=24)
VALUES = np.where(np.random.default_rng(0).random((200, 16)) < 0.1, np.nan, SITE.history)
FEW = {"train": 8, "calibration": 19, "validation": 3}
SMALL = gtl.SeriesArchitecture(width=8, code=2, site_layers=1, snapshot_layers=1)


def own(**options):
    return gtl.SeriesDataModule((SITE.graph, VALUES), **FEW | options)


def command(folder, *options):
    np.savez(folder / "site.npz", operator=SITE.graph.toarray(), values=VALUES)
    sizes = [f"--data.{name}={count}" for name, count in FEW.items()]
    places = [f"--data.series={folder / 'site.npz'}", f"--trainer.default_root_dir={folder / 'run'}"]
    return ["fit", "--config", "series", *places, *sizes, "--trainer.max_epochs=2", *options]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    assert main(command(folder)) == 0
    return folder / "run"


def drawn(data, split):
    return [data._draw(split, index, np.random.default_rng(index)) for index in range(30)]


def test_blocks_follow_each_other_with_a_gap_and_no_task_sees_a_later_one():
    clock = np.arange(400.0)[:, None] + np.linspace(0, 0.5, 16)
    data = gtl.SeriesDataModule((SITE.graph, clock), gap=10, test_share=0.1)
    blocks = {"train": (0, 230), "calibration": (240, 300), "validation": (310, 350), "test": (360, 400)}
    for split, (first, stop) in blocks.items():
        for task in drawn(data, split):
            times = np.floor(np.fmax(task.readings, task.truth))
            assert first <= times.min() <= times.max() < stop
            assert task.history.max() < times.min()
            assert np.isnan(task.readings + task.truth).all()


def test_held_out_nodes_are_never_trained_on_and_alone_are_scored():
    data = own(held_out_nodes=0.25)
    hidden = data._draw.held_out[0]
    assert hidden.sum() == 4
    for task in drawn(data, "train"):
        assert np.isnan(np.concatenate([task.history, task.readings, task.truth])[:, hidden]).all()
    for task in drawn(data, "validation"):
        assert np.isnan(np.concatenate([task.history, task.readings])[:, hidden]).all()
        assert np.isnan(task.truth[:, ~hidden]).all()


def test_tables_are_read_by_the_options_and_codes_for_a_gap_are_left_out(tmp_path):
    table = pd.DataFrame(SITE.history.round(2), pd.date_range("2025-01-02", periods=200, freq="h", name="Zeit"))
    table.iloc[5, 1], table.iloc[7, 2] = 0, -9999
    table.to_csv(tmp_path / "values.csv", date_format="%d/%m/%Y %H:%M")
    pd.DataFrame(SITE.positions, columns=["x", "y"]).rename_axis("id").to_csv(tmp_path / "places.csv")
    options = {"graph": tmp_path / "places.csv", "columns": {"time": "Zeit"}, "day_first": True, "missing": [0]}
    with pytest.warns(UserWarning, match="1 stuck or wild values.*sensor 2: it read -9999"):
        (series,) = gtl.SeriesDataModule(tmp_path / "values.csv", **options)._draw.series
    np.testing.assert_array_equal(series.values[..., 0], table.where(table > 0))
    assert series.times.tolist() == table.index.tolist()


@pytest.mark.slow
def test_a_config_may_name_its_module_in_short(tmp_path):
    for name in ("DualPathModule", "SeriesModule"):
        (tmp_path / "short.yaml").write_text(f"model: {{class_path: {name}}}")
        codes, output = finish(
            start("-m", "lightning_gtl", "fit", "--config", tmp_path / "short.yaml", "--print_config")
        )
        assert codes == [0], output
        assert f".{name}" in output


def test_a_few_graphs_take_turns():
    other = site(seed=1, nodes=21)
    data = gtl.SeriesDataModule([(SITE.graph, VALUES), (other.graph, other.history, other.positions)])
    assert [task.readings.shape[1] for task in drawn(data, "train")[:4]] == [16, 21, 16, 21]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (gtl.SeriesDataModule, "name a series"),
        (lambda: gtl.SeriesDataModule((SITE.graph, VALUES[:25])), "too short"),
        (lambda: own(calibration_share=0.9), "must leave some for training"),
        (lambda: own(held_out_nodes=0.8), "nodes to train on"),
        (lambda: own(read_share=(0.5, 0.2)), "read_share"),
        (lambda: gtl.SiteFamily(dynamics=("tides",)), "choose among"),
        (lambda: fitted(gtl.SeriesModule(SMALL), own()), "architecture of its own"),
        (lambda: fitted(gtl.SeriesModule(), own(calibration=5), callbacks=gtl.CertificateCallback()), "at least 19"),
        (lambda: fitted(gtl.DualPathModule(gtl.Architecture(width=32)), own()), "gtl.SeriesModule"),
        (lambda: fitted(gtl.DualPathModule(teacher=False), own()), "needs both paths"),
        (lambda: fitted(gtl.TeacherModule(), own()), "gtl.SeriesModule"),
        (lambda: fitted(gtl.SeriesModule(), fields()), "datamodule=SeriesDataModule"),
    ],
)
def test_bad_settings_name_their_cause(build, cause):
    with pytest.raises(gtl.InputError, match=cause):
        build()


@pytest.mark.parametrize("dynamics", DYNAMICS)
def test_every_kind_of_site_is_finite_and_seeded(dynamics):
    for layout in LAYOUTS:
        family = gtl.SiteFamily((8, 30), (layout,), (dynamics,))
        first, again = (family.draw(np.random.default_rng(1), 50) for _ in range(2))
        np.testing.assert_array_equal(first.values, again.values)
        assert first.values.shape == (50, first.operator.shape[0])
        assert np.isfinite(first.values).mean() > 0.6


@pytest.mark.slow
def test_the_command_fine_tunes_the_bundled_model_and_certifies_it(tuned):
    before, after = load_file(BUNDLED["predictor"]), load_file(tuned / "model.safetensors")
    weights = [name for name in before if "reference" not in name]
    assert 0 < max((after[name] - before[name]).abs().max() for name in weights) < 0.01
    found = gtl.Predictor.load(tuned / "model.safetensors").predict(SITE.graph, SITE.readings, VALUES)
    assert SITE.error(found.values) < found.certificate.bound_unread < 2.5 * SITE.error(found.values)
    assert json.loads((tuned / "certificate.json").read_text())["calibration_graphs"] == 19
    assert "anomaly kriging" in json.loads((tuned / "certificate.json").read_text())["answer"]["baselines"]
    assert "over the unread values" in (tuned / "report.html").read_text("utf-8")
    assert main(["validate", "--config", str(tuned / "config.yaml")]) == 0
    assert main(["predict", "--config", str(tuned / "config.yaml")]) == 0
    assert len(pd.read_csv(tuned / "predictions" / "predictions.csv")) == 3


def test_a_checkpoint_gives_the_same_model_file(tuned, tmp_path):
    gtl.SeriesModule.load_from_checkpoint(tuned / "final.ckpt").save_model(tmp_path / "again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == (tuned / "model.safetensors").read_bytes()
    with pytest.raises(gtl.InputError, match="class that wrote it"):
        gtl.DualPathModule.load_from_checkpoint(tuned / "final.ckpt")
    with pytest.raises(gtl.InputError, match="Predictor"):
        gtl.Estimator.load(tuned / "model.safetensors")


@pytest.mark.parametrize("build", [gtl.DualPathModule, lambda: gtl.DualPathModule.from_model("predictor")])
def test_the_dual_path_module_takes_series_and_uncalibrated_weights_are_not_certified(build, tmp_path):
    fitted(module := build(), own(), max_epochs=1).save_checkpoint(tmp_path / "last.ckpt")
    assert type(module) is gtl.DualPathModule
    loaded = gtl.SeriesModule.load_from_checkpoint(tmp_path / "last.ckpt")
    torch.testing.assert_close(loaded.state_dict(), module.state_dict())
    module.save_model(tmp_path / "model.safetensors")
    found = gtl.Predictor.load(tmp_path / "model.safetensors").predict(SITE.graph, SITE.readings)
    assert (found.certificate.verdict, found.certificate.code) == ("undecided", "no_calibration")
    assert SITE.error(found.values) < SITE.truth.std()


@pytest.mark.slow
def test_training_from_nothing_expands_logs_and_resumes(tmp_path):
    def fit(ckpt_path=None):
        torch.manual_seed(0)
        module = gtl.SeriesModule(SMALL, pretrained=None, learning_rate=0.02)
        family = gtl.SiteFamily((8, 16), dynamics=("demand",))
        data = gtl.SyntheticSeriesDataModule(family, **FEW, reference=10, pool=6, batch_size=2)
        callbacks = [
            gtl.CertificateCallback(expansion_budget=2, coverage_threshold=0),
            ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1),
        ]
        trainer = fitted(module, data, ckpt_path, callbacks=callbacks, max_epochs=4, enable_checkpointing=True)
        return module, data.state_dict()["additions"], trainer.callback_metrics

    module, added, logged = fit()
    assert [(epoch, len(names)) for epoch, names in added] == [(1, 2), (2, 2), (3, 2)]
    losses = {f"{stage}/{name}" for stage in ("train", "val") for name in LOSSES}
    assert {"certificate/w_r", "val/error"} <= set(logged) <= {*METRICS, *BY_STEP, *losses}
    resumed, added_again, _ = fit(tmp_path / "epoch=1.ckpt")
    assert added_again == added
    torch.testing.assert_close(resumed.state_dict(), module.state_dict())


def test_workers_prepare_the_same_tasks():
    weights = [fitted(gtl.SeriesModule(), own(num_workers=count), max_epochs=1).model.state_dict() for count in (0, 2)]
    torch.testing.assert_close(*weights)


def test_training_lowers_the_error_on_its_own_tasks():
    data, errors = gtl.SyntheticSeriesDataModule(gtl.SiteFamily((12, 20)), train=4, batch_size=4, snapshots=16), []
    for rate, epochs in ((1e-9, 1), (0.01, 20)):
        module = gtl.SeriesModule(pretrained=None, learning_rate=rate)
        errors.append(fitted(module, data, max_epochs=epochs, limit_val_batches=0).callback_metrics["train/error"])
    assert errors[1] < 0.8 * errors[0]


@pytest.mark.slow
def test_two_ranks_share_the_tasks_and_write_one_certified_model(tmp_path):
    codes, output = finish(start("-m", "lightning_gtl", *command(tmp_path, *TWO, "--data.train=9")))
    assert codes == [0], output
    assert len(re.findall("Wrote model.safetensors", output)) == 1
    report = json.loads((tmp_path / "run/certificate.json").read_text())
    assert (report["calibration_graphs"], len(report["graphs"]["name"])) == (19, 6)
    assert load_model(tmp_path / "run/model.safetensors").calibration is not None


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@on_gpu
@pytest.mark.slow
def test_a_second_device_gives_what_the_cpu_does(precision):
    risks = []
    for options in ({}, {"accelerator": "gpu", "precision": precision}):
        fitted(
            gtl.SeriesModule(), own(train=4), callbacks=(callback := gtl.CertificateCallback()), max_epochs=1, **options
        )
        risks.append(callback.report["summary"]["risk"])
    assert risks[1] == pytest.approx(risks[0], rel=0.01)


def test_a_stored_model_gives_its_stored_answers_but_for_dense_graphs_and_smooth_fields(monkeypatch):
    monkeypatch.setattr(geometry, "_sparsified", lambda flow: flow)
    monkeypatch.setattr(geometry, "gaussian_length", lambda *_: None)
    stored = np.load(FIXTURES / "series.npz")
    predictor = gtl.Predictor.load(FIXTURES / "series.safetensors")
    for name, history in (("alone", None), ("with_history", stored["history"])):
        found = predictor.predict(stored["operator"], stored["readings"], history, stored["positions"])
        np.testing.assert_allclose([found.values, found.low, found.high], stored[name], atol=0.01)
        assert found.certificate.bound_unread == pytest.approx(stored[f"{name}_bound"], rel=1e-3)
