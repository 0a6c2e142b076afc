"""SIGTERM and SLURM's time limit, for the length of one call of a Trainer."""

import signal
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import NoReturn

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning.pytorch.utilities.exceptions import SIGTERMException

Handler = Callable[[int, FrameType | None], object] | int


def exit_terminated() -> NoReturn:
    raise SIGTERMException(128 + signal.SIGTERM)


def _nothing() -> None:
    pass


class Signals:
    """Lightning's own handlers start collectives wherever a signal lands, which can hang. They exit with code 0, or
    outside the training loop not at all. Ours exit at once until there is training to lose, and then set a flag."""

    def __init__(self) -> None:
        self.terminated = self.out_of_time = self.patient = False
        self._before: dict[int, Handler] = {}
        self._muted: list[tuple[object, str]] = []

    @property
    def listening(self) -> bool:
        return bool(self._muted)

    def listen(self, trainer: Trainer) -> None:
        # Lightning has no option against its handlers, nor against broadcasting their flag at every step.
        self._muted = [
            (trainer._signal_connector, "register_signal_handlers"),  # noqa: SLF001
            (trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor"),
        ]
        for owner, method in self._muted:
            setattr(owner, method, _nothing)
        numbers = [signal.SIGTERM]
        # A single device's strategy has no environment, so the connector is asked.
        cluster = trainer._accelerator_connector.cluster_environment  # noqa: SLF001
        requeues = isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue and cluster.requeue_signal
        if requeues and trainer.state.fn == TrainerFn.FITTING:
            numbers.append(requeues)
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                handler = partial(self._handle, trainer, number == requeues)
                self._before.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)

    def release(self) -> None:
        while self._before:
            signal.signal(*self._before.popitem())
        while self._muted:
            owner, method = self._muted.pop()
            vars(owner).pop(method, None)

    def _handle(self, trainer: Trainer, time_limit: bool, number: int, frame: FrameType | None) -> None:
        # An error within the rate finder reaches no hook of ours.
        if trainer.state.status != TrainerStatus.RUNNING:
            self.release()
            return signal.raise_signal(number)
        self.out_of_time |= time_limit
        self.terminated |= not time_limit
        if callable(users_own := self._before.get(number)):
            users_own(number, frame)
        if not (self.patient or time_limit):
            exit_terminated()
