"""Stops a run cleanly, on all ranks at once: at a non-finite loss, and at SIGTERM."""

import atexit
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor

from lightning_gtl.errors import InputError, listing
from lightning_gtl.training.ranks import gathered

PREEMPTED = "preempted.ckpt"
# Reading a flag makes the host wait for the device, and the ranks for each other, so it is done every few steps.
CHECK_EVERY = 16


class Watchdog:
    def __init__(self) -> None:
        self._unread: list[tuple[int, str, list[str], Tensor]] = []
        self._terminated = False

    def arm(self, trainer: Trainer) -> None:
        # Lightning's own handler starts a collective wherever the signal lands, which can hang the other ranks.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        # If this rank fails, those that it launched would wait in a collective until its timeout.
        for child in getattr(trainer.strategy.launcher, "procs", ()):
            atexit.register(_kill_after_failure, trainer, child)

    def note_losses(self, trainer: Trainer, names: list[str], losses: Tensor) -> None:
        self._note(trainer, "loss", names, losses.isfinite())

    def note_gradients(self, trainer: Trainer, gradients: list[Tensor]) -> None:
        # With a loss scaler, an overflow is expected, and its step is skipped.
        if getattr(trainer.precision_plugin, "scaler", None) is None and self._unread:
            names = self._unread[-1][2]
            finite = torch.nn.utils.get_total_norm(gradients).isfinite()
            self._note(trainer, "gradient", names, finite.expand(len(names)))

    def check_alone(self) -> None:
        """Raise if this rank has seen a non-finite value."""
        _raise_first(self._faults())

    def check(self, trainer: Trainer) -> bool:
        """Raise if any rank has seen a non-finite value. Returns whether any was told to terminate."""
        faults, terminated = zip(*gathered(trainer, (self._faults(), self._terminated)), strict=True)
        _raise_first([fault for own in faults for fault in own])
        self._unread.clear()
        return any(terminated)

    def stop(self, trainer: Trainer, save: bool) -> None:
        folder = getattr(trainer.checkpoint_callback, "dirpath", None)
        if save and folder:
            trainer.save_checkpoint(path := Path(folder) / PREEMPTED, weights_only=False)
            rank_zero_info(f"Stopped by SIGTERM. Resume from {path}")
        raise SIGTERMException(128 + signal.SIGTERM)

    def _note(self, trainer: Trainer, what: str, names: list[str], finite: Tensor) -> None:
        self._unread.append((trainer.global_step, what, names, finite))
        if trainer.world_size == 1 and finite.device.type == "cpu" and not finite.all():
            self.check_alone()

    def _faults(self) -> list[tuple[int, str, list[str]]]:
        if not self._unread or torch.cat([finite for *_, finite in self._unread]).all():
            return []
        return [
            (step, what, [name for name, good in zip(names, finite.tolist(), strict=True) if not good])
            for step, what, names, finite in self._unread
            if not finite.all()
        ]


def _raise_first(faults: list[tuple[int, str, list[str]]]) -> None:
    if faults:
        # One bad loss spoils every rank's gradient, and then every later loss.
        step, what, _ = min(faults, key=lambda fault: (fault[0], fault[1] != "loss"))
        names = sorted({name for *when, own in faults if when == [step, what] for name in own})
        raise InputError(
            f"the {what} is NaN or infinite at step {step}, on {listing(names)}: check that data, or lower the "
            "learning_rate. No checkpoint was written since."
        )


def _kill_after_failure(trainer: Trainer, child: subprocess.Popen[bytes]) -> None:
    if trainer.interrupted:
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=1)
        child.kill()
