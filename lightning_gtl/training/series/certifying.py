"""What ``CertificateCallback`` does for sensor networks."""

from typing import Any, Protocol, cast

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_info

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.answer import answer_metrics, in_words
from lightning_gtl.certificate.calibration import fewest_graphs
from lightning_gtl.certificate.windows import SeriesCalibration, calibrate_series
from lightning_gtl.domains.sensors.scoring import Scored, scored, series_report
from lightning_gtl.errors import InputError
from lightning_gtl.report.metrics import VERDICT
from lightning_gtl.training import loggers
from lightning_gtl.training.base import log_agreed
from lightning_gtl.training.ranks import gathered, undealt
from lightning_gtl.training.series.module import SeriesModule
from lightning_gtl.training.series.tasks import Split, TaskData
from lightning_gtl.training.sources import source_of


class _Owner(Protocol):
    report: Any


class SeriesCertificate(Callback):
    """The ``owner`` is the user's callback, which gets each report."""

    def __init__(self, level: float, budget: int, expand_every: int, owner: _Owner) -> None:
        self._level, self._budget, self._expand_every, self._owner = level, budget, expand_every, owner
        self._untrained: list[float] | None = None
        self._history: list[dict[str, float]] = []
        self._report: dict[str, Any] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (count := _data(trainer).counts["calibration"]) < (needed := fewest_graphs(self._level)):
            raise InputError(
                f"a certificate at level {self._level} needs at least {needed} calibration tasks, not {count}"
            )
        if not trainer.global_step:
            self._untrained = [each.errors[-1] for each in _scores(trainer, pl_module, "validation")]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            metrics = self._certify(trainer, cast(SeriesModule, pl_module))
            for name, value in metrics.items():
                log_agreed(pl_module, name, value, shown=name in ("answer/unread_error", "answer/baseline_error"))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data, module, epoch = _data(trainer), cast(SeriesModule, pl_module), trainer.current_epoch + 1
        due = self._budget and epoch % self._expand_every == 0 and epoch != trainer.max_epochs
        if (
            due
            and len(data.added) < data.counts["pool"]
            and (calibration := module.calibration or module.first_calibration)
        ):
            distances = [each for share in gathered(trainer, candidates_by_w_r(data, calibration)) for each in share]
            chosen = sorted(distances, reverse=True)[: self._budget]
            data.added += [(epoch, index) for _, index in chosen]
            log_agreed(module, "expansion/added", float(len(chosen)))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.catch_up(trainer, pl_module)
        if self._report is not None:
            rank_zero_info(in_words(self._report["answer"]))
            loggers.publish_model(trainer, cast(SeriesModule, pl_module).save_model, cast(Any, self._report))

    def catch_up(self, trainer: Trainer, module: LightningModule) -> None:
        """Certify if the weights have moved since the last validation."""
        if any(gathered(trainer, not (cast(SeriesModule, module).calibration and self._report))):
            loggers.publish_metrics(trainer, self._certify(trainer, cast(SeriesModule, module)))

    def state_dict(self) -> dict[str, object]:
        return {"untrained": self._untrained, "history": self._history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._untrained, self._history = state_dict["untrained"], list(state_dict["history"])

    def _certify(self, trainer: Trainer, module: SeriesModule) -> dict[str, float]:
        start = module.first_calibration
        reference = [] if start else _scores(trainer, module, "reference")
        held_out, unseen = _scores(trainer, module, "calibration"), _scores(trainer, module, "validation")
        outcomes = ([outcome for each in group for outcome in each.outcomes] for group in (reference, held_out))
        module.calibration = calibration = calibrate_series(next(outcomes), next(outcomes), self._level, start)
        untrained = self._untrained if len(self._untrained or ()) == len(unseen) else None
        report = self._report = series_report(calibration, unseen, len(held_out), untrained)
        metrics = {name: value for name, value in answer_metrics(report["answer"]).items() if "training" not in name}
        metrics |= {f"certificate/{name}": value for name, value in report["summary"].items()}
        metrics["expansion/training_graphs"] = float(len(_data(trainer).training_keys(trainer.current_epoch)))
        if trainer.state.fn == TrainerFn.FITTING:
            self._history.append({"epoch": trainer.current_epoch, **metrics})
        report["history"] = self._history
        self._owner.report = report
        loggers.publish_text(trainer, VERDICT, in_words(report["answer"]))
        return trainer.strategy.broadcast(metrics)


def _data(trainer: Trainer) -> TaskData:
    return cast(TaskData, source_of(trainer))


def _scores(trainer: Trainer, module: LightningModule, split: Split) -> list[Scored]:
    """Computed in shares, and whole on every rank."""
    network = cast(SeriesModule, module).network
    with torch.autocast(module.device.type, enabled=False):
        return undealt(trainer, [scored(network, each) for each in _data(trainer).trials(split)])


def candidates_by_w_r(data: TaskData, calibration: SeriesCalibration) -> list[tuple[float, int]]:
    """Each candidate's W_r, which needs no truth, with its index."""
    found = []
    for index in data.candidates():
        scene = data.lesson(("pool", index)).scenes[-1]
        law = (calibration.alone if scene.node_statistics is None else calibration.with_past).law
        found.append(
            (float(np.nan_to_num(residual_law.distance(scene.residuals.numpy().ravel(), np.array(law)))), index)
        )
    return found
