"""``DualPathModule.from_model``, and ``gtl expand`` on a model file."""

import json
import warnings

import pandapower as pp
import pandapower.networks
import pytest
import torch
from lightning.pytorch import Callback

import lightning_gtl as gtl
from lightning_gtl.cli import expand
from lightning_gtl.cli.main import main
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.training import modules
from tests.support import TINY, fitted, small_feeders
from tests.test_domains import fields
from tests.test_own_loaders import certificate, loader, rings, trained, trainer_with

pytestmark = pytest.mark.filterwarnings("ignore:a model file does not list")


@pytest.fixture
def file(tmp_path):
    trained()[0].save_model(tmp_path / "model")
    return tmp_path / "model"


def deployed(module):
    return {name: each for name, each in module.network.state_dict().items() if not name.startswith("teacher.")}


def test_an_untouched_module_is_the_file_with_its_calibration(file, tmp_path):
    gtl.DualPathModule.from_model(file).save_model(tmp_path / "copy")
    old, new = load_model(file), load_model(tmp_path / "copy")
    torch.testing.assert_close(new.network.state_dict(), old.network.state_dict(), rtol=0, atol=0)
    assert new.calibration.constants == old.calibration.constants
    with pytest.raises(gtl.InputError, match="does not exist"):
        gtl.DualPathModule.from_model(tmp_path / "nowhere")
    with pytest.raises(gtl.InputError, match="an architecture of its own"):
        fitted(gtl.DualPathModule(gtl.Architecture(width=8), pretrained=file), fields())


def test_a_new_teacher_first_leaves_the_rest_alone_and_the_run_resumes_without_the_file(file, tmp_path, monkeypatch):
    class Save(Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.save_checkpoint(tmp_path / f"{trainer.current_epoch}.ckpt")
            torch.save(deployed(module), tmp_path / f"{module.has_teacher}-{trainer.current_epoch}.pt")

    monkeypatch.setattr(modules, "_FOLLOWING_STEPS", 3)
    train, unseen = loader(rings(range(40, 48))), loader(rings(range(50, 56)))
    for teacher in (False, True):
        whole = gtl.DualPathModule.from_model(file, teacher=teacher)
        with pytest.warns(UserWarning, match="does not list its training graphs"):
            trainer_with(Save(), certificate()).fit(whole, train, unseen)
    (alone, following), (later, taught) = (
        [torch.load(tmp_path / f"{each}-{epoch}.pt") for each in (False, True)] for epoch in range(2)
    )
    torch.testing.assert_close(following, alone)
    assert any((later[name] - taught[name]).abs().max() > 1e-6 for name in later if name.startswith("decoder."))
    assert whole.network.teacher.scaling.mean[0] > 15  # the rings' temperatures
    file.unlink()
    resumed = gtl.DualPathModule.load_from_checkpoint(tmp_path / "0.ckpt")
    trainer_with(certificate()).fit(resumed, train, unseen, ckpt_path=tmp_path / "0.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    again = gtl.DualPathModule.from_model(tmp_path / "1.ckpt")
    torch.testing.assert_close(again.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert again.following_steps == 0


def test_each_generation_gets_simulated_graphs_that_no_earlier_one_has_seen(tmp_path):
    def graphons():
        return gtl.GraphonDataModule(train=4, validation=1, calibration=1, sizes=(30,), snapshots=2)

    module, seen = gtl.DualPathModule(gtl.Architecture(**TINY)), set()
    for _ in range(3):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "a model file does not list")
            fitted(module, data := graphons(), max_epochs=1)
        seen |= {graph.topology for graphs in data.splits.values() for graph in graphs}
        module.save_model(tmp_path / "model")
        module = gtl.DualPathModule.from_model(tmp_path / "model")
    assert len(seen) == 18


def test_the_bundled_model_takes_on_the_meters_of_its_new_data(tmp_path):
    module = gtl.DualPathModule.from_model("estimator")
    before = trainer_with().validate(module, datamodule=small_feeders(), verbose=False)[0]["val/rmse"]
    assert module.network.channels == load_model(BUNDLED["estimator"]).network.channels
    trainer = fitted(module, small_feeders(), max_epochs=1)
    assert module.network.channels.accuracy[3] == 0.02
    assert trainer.callback_metrics["val/rmse"] < 1.1 * before
    trainer.save_checkpoint(tmp_path / "run.ckpt")
    assert gtl.DualPathModule.load_from_checkpoint(tmp_path / "run.ckpt").network.channels == module.network.channels


@pytest.mark.slow
def test_expand_takes_the_bundled_model(tmp_path, file, capsys, monkeypatch):
    small = ["--data.train=8", "--data.validation=4", "--data.calibration=19", "--data.buses=[10,20]"]
    strict = "--trainer.callbacks=[{class_path: lightning_gtl.CertificateCallback, init_args: {coverage_threshold: 0}}]"
    monkeypatch.setattr(expand, "FROM_A_FILE", [*expand.FROM_A_FILE, *small, strict])
    pp.to_json(pandapower.networks.create_cigre_network_mv("pv_wind"), str(grid := tmp_path / "grid.json"))
    out = tmp_path / "out"
    assert main(["expand", "estimator", str(grid), "--out", str(out), "--epochs=1"]) == 0
    assert "grid.json: added" in capsys.readouterr().out
    report, model = json.loads((out / "certificate.json").read_text()), load_model(out / "model.safetensors")
    assert (report["calibration_graphs"], report["history"][-1]["expansion/training_graphs"]) == (19, 8 + 16)
    assert model.network.generation == 1
    assert model.calibration.constants != load_model(BUNDLED["estimator"]).calibration.constants
    for source, cause in ((file, "not a model of power grids"), (out / "model.safetensors", "would overwrite")):
        assert main(["expand", str(source), str(grid), "--out", str(out)]) == 2
        assert cause in capsys.readouterr().err
