"""What a user's own LightningModule may hand the callback, and the report from Python."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only

import lightning_gtl as gtl
from lightning_gtl.report import dashboard
from tests.own_parts import Denoiser
from tests.support import fitted

VALIDATION = torch.arange(100, 180)
NAME = "<b>$mean$"


def spread(graphs):
    """Over two decades, and the latents show nothing of it."""
    return 10 ** (graphs % 5 / 2)


class Extended(Denoiser):
    """Each keyword is a key of ``certificate_step``, as a function of the graphs and the risk of predicting 0."""

    def __init__(self, unit=1.0, **extras):
        torch.manual_seed(0)
        super().__init__()
        self.unit, self.extras, self.graphs["pool"] = unit, extras, []

    def certificate_step(self, batch):
        found, scale = super().certificate_step(batch), (self.unit * spread(batch)) ** 2
        found |= {key: scale * found[key] for key in ("student_risk", "teacher_risk")}
        of_zero = scale * self.state(batch).square().mean((1, 2))
        return found | {key: extra(batch, of_zero) for key, extra in self.extras.items()}


def variance(graphs, _):
    return spread(graphs) ** 2


def baselines(_, of_zero):
    return {"twice": 4 * of_zero, NAME: of_zero}


def validated(module, **options):
    callback = gtl.CertificateCallback(**options)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    Trainer(callbacks=callback, accelerator="cpu", **quiet).validate(module, verbose=False)
    return callback


def test_a_predicted_variance_shapes_the_bounds():
    plain, told = validated(Extended()), validated(module := Extended(predicted_variance=variance))
    found = module.certificate_step(VALIDATION)
    errors, bounds = found["student_risk"].detach().sqrt().numpy(), np.array(told.report["graphs"]["rmse_bound"])
    assert np.mean(errors <= bounds) > 0.85
    assert np.median(bounds / errors) < 1.4 < 5 < np.median(plain.report["graphs"]["rmse_bound"] / errors)

    latents = found["student_latents"][3]
    assert told.certify(latents, found["predicted_variance"][3]).bound == pytest.approx(bounds[3], rel=1e-5)
    by_snapshot = torch.tensor([1.0, 7.0] * 4)
    assert told.certify(latents, by_snapshot).bound == pytest.approx(2 * told.certify(latents, 1.0).bound)
    assert told.certify(latents, torch.nan).code == "not_finite"
    for callback, given, cause in (
        (told, None, "calibrated with predicted_variance"),
        (plain, 1.0, "calibrated without predicted_variance"),
        (told, 0.0, "above 0"),
        (told, torch.ones(3), r"a number or \[8\]"),
    ):
        with pytest.raises(gtl.InputError, match=cause):
            callback.certify(latents, given)

    (restored := gtl.CertificateCallback()).load_state_dict(told.state_dict())
    assert restored.certify(latents, 2.0) == told.certify(latents, 2.0)


def test_baselines_reach_the_logs_the_charts_and_the_page(tmp_path):
    module, callback = Extended(baseline_risks=baselines), gtl.CertificateCallback()
    trainer = fitted(module, None, callbacks=callback, logger=CSVLogger(tmp_path))
    states = module.state(VALIDATION).double().numpy() * spread(VALIDATION).numpy()[:, None, None]
    rmse = np.sqrt(np.mean(states**2))
    assert callback.report["answer"]["baselines"] == pytest.approx({NAME: rmse, "twice": 2 * rmse})
    assert callback.report["graphs"]["baseline_error"] == pytest.approx(np.sqrt(np.mean(states**2, (1, 2))))
    assert trainer.callback_metrics["answer/baseline_error"] == pytest.approx(rmse)
    assert callback.report["tolerance"] == pytest.approx(rmse, rel=5e-3)
    assert NAME in dashboard._chart_tables(callback.report)["answer/all_methods"]["method"].tolist()
    callback.write_report(path := tmp_path / "new" / "report.html")
    assert "the best baseline: &lt;b&gt;$mean$" in path.read_text()
    assert NAME not in path.read_text()


def test_a_baseline_that_is_refitted_is_read_anew():
    module = Extended(baseline_risks=lambda graphs, _: {"fitted": torch.full((len(graphs),), 4.0**-module.global_step)})
    fitted(module, None, callbacks=(callback := gtl.CertificateCallback()))
    assert [entry["answer/baseline_error"] for entry in callback.report["history"]] == [2**-3, 2**-6]
    assert callback.report["answer"]["untrained_error"] is not None


def test_the_default_tolerance_is_in_the_users_units():
    small, large = (validated(Extended(unit)).report for unit in (1e-6, 1e6))
    assert large["tolerance"] == pytest.approx(1e12 * small["tolerance"])
    assert 0.5 < small["summary"]["success_rate"] == large["summary"]["success_rate"] < 1
    assert validated(Extended(), tolerance=0.5).report["tolerance"] == 0.5

    before = (module := Extended()).certificate_step(VALIDATION)["student_risk"].mean().sqrt().item()
    fitted(module, None, callbacks=(callback := gtl.CertificateCallback()))
    assert callback.report["tolerance"] == pytest.approx(before, rel=5e-3)


@pytest.mark.parametrize(
    ("extras", "cause"),
    [
        ({"predicted_variance": lambda _, risk: risk[:, None]}, r"predicted_variance must be \[graphs\]"),
        ({"predicted_variance": lambda _, risk: -risk}, "cannot be negative"),
        ({"predicted_variance": lambda graphs, _: graphs != 7}, "not above 0 on 7"),
        ({"predicted_variance": lambda graphs, risk: risk if 0 in graphs else None}, "every batch, or for none"),
        ({"baseline_risks": lambda _, risk: risk}, "must be a dict"),
        ({"baseline_risks": lambda _, risk: {"mean": risk.mean()}}, r"\['mean'\] must be \[graphs\]"),
        ({"baseline_risks": lambda graphs, risk: {"mean": risk} if 100 in graphs else {}}, "lack .* of mean"),
    ],
)
def test_a_wrong_variance_or_baseline_is_named(extras, cause):
    with pytest.raises(gtl.InputError, match=cause):
        validated(Extended(**extras))


def test_the_report_needs_a_validation_and_is_written_whole_by_the_first_rank(tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    with pytest.raises(gtl.InputError, match="first fit or validate"):
        gtl.CertificateCallback().write_report(path)
    callback = validated(Extended())
    with monkeypatch.context() as patch:
        patch.setattr(rank_zero_only, "rank", 1)
        callback.write_report(path)
    assert not path.exists()
    with pytest.raises(gtl.InputError, match="is a folder"):
        callback.write_report(tmp_path)

    callback.write_report(str(path))
    page = path.read_text()
    assert "On 80 unseen graphs" in page

    def fails_halfway(self, text, **_):
        self.write_bytes(text[:10].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_text", fails_halfway)
    monkeypatch.setattr("lightning_gtl.training.callback.render_report", lambda *_: page)
    with pytest.raises(OSError, match=r"report\.html"):
        callback.write_report(path)
    assert [*tmp_path.iterdir()] == [path]
    assert path.read_text() == page
