"""Certifies each validation epoch, and expands the training set where coverage fails."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_warn
from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import calibrate, conformal_rank, path_gap
from lightning_gtl.certificate.coverage import uncovered
from lightning_gtl.certificate.distances import DISTANCES
from lightning_gtl.certificate.evidence import Evidence, collect_evidence, collect_teacher_latents
from lightning_gtl.certificate.verification import verify
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError
from lightning_gtl.training.datamodules import attached_data, shows_progress
from lightning_gtl.training.modules import PathModule

REPORT_FORMAT = 1
_IN_PROGRESS_BAR = ("certificate/pass_rate", "expansion/training_graphs")


class CertificateCallback(Callback):
    """Runs the paper's Algorithm 1, logs it under ``certificate/``, and leaves the calibration with the module.

    Args:
        distance: The distance behind the bound and the screen. W_c and W_x are logged for both.
        level: The share of unseen graphs on which the bound must hold.
        tolerance: The RMSE, in the target's units, within which a graph counts as a success.
        reference_graphs: How many training graphs make up the reference laws.
        expansion_budget: The most pool graphs added in one round; 0 turns expansion off.
        expand_every: Epochs between rounds.
        coverage_threshold: The W_s past which a candidate is uncovered.
        coverage_quantile: Without a threshold, this quantile of the reference graphs' own W_s is it.

    Attributes:
        report: The latest certificate, as in certificate.json; None before the first.
    """

    def __init__(
        self,
        *,
        distance: Literal["sliced", "sinkhorn"] = "sliced",
        level: float = 0.95,
        tolerance: float = 0.004,
        reference_graphs: int = 64,
        expansion_budget: int = 100,
        expand_every: int = 1,
        coverage_threshold: float | None = None,
        coverage_quantile: float = 0.9,
    ) -> None:
        rules = {
            f"distance must be one of {', '.join(DISTANCES)}": distance in DISTANCES,
            "level must lie between 0 and 1": 0 < level < 1,
            "tolerance must be positive": tolerance > 0,
            "reference_graphs must be 2 or more": reference_graphs >= 2,
            "expansion_budget must not be negative": expansion_budget >= 0,
            "expand_every must be 1 or more": expand_every >= 1,
            "coverage_threshold must not be negative": coverage_threshold is None or coverage_threshold >= 0,
            "coverage_quantile must lie between 0 and 1": 0 <= coverage_quantile <= 1,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise InputError(f"CertificateCallback: {'; '.join(broken)}")
        self._distance, self._level, self._tolerance = distance, level, tolerance
        self._reference_graphs, self._budget, self._expand_every = reference_graphs, expansion_budget, expand_every
        self._threshold, self._quantile = coverage_threshold, coverage_quantile
        self.report: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, PathModule):
            raise InputError("CertificateCallback needs a DualPathModule or a StudentModule")
        if pl_module._has_student:
            conformal_rank(len(attached_data(trainer).splits["calibration"]), self._level)
        else:
            rank_zero_warn("a certificate needs a student, so CertificateCallback does nothing with a TeacherModule")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(PathModule, pl_module)
        if trainer.sanity_checking or not module._has_student:
            return
        metrics, reference = self._certify(trainer, module)
        if self._should_expand(trainer):
            metrics |= self._expand(trainer, module, reference)
        # Every rank has computed the same figures, and logs them so that monitors see them everywhere.
        for name, value in metrics.items():
            module.log(name, value, prog_bar=name in _IN_PROGRESS_BAR, sync_dist=True)
        self._record(trainer, metrics)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(PathModule, pl_module)
        # The weights may have moved since the last validation.
        if module._has_student and (module._calibration is None or self.report is None):
            module.eval()
            self._record(trainer, self._certify(trainer, module)[0])
            module.train()

    def state_dict(self) -> dict[str, Any]:
        return {"report": self.report}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.report = state_dict["report"]

    def _certify(self, trainer: Trainer, module: PathModule) -> tuple[dict[str, float], Evidence]:
        data = attached_data(trainer)
        training = data._training_graphs(trainer.current_epoch)
        # By a hash of the name: the sample holds still between epochs, and added graphs get their fair share.
        sample = sorted(training, key=lambda graph: hashlib.sha256(graph.name.encode()).digest())
        reference, held_out, unseen = (
            collect_evidence(module.network, self._batches(trainer, graphs, "Certifying"))
            for graphs in (sample[: self._reference_graphs], data.splits["calibration"], data.splits["validation"])
        )
        calibration = module._calibration = calibrate(reference, held_out, self._distance, self._level)
        verification = verify(calibration, reference, unseen, self._tolerance)
        metrics = {f"certificate/{name}": value for name, value in verification.summary.items()}
        for name, distance in DISTANCES.items():
            metrics[f"{name}/w_c"] = path_gap(reference, name)
            metrics[f"{name}/w_x"] = float(distance(unseen.student_latents, calibration.reference).mean())
        metrics["expansion/training_graphs"] = float(len(training))
        self.report = {
            "format": REPORT_FORMAT,
            "distance": self._distance,
            "level": self._level,
            "tolerance": self._tolerance,
            "snapshots": calibration.snapshots,
            "calibration_graphs": len(held_out.names),
            "summary": verification.summary,
            "graphs": verification.graphs,
            "history": self.report["history"] if self.report else [],
        }
        return metrics, reference

    def _should_expand(self, trainer: Trainer) -> bool:
        data, next_epoch = attached_data(trainer), trainer.current_epoch + 1
        return (
            trainer.state.fn == TrainerFn.FITTING
            and self._budget > 0
            and next_epoch % self._expand_every == 0
            and next_epoch != trainer.max_epochs
            and trainer.global_step != trainer.max_steps
            # Once an epoch, however often it is validated.
            and all(first_epoch != next_epoch for first_epoch, _ in data._additions)
            and bool(data._candidates())
        )

    def _expand(self, trainer: Trainer, module: PathModule, reference: Evidence) -> dict[str, float]:
        data = attached_data(trainer)
        candidates = data._candidates()
        latents = collect_teacher_latents(module.network, self._batches(trainer, candidates, "Screening"))
        found = uncovered(latents, reference.teacher_latents, self._distance, self._threshold, self._quantile)
        # Ranks can round differently, and must not end up with different training sets.
        found = trainer.strategy.broadcast(found)
        chosen = [candidates[index].name for index in found[: self._budget]]
        data._add(chosen, first_epoch=trainer.current_epoch + 1)
        return {"expansion/coverage": 1 - len(found) / len(candidates), "expansion/added": float(len(chosen))}

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        losses = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")}
        if self.report is not None:
            self.report["history"].append({"epoch": trainer.current_epoch, **losses, **metrics})

    @staticmethod
    def _batches(trainer: Trainer, graphs: Sequence[Graph], work: str) -> Iterable[Batch]:
        batches = attached_data(trainer)._evaluation_batches(graphs)
        return tqdm(batches, desc=work, leave=False, delay=2, disable=not shows_progress(trainer))
