"""SIGTERM at any moment, and ranks that are forked or spawned."""

import os
import signal
import sys

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_file

from lightning_gtl.gauge import LinkDataModule, LinkModule
from tests.gauge.graphs import planted
from tests.idioms import both_methods, command, small, trained
from tests.support import fitted
from tests.test_distributed import finish, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals, and forks")


class Terminate(Callback):
    def __init__(self, hook: str, epoch: int = 0):
        self.epoch, self.sent = epoch, False
        setattr(self, hook, self.send)

    def send(self, trainer, *_, **__):
        if trainer.current_epoch >= self.epoch and not self.sent:
            self.sent = True
            os.kill(os.getpid(), signal.SIGTERM)


@both_methods
def test_sigterm_at_any_moment_exits_with_143_and_the_run_resumes_to_the_same_weights(kind, tmp_path):
    def weights(folder, *callbacks, ckpt_path=None):
        module, data = small(kind)
        # It keeps no checkpoint of its own.
        saving = ModelCheckpoint(folder, save_top_k=0)
        fitted(module, data, ckpt_path, callbacks=[*callbacks, saving], enable_checkpointing=True)
        return trained(module)

    expected, before = weights(tmp_path), signal.getsignal(signal.SIGTERM)
    early = [("setup", 0), ("on_sanity_check_start", 0), ("on_train_start", 0)]
    late = [("on_validation_batch_end", 1), ("on_train_batch_start", 1), ("on_train_end", 0), ("teardown", 0)]
    for moment in [*early, ("on_train_epoch_end", 0), *late]:
        with pytest.raises(SystemExit, match="143"):
            weights(folder := tmp_path / moment[0], Terminate(*moment))
        assert signal.getsignal(signal.SIGTERM) == before
        if moment in early:
            assert not list(folder.rglob("*"))
        else:
            assert torch.equal(weights(folder, ckpt_path=folder / "preempted.ckpt"), expected), moment


def test_sigterm_ends_a_test_and_reaches_the_users_own_handler():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    try:
        module, data = small("finetune")
        trainer = fitted(module, data, max_epochs=1, callbacks=(sender := Terminate("on_test_start")))
        for tested in ((module, data), (LinkModule(), LinkDataModule(planted()))):
            sender.sent = False
            with pytest.raises(SystemExit, match="143"):
                trainer.test(*tested, verbose=False)
        os.kill(os.getpid(), signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(heard) == 3


def test_a_command_that_is_terminated_in_its_last_epoch_writes_its_model_first(tmp_path):
    sender = {"class_path": "tests.test_signals.Terminate", "init_args": {"hook": "on_validation_start", "epoch": 1}}
    averaging = "--trainer.callbacks+=EMAWeightAveraging"
    with pytest.raises(SystemExit, match="143"):
        command("fit", run := tmp_path / "run", f"--trainer.callbacks=[{sender}]", averaging)
    written = {name: each.clone() for name, each in load_file(run / "model.safetensors").items()}
    assert "reference_latents" in written
    (run / "model.safetensors").unlink()
    assert command("fit", run, averaging, "--ckpt_path=last") == 0
    torch.testing.assert_close(load_file(run / "model.safetensors"), written, rtol=0, atol=0)


@pytest.mark.slow
def test_a_notebooks_ranks_hand_back_what_they_made(tmp_path):
    codes, output = finish(start("-m", "tests.notebook", tmp_path, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="PASSIVE"))
    assert codes == [0], output
