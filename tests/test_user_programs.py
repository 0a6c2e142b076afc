"""Programs written from the manual: on sensor networks, and with a network of their own."""

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.deploy.model_file import BUNDLED
from lightning_gtl.io.tensor_file import KEY
from lightning_gtl.nn.registry import NETWORKS
from tests.conformance import MODELS, Diffusion, fields, run_of, sensors
from tests.support import TINY, fitted
from tests.toy_domain import ring


@pytest.mark.parametrize("kind", [gtl.SeriesModule, gtl.DualPathModule])
def test_a_subclass_may_bring_its_own_certificate(kind):
    class Own(kind):
        def configure_callbacks(self):
            return [gtl.CertificateCallback()]

    fitted(module := Own(), sensors(), max_epochs=1)
    assert module.calibration is not None
    assert module.first_calibration is not None


def test_the_risk_of_a_sensor_network_is_that_with_a_history():
    report = run_of("sensors")[1].report
    assert report["summary"]["risk"] == pytest.approx(report["answer"]["error"] ** 2)
    assert len(report["graphs"]["risk"]) == 2 * report["answer"]["graphs"]


def test_sensor_networks_expand_without_a_threshold():
    data = sensors(pool=5)
    fitted(MODELS["sensors"][0](), data, callbacks=gtl.CertificateCallback(expansion_budget=2), max_epochs=3)
    assert [(epoch, len(names)) for epoch, names in data.state_dict()["additions"]] == [(1, 2), (2, 2)]


def test_a_model_of_sensor_networks_names_the_data_that_it_takes(tmp_path, capsys):
    loader = DataLoader([ring(12, 0), ring(13, 1)], 2, collate_fn=gtl.Collate())
    with pytest.raises(gtl.InputError, match="use datamodule=SeriesDataModule"):
        Trainer(accelerator="cpu", barebones=True, max_epochs=1).fit(gtl.SeriesModule(), loader)
    assert main(["expand", "predictor", "grid.json", "--out", str(tmp_path)]) == 2
    assert "predictor is not a model of power grids" in capsys.readouterr().err
    assert main(["export", "--model", str(BUNDLED["predictor"]), "--out", str(tmp_path / "model.onnx")]) == 2
    assert capsys.readouterr().err.endswith("serve this model with Predictor\n")


@pytest.mark.parametrize("field", ["format", "architecture", "channels", "trained_on"])
def test_a_checkpoint_with_a_broken_entry_is_called_damaged(field, tmp_path):
    run_of("sensors")[3].save_checkpoint(path := tmp_path / "last.ckpt")
    checkpoint = torch.load(path)
    checkpoint[KEY][field] = None
    torch.save(checkpoint, path)
    with pytest.raises(gtl.InputError, match="is damaged"):
        gtl.SeriesModule.load_from_checkpoint(path)


def test_a_network_that_sets_no_student_is_refused(monkeypatch):
    class Nameless(Diffusion):
        def __init__(self, domain, **parts):
            super().__init__(domain, teacher=False, student=False)

    monkeypatch.setitem(NETWORKS.classes, "diffusion", Nameless)
    with pytest.raises(gtl.InputError, match=r"Nameless must set self\.student"):
        fitted(gtl.DualPathModule(gtl.Architecture("diffusion")), fields())


def test_distilling_leaves_what_a_network_shares_with_its_teacher(tmp_path):
    teacher, data = gtl.TeacherModule(gtl.Architecture(**TINY | {"form": "diffusion"})), fields()
    fitted(teacher, data, max_epochs=1).save_checkpoint(tmp_path / "teacher.ckpt")
    fitted(student := gtl.StudentModule(tmp_path / "teacher.ckpt"), data, max_epochs=1)
    assert torch.equal(student.network.filters, teacher.network.filters)
    assert not torch.equal(student.network.decoder.weight, teacher.network.decoder.weight)
