"""Certifies each validation epoch, and expands the training set where coverage fails."""

from dataclasses import asdict, replace
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.certificate.calibration import Calibration, calibrate
from lightning_gtl.certificate.coverage import Coverage
from lightning_gtl.certificate.diagnostics import both_distances, local_geometry, projection
from lightning_gtl.certificate.distances import DISTANCES
from lightning_gtl.certificate.evidence import Evidence
from lightning_gtl.certificate.verdict import Certificate, judge
from lightning_gtl.certificate.verification import verify
from lightning_gtl.errors import InputError
from lightning_gtl.nn.domain import Domain
from lightning_gtl.training import averaging, handback, loggers
from lightning_gtl.training.base import log_agreed
from lightning_gtl.training.datamodules import attached_data
from lightning_gtl.training.modules import PathModule
from lightning_gtl.training.ranks import gathered
from lightning_gtl.training.subjects import BuiltIn, UsersOwn

REPORT_FORMAT = 1
# A user's own module has no domain to ask.
_PLAIN_TOLERANCE = 0.004
_IN_PROGRESS_BAR = ("certificate/pass_rate", "expansion/training_graphs")


class CertificateCallback(Callback):
    """Runs the paper's Algorithm 1, logs it under ``certificate/``, and leaves the calibration with the module.

    It takes this package's modules, or your own with the protocol in docs/own-graphs.md.

    Args:
        distance: The distance behind the bound and the screen. W_c and W_x are logged for both.
        level: The share of unseen graphs on which the bound must hold.
        tolerance: The RMSE, in the target's units, within which a graph counts as a success. Default: the domain's,
            which is 0.004 pu on grids and a tenth of the target's standard deviation on other graphs.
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
        tolerance: float | None = None,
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
            "tolerance must be positive": tolerance is None or tolerance > 0,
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
        self.reference_graphs, self._budget, self._expand_every = reference_graphs, expansion_budget, expand_every
        self.coverage = Coverage(distance, coverage_threshold, coverage_quantile)
        self._target, self._lipschitz, self._local_geometry = coverage_target, expansion_lipschitz, local_geometry
        self.report: dict[str, Any] | None = None
        self._subject: BuiltIn | UsersOwn | None = None
        self._restored: tuple[bytes, Calibration | None] = (b"", None)

    def certify(self, student_latents: torch.Tensor) -> Certificate:
        """For your own module: the verdict on a new graph, from its snapshots' latents [snapshots, latent]."""
        if isinstance(self._subject, BuiltIn):
            raise InputError("this package's models give their verdicts through Estimator or Predictor")
        calibration = self._restored[1] if self._subject is None else self._subject.calibration
        latents = torch.as_tensor(student_latents).detach().cpu()
        if calibration is not None and (not len(latents) or latents.shape[1:] != calibration.reference.shape[1:]):
            expected = f"[snapshots, {calibration.reference.shape[1]}]"
            raise InputError(f"student_latents must be {expected}, not {list(latents.shape)}")
        return judge(calibration, latents, torch.ones(len(latents)), torch.zeros(len(latents)))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        averaging.follow_averages(trainer)
        if not isinstance(pl_module, PathModule):
            if self._local_geometry:
                raise InputError("local_geometry needs a DualPathModule or a StudentModule")
            self._subject = UsersOwn(trainer, pl_module, self._own_calibration())
        elif pl_module.has_student:
            self._subject = BuiltIn.of(trainer, pl_module, self.reference_graphs, self._level)
        else:
            rank_zero_warn("a certificate needs a student, so CertificateCallback does nothing with a TeacherModule")
            self._subject = None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if isinstance(self._subject, UsersOwn):
            handback.send_back(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A run resumed within an epoch skips that epoch's start.
        self.on_train_epoch_start(trainer, pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(pl_module, PathModule) and attached_data(trainer).has_grown(trainer.current_epoch):
            objective = pl_module.objective
            pl_module.objective = replace(objective, lipschitz=max(objective.lipschitz, self._lipschitz))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or self._subject is None:
            return
        metrics, reference = self._certify(self._subject)
        if self._should_expand(trainer):
            metrics |= self._expand(trainer, self._subject, reference)
        # Every rank logs rank 0's figures, so that monitors decide alike everywhere.
        for name, value in trainer.strategy.broadcast(metrics).items():
            log_agreed(pl_module, name, value, shown=name in _IN_PROGRESS_BAR)
        self._record(trainer, metrics)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.catch_up(trainer, pl_module)
        if self.report is not None and isinstance(pl_module, PathModule):
            loggers.publish_model(trainer, pl_module.save_model, self.report)

    def state_dict(self) -> dict[str, Any]:
        weights, calibration = self._own_calibration()
        own = {} if calibration is None else {"calibration": asdict(calibration), "weights": weights.hex()}
        return {"report": self.report} | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.report = state_dict["report"]
        if "calibration" in state_dict:
            constants = state_dict["calibration"] | {"reference": state_dict["calibration"]["reference"].cpu()}
            self._restored = bytes.fromhex(state_dict["weights"]), Calibration(**constants)
            if isinstance(self._subject, UsersOwn):
                self._subject.calibrated = self._restored

    def _own_calibration(self) -> tuple[bytes, Calibration | None]:
        """This package's modules keep their calibration themselves."""
        return self._subject.calibrated if isinstance(self._subject, UsersOwn) else self._restored

    def catch_up(self, trainer: Trainer, module: LightningModule) -> None:
        """Certify if the weights have moved since the last validation."""
        if self._subject is not None and any(gathered(trainer, not (self._subject.calibration and self.report))):
            module.eval()
            self._record(trainer, self._certify(self._subject)[0])
            module.train()

    def _certify(self, subject: BuiltIn | UsersOwn) -> tuple[dict[str, float], Evidence]:
        reference, held_out, unseen = map(subject.evidence, ("reference", "calibration", "validation"))
        calibration = subject.calibration = calibrate(reference, held_out, self._distance, self._level)
        tolerance = self._tolerance or (subject.domain.tolerance if subject.domain else _PLAIN_TOLERANCE)
        verification = verify(calibration, reference, held_out, unseen, tolerance)
        verification.summary |= subject.diagnostics()
        if self._local_geometry:
            verification.summary |= local_geometry(unseen)
        metrics = {f"certificate/{name}": value for name, value in verification.summary.items()}
        metrics |= both_distances(reference, unseen)
        metrics["expansion/training_graphs"] = float(subject.training_graphs(reference))
        self.report = {
            "format": REPORT_FORMAT,
            "distance": self._distance,
            "level": self._level,
            "teacher": subject.has_teacher,
            "tolerance": tolerance,
            "units": (subject.domain or Domain).units,
            "snapshots": calibration.snapshots,
            "calibration_graphs": len(held_out.names),
            "summary": verification.summary,
            "graphs": verification.graphs,
            "latents": projection(reference, unseen),
            "history": self.report["history"] if self.report else [],
        }
        return metrics, reference

    @property
    def _rounds(self) -> list[dict[str, float]]:
        """The history's entries at which the pool was screened."""
        return [entry for entry in (self.report or {})["history"] if "expansion/coverage" in entry]

    def _should_expand(self, trainer: Trainer) -> bool:
        next_epoch = trainer.current_epoch + 1
        return (
            trainer.state.fn == TrainerFn.FITTING
            and self._budget > 0
            and not trainer.overfit_batches
            and next_epoch % self._expand_every == 0
            and next_epoch != trainer.max_epochs
            and trainer.global_step != trainer.max_steps
            # Once an epoch, however often it is validated.
            and all(entry["epoch"] != trainer.current_epoch for entry in self._rounds)
            and all(entry["expansion/coverage"] < self._target for entry in self._rounds)
        )

    def _expand(self, trainer: Trainer, subject: BuiltIn | UsersOwn, reference: Evidence) -> dict[str, float]:
        law = reference.teacher_latents
        shares = gathered(trainer, self.coverage.w_s(subject.pool(), law))
        if not (w_s := {name: value for share in shares for name, value in share.items()}):
            return {}
        # Ranks can round the threshold differently, and must not end up with different training sets.
        found = trainer.strategy.broadcast(self.coverage.uncovered(w_s, law))
        coverage = 1 - len(found) / (len(w_s) + sum(entry["expansion/added"] for entry in self._rounds))
        chosen = found[: self._budget] if coverage < self._target else []
        subject.add(chosen)
        return {"expansion/coverage": coverage, "expansion/added": float(len(chosen))}

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        logged = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")}
        if self.report is not None:
            self.report["history"].append({"epoch": trainer.current_epoch, **logged, **metrics})
            loggers.publish_figures(trainer, self.report)
