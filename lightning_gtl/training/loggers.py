"""Sends a certificate's figures to the loggers that take them, and keeps a logger's failure from ending a run."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.report import dashboard
from lightning_gtl.report.figures import training_figures
from lightning_gtl.report.metrics import figure_key

_CALLED_BY_TRAINER = ("log_metrics", "log_hyperparams", "log_graph", "save", "after_save_checkpoint", "finalize")


def _survive(action: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    try:
        action(*args, **kwargs)
    except Exception as error:  # whatever a logger raises, the weights matter more
        rank_zero_warn(f"a logger failed, and training goes on without that record: {type(error).__name__}: {error}")


def _survive_method(logger: Any, name: str, *args: Any, **kwargs: Any) -> None:
    _survive(getattr(type(logger), name), logger, *args, **kwargs)


def guard(trainer: Trainer) -> None:
    for logger in trainer.loggers:
        for name in _CALLED_BY_TRAINER:
            setattr(logger, name, functools.partial(_survive_method, logger, name))


def _send_figures(logger: WandbLogger | TensorBoardLogger, report: dict[str, Any], step: int) -> None:
    figures = training_figures(report)
    if isinstance(logger, TensorBoardLogger):
        for caption, figure in figures.items():
            logger.experiment.add_figure(figure_key(caption), figure, step, close=False)
        return
    position = {"trainer/global_step": step, "epoch": report["history"][-1]["epoch"]}
    logger.experiment.log(dashboard.media(report, figures) | position)
    if message := dashboard.fallen_pass_rate(report):
        logger.experiment.alert(title="The certificate's pass rate fell", text=message, level="WARN")


def publish_figures(trainer: Trainer, report: dict[str, Any]) -> None:
    for logger in trainer.loggers:
        if trainer.is_global_zero and isinstance(logger, WandbLogger | TensorBoardLogger):
            _survive(_send_figures, logger, report, trainer.global_step)


def publish_text(trainer: Trainer, name: str, text: str) -> None:
    for logger in trainer.loggers if trainer.is_global_zero else ():
        if isinstance(logger, TensorBoardLogger):
            _survive(logger.experiment.add_text, name, text, trainer.global_step)
        elif isinstance(logger, WandbLogger):
            _survive(logger.experiment.summary.update, {name: text})


def _send_model(logger: WandbLogger, save: Callable[[Path], None], report: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder) / "model.safetensors")
        logger.experiment.log_artifact(dashboard.model_artifact(f"model-{logger.experiment.id}", path, report))


def publish_model(trainer: Trainer, save: Callable[[Path], None], report: dict[str, Any]) -> None:
    for logger in trainer.loggers:
        if trainer.is_global_zero and isinstance(logger, WandbLogger):
            _survive(_send_model, logger, save, report)
