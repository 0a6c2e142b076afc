"""Stops a run cleanly, on all ranks at once: at a non-finite loss, at SIGTERM, and at SLURM's time limit.

The checks for NaN and signals and the logged means share one all-reduce and one wait, every 16 steps and at an epoch's
end. That replaces the flag that Lightning would broadcast and wait for at every step. An epoch's last step is followed
by its validation before the stop, and the last epoch's by the command's outputs. Before training starts, and in
`validate`, `test` or `predict`, SIGTERM ends the process at once. A handler of the user's own is called too.
"""

import atexit
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor

from lightning_gtl.errors import InputError, listing
from lightning_gtl.training import lightning_private
from lightning_gtl.training.ranks import gathered, summed
from lightning_gtl.training.signals import Signals, exit_terminated

PREEMPTED = "preempted.ckpt"
# Reading a flag makes the host wait for the device, and the ranks for each other, so it is done every few steps.
CHECK_EVERY = 16


class Watchdog:
    def __init__(self) -> None:
        self._unread: list[tuple[int, str, list[str], Tensor]] = []
        self.signals = Signals()  # on this rank
        self.stopping = self._requeuing = False  # on any, as of the last check
        self.searching = False  # for a rate, which goes on until the loss diverges
        self._saved = 0, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of a module is not in a run."""
        return Watchdog, ()

    def arm(self, trainer: Trainer) -> None:
        self.signals.listen(trainer)
        # If this rank fails, those that it launched would wait in a collective until its timeout.
        for child in lightning_private.launched_processes(trainer):
            if isinstance(child, subprocess.Popen):
                atexit.register(_kill_after_failure, trainer, child)

    def disarm(self, trainer: Trainer) -> None:
        """Answer a signal that came after the last step. All ranks must call this."""
        if self.signals.patient:
            self.check(trainer)
            if self.stopping:
                self.save(trainer)
                self.leave(trainer)
        self.signals.release()
        if self.signals.terminated:
            exit_terminated()

    def note_losses(self, trainer: Trainer, names: list[str], losses: Tensor) -> None:
        self._note(trainer, "loss", names, losses.isfinite())

    def note_gradients(self, trainer: Trainer, norm: Tensor) -> None:
        # With a loss scaler, an overflow is expected, and its step is skipped.
        if getattr(trainer.precision_plugin, "scaler", None) is None and self._unread:
            names = self._unread[-1][2]
            self._note(trainer, "gradient", names, norm.isfinite().expand(len(names)))

    def check_alone(self) -> None:
        """Raise if this rank has seen a non-finite value."""
        _raise_first(self._faults())

    def check(self, trainer: Trainer, *figures: Tensor | float) -> list[float]:
        """Raise if any rank has seen a non-finite value, and set ``stopping``.

        Returns the ``figures`` summed over the ranks: they share the one wait for the device.
        """
        faulty = ~torch.cat([finite for *_, finite in self._unread]).all() if self._unread else False
        flags = faulty, self.signals.terminated, self.signals.out_of_time
        faults, stops, requeues, *sums = summed(trainer, *flags, *figures)
        if faults:
            _raise_first([fault for own in gathered(trainer, self._faults()) for fault in own])
        self._unread.clear()
        self.stopping, self._requeuing = bool(stops or requeues), bool(requeues)
        return sums

    def save(self, trainer: Trainer) -> None:
        if trainer.fast_dev_run or self._saved == (moment := (trainer.global_step, self._requeuing)):  # type: ignore[attr-defined]
            return
        self._saved = moment
        if folder := getattr(trainer.checkpoint_callback, "dirpath", None):
            trainer.save_checkpoint(path := Path(folder) / PREEMPTED, weights_only=False)
            rank_zero_info(f"Told to stop by {'the time limit' if self._requeuing else 'SIGTERM'}. Resume from {path}")
        if self._requeuing:
            trainer.save_checkpoint(lightning_private.requeue_checkpoint_path(trainer), weights_only=False)

    def leave(self, trainer: Trainer) -> None:
        if self._requeuing:
            _requeue(trainer)
        exit_terminated()

    def _note(self, trainer: Trainer, what: str, names: list[str], finite: Tensor) -> None:
        if self.searching:
            return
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


def _requeue(trainer: Trainer) -> None:
    if trainer.is_global_zero:
        array, task, job = map(os.environ.get, ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_JOB_ID"))
        try:
            subprocess.run(["scontrol", "requeue", f"{array}_{task}" if array else f"{job}"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            rank_zero_warn(f"the job could not be requeued, so submit it again: {error}")
    # srun kills every rank once the first has left.
    trainer.strategy.barrier()


def _kill_after_failure(trainer: Trainer, child: subprocess.Popen[bytes]) -> None:
    if trainer.interrupted:
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=1)
        child.kill()
