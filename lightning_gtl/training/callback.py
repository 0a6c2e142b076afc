"""Certifies each validation epoch, and expands the training set where coverage fails."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import rank_zero_info, rank_zero_only, rank_zero_warn

from lightning_gtl.certificate.answer import Answer, answer_metrics, compare, in_units, in_words
from lightning_gtl.certificate.coverage import Coverage
from lightning_gtl.certificate.diagnostics import both_distances, local_geometry, projection
from lightning_gtl.certificate.distances import DISTANCES
from lightning_gtl.certificate.evidence import Evidence
from lightning_gtl.certificate.latent_verdict import judge
from lightning_gtl.certificate.risk import calibrate
from lightning_gtl.certificate.scores import Case, with_intervals
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.certificate.verification import verify
from lightning_gtl.deploy.model_file import read_calibration
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike, replacing
from lightning_gtl.nn.domain import Domain
from lightning_gtl.report.contents import REPORT_FORMAT, Report
from lightning_gtl.report.curves import Curves
from lightning_gtl.report.dashboard import fallen_pass_rate
from lightning_gtl.report.metrics import VERDICT
from lightning_gtl.report.page import render_report
from lightning_gtl.training import averaging, loggers, spawn_results
from lightning_gtl.training.allowance import Allowance
from lightning_gtl.training.base import log_agreed
from lightning_gtl.training.baselines import BaselineErrors
from lightning_gtl.training.certificate_adapters import Adapter, Baseline, BuiltIn, OwnCalibration, UsersOwn
from lightning_gtl.training.datamodules import attached_data
from lightning_gtl.training.expansion import Expansion, is_ending
from lightning_gtl.training.path_module import PathModule
from lightning_gtl.training.ranks import gathered

# More would wrap the bar over several lines.
_IN_PROGRESS_BAR = ("answer/gain",)
# Drawing takes about a second, which would be much of a short epoch.
_SECONDS_BETWEEN_CHARTS = 120


def _error_to_beat(answer: Answer) -> float:
    """The tolerance of a user's own module, whose units and spread are unknown."""
    errors = *answer["baselines"].values(), answer["untrained_error"], answer["training_error"]
    error = next(error for error in errors if error is not None)
    return float(f"{error:.3g}")


def _typical_case(adapter: Adapter, unseen: Evidence, answer: Answer) -> Case | None:
    """The graph of the median error, where there are maps to draw."""
    if not isinstance(adapter, BuiltIn) or "maps" not in (unseen.scored.worst or {}):
        return None
    return adapter.typical_case(unseen.scored.median_index, next(iter(answer["baselines"]), ""))


class CertificateCallback(Callback):
    """Runs the paper's Algorithm 1, logs it under ``certificate/``, and leaves the calibration with the module.

    Under ``answer/`` it sets the model's error on unseen graphs beside the untrained model's and the baselines'.

    On sensor networks the bound is on the unread values, and expansion measures W_r in place of W_s.

    It calibrates at each validation, and once more at the end if the weights have moved. A calibration counts only for
    the weights that it was made on. Too few calibration graphs, a collapsed latent or NaN stop the run. With the form
    "chebyshev", or on one graph, validations after the first go without a certificate while certifying would pass a
    tenth of the run, unless one of its metrics is monitored, or a ``ModelCheckpoint`` keeps the best or all of them.

    With ``WeightAveraging`` or ``EMAWeightAveraging``, each certificate and checkpoint is of the average. With
    ``StochasticWeightAveraging`` only the last is, as in Lightning. The order of the callbacks does not matter.

    A LightningModule of your own needs a validation loop, disjoint splits, and these methods:

    - ``certificate_batches(split)`` returns the batches of "reference" (a sample of the training graphs),
      "calibration", "validation" or "pool". Under DDP every rank returns them all, and the callback deals them out.
    - ``certificate_step(batch)`` returns a dict for the batch's G graphs: ``names``, ``nodes`` [G], ``teacher_latents``
      and ``student_latents`` [G, snapshots, latent], and the mean losses ``teacher_risk`` and ``student_risk`` [G].
      Two more keys are optional. ``predicted_variance`` [G] is the student's own forecast of ``student_risk``: the
      bound then scales with its root. ``baseline_risks`` is a dict from each baseline's name to its mean loss [G].
    - ``add_graphs(names)``, which is optional, moves graphs from the pool to the training set. Keep that in your own
      checkpoint. The calibration is in the callback's ``state_dict``.

    Args:
        distance: The distance behind the bound and expansion. W_c and W_x are logged for both.
        level: The share of unseen graphs on which the bound must hold.
        tolerance: The RMSE, in the target's units, within which a graph counts as a success. Default: the domain's,
            which is 0.004 pu on grids, half the readings' standard deviation on sensor networks, and a tenth of the
            target's on other graphs. For your own module it is the best baseline's RMSE; without one, the RMSE
            before training; and if that was never measured, the RMSE on the reference graphs.
        reference_graphs: How many training graphs make up the reference laws.
        local_geometry: Whether to log neighbourhood preservation and the latent set's connectivity too.
        expansion_budget: The most pool graphs added in one round; 0 turns expansion off.
        expand_every: Epochs between rounds. A round runs at the first validation after it falls due.
        coverage_threshold: The W_s past which a candidate is uncovered. On sensor networks the default is 0.
        coverage_quantile: Without a threshold, this quantile of the reference graphs' own W_s is it.
        coverage_target: Expansion stops for good once this share of the pool is covered or added.
        expansion_lipschitz: The least weight of the decoder's Lipschitz term, once graphs have been added.
        baselines: Further methods to beat, by name. Each takes a validation ``Graph`` and its readings [snapshots, N,
            channels], NaN where unread, and returns its estimate of the target [snapshots, N, channels].

    Attributes:
        report: The latest certificate, as in certificate.json; None before the first.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> callback = gtl.CertificateCallback(level=0.9)
        >>> data = gtl.FeederDataModule(train=16, validation=20, calibration=20, test=0)
        >>> Trainer(max_epochs=1, callbacks=callback).fit(gtl.DualPathModule(), datamodule=data)
        >>> callback.report["level"]
        0.9
        >>> callback.write_report("report.html")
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
        baselines: dict[str, Baseline] | None = None,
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
            "baselines must map names to functions": baselines is None
            or (isinstance(baselines, Mapping) and all(map(callable, baselines.values()))),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise InputError(f"CertificateCallback: {'; '.join(broken)}")
        self._distance, self._level, self._tolerance = distance, level, tolerance
        self.reference_graphs, self._local_geometry = reference_graphs, local_geometry
        self.coverage = Coverage(distance, coverage_threshold, coverage_quantile)
        self._expansion = Expansion(expansion_budget, expand_every, coverage_target)
        self._lipschitz = expansion_lipschitz
        self.baselines = {str(name): baseline for name, baseline in (baselines or {}).items()}
        self._prints_answer = True  # a command prints it in its own summary
        self._allowance = Allowance()
        self.report: Report | None = None
        self.curves = Curves()
        self._baselines = BaselineErrors()
        self._charted_at, self._concluded = time.monotonic(), False
        self._adapter: Adapter | None = None
        self._restored = OwnCalibration()

    def write_report(self, path: PathLike) -> None:
        """Write the latest certificate and the run's curves as one HTML page. Of several ranks, only the first does."""
        if self.report is None:
            raise InputError("there is no report yet: first fit or validate with this callback, and with a student")
        if self.report.get("format") != REPORT_FORMAT:
            raise InputError("the checkpoint's report is of an earlier release: run trainer.validate for a new one")
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            with replacing(path) as scratch:
                scratch.write_text(render_report(self.report, self.curves), encoding="utf-8")

    def certify(
        self, student_latents: torch.Tensor, predicted_variance: torch.Tensor | float | None = None
    ) -> Certificate:
        """For your own module: the verdict on a new graph.

        Args:
            student_latents: [snapshots, latent].
            predicted_variance: The graph's, or each snapshot's. Give it if ``certificate_step`` does, and only then.
        """
        if isinstance(self._adapter, BuiltIn):
            raise InputError("this package's models give their verdicts through Estimator or Predictor")
        calibration = self._restored.calibration if self._adapter is None else self._adapter.calibration
        latents = torch.as_tensor(student_latents).detach().cpu()
        if calibration is not None and (not len(latents) or latents.shape[1:] != calibration.reference.shape[1:]):
            expected = f"[snapshots, {calibration.reference.shape[1]}]"
            raise InputError(f"student_latents must be {expected}, not {list(latents.shape)}")
        if calibration is not None and self._own_calibration().with_variance == (predicted_variance is None):
            how = "with" if predicted_variance is None else "without"
            raise InputError(f"the bound was calibrated {how} predicted_variance, so call certify {how} it")
        variance = torch.as_tensor(1 if predicted_variance is None else predicted_variance).detach().cpu().double()
        if variance.shape not in ((), (1,), (len(latents),)):
            raise InputError(f"predicted_variance must be a number or [{len(latents)}], not {list(variance.shape)}")
        if (variance <= 0).any():
            raise InputError("predicted_variance must be above 0")
        return judge(calibration, latents, variance.expand(len(latents)).numpy(), np.zeros(len(latents)))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        averaging.follow_averages(trainer)
        if not isinstance(pl_module, PathModule):
            if self._local_geometry:
                raise InputError("local_geometry needs a DualPathModule or a StudentModule")
            if self.baselines:
                raise InputError("a module of your own gives its baselines as certificate_step's baseline_risks")
            self._adapter = UsersOwn(trainer, pl_module, self._own_calibration())
        elif pl_module.has_student:
            pl_module._ensure_built(stage)
            self._adapter = BuiltIn.of(trainer, pl_module, self.reference_graphs, self._level, self.baselines)
        else:
            rank_zero_warn("a certificate needs a student, so CertificateCallback does nothing with a TeacherModule")
            self._adapter = None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if isinstance(self._adapter, UsersOwn):
            spawn_results.send_back(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._allowance, start = Allowance(), time.monotonic()
        if self._adapter is not None and not trainer.global_step:
            self.curves = Curves()
            self._baselines.note_untrained(self._adapter, pl_module)
            self._allowance.spend(time.monotonic() - start, on_certificate=False)
        if isinstance(pl_module, PathModule):
            pl_module.step_log.curves = self.curves
        self._charted_at = time.monotonic()
        # A run resumed within an epoch skips that epoch's start.
        self.on_train_epoch_start(trainer, pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(pl_module, PathModule) and attached_data(trainer)._has_grown(trainer.current_epoch):
            objective = pl_module.objective
            pl_module.objective = replace(objective, lipschitz=max(objective.lipschitz, self._lipschitz))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or self._adapter is None:
            return
        metrics = self._certify(self._adapter) if self._is_wanted(trainer, self._adapter) else {}
        if not (metrics := metrics | self._expand(trainer, self._adapter)):
            return
        # Every rank logs rank 0's figures, so that monitors decide alike everywhere.
        for name, value in trainer.strategy.broadcast(metrics).items():
            log_agreed(pl_module, name, value, shown=name in _IN_PROGRESS_BAR)
        self._record(trainer, metrics)
        if trainer.state.fn != TrainerFn.FITTING:
            self._conclude(trainer)
        elif self.report is not None and time.monotonic() - self._charted_at > _SECONDS_BETWEEN_CHARTS:
            loggers.publish_charts(trainer, self.report)
            self._charted_at = time.monotonic()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._catch_up(trainer, pl_module)
        if self.report is not None and isinstance(pl_module, PathModule):
            loggers.publish_model(trainer, pl_module.save_model, self.report)

    def state_dict(self) -> dict[str, object]:
        weights, calibration, with_variance = self._own_calibration()
        own: dict[str, object] = {}
        if calibration is not None:
            own = {"calibration": asdict(calibration), "weights": weights.hex(), "with_variance": with_variance}
        return {"report": self.report, "untrained": self._baselines.untrained, "curves": asdict(self.curves), **own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.report = state_dict["report"]
        self._baselines.untrained = state_dict.get("untrained")
        self.curves = Curves(**state_dict.get("curves", {}))
        if "calibration" in state_dict:
            weights, calibration = bytes.fromhex(state_dict["weights"]), read_calibration(state_dict["calibration"])
            self._restored = OwnCalibration(weights, calibration, state_dict.get("with_variance", False))
            if isinstance(self._adapter, UsersOwn):
                self._adapter.calibrated = self._restored

    def _own_calibration(self) -> OwnCalibration:
        """This package's modules keep their calibration themselves."""
        return self._adapter.calibrated if isinstance(self._adapter, UsersOwn) else self._restored

    def _catch_up(self, trainer: Trainer, module: LightningModule) -> None:
        """Certify if the weights have moved since the last validation, and give the final answer."""
        if self._adapter is None:
            return
        is_current = self._adapter.calibration and self.report and self.report.get("format") == REPORT_FORMAT
        if any(gathered(trainer, not is_current)):
            module.eval()
            metrics = self._certify(self._adapter)
            module.train()
            loggers.publish_metrics(trainer, metrics)
            self._record(trainer, metrics)
        self._conclude(trainer)

    def _conclude(self, trainer: Trainer) -> None:
        if self.report is not None and not self._concluded:
            self._concluded, answer = True, self.report["answer"]
            if self._prints_answer:
                rank_zero_info(in_words(answer))
            loggers.publish_charts(trainer, self.report)
            if answer["code"] in ("baseline_wins", "no_clear_gain"):
                loggers.alert(trainer, answer["headline"].partition(":")[0], in_words(answer))

    def _certify(self, adapter: Adapter) -> dict[str, float]:
        start = time.monotonic()
        reference, held_out, unseen = map(adapter.evidence, ("reference", "calibration", "validation"))
        risk_model, first = adapter.risk_model, adapter.first_calibration
        calibration = adapter.calibration = calibrate(
            reference, held_out, self._distance, self._level, risk_model, first
        )
        baselines = self._baselines.of_baselines(adapter, unseen.names)
        untrained = self._baselines.before_training(adapter, unseen.names)
        trained = reference.scored if adapter.trains_on_reference else None
        answer = compare(unseen.scored, trained, untrained, baselines, adapter.domain)
        tolerance = self._tolerance or (adapter.domain.tolerance if adapter.domain else _error_to_beat(answer))
        verification = verify(calibration, reference, held_out, unseen, tolerance, risk_model)
        verification.summary |= adapter.diagnostics()
        if self._local_geometry and unseen.target_distances.numel():
            verification.summary |= local_geometry(unseen)
        best = baselines.get(next(iter(answer["baselines"]), ""))
        columns = {"unread_error": unseen.scored.errors, "baseline_error": best, "untrained_error": untrained}
        for name, errors in columns.items():
            if errors is not None and errors.isfinite().all():
                verification.graphs[name] = in_units(errors, adapter.domain).tolist()
        metrics, words = answer_metrics(answer) | {"certificate/level": self._level}, adapter.domain or Domain
        metrics |= {f"certificate/{name}": value for name, value in verification.summary.items()}
        metrics |= both_distances(reference, unseen)
        metrics["expansion/training_graphs"] = float(adapter.training_graphs(reference))
        self.report = {
            "format": REPORT_FORMAT,
            "answer": answer,
            "distance": self._distance,
            "level": self._level,
            "teacher": adapter.has_teacher,
            "tolerance": tolerance,
            "noun": words.noun,
            "node_noun": words.node_noun,
            "units": words.units,
            "target_names": list(words.target_names),
            "snapshots": None if unseen.spans else calibration.snapshots,
            "bounds_unread": risk_model.bounds_unread,
            "calibration_graphs": int(held_out.scored.is_first_try.sum()),
            "summary": verification.summary,
            "graphs": verification.graphs,
            "worst": with_intervals(unseen.scored.worst, calibration.interval_scale),
            "typical": with_intervals(_typical_case(adapter, unseen, answer), calibration.interval_scale),
            "latents": projection(reference, unseen),
            "history": self.report["history"] if self.report else [],
        }
        self._allowance.spend(seconds := time.monotonic() - start)
        return metrics | ({"certificate/seconds": seconds} if adapter.by_node else {})

    def _is_wanted(self, trainer: Trainer, adapter: Adapter) -> bool:
        """Where a certificate takes as long as an epoch, some validations go without."""
        if not adapter.is_costly or self.report is None or trainer.state.fn != TrainerFn.FITTING:
            return True
        return is_ending(trainer) or self._allowance.allows(trainer)

    def _expand(self, trainer: Trainer, adapter: Adapter) -> dict[str, float]:
        history = self.report["history"] if self.report else []
        if not (self._expansion.is_due(trainer, history) and adapter.has_candidates):
            return {}
        distance = "nearest" if adapter.screens_geometry else self._distance
        threshold = adapter.default_threshold if self.coverage.threshold is None else self.coverage.threshold
        coverage = replace(self.coverage, distance=distance, threshold=threshold, by_node=adapter.by_node)
        return self._expansion.expand(trainer, adapter, coverage, adapter.screening_law(), history)

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        logged = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")}
        if self.report is not None:
            self.report["history"].append({"epoch": trainer.current_epoch, **logged, **metrics})
            self._concluded = False
            loggers.publish_text(trainer, VERDICT, in_words(self.report["answer"]))
            if message := fallen_pass_rate(self.report):
                loggers.alert(trainer, "The certificate's pass rate fell", message)
