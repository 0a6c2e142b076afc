"""The files of 32f0fbd give the answers and verdicts that they gave then, and their runs resume.

In golden.json, "released" and "runs" are that commit's, and are never regenerated. "corrected" has what has been
changed on purpose: the screen, the kriging and the bound of sensor networks, a ``bound_unread`` on any graph, a
grid's bound where a moved open point is not ruled out, and which of a grid's very noisy readings are set aside.
"""

import json
import shutil

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from safetensors.torch import load_file

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from tests import golden
from tests.golden import CASES, FORMAT_2, QUIET, differences
from tests.own_parts import Denoiser

GOLDEN = json.loads((FORMAT_2 / "golden.json").read_text())
SMALL = gtl.SeriesArchitecture(width=4, code=2, order=2, site_layers=1, snapshot_layers=1)


def expected(case):
    return GOLDEN["released"][case] | GOLDEN["corrected"].get(case, {})


@pytest.mark.parametrize("case", CASES)
def test_a_stored_file_gives_its_golden_answer(case):
    assert differences(CASES[case](), expected(case)) == {}


def test_every_golden_answer_is_asked_for():
    assert set(GOLDEN["released"]) == set(CASES)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    golden.write_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


class AtTheStart(Callback):
    """Opens the model that the module would save before its first step."""

    def on_train_start(self, trainer, pl_module):
        self.predictor, self.epoch = golden.opened(pl_module), trainer.current_epoch


def parts(run):
    """The module, the data and the certificate's settings of a stored config."""
    if run == "series-run":
        family = gtl.SiteFamily((8, 12), dynamics=("weather",))
        sizes = {"train": 6, "calibration": 9, "validation": 3, "reference": 6, "pool": 6, "batch_size": 2}
        module = gtl.SeriesModule(SMALL, pretrained=None, learning_rate=0.02)
        return module, gtl.SyntheticSeriesDataModule(family, **sizes), {"level": 0.9, "expansion_budget": 2}
    if run == "series-tuning":
        data = gtl.SeriesDataModule("site.npz", train=4, calibration=9, validation=3, batch_size=2)
        return gtl.SeriesModule(pretrained="pretrained.safetensors"), data, {"level": 0.9}
    architecture = gtl.Architecture("anchored", latent=4, width=8, heads=1, teacher_channels=4, student_layers=1)
    data = gtl.GraphDataModule("graphs", gtl.Meters((0.4, 0.6)), validation=4, calibration=19, pool=6)
    settings = {"reference_graphs": 8, "expansion_budget": 2, "coverage_quantile": 0.1}
    return gtl.DualPathModule(architecture), data, settings


def resumed(run, module, data, settings):
    callback, start = gtl.CertificateCallback(**settings), AtTheStart()
    trainer = Trainer(callbacks=[callback, start], max_epochs=4, gradient_clip_val=1.0, num_sanity_val_steps=0, **QUIET)
    trainer.fit(module, datamodule=data, ckpt_path=FORMAT_2 / run / "halfway.ckpt")
    return callback.report, start


def column(report, name):
    return [entry[name] for entry in report["history"]]


def check_report(report, run):
    """Sensor tasks may be dealt in another order than at the release, so those runs only end near where they did."""
    released, errors = GOLDEN["runs"][run], column(report, "answer/unread_error")
    assert column(report, "epoch") == [0, 1, 2, 3]
    assert report["answer"]["untrained_error"] == pytest.approx(released["untrained_error"], rel=1e-5)
    assert errors[:2] == pytest.approx(released["errors"][:2], rel=1e-5)
    assert errors[2:] == pytest.approx(released["errors"][2:], rel=0.03 if "series" in run else 1e-4)
    sizes = column(report, "expansion/training_graphs")
    assert sizes[:3] == released["training_graphs"][:3]
    assert sizes[3] == released["training_graphs"][3] or (run == "series-run" and sizes[3] == sizes[2])


def check_model(path, run):
    if run == "graph-run":
        weights = {name.removeprefix("domain."): each for name, each in load_file(path).items()}
        torch.testing.assert_close(weights, load_file(FORMAT_2 / run / "model.safetensors"), rtol=1e-3, atol=1e-4)
        return
    found = golden.predicted(gtl.Predictor.load(path), *golden.sensor_inputs("plain+"))
    halfway = expected(f"on_sensors: format-2/{run}/halfway.ckpt: plain+")
    assert found["verdict"] == "certified"
    assert found["values"] != pytest.approx(halfway["values"], abs=2e-4)
    assert found["values"] == pytest.approx(halfway["values"], abs=0.5)
    assert found["bound"] == pytest.approx(halfway["bound"], rel=0.25)


RUNS = ["series-run", "series-tuning", "graph-run"]


@pytest.mark.parametrize("run", RUNS)
def test_the_trainer_resumes_with_the_checkpoints_weights_calibration_and_history(run, folder):
    module, data, settings = parts(run)
    report, start = resumed(run, module, data, settings)
    assert start.epoch == 2
    if run == "graph-run":
        case, inputs = f"on_a_graph: format-2/{run}/halfway.ckpt: usual", golden.graph_inputs("usual")
    else:
        case, inputs = f"on_sensors: format-2/{run}/halfway.ckpt: plain+", golden.sensor_inputs("plain+")
    assert differences(golden.predicted(start.predictor, *inputs), expected(case)) == {}
    check_report(report, run)
    module.save_model("model.safetensors")
    check_model("model.safetensors", run)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.slow
def test_the_command_resumes_a_stored_config(run, folder):
    stored = FORMAT_2 / run
    assert main(["fit", f"--config={stored / 'config.yaml'}", f"--ckpt_path={stored / 'halfway.ckpt'}"]) == 0
    check_report(json.loads((folder / "run/certificate.json").read_text()), run)
    check_model(folder / "run/model.safetensors", run)


@pytest.mark.parametrize("run", ["series-run", "graph-run"])
@pytest.mark.slow
def test_what_expansion_had_added_is_still_trained_on(run, folder):
    module, data, settings = parts(run)
    report, _ = resumed(run, module, data, settings | {"expansion_budget": 0})
    first, _, halfway, _ = GOLDEN["runs"][run]["training_graphs"]
    assert column(report, "expansion/training_graphs")[2:] == [halfway, halfway]
    assert halfway == first + 4


@pytest.mark.slow
def test_the_pretrained_models_calibration_comes_from_the_checkpoint(folder):
    answers = []
    for without_the_file in (False, True):
        module, data, settings = parts("series-tuning")
        module = gtl.SeriesModule(SMALL, pretrained=None) if without_the_file else module
        resumed("series-tuning", module, data, settings)
        answers.append(golden.predicted(golden.opened(module), *golden.sensor_inputs("plain+")))
    assert differences(*answers) == {}
    assert answers[1]["bound"] == pytest.approx(GOLDEN["runs"]["series-tuning"]["bound"], rel=0.25)


@pytest.mark.slow
def test_a_finished_run_resumes_to_the_same_weights_and_is_validated(folder):
    stored = FORMAT_2 / "series-run"
    assert main(["fit", f"--config={stored / 'config.yaml'}", f"--ckpt_path={stored / 'final.ckpt'}"]) == 0
    found = golden.predicted(gtl.Predictor.load("run/model.safetensors"), *golden.sensor_inputs("plain+"))
    assert found["values"] == pytest.approx(
        expected("on_sensors: format-2/series-run/final.ckpt: plain+")["values"], abs=1e-3
    )
    before, after = (json.loads((each / "certificate.json").read_text()) for each in (stored, folder / "run"))
    assert column(after, "answer/unread_error")[:4] == column(before, "answer/unread_error")
    assert after["answer"]["untrained_error"] == pytest.approx(before["answer"]["untrained_error"])
    shutil.copytree(stored, folder / "run", dirs_exist_ok=True)
    assert main(["validate", "--config", "run/config.yaml"]) == 0


def test_a_users_own_module_resumes_to_the_released_weights():
    module, callback = Denoiser(), gtl.CertificateCallback(expansion_budget=0)
    Trainer(callbacks=callback, max_epochs=4, **QUIET).fit(module, ckpt_path=FORMAT_2 / "own-module.ckpt")
    check_report(callback.report, "own-module")
    weights = torch.cat([each.flatten() for each in module.parameters()]).tolist()
    assert weights == pytest.approx(GOLDEN["runs"]["own-module"]["weights"], abs=1e-4)
