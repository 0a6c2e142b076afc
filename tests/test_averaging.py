"""EMA and SWA, against averages taken by hand."""

import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint, StochasticWeightAveraging
from safetensors.torch import load_file

import lightning_gtl as gtl
from lightning_gtl.deploy.model_file import load_model
from tests.idioms import Steps, both_methods, certificate, each_kind, small, trained
from tests.support import fitted


def moving_average(weights, decay):
    average = weights[0].double()
    for each in weights[1:]:
        average = decay * average + (1 - decay) * each
    return average.float()


def report_of(module):
    """The certificate of these weights, with no averaging about."""
    callback = certificate()
    fitted(small("dual")[0], data := small("dual")[1], max_epochs=0, callbacks=callback).validate(
        module, data, verbose=False
    )
    return callback.report


@each_kind
def test_a_moving_average_is_what_the_module_and_its_files_hold(kind, tmp_path):
    (module, data), steps = small(kind), Steps()
    whole, bare = (
        ModelCheckpoint(tmp_path, f"{n}-{{epoch}}", save_top_k=-1, save_weights_only=bool(n), every_n_epochs=n + 1)
        for n in (0, 1)
    )
    callbacks = [steps, EMAWeightAveraging(decay=0.7), whole, bare]
    trainer = fitted(module, data, callbacks=callbacks, enable_checkpointing=True)
    expected = moving_average(steps.weights, 0.7)
    assert (expected - steps.weights[-1]).abs().max() > 1e-4
    torch.testing.assert_close(trained(module), expected)
    for name in ("0-epoch=1.ckpt", "1-epoch=1.ckpt"):
        torch.testing.assert_close(trained(type(module).load_from_checkpoint(tmp_path / name)), expected)
    module.save_model(tmp_path / "model")
    if kind != "dual":
        stored = torch.load(tmp_path / "0-epoch=1.ckpt")["lightning_gtl"]["tensors"]
        torch.testing.assert_close(stored, torch.load(tmp_path / "1-epoch=1.ckpt")["lightning_gtl"]["tensors"])
        torch.testing.assert_close(load_file(tmp_path / "model"), stored)
    if kind == "finetune":
        trainer.test(module, data, tmp_path / "0-epoch=0.ckpt", verbose=False)
        torch.testing.assert_close(trained(module), moving_average(steps.weights[:4], 0.7))


@pytest.mark.parametrize("order", [1, -1])
def test_each_certificate_is_of_the_average_in_any_order_of_callbacks(tmp_path, order):
    (module, data), callback = small("dual", learning_rate=0.02), certificate()
    callbacks = [*[callback, EMAWeightAveraging(decay=0.7)][::order], ModelCheckpoint(tmp_path, "{epoch}")]
    # The last epoch has no validation, so it is certified as training ends.
    fitted(module, data, callbacks=callbacks, enable_checkpointing=True, max_epochs=3, check_val_every_n_epoch=2)
    earlier = gtl.DualPathModule.load_from_checkpoint(tmp_path / "epoch=1.ckpt")
    for each, entry in zip((earlier, module), callback.report["history"], strict=True):
        each.save_model(tmp_path / "model")
        assert load_model(tmp_path / "model")[1].paper.lipschitz == entry["certificate/lipschitz"]
        assert report_of(each)["summary"]["risk"] == pytest.approx(entry["certificate/risk"], rel=1e-6)


@pytest.mark.parametrize(("kind", "order"), [("dual", 1), ("dual", -1), ("finetune", 1)])
def test_stochastic_averaging_sets_the_rate_and_the_final_weights(kind, order):
    (module, data), steps, callback = small(kind), Steps(), certificate()
    averaging = StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=1)
    callbacks = [steps, averaging, *[callback] * (kind == "dual")][::order]
    fitted(module, data, callbacks=callbacks, max_epochs=3, check_val_every_n_epoch=3)
    assert steps.rates[-4:] == pytest.approx([0.01] * 4)
    # Lightning takes the weights as each epoch starts.
    torch.testing.assert_close(trained(module), (steps.weights[3] + steps.weights[7]) / 2)
    if kind == "dual":
        assert module.calibration is not None
        assert report_of(module)["summary"]["risk"] == pytest.approx(callback.report["summary"]["risk"], rel=1e-6)


@both_methods
@pytest.mark.parametrize("averaging", ["EMA", "SWA"])
def test_an_average_resumes_exactly_within_an_epoch_and_after_the_last(kind, averaging, tmp_path):
    def weights(name=None):
        module, data = small(kind)
        callback = EMAWeightAveraging(decay=0.7) if averaging == "EMA" else StochasticWeightAveraging(0.01, 1, 2)
        saving = [ModelCheckpoint(tmp_path, "within", every_n_train_steps=7), ModelCheckpoint(tmp_path, "end")]
        options = {"enable_checkpointing": True, "max_epochs": 3, "limit_val_batches": 0}
        fitted(module, data, name and tmp_path / name, callbacks=[callback, *saving], **options)
        return module.state_dict()

    expected = weights()
    for name in ("within.ckpt", "end.ckpt"):
        torch.testing.assert_close(weights(name), expected, rtol=0, atol=0)


def test_averaging_does_not_round_a_buffer_that_no_file_holds():
    (module, data), constant = small("pretrain"), torch.rand(100)
    module.register_buffer("constant", constant.clone(), persistent=False)
    fitted(module, data, callbacks=EMAWeightAveraging(decay=0.9), max_epochs=1)
    assert torch.equal(module.constant, constant)


def test_a_subclass_with_callbacks_of_its_own_keeps_the_schedule_and_the_average():
    (module, data), steps = small("dual"), Steps()
    module.configure_callbacks = lambda: [steps]
    fitted(module, data, callbacks=EMAWeightAveraging(decay=0.7), max_epochs=1, limit_val_batches=0)
    assert steps.rates == sorted(set(steps.rates), reverse=True)
    torch.testing.assert_close(trained(module), moving_average(steps.weights, 0.7))
