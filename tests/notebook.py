"""A process that forks and spawns its ranks, as a notebook does: ``python -m tests.notebook FOLDER``."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from lightning_gtl.deploy.model_file import load_model
from lightning_gtl.gauge import Gauge
from tests.idioms import certificate, command, small, trained
from tests.support import fitted


class Witness(Callback):
    def __init__(self, path):
        self.path = path

    def on_fit_end(self, trainer, module):
        if trainer.global_rank == 1:
            torch.save((trained(module), trainer.datamodule.state_dict()), self.path)


class TerminateParent(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.is_global_zero and trainer.current_epoch == 1:
            os.kill(os.getppid(), signal.SIGTERM)


def main(folder):
    torch.ones(1 << 20).sum()  # starts OpenMP's threads
    for kind, strategy in (("dual", "ddp_notebook"), ("finetune", "ddp_fork"), ("dual", "ddp_spawn")):
        (module, data), callback = small(kind, pool=3), certificate(coverage_threshold=0)
        callbacks = [Witness(folder / "seen"), *[callback] * (kind == "dual")]
        trainer = fitted(module, data, callbacks=callbacks, devices=2, strategy=strategy)
        weights, state = torch.load(folder / "seen")
        assert torch.equal(trained(module), weights)
        assert data.state_dict() == state
        module.save_model(folder / "model")
        trainer.save_checkpoint(folder / "parent.ckpt")
        assert torch.equal(trained(type(module).load_from_checkpoint(folder / "parent.ckpt")), weights)
        if kind == "dual":
            assert [entry["expansion/training_graphs"] for entry in callback.report["history"]] == [12, 15]
            assert load_model(folder / "model")[1].paper.lipschitz == callback.report["summary"]["lipschitz"]
        else:
            assert Gauge.load(folder / "model").classes is not None
            assert 0 < trainer.test(module, data, verbose=False)[0]["test/accuracy"] <= 1

    forked = ["--trainer.devices=2", "--trainer.strategy=ddp_fork"]
    with pytest.raises(SystemExit, match="143"):
        command(
            "fit",
            run := folder / "run",
            *forked,
            "--trainer.max_epochs=50",
            "--trainer.callbacks=tests.notebook.TerminateParent",
        )
    stopped = torch.load(next(run.rglob("preempted.ckpt")))["epoch"]
    assert command("fit", run, *forked, f"--trainer.max_epochs={stopped + 2}", "--ckpt_path=last") == 0
    assert load_model(run / "model.safetensors")[1] is not None
    assert command("fit", run, *forked, "--data.calibration=2") == 2


if __name__ == "__main__":
    main(Path(sys.argv[1]))
