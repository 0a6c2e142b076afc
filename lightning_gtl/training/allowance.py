"""Keeps certifying within a share of a run's time."""

import time

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from lightning_gtl.training.averaging import callbacks_of

SHARE = 0.1
# So much is not worth a gap in the charts.
_FREE_SECONDS = 5.0
_NOT_OURS = ("train/", "val/")


class Allowance:
    """Since the start of training, or of its resumption. Whether a certificate is made changes no weight."""

    def __init__(self) -> None:
        self._started, self._spent, self._last = time.monotonic(), 0.0, 0.0

    def spend(self, seconds: float, on_certificate: bool = True) -> None:
        self._spent += seconds
        self._last = seconds if on_certificate else self._last

    def allows(self, trainer: Trainer) -> bool:
        """Whether there is time for a certificate now, and for the last one. All ranks must call this."""
        # A checkpoint that is kept for its own sake must have its calibration.
        if any(each.monitor or each.save_top_k == -1 for each in callbacks_of(trainer, ModelCheckpoint)):
            return True
        watched: list[str | None] = [each.monitor for each in callbacks_of(trainer, EarlyStopping)]
        watched += [each.monitor for each in trainer.lr_scheduler_configs]
        if any(name and not name.startswith(_NOT_OURS) for name in watched):
            return True
        elapsed = time.monotonic() - self._started
        return trainer.strategy.broadcast(self._spent + 2 * self._last <= max(SHARE * elapsed, _FREE_SECONDS))
