"""Makes a resumed fit log to its checkpoint's W&B run, unless the user has named or started another."""

import os
import sys
from collections.abc import Mapping
from weakref import WeakSet

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger

from lightning_gtl.training import lightning_private
from lightning_gtl.training.loggers import of_kind

_KEY = "wandb_runs"  # by project
# Loggers that nobody has given a run, or has logged to.
_free: WeakSet[WandbLogger] = WeakSet()


def note_free(trainer: Trainer) -> None:
    """Call this before Lightning starts the loggers, which it does before it opens the checkpoint."""
    if "WANDB_RUN_ID" not in os.environ and getattr(sys.modules.get("wandb"), "run", None) is None:
        _free.update(each for each in trainer.loggers if isinstance(each, WandbLogger) and each.version is None)


def note_used(trainer: Trainer) -> None:
    _free.difference_update(of_kind(trainer, WandbLogger))


def remember(trainer: Trainer, checkpoint: dict[str, object]) -> None:
    if runs := {logger.name: logger.version for logger in of_kind(trainer, WandbLogger) if logger.version}:
        checkpoint[_KEY] = runs


def rejoin(trainer: Trainer, checkpoint: Mapping[str, object]) -> None:
    runs = checkpoint.get(_KEY)
    for logger in of_kind(trainer, WandbLogger):
        run = runs.get(logger.name) if isinstance(runs, dict) else None
        if logger in _free and run is not None and run != logger.version:
            if logger.version is not None:
                logger.experiment.finish()
            lightning_private.switch_wandb_run(logger, run)
