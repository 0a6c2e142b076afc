"""Sends words, charts and alerts to the loggers that take them, and keeps a logger's failure from ending a run."""

import functools
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.report import dashboard, figures
from lightning_gtl.report.contents import Report
from lightning_gtl.report.layout import LINES, SECTIONS

_CALLED_BY_TRAINER = ("log_metrics", "log_hyperparams", "log_graph", "save", "after_save_checkpoint", "finalize")
Kind = TypeVar("Kind", bound=Logger)


@contextmanager
def surviving() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever a logger raises, the weights matter more
        rank_zero_warn(f"a logger failed, and training goes on without that record: {type(error).__name__}: {error}")


def _survive_method(logger: Logger, name: str, *args: object, **kwargs: object) -> None:
    with surviving():
        getattr(type(logger), name)(logger, *args, **kwargs)


def guard(trainer: Trainer) -> None:
    for logger in trainer.loggers:
        for name in _CALLED_BY_TRAINER:
            setattr(logger, name, functools.partial(_survive_method, logger, name))


def of_kind(trainer: Trainer, kind: type[Kind]) -> list[Kind]:
    """None but on the first rank."""
    return [logger for logger in trainer.loggers if trainer.is_global_zero and isinstance(logger, kind)]


def _last_step(trainer: Trainer) -> int:
    """Counted from 0, as Lightning's logs are."""
    return max(trainer.global_step - 1, 0)


def publish_metrics(trainer: Trainer, metrics: dict[str, float]) -> None:
    """For after the last epoch, when a module can no longer log."""
    for logger in trainer.loggers:
        with surviving():
            logger.log_metrics(metrics | {"epoch": trainer.current_epoch}, _last_step(trainer))


def _verbatim(text: str) -> str:
    """TensorBoard reads Markdown, in which a character's number stands for nothing but itself."""
    return re.sub(r"[\\`*_\[\]<>&#|\n]", lambda found: f"&#{ord(found[0])};", text)


def publish_text(trainer: Trainer, name: str, text: str) -> None:
    for board in of_kind(trainer, TensorBoardLogger):
        with surviving():
            board.experiment.add_text(name, _verbatim(text), _last_step(trainer))
    for logger in of_kind(trainer, WandbLogger):
        with surviving():
            logger.experiment.summary[name] = text


def alert(trainer: Trainer, title: str, text: str) -> None:
    for logger in of_kind(trainer, WandbLogger):
        with surviving():
            logger.experiment.alert(title=title, text=text, level="WARN")


def publish_charts(trainer: Trainer, report: Report) -> None:
    for board in of_kind(trainer, TensorBoardLogger):
        with surviving():
            for key, figure in figures.pictures(report).items():
                board.experiment.add_figure(key, figure, _last_step(trainer), close=False)
            layout: dict[str, dict[str, list]] = {name: {} for name in SECTIONS}
            for title, lines in LINES.items():
                layout[lines.section][title] = ["Multiline", [f"{name}$" for name in lines.labels]]
            board.experiment.add_custom_scalars(layout)
    for logger in of_kind(trainer, WandbLogger):
        with surviving():
            position = {"trainer/global_step": _last_step(trainer), "epoch": report["history"][-1]["epoch"]}
            logger.experiment.log(dashboard.media(report) | position)


def publish_model(trainer: Trainer, save: Callable[[Path], None], report: Report) -> None:
    for logger in of_kind(trainer, WandbLogger):
        with surviving(), tempfile.TemporaryDirectory() as folder:
            save(path := Path(folder) / "model.safetensors")
            logger.experiment.log_artifact(dashboard.model_artifact(f"model-{logger.experiment.id}", path, report))
