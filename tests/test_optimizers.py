"""Rates, Lightning's tuners and its debugging flags."""

import math

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LearningRateFinder, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import lightning_gtl as gtl
from lightning_gtl.cli.fit import configure
from lightning_gtl.cli.main import main
from lightning_gtl.training.rate_finder import FallingCurve
from tests.idioms import Steps, both_methods, certificate, command, each_kind, small, trained
from tests.support import TINY, fitted

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


def documented(peak, done):
    return [peak * min(20 * each, 0.01 + 0.99 * math.cos(math.pi * each / 2) ** 2) for each in done]


def test_the_schedule_follows_a_growing_set_and_the_monitor_sees_each_steps_rate(tmp_path):
    steps, monitor, growing = Steps(), LearningRateMonitor(), certificate(coverage_threshold=0)
    options = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1, "max_epochs": 3}
    trainer = fitted(*small("dual", pool=3), callbacks=[monitor, growing, steps], **options)
    done = [(epoch + (index + 0.5) / count) / 3 for epoch, count in enumerate([4, 5, 5]) for index in range(count)]
    assert steps.rates == pytest.approx(documented(2e-3, done), rel=1e-12)
    assert monitor.lrs["lr-AdamW"] == steps.rates
    assert trainer.lr_scheduler_configs[0].scheduler.get_last_lr() == steps.rates[-1:]


def test_the_schedule_counts_steps_and_resumes_from_a_checkpoint_without_scheduler_state(tmp_path):
    def rates(ckpt_path=None):
        callbacks = [steps := Steps(), ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)]
        options = {"max_epochs": None, "max_steps": 6, "accumulate_grad_batches": 2, "enable_checkpointing": True}
        fitted(*small("pretrain"), ckpt_path, callbacks=callbacks, **options)
        return steps.rates

    assert (whole := rates()) == pytest.approx(documented(3e-3, (np.arange(6) + 0.5) / 6), rel=1e-12)
    checkpoint = torch.load(tmp_path / "step=3.ckpt") | {"lr_schedulers": []}
    del checkpoint["optimizer_states"][0]["param_groups"][0]["initial_lr"]
    torch.save(checkpoint, tmp_path / "released.ckpt")
    assert rates(tmp_path / "released.ckpt") == whole[3:]


@both_methods
def test_a_users_optimizer_and_scheduler_are_left_alone(kind):
    module, data = small(kind)

    def own():
        optimizer = torch.optim.SGD(module.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    module.configure_optimizers = own
    fitted(module, data, callbacks=(steps := Steps()), limit_val_batches=0)
    assert steps.rates == [0.01] * 4 + [0.005] * 4


@pytest.mark.parametrize("own_scheduler", [False, True])
def test_a_subclass_builds_on_the_default_optimizer(own_scheduler):
    class Own(gtl.DualPathModule):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5) for _ in range(own_scheduler)]

    fitted(Own(gtl.Architecture(**TINY)), small("dual")[1], callbacks=(steps := Steps()), limit_val_batches=0)
    expected = [2e-3] * 4 + [1e-3] * 4 if own_scheduler else documented(2e-3, (np.arange(8) + 0.5) / 8)
    assert steps.rates == pytest.approx(expected)


@each_kind
def test_the_rate_finder_tries_its_rates_and_the_fit_then_peaks_at_its_choice(kind, tmp_path):
    (module, data), steps, tried = small(kind), Steps(), []
    trainer = Trainer(max_epochs=4, default_root_dir=tmp_path, callbacks=steps, limit_val_batches=0, **QUIET)
    note = module.on_before_optimizer_step
    module.on_before_optimizer_step = lambda each: (tried.append(each.param_groups[0]["lr"]), note(each))
    found = Tuner(trainer).lr_find(module, datamodule=data, min_lr=1e-5, max_lr=0.03, num_training=16)
    assert tried == found.results["lr"]
    assert tried[::15] == pytest.approx([1e-5, 0.03])
    assert module.learning_rate == module.hparams.learning_rate == found.suggestion()
    trainer.fit(module, datamodule=data)
    assert steps.rates == pytest.approx(documented(found.suggestion(), (np.arange(16) + 0.5) / 16))


def test_the_rate_finders_defaults_give_a_rate_that_trains(tmp_path):
    def loss_after_a_fit(module, data):
        return fitted(module, data, max_epochs=4, limit_val_batches=0).callback_metrics["train/loss"]

    module, data = small("dual")
    found = Tuner(Trainer(max_epochs=1, default_root_dir=tmp_path, **QUIET)).lr_find(module, datamodule=data)
    # Batches differ, so only a fixed one gives a level curve at rates that move nothing.
    assert np.ptp(found.results["loss"][:10]) < 1e-4
    assert 1e-3 < module.learning_rate < 0.1
    untrained, by_default = (loss_after_a_fit(*small("dual", learning_rate=rate)) for rate in (1e-8, None))
    assert untrained - loss_after_a_fit(module, data) > 0.9 * (untrained - by_default) > 0


def test_the_suggestion_is_short_of_the_lowest_loss_and_ignores_a_lone_dip():
    curve, rates = FallingCurve("exponential", 1e-8, 1, 12), np.logspace(-8, 0, 12).tolist()
    curve.results = {"lr": rates, "loss": [9, 9, 0, 9, 9, 7, 2, 1, 1, 1, 50, math.nan]}
    assert curve.suggestion() == rates[6]
    for losses in ([1.0] * 6 + [2.0] * 6, [math.nan] * 12, []):
        curve.results["loss"] = losses
        with pytest.warns(UserWarning, match="fell at none of the rates"):
            assert curve.suggestion() is None


@pytest.mark.parametrize("way", ["tuner", "callback"])
def test_a_rate_search_leaves_no_trace_in_the_fit_that_follows(way, tmp_path):
    def run(way):
        (module, data), callback = small("dual", pool=3), certificate(coverage_threshold=0)
        finders = [LearningRateFinder(1e-3, 0.1, 6, update_attr=False)] * (way == "callback")
        trainer = Trainer(max_epochs=2, default_root_dir=tmp_path, callbacks=[*finders, callback], **QUIET)
        if way == "tuner":
            Tuner(trainer).lr_find(module, datamodule=data, min_lr=1e-3, num_training=6, update_attr=False)
            assert (callback.report, module.calibration, trainer.max_epochs) == (None, None, 2)
        trainer.fit(module, datamodule=data)
        return trained(module).tolist(), data.state_dict(), callback.report, callback.curves.steps

    assert run(way) == run(None)
    assert not [*tmp_path.iterdir()]


def test_the_rate_finder_takes_a_training_step_without_an_index(tmp_path):
    class Own(gtl.DualPathModule):
        def training_step(self, batch):
            return {"loss": super().training_step(batch, 0)}

    trainer = Trainer(default_root_dir=tmp_path, max_epochs=1, accumulate_grad_batches=2, **QUIET)
    found = Tuner(trainer).lr_find(Own(gtl.Architecture(**TINY)), datamodule=small("dual")[1], num_training=2)
    assert len(found.results["lr"]) == np.isfinite(found.results["loss"]).sum() == 2


def test_the_rate_finder_goes_on_where_a_likelihood_makes_the_loss_negative(tmp_path):
    module, data = gtl.DualPathModule(gtl.Architecture(**TINY, diffusion_steps=4)), small("dual")[1]
    trainer = fitted(module, data, max_epochs=1, limit_val_batches=0)
    assert trainer.callback_metrics["train/loss"] < 0
    trainer = Trainer(max_epochs=3, default_root_dir=tmp_path, limit_val_batches=0, **QUIET)
    assert len(Tuner(trainer).lr_find(module, datamodule=data, max_lr=1e-3, num_training=12).results["lr"]) == 12


@both_methods
def test_the_rate_finder_as_a_callback_outlives_a_diverging_loss(kind, tmp_path):
    finder = LearningRateFinder(1e-3, 1e30, 6, early_stop_threshold=None, update_attr=False)
    module, data = small(kind)
    fitted(module, data, callbacks=finder, default_root_dir=tmp_path, limit_val_batches=0)
    assert not np.isfinite(finder.optimal_lr.results["loss"]).all()
    assert trained(module).isfinite().all()


@pytest.mark.parametrize(("kind", "size"), [("dual", 16), ("pretrain", 64), ("finetune", 16)])
@pytest.mark.slow
def test_the_batch_size_is_scaled_until_one_batch_holds_everything(kind, size, tmp_path):
    (module, data), steps = small(kind), Steps()
    trainer = Trainer(max_epochs=2, default_root_dir=tmp_path, callbacks=steps, limit_val_batches=0, **QUIET)
    assert Tuner(trainer).scale_batch_size(module, datamodule=data, steps_per_trial=1) == data.batch_size == size
    trainer.fit(module, datamodule=data)
    assert [each.counted for each in steps.batches] == ([60] * 8 if kind == "pretrain" else [12, 12])


@each_kind
def test_overfitting_repeats_its_batches(kind):
    steps, (module, data) = Steps(), small(kind, pool=3)
    growing = [certificate(coverage_threshold=0)] * (kind == "dual")
    fitted(module, data, callbacks=[steps, *growing], overfit_batches=2)
    inputs = [each.readings.nan_to_num() if kind == "dual" else each.samples[0].x for each in steps.batches]
    assert [torch.equal(inputs[0], each) for each in inputs] == [True, False, True, False]
    assert torch.equal(inputs[1], inputs[3])
    assert not data.state_dict().get("additions")


@pytest.mark.parametrize("kind", ["fit", "pretrain", "finetune"])
def test_the_commands_keep_a_chosen_optimizer_and_a_trial_run_writes_nothing(kind, tmp_path, capsys):
    run, start = tmp_path / "run", ["fit"] if kind == "fit" else ["gauge", kind]
    chosen = ["--optimizer=SGD", "--optimizer.lr=0.01", "--optimizer.momentum=0.9", "--lr_scheduler=ExponentialLR"]
    assert command(kind, run, *chosen, "--lr_scheduler.gamma=0.5", "--trainer.max_epochs=1") == 0
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert command(kind, run, "--trainer.fast_dev_run=true") == 0
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before

    assert command(kind, run, "--ckpt_path=last") == 2
    assert f"the checkpoint's optimizer is SGD, not {'Muon' if kind == 'fit' else 'AdamW'}" in capsys.readouterr().err
    assert main([*start, f"--config={run / 'config.yaml'}", "--ckpt_path=last", "--trainer.max_epochs=2"]) == 0
    final = torch.load(run / "final.ckpt")
    (group,) = final["optimizer_states"][0]["param_groups"]
    assert (final["global_step"], group["lr"], group["momentum"]) == (4, 0.0025, 0.9)


def test_an_optimizers_rate_is_the_modules_so_that_expansion_can_lower_it():
    cli = configure(["--config=quick", "--optimizer=SGD", "--optimizer.lr=0.4"])
    cli.model.network = torch.nn.Linear(1, 1)
    cli.model.learning_rate /= 4
    assert cli.model.configure_optimizers().param_groups[0]["lr"] == 0.1


def test_a_scheduler_alone_gets_the_default_optimizer_and_bad_choices_are_named(tmp_path, capsys):
    run = tmp_path / "run"
    assert command("pretrain", run, "--lr_scheduler=StepLR", "--lr_scheduler.step_size=2") == 0
    (group,) = torch.load(run / "final.ckpt")["optimizer_states"][0]["param_groups"]
    peak = yaml.safe_load((run / "config.yaml").read_text())["model"]["learning_rate"]
    assert (group["lr"], group["betas"]) == (pytest.approx(peak / 10), (0.9, 0.999))
    assert command("pretrain", run, "--optimizer=SGD", "--optimizer.momentum=-1") == 2
    assert "--optimizer: Invalid momentum" in capsys.readouterr().err
