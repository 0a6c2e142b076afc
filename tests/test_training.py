import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

import lightning_gtl as gtl
from lightning_gtl.deploy.model_file import load_model
from tests.support import TINY, fitted, small_feeders


class Recorder(Callback):
    def __init__(self):
        self.losses, self.graphs = [], {}

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.losses.append(outputs["loss"].item())
        self.graphs.setdefault(trainer.current_epoch, set()).update(batch.names)


def tiny(kind=gtl.DualPathModule, form="anchored", **options):
    return kind(gtl.Architecture(form=form, **TINY), **options)


def losses_on(backend):
    recorder = Recorder()
    data = small_feeders(train=4, graphs_per_batch=2, snapshots_per_graph=1)
    fitted(tiny(backend=backend, learning_rate=0.02), data, callbacks=recorder, max_epochs=3, limit_val_batches=0)
    return recorder.losses


def test_a_fit_on_the_cpu_back_end_tracks_the_reference():
    np.testing.assert_allclose(losses_on("cpu"), losses_on("reference"), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_fit_on_the_triton_back_end_tracks_the_reference():
    pytest.importorskip("triton")
    script = "from tests.test_training import losses_on; print(losses_on('triton'))"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout.splitlines()[-1]), losses_on("reference"), rtol=1e-3, atol=1e-5)


def test_paper_trains_with_every_optional_term():
    objective = gtl.Objective(local=0.01, local_radius=2, lipschitz=1e-4)
    recorder = Recorder()
    module = tiny(form="paper", objective=objective, learning_rate=0.02)
    trainer = fitted(module, small_feeders(train=64), callbacks=recorder, max_epochs=5)
    assert np.mean(recorder.losses[-8:]) < 0.8 * np.mean(recorder.losses[:8])
    assert min(trainer.callback_metrics[f"train/{term}"] for term in ("local", "lipschitz", "consistency")) > 0


@pytest.mark.parametrize("train_decoder", [False, True])
def test_a_student_distils_from_a_frozen_teacher(tmp_path, train_decoder):
    teacher = tiny(gtl.TeacherModule)
    fitted(teacher, small_feeders()).save_checkpoint(tmp_path / "teacher.ckpt")
    student, callback = gtl.StudentModule(tmp_path / "teacher.ckpt", train_decoder), gtl.CertificateCallback()
    fitted(student, small_feeders(), callbacks=callback, max_epochs=3).save_checkpoint(tmp_path / "student.ckpt")

    before, after = teacher.network.state_dict(), student.network.state_dict()
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == ({"decoder"} if train_decoder else set())
    first, *_, last = callback.report["history"]
    assert last["val/consistency"] < first["val/consistency"]

    (tmp_path / "teacher.ckpt").unlink()
    gtl.StudentModule.load_from_checkpoint(tmp_path / "student.ckpt").save_model(tmp_path / "model.safetensors")
    assert load_model(tmp_path / "model.safetensors")[1].paper.lipschitz == callback.report["summary"]["lipschitz"]
    with pytest.raises(gtl.InputError, match="teacher cannot be deployed"):
        teacher.save_model(tmp_path / "teacher.safetensors")


def test_uncovered_graphs_join_the_training_set_and_held_out_ones_never_do():
    data, recorder = small_feeders(pool=12), Recorder()
    callback = gtl.CertificateCallback(coverage_threshold=0, expansion_budget=5)
    fitted(tiny(), data, callbacks=[callback, recorder], max_epochs=5)
    assert [len(names) for names in recorder.graphs.values()] == [16, 21, 26, 28, 28]
    assert recorder.graphs[4] == {graph.name for graph in data.splits["train"] + data.splits["pool"]}
    assert [epoch["expansion/training_graphs"] for epoch in callback.report["history"]] == [16, 21, 26, 28, 28]


def test_expansion_brings_in_the_lipschitz_term_and_stops_at_its_coverage_target():
    recorder, callback = (
        Recorder(),
        gtl.CertificateCallback(coverage_threshold=0, expansion_budget=4, coverage_target=0.6),
    )
    fitted(tiny(), small_feeders(pool=12), callbacks=[callback, recorder], max_epochs=5)
    history = callback.report["history"]
    assert [len(names) for names in recorder.graphs.values()] == [16, 20, 24, 24, 24]
    assert [entry.get("expansion/coverage") for entry in history] == pytest.approx([0, 1 / 3, 2 / 3, None, None])
    assert ["val/lipschitz" in entry for entry in history] == [False, True, True, True, True]


def test_covered_graphs_are_not_added():
    recorder = Recorder()
    fitted(tiny(), small_feeders(pool=12), callbacks=[gtl.CertificateCallback(coverage_threshold=1e3), recorder])
    assert recorder.graphs[1] == recorder.graphs[0]


def test_a_run_resumed_after_an_expansion_reaches_the_same_weights(tmp_path):
    def weights(ckpt_path):
        module, callback = tiny(), gtl.CertificateCallback(coverage_threshold=0, expansion_budget=5)
        saving = ModelCheckpoint(tmp_path, "{epoch}", monitor="certificate/risk", save_top_k=-1)
        options = {"callbacks": [callback, saving], "max_epochs": 3, "enable_checkpointing": True}
        fitted(module, small_feeders(pool=12), ckpt_path, **options)
        assert [entry["epoch"] for entry in callback.report["history"]] == [0, 1, 2]
        return module.state_dict()

    torch.testing.assert_close(weights(None), weights(tmp_path / "epoch=0.ckpt"), rtol=0, atol=0)


def test_graphs_that_a_checkpoint_trained_on_are_never_held_out(tmp_path):
    first, second = small_feeders(train=40), small_feeders(train=20, calibration=39)
    fitted(tiny(), first, max_epochs=1).save_checkpoint(tmp_path / "first.ckpt")
    with pytest.warns(UserWarning, match="20 calibration graphs are left out"):
        fitted(tiny(), second, tmp_path / "first.ckpt", callbacks=gtl.CertificateCallback())
    assert not {graph.name for graph in first.splits["train"]} & {graph.name for graph in second.splits["calibration"]}


def test_the_saved_calibration_is_of_the_final_weights(tmp_path):
    module, callback = tiny(), gtl.CertificateCallback(distance="sinkhorn")
    fitted(module, small_feeders(), callbacks=callback, max_epochs=3, check_val_every_n_epoch=2)
    module.save_model(tmp_path / "certified.safetensors")
    calibration = load_model(tmp_path / "certified.safetensors")[1]
    stale, final = callback.report["history"]
    assert stale["sinkhorn/w_c"] != calibration.paper.w_c == final["sinkhorn/w_c"] > final["sliced/w_c"]

    module.load_state_dict({name: 1.01 * value for name, value in module.state_dict().items()})
    module.save_model(tmp_path / "tuned.safetensors")
    assert load_model(tmp_path / "tuned.safetensors")[1] is None


def test_too_few_calibration_graphs_are_refused_before_training():
    recorder = Recorder()
    with pytest.raises(gtl.InputError, match="at least 19 calibration graphs"):
        fitted(tiny(), small_feeders(calibration=5), callbacks=[gtl.CertificateCallback(), recorder])
    assert not recorder.losses
