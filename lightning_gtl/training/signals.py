"""SIGTERM and SLURM's time limit, for the length of one call of a Trainer."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import NoReturn

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_gtl.training import lightning_private

Handler = Callable[[int, FrameType | None], object] | int


def exit_terminated() -> NoReturn:
    raise SIGTERMException(128 + signal.SIGTERM)


def _requeue_signal(trainer: Trainer) -> signal.Signals | None:
    cluster = lightning_private.cluster_environment(trainer)
    if isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue and trainer.state.fn == TrainerFn.FITTING:
        return cluster.requeue_signal
    return None


class Signals:
    """Lightning's own handlers start collectives wherever a signal lands, which can hang. They exit with code 0, or
    outside the training loop not at all. Ours exit at once until there is training to lose, and then set a flag."""

    def __init__(self) -> None:
        self.terminated = self.out_of_time = self.patient = self.listening = False
        self._undo = ExitStack()

    def listen(self, trainer: Trainer) -> None:
        self.release()
        self.listening = True
        self._undo = lightning_private.disable_sigterm_handling(trainer)
        if threading.current_thread() is not threading.main_thread():
            return
        time_limit = _requeue_signal(trainer)
        for number in filter(None, {signal.SIGTERM, time_limit}):
            before = signal.getsignal(number) or signal.SIG_DFL
            signal.signal(number, partial(self._handle, trainer, number == time_limit, before))
            self._undo.callback(signal.signal, number, before)

    def release(self) -> None:
        self.listening = False
        self._undo.close()

    def _handle(
        self, trainer: Trainer, time_limit: bool, before: Handler, number: int, frame: FrameType | None
    ) -> None:
        # An error within the rate finder reaches no hook of ours.
        if trainer.state.status != TrainerStatus.RUNNING:
            self.release()
            return signal.raise_signal(number)
        self.out_of_time |= time_limit
        self.terminated |= not time_limit
        if callable(before):
            before(number, frame)
        if not (self.patient or time_limit):
            exit_terminated()
