"""A teacher whose reconstruction has no weight, and no teacher at all."""

import numpy as np
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.nn.losses import loss_terms
from lightning_gtl.report.page import render_report
from tests.support import TINY, fitted, randomised
from tests.test_domains import fields


def gradients(network, objective, batch, **options):
    network.zero_grad()
    objective.total(loss_terms(network, objective, batch, **options)[0]).sum().backward()
    return {name: each.grad.clone() for name, each in network.named_parameters()}  # none may be unused


def test_an_unweighted_or_following_teacher_gives_the_other_parts_no_gradient():
    module, data = gtl.DualPathModule(gtl.Architecture(**TINY | {"diffusion_steps": 2})), fields()
    fitted(module, data, max_steps=1, limit_val_batches=0)
    network, batch = randomised(module.network), data._evaluation_batches(data.splits["train"])[0]
    unweighted = gradients(network, gtl.Objective(teacher=0, consistency=0, regulariser=0), batch)
    following = gradients(network, gtl.Objective(regulariser=0), batch, following=True)
    half, whole = (gradients(network, gtl.Objective(teacher=w, consistency=0, regulariser=0), batch) for w in (0.5, 1))
    network.teacher = None
    alone = gradients(network, gtl.Objective(regulariser=0), batch)
    for found in (unweighted, following):
        torch.testing.assert_close({name: found[name] for name in alone}, alone)
    torch.testing.assert_close(half, {name: (whole[name] + unweighted[name]) / 2 for name in whole})
    assert following["teacher.attention.weight"].any()
    assert not unweighted["teacher.attention.weight"].any()


@pytest.mark.parametrize("options", [{"teacher": False}, {"objective": gtl.Objective(teacher=0)}])
def test_such_a_run_expands_certifies_deploys_and_loads(options, tmp_path):
    module, data = gtl.DualPathModule(gtl.Architecture(**TINY), **options), fields(pool=4)
    callback = gtl.CertificateCallback(coverage_threshold=0, expansion_budget=2)
    trainer = fitted(module, data, callbacks=callback)
    assert len(data._candidates()) == 2
    assert "val/teacher" not in trainer.callback_metrics
    assert callback.report["teacher"] == (callback.report["summary"]["w_c"] > 1e-6) == ("teacher" not in options)
    assert "<html" in render_report(callback.report)
    trainer.save_checkpoint(tmp_path / "run.ckpt")
    gtl.DualPathModule.load_from_checkpoint(tmp_path / "run.ckpt").save_model(tmp_path / "model")
    graph = data.splits["calibration"][0]
    readings = data.meters.read(graph.signal, graph.unit, np.random.default_rng(0))
    assert gtl.Predictor.load(tmp_path / "model").predict(graph, readings).certificate.w_x > 0
    if "teacher" in options:
        with pytest.raises(gtl.InputError, match="without a teacher"):
            fitted(gtl.StudentModule(tmp_path / "run.ckpt"), data)
        with pytest.raises(gtl.InputError, match="teacher=False"):
            fitted(gtl.DualPathModule(gtl.Architecture(**TINY)), data, tmp_path / "run.ckpt")


def test_a_teacher_alone_needs_its_reconstruction():
    with pytest.raises(gtl.InputError, match="weight 0"):
        gtl.TeacherModule(objective=gtl.Objective(teacher=0))
