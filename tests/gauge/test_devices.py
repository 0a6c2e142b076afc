"""GAUGE's modules on the stand-in device, and the memory of a step."""

import copy

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import MixedPrecision
from safetensors.torch import load_file

from lightning_gtl.gauge import (
    FinetuneDataModule,
    FinetuneModule,
    Gauge,
    GaugeArchitecture,
    LinkDataModule,
    LinkModule,
    PretrainDataModule,
    PretrainModule,
)
from lightning_gtl.training.gauge.episodes import EpisodeDataModule, EpisodeModule
from tests.devices import DEVICE, on_gpu, watching
from tests.gauge.graphs import TINY, planted, rings_and_paths
from tests.gauge.ranks import AllAtOnce, steps_of
from tests.support import fitted
from tests.test_files import FORMAT_1

FORMS = pytest.mark.parametrize("form", ["residual", "published"])
PRECISIONS = {"32-true": 1e-3, "bf16-mixed": 0.15}


def graphs(count):
    return [planted(60, features=7 + index, seed=index) for index in range(count)]


def stored(form, folder):
    torch.manual_seed(0)
    PretrainModule(GaugeArchitecture(form, **TINY)).save_model(folder / "model")
    return folder / "model"


def assert_as_on_a_cpu(module, data, **options):
    options |= {"max_epochs": 1, "gradient_clip_val": 1.0, "num_sanity_val_steps": 0, "limit_val_batches": 1}

    def logged(**hardware):
        torch.manual_seed(0)
        found = fitted(module(), data(), **options, **hardware).callback_metrics
        return {stage: float(found[f"{stage}/loss"]) for stage in ("train", "val")}

    expected = logged()
    for precision, tolerance in PRECISIONS.items():
        with watching() as seen:
            assert logged(accelerator="gpu", precision=precision) == pytest.approx(expected, rel=tolerance)
        # The effective rank's eigenvalues, and at an epoch's first and last step the guards.
        assert [step.total() for step in seen.steps] == [2, 1, 2], seen


@FORMS
@on_gpu
def test_pretraining_runs_on_a_device(form):
    assert_as_on_a_cpu(
        lambda: PretrainModule(GaugeArchitecture(form, **TINY)),
        lambda: PretrainDataModule(graphs(2), validation=planted(30), batch_size=8, steps_per_epoch=3),
    )


@FORMS
@pytest.mark.parametrize("task", ["nodes", "graphs", "numbers"])
@on_gpu
def test_adaptation_runs_on_a_device(form, task, tmp_path):
    path = stored(form, tmp_path)
    if task == "nodes":
        data = {"graph": planted(60), "shots": 3, "validation": 0.2, "batch_size": 3}
    else:
        data = {"graph": rings_and_paths(30), "regression": task == "numbers", "eigenvectors": 2, "batch_size": 8}
    assert_as_on_a_cpu(lambda: FinetuneModule(path), lambda: FinetuneDataModule(**data))


@FORMS
@on_gpu
def test_links_are_predicted_on_a_device(form, tmp_path):
    path, data, waits = stored(form, tmp_path), LinkDataModule(planted(200)), []

    class Watched(LinkModule):
        def test_step(self, batch, batch_index):
            with watching() as seen:
                super().test_step(batch, batch_index)
            waits.append(seen.waits.total())

    def tested(**hardware):
        return Trainer(logger=False, **hardware).test(Watched(path), datamodule=data, verbose=False)[0]

    expected = tested(accelerator="cpu")
    for precision, tolerance in PRECISIONS.items():
        assert tested(accelerator="gpu", precision=precision) == pytest.approx(expected, rel=tolerance)
    assert waits == [0, 1, 1]


@on_gpu
def test_classes_are_found_on_a_device():
    graph = planted(60)
    given = {"x": graph["x"], "edge_index": graph["edge_index"], "labels": [0, 1, 2, 0, 1, 2] + [-1] * 54}
    given["edge_weight"] = 1 + graph["edge_index"][0] % 3
    torch.testing.assert_close(Gauge.load(device=DEVICE).classify(**given).cpu(), Gauge.load().classify(**given))


@on_gpu
def test_episodes_run_on_a_device_and_do_not_wait_for_it(tmp_path):
    def loss(accelerator):
        torch.manual_seed(0)
        module = EpisodeModule(str(stored("residual", tmp_path)), rounds=2, frames=True, dirichlet_weight=1)
        data = EpisodeDataModule(tasks=1, batch_size=1, steps_per_epoch=3)
        return float(fitted(module, data, max_epochs=1, accelerator=accelerator).callback_metrics["train/loss"])

    with watching() as seen:
        assert loss("gpu") == pytest.approx(loss("cpu"), rel=1e-3)
    # The guards read an epoch's first and last step.
    assert [step.total() for step in seen.steps[:3]] == [1, 0, 1], seen


def float16(scale):
    return {"plugins": [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))]}


@pytest.mark.parametrize(
    ("form", "options", "tolerance"),
    [
        ("residual", {}, 1e-5),
        ("published", {"accumulate_grad_batches": 2}, 1e-5),
        ("published", {"precision": "bf16-mixed"}, 1e-2),
        ("published", float16(4), 2e-3),
    ],
)
def test_graph_by_graph_gives_the_gradients_of_one_backward_pass(form, options, tolerance):
    ours, theirs = (steps_of(kind, form, **copy.deepcopy(options)) for kind in (PretrainModule, AllAtOnce))
    assert ours.losses == pytest.approx(theirs.losses)
    assert ours.gradients
    for gradient, expected in zip(ours.gradients, theirs.gradients, strict=True):
        assert (gradient - expected).norm() < tolerance * expected.norm()


def test_a_format_1_checkpoint_from_within_an_epoch_ends_on_the_weights_that_its_release_reached():
    path = FORMAT_1 / "gauge/published-step-2.ckpt"
    module = PretrainModule.load_from_checkpoint(path)
    fitted(module, PretrainDataModule(graphs(3), batch_size=8, steps_per_epoch=4), path)
    torch.testing.assert_close(module.state_dict(), load_file(path.with_name("published-step-8.safetensors")))


def test_an_overflow_in_float16_skips_the_step():
    module, options = PretrainModule(GaugeArchitecture("published", **TINY)), float16(2.0**60)
    before = copy.deepcopy(module.state_dict())
    fitted(module, PretrainDataModule(graphs(2), batch_size=8, steps_per_epoch=1), max_epochs=1, **options)
    torch.testing.assert_close(module.state_dict(), before)
    assert options["plugins"][0].scaler.get_scale() == 2.0**59


def peak_saved_bytes(kind, count):
    """The most that autograd holds for backward passes at any time in a step."""
    held = [0]

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            held.append(held[-1] + tensor.nbytes)

        def __del__(self):
            held.append(held[-1] - self.tensor.nbytes)

    data = PretrainDataModule([planted(200)] * count, batch_size=200, fanouts=[-1], steps_per_epoch=1)
    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        fitted(kind(GaugeArchitecture("published", **TINY)), data, max_epochs=1)
    return max(held)


def test_a_step_holds_one_graphs_activations():
    one = peak_saved_bytes(PretrainModule, 1)
    assert peak_saved_bytes(PretrainModule, 6) < 1.05 * one
    assert peak_saved_bytes(AllAtOnce, 6) > 5.9 * one
