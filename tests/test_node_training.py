"""The form "chebyshev" through the module, the callback, the pool and the model file."""

from datetime import timedelta
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, WeightAveraging, timer
from torch.utils.data import DataLoader

import lightning_gtl as gtl
from lightning_gtl.certificate.coverage import varied
from lightning_gtl.deploy.export import export_onnx
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.thinning import thinned
from lightning_gtl.training import allowance, callback, muon
from tests.meshes import NARROW, field, mesh, meshes, read, unsolved
from tests.support import fitted, small_feeders


def narrow(**options):
    torch.manual_seed(0)
    return gtl.DualPathModule(gtl.Architecture(**NARROW, levels=2), **options)


@cache
def trained():
    module, certifier = narrow(), gtl.CertificateCallback()
    fitted(module, meshes(train=80, validation=20), callbacks=certifier, max_epochs=30, check_val_every_n_epoch=30)
    return module, certifier.report


def predictor():
    module = trained()[0]
    return gtl.Predictor(Model(module.network.eval(), module.calibration))


def unread_rmse(found, graph, readings):
    return np.sqrt(np.square(found.values - graph.target)[np.isnan(readings)].mean())


@pytest.mark.parametrize(
    ("settings", "data", "form"),
    [({}, meshes, "chebyshev"), ({"heads": 2}, meshes, "anchored"), ({}, small_feeders, "anchored")],
)
def test_the_data_and_the_settings_decide_the_form(settings, data, form):
    module = gtl.DualPathModule(gtl.Architecture(**settings))
    trainer = fitted(module, data(), max_steps=1, limit_val_batches=0)
    assert module.network.architecture.form == form
    assert isinstance(trainer.optimizers[0], muon.Muon) == (form == "chebyshev")
    assert module.learning_rate == {"chebyshev": 0.01, "anchored": 0.002}[form]


def test_what_the_form_cannot_do_is_named(tmp_path):
    with pytest.raises(gtl.InputError, match="grids take the form 'anchored' or 'paper'"):
        fitted(gtl.DualPathModule(gtl.Architecture("chebyshev")), small_feeders())
    with pytest.raises(gtl.InputError, match="takes no diffusion_steps"):
        gtl.Architecture("chebyshev", diffusion_steps=4)
    with pytest.raises(gtl.InputError, match="serve this model with Predictor"):
        export_onnx(trained()[0].network, tmp_path / "model.onnx")


def test_a_short_fit_beats_kriging_and_its_file_gives_honest_bounds_and_intervals(tmp_path):
    module, report = trained()
    assert report["answer"]["error"] < report["answer"]["baselines"]["kriging"]
    module.save_model(tmp_path / "model")
    loaded, slacks, covered = gtl.Predictor.load(tmp_path / "model"), [], []
    for seed in range(200, 240):
        graph = mesh(43, seed)
        found = loaded.predict(graph.operator, readings := read(graph, 0.2, seed), positions=graph.positions)
        slacks.append((found.certificate.bound_unread or np.nan) / unread_rmse(found, graph, readings))
        covered.append(((found.low < graph.target) & (graph.target < found.high)).mean())
    assert np.isnan(slacks).mean() < 0.2
    assert np.mean(np.array(slacks) < 1) <= 0.1
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize("shift", ["another unit", "rougher", "a wrong sensor"])
def test_a_shift_that_only_the_sensors_show_gets_no_wrong_bound(shift):
    for seed in range(200, 210):
        graph = mesh(43, seed)
        state = {"another unit": 5 * graph.state, "rougher": field(6 * graph.positions, seed)}.get(shift, graph.state)
        graph = gtl.Graph(graph.operator, state, positions=graph.positions)
        readings = read(graph, 0.2, seed)
        if shift == "a wrong sensor":
            readings[:, 0] = 20
        found = predictor().predict(graph, readings)
        assert (found.certificate.bound_unread or np.inf) > unread_rmse(found, graph, readings)


def test_a_long_series_is_judged_as_a_short_one():
    graph = mesh(43, 7)
    readings = read(graph, 0.2)
    short, long = (predictor().predict(graph, np.tile(readings, (times, 1, 1))).certificate for times in (1, 64))
    assert long.w_x == pytest.approx(short.w_x, rel=1e-3)


@pytest.mark.parametrize("snapshots", [1, 4])
def test_every_sensor_is_hidden_in_turn_whatever_the_graphs_unit(snapshots):
    def small(state):
        return {"state": 1e-3 * state, "unit": np.full((state.shape[1], 1), 1e-3)}

    data = meshes(task=small, evaluation_snapshots=snapshots)
    fitted(module := narrow(), data, callbacks=gtl.CertificateCallback(reference_graphs=8), max_epochs=1)
    own, graph = gtl.Predictor(Model(module.network.eval(), module.calibration)), mesh(43, 99, task=small)
    for node in range(8):
        readings = np.where(np.arange(43)[:, None] < 8, graph.signal[:snapshots], np.nan)
        readings[:, node] += 0.03
        assert own.predict(graph.operator, readings, positions=graph.positions).certificate.code == "misfit"


def test_no_graph_as_large_as_a_training_graph_is_thinned():
    graph, sensors = mesh(600, 0), np.arange(600)[None] < 9
    assert thinned(graph, sensors, mean_nodes=60, most_nodes=600, share=0.2) is None
    assert 40 < thinned(graph, sensors, mean_nodes=60, most_nodes=60, share=0.2).structure.nodes < 90


def test_a_far_finer_mesh_is_estimated_as_well_as_a_coarse_one_but_gets_no_bound():
    fine = mesh(3000, 7, snapshots=8)
    coarse = mesh(43, 7, snapshots=8)
    readings = np.full_like(fine.signal, np.nan)
    readings[:, :9] = fine.signal[:, :9]  # the first nodes of the two are the same
    found, known = predictor().predict(fine, readings), predictor().predict(coarse, readings[:, :43])
    assert unread_rmse(found, fine, readings) < 1.3 * unread_rmse(known, coarse, readings[:, :43])
    assert (found.certificate.verdict, found.certificate.bound) == ("refused", None)


def test_among_far_more_sensors_than_in_training_it_falls_back_on_kriging():
    graph, domain = mesh(3000, 7), trained()[0].network.domain
    readings = read(graph, 0.2)
    kriged = domain.baselines(domain._observe([graph], [np.arange(4)], [readings]))["kriging"][0].numpy()
    limit = 1.2 * unread_rmse(SimpleNamespace(values=kriged), graph, readings)
    assert unread_rmse(predictor().predict(graph, readings), graph, readings) < limit


def with_gaps(state):
    return {"state": np.where(np.random.default_rng(0).random(state.shape) < 0.2, np.nan, state)}


TASKS = {
    "node classes": lambda state: {"labels": 1 * (state[..., 0] > 0)},
    "graph classes": lambda state: {"labels": 1 * (state.mean((1, 2)) > 0)},
    "graph target": lambda state: {"target": state.mean(1)},
    "another field": lambda state: {"target": -state},
    "complex": lambda state: {"state": np.exp(2j * state)},
    "gaps": with_gaps,
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_each_task_is_learned_and_deployed(task, tmp_path):
    module, certifier = narrow(), gtl.CertificateCallback(reference_graphs=8)
    data = meshes(train=30, task=TASKS[task], validation=8)
    fitted(module, data, callbacks=certifier, max_epochs=8, check_val_every_n_epoch=8)
    answer = certifier.report["answer"]
    trivial = answer["baselines"].get("the training mean") or answer["baselines"]["the commonest class"]
    assert answer["error"] < 0.8 * trivial
    module.save_model(tmp_path / "model")
    graph = mesh(44, 99, task=TASKS[task])
    found = gtl.Predictor.load(tmp_path / "model").predict(graph, read(graph, 0.2))
    assert found.values.shape == (graph.target[:, 0] if graph.pooled else graph.target).shape
    assert (found.low <= found.high).all()


def test_plain_loaders_two_stages_and_fine_tuning_take_the_form(tmp_path):
    graphs, module = [mesh(40, seed) for seed in range(8)], narrow()
    trainer = fitted(gtl.TeacherModule(gtl.Architecture("chebyshev", **NARROW)), meshes())
    trainer.save_checkpoint(tmp_path / "teacher.ckpt")
    fitted(student := gtl.StudentModule(tmp_path / "teacher.ckpt"), meshes())
    torch.testing.assert_close(student.network.shared.state_dict(), trainer.model.network.shared.state_dict())
    type(trainer)(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu").fit(
        module, DataLoader(graphs, batch_size=4, collate_fn=gtl.Collate())
    )
    module.save_model(tmp_path / "model")
    fitted(tuned := gtl.DualPathModule.from_model(tmp_path / "model"), meshes())
    assert tuned.network.architecture == module.network.architecture
    assert 0 < (tuned.network.decoder.weight - module.network.decoder.weight).abs().max() < 0.01


@pytest.mark.parametrize("averaged", [False, True])
def test_a_module_without_a_form_resumes_an_anchored_run(averaged, tmp_path):
    def run(architecture, *checkpoint, **options):
        torch.manual_seed(0)
        callbacks = [gtl.CertificateCallback(reference_graphs=4), *[WeightAveraging()] * averaged]
        return fitted(gtl.DualPathModule(architecture), meshes(), *checkpoint, callbacks=callbacks, **options)

    run(gtl.Architecture("anchored", width=16), max_epochs=1).save_checkpoint(tmp_path / "run.ckpt")
    named, open_ = (run(gtl.Architecture(form, width=16), tmp_path / "run.ckpt") for form in ("anchored", None))
    torch.testing.assert_close(open_.model.state_dict(), named.model.state_dict())


def test_muon_takes_the_orthogonal_factor_for_matrices_and_adamws_step_for_the_rest():
    torch.manual_seed(0)
    matrix, vector, twin = (torch.nn.Parameter(torch.zeros(shape)) for shape in ((48, 16), (5,), (5,)))
    matrix.grad, vector.grad = torch.randn(48, 16) * torch.logspace(0, -1, 16), torch.randn(5)
    twin.grad = vector.grad.clone()
    muon.Muon([matrix, vector], 0.1).step()
    torch.optim.AdamW([twin], 0.1).step()
    torch.testing.assert_close(vector, twin)
    left, _, right = torch.linalg.svd(matrix.grad, full_matrices=False)
    assert torch.cosine_similarity(-matrix.flatten(), (left @ right).flatten(), dim=0) > 0.97
    assert matrix.square().mean().sqrt().item() == pytest.approx(0.02, rel=0.2)


class Clock(Callback):
    """A second passes in each step."""

    def __init__(self):
        self.now, self.rates = 0.0, []

    def monotonic(self):
        return self.now

    def on_train_batch_end(self, trainer, *_):
        self.now += 1
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


def test_max_time_gets_a_whole_schedule(monkeypatch):
    monkeypatch.setattr(timer, "time", clock := Clock())
    fitted(narrow(), meshes(), callbacks=clock, max_epochs=None, max_time=timedelta(seconds=40), limit_val_batches=0)
    assert len(clock.rates) == 40
    assert clock.rates[1] < 0.006 < 0.0098 < max(clock.rates)
    assert clock.rates[20] == pytest.approx(0.005, rel=0.05)
    assert clock.rates[-1] < 0.0002


@pytest.mark.parametrize("watcher", [None, "stopping", "checkpoint"])
@pytest.mark.slow
def test_certificates_take_a_tenth_of_the_run_unless_they_are_watched(watcher, monkeypatch, tmp_path):
    clock, calibrate = Clock(), callback.calibrate
    for module in (allowance, callback):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(allowance, "_FREE_SECONDS", 0)
    monkeypatch.setattr(callback, "calibrate", lambda *given: setattr(clock, "now", clock.now + 1) or calibrate(*given))
    watchers = {
        "stopping": EarlyStopping("answer/unread_error", patience=9),
        "checkpoint": ModelCheckpoint(tmp_path, monitor="val/rmse"),
    }
    certifier, epochs = gtl.CertificateCallback(reference_graphs=4), 3 if watcher else 16
    callbacks = [clock, certifier, *filter(None, [watchers.get(watcher)])]
    data, module = meshes(train=3, graphs_per_batch=1, evaluation_snapshots=1), narrow()
    fitted(module, data, callbacks=callbacks, max_epochs=epochs, enable_checkpointing=watcher == "checkpoint")
    certified = [entry["epoch"] for entry in certifier.report["history"]]
    assert module.calibration is not None
    assert certified == ([0, 1, 2] if watcher else [0, 9, 12, 15])


def test_the_last_checkpoint_of_a_run_of_steps_has_its_calibration(monkeypatch, tmp_path):
    monkeypatch.setattr(allowance, "_FREE_SECONDS", 0)
    callbacks = [gtl.CertificateCallback(reference_graphs=4), saving := ModelCheckpoint(tmp_path)]
    fitted(narrow(), meshes(train=8), callbacks=callbacks, max_epochs=-1, max_steps=2, enable_checkpointing=True)
    assert gtl.DualPathModule.load_from_checkpoint(saving.best_model_path).calibration is not None


def test_expansion_runs_at_the_first_validation_after_it_falls_due():
    certifier = gtl.CertificateCallback(expand_every=2, expansion_budget=1, coverage_threshold=0, reference_graphs=4)
    fitted(narrow(), meshes(train=8, pool=4), callbacks=certifier, max_epochs=7, check_val_every_n_epoch=3)
    assert [entry["epoch"] for entry in certifier.report["history"] if entry.get("expansion/added")] == [2, 5]


def test_a_varied_batch_takes_one_of_each_kind_before_a_second():
    generator = torch.Generator().manual_seed(0)

    def law(centre):
        return torch.randn(64, 3, generator=generator) + torch.tensor(centre)

    candidates = {f"far {index}": law([30.0, 0, 0]) for index in range(5)} | {"other": law([0, 9.0, 0])}
    chosen = varied(candidates, torch.stack([law([0.0, 0, 0]) for _ in range(4)]), 2)
    assert [name.split()[0] for name in chosen] == ["far", "other"]


class Solver:
    def __init__(self):
        self.calls = []

    def __call__(self, graph):
        self.calls.append(graph.name)
        return field(graph.positions, 0)


def expanding(folder, simulate, *checkpoint, **options):
    pool = [unsolved(mesh(43, 100 + seed), f"usual {seed}") for seed in range(8)]
    pool += [unsolved(mesh(43, 200 + seed, aspect=0.1), f"narrow {seed}") for seed in range(2)]
    certifier = gtl.CertificateCallback(expansion_budget=1, coverage_threshold=0, reference_graphs=8)
    saving = ModelCheckpoint(folder, save_top_k=-1, filename="{epoch}")
    data = meshes(pool=pool, simulate=simulate, cache_dir=folder / "cache")
    options = {"max_epochs": 3, "enable_checkpointing": True} | options
    return fitted(narrow(), data, *checkpoint, callbacks=[certifier, saving], **options)


@pytest.mark.slow
def test_only_chosen_graphs_are_simulated_and_a_resumed_run_simulates_none_again(tmp_path):
    whole = expanding(tmp_path, solver := Solver())
    assert len(solver.calls) == len(set(solver.calls)) == 2
    assert solver.calls[0].startswith("narrow")
    assert len(whole.datamodule._training_graphs(2)) == 14
    resumed = expanding(tmp_path, again := Solver(), tmp_path / "epoch=0.ckpt")
    assert again.calls == []
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    expanding(tmp_path, fresh := Solver(), max_epochs=2)
    assert fresh.calls == solver.calls[:1]


@pytest.mark.parametrize(
    ("simulate", "cause"),
    [
        (None, "has no state, so the DataModule needs simulate"),
        (lambda graph: None, "simulate returned None for narrow"),
        (lambda graph: mesh(50, 0), "on the 43 nodes of narrow"),
        (lambda graph: np.ones((4, 43, 2)), "other channels than the model"),
    ],
)
def test_a_faulty_simulation_is_named(simulate, cause, tmp_path):
    with pytest.raises(gtl.InputError, match=cause):
        expanding(tmp_path, simulate)


def test_states_alone_do_not_stand_for_a_graph_with_a_target_of_its_own():
    data = meshes(task=TASKS["another field"], pool=[unsolved(mesh(43, 100))], simulate=Solver())
    with pytest.raises(gtl.InputError, match="simulate must return a whole Graph"):
        fitted(narrow(), data, callbacks=gtl.CertificateCallback(coverage_threshold=0, reference_graphs=4))
