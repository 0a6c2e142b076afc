"""Certifies each validation epoch, and expands the training set where coverage fails."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_warn
from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import calibrate, conformal_rank
from lightning_gtl.certificate.coverage import uncovered
from lightning_gtl.certificate.diagnostics import both_distances, jacobian_lipschitz, local_geometry, projection
from lightning_gtl.certificate.distances import DISTANCES
from lightning_gtl.certificate.evidence import Evidence, collect_evidence, collect_teacher_latents
from lightning_gtl.certificate.verification import verify
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError
from lightning_gtl.training import loggers
from lightning_gtl.training.datamodules import attached_data, shows_progress
from lightning_gtl.training.modules import PathModule

REPORT_FORMAT = 1
_IN_PROGRESS_BAR = ("certificate/pass_rate", "expansion/training_graphs")
_JACOBIAN_GRAPHS = 16


class CertificateCallback(Callback):
    """Runs the paper's Algorithm 1, logs it under ``certificate/``, and leaves the calibration with the module.

    Args:
        distance: The distance behind the bound and the screen. W_c and W_x are logged for both.
        level: The share of unseen graphs on which the bound must hold.
        tolerance: The RMSE, in the target's units, within which a graph counts as a success.
        reference_graphs: How many training graphs make up the reference laws.
        local_geometry: Whether to log neighbourhood preservation and the latent set's connectivity too.
        expansion_budget: The most pool graphs added in one round; 0 turns expansion off.
        expand_every: Epochs between rounds.
        coverage_threshold: The W_s past which a candidate is uncovered.
        coverage_quantile: Without a threshold, this quantile of the reference graphs' own W_s is it.
        coverage_target: Expansion stops for good once this share of the pool is covered or added.
        expansion_lipschitz: The least weight of the decoder's Lipschitz term, once graphs have been added.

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
        local_geometry: bool = False,
        expansion_budget: int = 100,
        expand_every: int = 1,
        coverage_threshold: float | None = None,
        coverage_quantile: float = 0.9,
        coverage_target: float = 0.99,
        expansion_lipschitz: float = 1e-4,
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
            "coverage_target must lie between 0 and 1": 0 <= coverage_target <= 1,
            "expansion_lipschitz must not be negative": expansion_lipschitz >= 0,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise InputError(f"CertificateCallback: {'; '.join(broken)}")
        self._distance, self._level, self._tolerance = distance, level, tolerance
        self._reference_graphs, self._budget, self._expand_every = reference_graphs, expansion_budget, expand_every
        self._threshold, self._quantile = coverage_threshold, coverage_quantile
        self._target, self._lipschitz, self._local_geometry = coverage_target, expansion_lipschitz, local_geometry
        self.report: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, PathModule):
            raise InputError("CertificateCallback needs a DualPathModule or a StudentModule")
        if pl_module._has_student:
            conformal_rank(len(attached_data(trainer).splits["calibration"]), self._level)
        else:
            rank_zero_warn("a certificate needs a student, so CertificateCallback does nothing with a TeacherModule")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, data = cast(PathModule, pl_module), attached_data(trainer)
        if any(names for _, names in data._additions):
            module._objective = replace(module._objective, lipschitz=max(module._objective.lipschitz, self._lipschitz))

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
        if module._has_student:
            self._catch_up(trainer, module)
        if self.report is not None:
            loggers.publish_model(trainer, module.save_model, self.report)

    def state_dict(self) -> dict[str, Any]:
        return {"report": self.report}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.report = state_dict["report"]

    def _catch_up(self, trainer: Trainer, module: PathModule) -> None:
        """Certify if the weights have moved since the last validation."""
        if module._calibration is None or self.report is None:
            module.eval()
            self._record(trainer, self._certify(trainer, module)[0])
            module.train()

    def _certify(self, trainer: Trainer, module: PathModule) -> tuple[dict[str, float], Evidence]:
        data = attached_data(trainer)
        training = data._training_graphs(trainer.current_epoch)
        sample = data._sample_of_training(trainer.current_epoch, self._reference_graphs)
        reference, held_out, unseen = (
            collect_evidence(module.network, self._batches(trainer, graphs, "Certifying"))
            for graphs in (sample, data.splits["calibration"], data.splits["validation"])
        )
        calibration = module._calibration = calibrate(reference, held_out, self._distance, self._level)
        verification = verify(calibration, reference, held_out, unseen, self._tolerance)
        probe = replace(data._evaluation_batches(data.splits["validation"][:_JACOBIAN_GRAPHS]), snapshots=1)
        verification.summary["jacobian_lipschitz"] = jacobian_lipschitz(module.network, probe)
        if self._local_geometry:
            verification.summary |= local_geometry(unseen)
        metrics = {f"certificate/{name}": value for name, value in verification.summary.items()}
        metrics |= both_distances(reference, unseen)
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
            "latents": projection(reference, unseen),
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
            and all(each.get("expansion/coverage", -1) < self._target for each in (self.report or {})["history"])
        )

    def _expand(self, trainer: Trainer, module: PathModule, reference: Evidence) -> dict[str, float]:
        data = attached_data(trainer)
        candidates = data._candidates()
        names, latents = collect_teacher_latents(module.network, self._batches(trainer, candidates, "Screening"))
        found = uncovered(latents, reference.teacher_latents, self._distance, self._threshold, self._quantile)
        # Ranks can round differently, and must not end up with different training sets.
        found = trainer.strategy.broadcast(found)
        coverage = 1 - len(found) / len(data.splits["pool"])
        chosen = [names[index] for index in found[: self._budget]] if coverage < self._target else []
        data._add(chosen, first_epoch=trainer.current_epoch + 1)
        return {"expansion/coverage": coverage, "expansion/added": float(len(chosen))}

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        logged = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")}
        if self.report is not None:
            self.report["history"].append({"epoch": trainer.current_epoch, **logged, **metrics})
            loggers.publish_figures(trainer, self.report)

    @staticmethod
    def _batches(trainer: Trainer, graphs: Sequence[Graph], work: str) -> Iterable[Batch]:
        batches = attached_data(trainer)._evaluation_batches(graphs)
        return tqdm(batches, desc=work, leave=False, delay=2, disable=not shows_progress(trainer))
