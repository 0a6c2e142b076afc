"""The dual path's modules, with the certificate and expansion, on a second device."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import lightning_gtl as gtl
from tests import test_own_loaders as own
from tests.devices import on_gpu, watching
from tests.meshes import NARROW, field, mesh, unsolved
from tests.support import TINY, fitted, gappy_graph, random_graph, small_feeders
from tests.test_fixed_shapes import data_of
from tests.test_training import Recorder
from tests.toy_domain import Rings, ring

SIZES = {"validation": 2, "calibration": 19, "pool": 2, "graphs_per_batch": 24, "evaluation_snapshots": 2}
SMALL = TINY | {"latent": 2}


def feeders():
    return small_feeders(train=4, **SIZES)


def fields(**task):
    return gtl.GraphDataModule([random_graph(8 + seed % 3, seed, **task) for seed in range(27)], **SIZES)


def gappy_fields():
    return gtl.GraphDataModule([gappy_graph(8 + seed % 3, seed) for seed in range(27)], **SIZES)


def rings():
    return gtl.GraphDataModule([ring(nodes, nodes) for nodes in range(8, 35)], domain=Rings, **SIZES)


def run(build, data, **options):
    torch.manual_seed(0)
    recorder, callback = Recorder(), gtl.CertificateCallback(coverage_threshold=0, reference_graphs=4)
    callback.on_train_batch_end = lambda trainer, module, outputs, *_: recorder.losses.append(outputs["loss"])
    trainer = fitted(build(), data(), callbacks=callback, num_sanity_val_steps=0, **options)
    return [float(each) for each in recorder.losses], callback.report, trainer


def assert_as_on_the_cpu(build, data, precision="32-true", most_waits=1):
    losses, report, _ = run(build, data)
    with watching() as seen:
        found, own_report, _ = run(build, data, accelerator="gpu", precision=precision)
    assert seen.most_in_a_step <= most_waits, seen
    tolerance = 1e-3 if precision == "32-true" else 0.1
    np.testing.assert_allclose(found, losses, rtol=tolerance, atol=tolerance / 2)
    if report:
        assert own_report["summary"]["risk"] == pytest.approx(report["summary"]["risk"], rel=tolerance)
        assert [entry["expansion/training_graphs"] for entry in own_report["history"]] == [4, 6]


@pytest.mark.parametrize(
    ("settings", "data", "precision"),
    [
        ({}, feeders, "32-true"),
        ({}, feeders, "bf16-mixed"),
        ({"form": "paper"}, feeders, "bf16-mixed"),
        ({"diffusion_steps": 2}, fields, "bf16-mixed"),
        ({}, lambda: fields(labels=np.arange(6) % 2), "32-true"),
        ({}, gappy_fields, "32-true"),
        ({}, rings, "32-true"),
    ],
)
@on_gpu
def test_a_certified_fit_with_expansion_gives_the_cpus_result_and_hardly_waits(settings, data, precision):
    architecture, objective = gtl.Architecture(**SMALL | settings), gtl.Objective(local=0.01)
    assert_as_on_the_cpu(lambda: gtl.DualPathModule(architecture, objective=objective), data, precision)


def meshes(rate, folder, shapes):
    graphs = [mesh(60 + seed % 3, seed, channels=2) for seed in range(25)]
    pool = [unsolved(mesh(60, seed)) for seed in (30, 31)]
    options = SIZES | {
        "pool": pool,
        "simulate": lambda graph: field(graph.positions, 0, channels=2),
        "cache_dir": folder,
        "shapes": shapes,
        "graphs_per_batch": 8 if shapes else 24,
    }
    return gtl.GraphDataModule(graphs, gtl.Meters((rate, rate)), **options)


@pytest.mark.parametrize(("rate", "precision", "shapes"), [(0.6, "32-true", 0), (0.2, "bf16-mixed", 1)])
@on_gpu
def test_filters_over_all_nodes_do_so_too(rate, precision, shapes, tmp_path):
    architecture = gtl.Architecture(**NARROW, levels=2)
    assert_as_on_the_cpu(lambda: gtl.DualPathModule(architecture), lambda: meshes(rate, tmp_path, shapes), precision)


@on_gpu
def test_a_step_in_a_fixed_shape_never_waits():
    module, data = gtl.DualPathModule(gtl.Architecture(**NARROW)), data_of((0.3, 0.4), train=5, graphs_per_batch=2)
    with watching() as seen:
        fitted(module, data, accelerator="gpu", precision="bf16-mixed", max_epochs=1, limit_val_batches=0)
    # The watchdog reads an epoch's first and last step.
    assert [step.total() for step in seen.steps] == [1, 0, 1], seen


@on_gpu
def test_grids_too_large_for_the_dense_update_wait_once_for_each_pass(monkeypatch):
    monkeypatch.setattr("lightning_gtl.domains.power.screening.MOST_NODES", 5)
    assert_as_on_the_cpu(lambda: gtl.DualPathModule(gtl.Architecture(**SMALL)), feeders, most_waits=3)


@on_gpu
def test_gauge_can_teach():
    architecture = gtl.Architecture(**SMALL, teacher={"class_path": "lightning_gtl.gauge.GaugeTeacher"})
    assert_as_on_the_cpu(lambda: gtl.DualPathModule(architecture), fields, most_waits=3)


@on_gpu
def test_the_two_stages_run_too(tmp_path):
    teacher = gtl.TeacherModule(gtl.Architecture(**SMALL))
    with watching() as seen:
        fitted(teacher, feeders(), accelerator="gpu").save_checkpoint(tmp_path / "teacher.ckpt")
    assert seen.most_in_a_step <= 1, seen
    assert_as_on_the_cpu(lambda: gtl.StudentModule(tmp_path / "teacher.ckpt"), feeders)


@on_gpu
def test_a_step_inverts_once_and_never_lets_attention_choose_cudnn():
    calls = []

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append((function.__name__, torch.backends.cuda.cudnn_sdp_enabled()))
            return function(*args, **kwargs or {})

    module = gtl.DualPathModule(gtl.Architecture(**SMALL), objective=gtl.Objective(lipschitz=0.1))
    with Spy():
        fitted(module, feeders(), accelerator="gpu", precision="bf16-mixed", limit_val_batches=0)
    assert [name for name, _ in calls].count("linalg_inv_ex") == module.trainer.global_step == 2
    assert {enabled for name, enabled in calls if name == "scaled_dot_product_attention"} == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@on_gpu
def test_plain_loaders_train_and_predict_as_on_the_cpu():
    found = []
    for accelerator in ("cpu", "gpu"):
        module, graphs = own.tiny(latent=2), own.rings(range(8, 18))
        # The stand-in claims to be distributed, but has no ranks for a sampler.
        options = {"max_epochs": 1, "num_sanity_val_steps": 0, "use_distributed_sampler": False}
        trainer = own.trainer_with(own.certificate(), accelerator=accelerator, **options)
        with watching() as seen:
            trainer.fit(module, own.loader(graphs[:4], batch_size=2), own.loader(graphs[4:], batch_size=6))
        assert seen.most_in_a_step <= 3, seen
        found.append(trainer.predict(module, own.loader(graphs[:1]))[0][0]["high"])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)
