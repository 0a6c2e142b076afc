"""Released formats keep opening. The fixtures are never regenerated: a new format gets a new folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.data.shards import read_shard
from lightning_gtl.deploy.model_file import load_model
from tests.golden import FORMAT_2, differences, predicted, sensor_inputs
from tests.support import awkward_net, exact_readings, fitted, in_use, phasors, small_feeders

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
FORMAT_3 = Path(__file__).parent / "fixtures/format-3"
FORMAT_4 = Path(__file__).parent / "fixtures/format-4"


def weights(path):
    """Under the names of format 1."""
    return {name.removeprefix("domain."): each for name, each in load_file(path).items()}


@pytest.mark.parametrize("form", ["conditioned", "anchored", "paper"])
def test_a_format_1_model_gives_what_it_gave_when_written(form):
    net = awkward_net()
    readings = pd.concat([exact_readings(in_use(net, seed=time), [50, 8, 22], time) for time in range(4)])
    result = gtl.Estimator.load(FORMAT_1 / f"{form}.safetensors").estimate(net, readings)
    expected = pd.read_csv(FORMAT_1 / "estimates.csv").query("form == @form")
    np.testing.assert_allclose(phasors(result.bus[:11]), phasors(expected), atol=1e-5)
    # The intervals also allow for a tap that has moved.
    np.testing.assert_allclose(result.bus["vm_high_pu"][:11], expected["vm_high_pu"], atol=5e-5)
    assert result.certificate.verdict == result.windows["verdict"].item()


def test_a_format_1_model_of_any_graph_gives_what_it_gave_when_written():
    stored = dict(np.load(FORMAT_1 / "any-graph.npz"))
    predictor = gtl.Predictor.load(FORMAT_1 / "any-graph.safetensors")
    found = predictor.predict(FORMAT_1 / "any-graph.npz", stored["readings"])
    np.testing.assert_allclose([found.values, found.high], [stored["values"], stored["high"]], atol=1e-4)


def test_a_format_1_checkpoint_holds_its_model_and_can_teach(tmp_path):
    gtl.DualPathModule.load_from_checkpoint(FORMAT_1 / "conditioned.ckpt").save_model(tmp_path / "model")
    torch.testing.assert_close(weights(tmp_path / "model"), load_file(FORMAT_1 / "conditioned.safetensors"))
    assert (
        fitted(gtl.StudentModule(FORMAT_1 / "conditioned.ckpt"), small_feeders()).callback_metrics["val/rmse"] < 0.004
    )


@pytest.mark.parametrize("name", ["positions", "distances"])
def test_a_format_3_model_gives_what_it_gave_when_written(name):
    """Its weights rely on the axes, the coarsening and the kriging, so a change to those needs a new format."""
    stored = dict(np.load(FORMAT_3 / f"{name}.npz"))
    found = gtl.Predictor.load(FORMAT_3 / f"{name}.safetensors").predict(FORMAT_3 / f"{name}.npz", stored["readings"])
    np.testing.assert_allclose([found.values, found.high], [stored["values"], stored["high"]], atol=2e-3)
    assert found.certificate.bound_unread == pytest.approx(stored["bound_unread"], rel=1e-2)


def test_format_4_files_give_the_answers_of_those_that_they_were_saved_from(tmp_path):
    stored = np.load(FORMAT_3 / "positions.npz")
    found = gtl.Predictor.load(FORMAT_4 / "positions.safetensors").predict(
        FORMAT_3 / "positions.npz", stored["readings"]
    )
    np.testing.assert_allclose([found.values, found.high], [stored["values"], stored["high"]], atol=2e-3)
    assert found.certificate.bound_unread == pytest.approx(stored["bound_unread"], rel=1e-2)
    gtl.SeriesModule.load_from_checkpoint(FORMAT_4 / "series.ckpt").save_model(tmp_path / "model")
    paths = FORMAT_2 / "series-run/model.safetensors", FORMAT_4 / "series.safetensors", tmp_path / "model"
    old, *new = (predicted(gtl.Predictor.load(path), *sensor_inputs("plain+")) for path in paths)
    assert old["verdict"] == "certified"
    assert [differences(each, old) for each in new] == [{}, {}]


def test_a_format_3_checkpoint_holds_its_model_and_a_shard_its_positions(tmp_path):
    gtl.DualPathModule.load_from_checkpoint(FORMAT_3 / "positions.ckpt").save_model(tmp_path / "model")
    stored, saved = (load_model(each) for each in (FORMAT_3 / "positions.safetensors", tmp_path / "model"))
    torch.testing.assert_close(saved.network.state_dict(), stored.network.state_dict())
    assert saved.calibration.constants == stored.calibration.constants
    (graph,) = read_shard(FORMAT_3 / "shard.safetensors")
    np.testing.assert_array_equal(graph.positions, np.load(FORMAT_3 / "positions.npz")["positions"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tensors, metadata: metadata.update(format=5), "has format 5, and this release reads up to 4"),
        (lambda tensors, metadata: metadata.pop("channels"), "is damaged"),
        (lambda tensors, metadata: tensors.pop("decoder.output.bias"), "decoder.output.bias"),
        (lambda tensors, metadata: tensors["decoder.output.bias"].fill_(np.nan), "holds NaN"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(tmp_path, damage, cause):
    with safe_open(FORMAT_1 / "conditioned.safetensors", "pt") as file:
        metadata = json.loads(file.metadata()["lightning_gtl"])
    tensors = {name: value.clone() for name, value in load_file(FORMAT_1 / "conditioned.safetensors").items()}
    assert not [name for name in tensors if "teacher" in name]
    damage(tensors, metadata)
    save_file(tensors, tmp_path / "model", {"lightning_gtl": json.dumps(metadata)})
    with pytest.raises(gtl.InputError, match=cause):
        gtl.Estimator.load(tmp_path / "model")


def test_a_released_config_resumes_its_checkpoint_to_the_released_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = FORMAT_1 / "run"
    assert main(["fit", f"--config={stored / 'config.yaml'}", f"--ckpt_path={stored / 'halfway.ckpt'}"]) == 0
    found, expected = (weights(folder / "model.safetensors") for folder in (tmp_path / "run", stored))
    # One snapshot has a reading past its rating, which the screen of that release did not allow for.
    torch.testing.assert_close(found.pop("reference_latents"), expected.pop("reference_latents"), rtol=0, atol=0.01)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    history = json.loads((tmp_path / "run/certificate.json").read_text())["history"]
    assert [entry["expansion/training_graphs"] for entry in history] == [16, 19, 22, 24]
