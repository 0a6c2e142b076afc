"""What predicts a model's error without the truth. By default that is its variance, W_x and the misfit.

The weights of log W_x and of the log misfit are fitted on the reference graphs. The limits on both are 1.25 times their
conformal quantiles. Intervals are the predicted standard deviations times one factor, set so that at most 5% of a new
graph's values are expected outside. A model that predicts no variance uses 1.

With node latents the predicted variance explains the error on training graphs so well that both weights come out near
0, and a shifted graph would keep its bound. So they have least values, and below the reference's median a feature
lowers the bound no further. The margin has two standard errors of room, since a quantile of 20 graphs is uncertain.

W_x depends on the sample size, so more snapshots are dealt into subsets of the calibrated size, and averaged. On grids,
fewer have no law of latents: their bound leaves W_x out, and has its own margin and misfit limit. In a grid's misfit a
rejected reading counts 25, and voltages, customers' powers, and substation or branch powers count a third each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from lightning_gtl.certificate.calibration import (
    INTERVAL_LEVEL,
    SERIES,
    Calibration,
    Constants,
    PaperBound,
    WindowStats,
    conformal_quantile,
)
from lightning_gtl.certificate.diagnostics import jacobian_lipschitz
from lightning_gtl.certificate.distances import measure, own_distances, pooled_law
from lightning_gtl.certificate.evidence import Evidence, Outcomes, batch_evidence, teacher_latents
from lightning_gtl.data.batch import Batch
from lightning_gtl.errors import InputError
from lightning_gtl.nn.architecture import Channels
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.network import DualPathNetwork

SNAPSHOT = "snapshot"  # the kind of window that is too short for a law of latents
# The limits are for what the calibration has not seen, so they leave room beyond its quantiles.
LIMIT_ROOM = 1.25
_MISFIT_OFFSET = 0.5
_RIDGE = 2.0
# The least weights with node latents: the rise of the log bound for one deviation of log W_x, and the misfit's.
_RISE_PER_DEVIATION, _STEEPEST, _LEAST_MISFIT_WEIGHT = 0.07, 3.0, 0.5


def log_features(w_x: float | None, misfit: float | np.ndarray) -> dict[str, float | np.ndarray]:
    features = {} if w_x is None else {"w_x": math.log(max(w_x, 1e-12))}
    return features | {"misfit": np.log(misfit + _MISFIT_OFFSET)}


def w_x_of(calibration: Calibration, latents: Tensor) -> Tensor:
    """[G], of the student's ``latents`` [G, n, d]."""
    return measure(calibration.distance, calibration.points > 1)(latents, calibration.reference)


class RiskModel:
    """A domain with other features has a subclass as its ``risk_model``."""

    features: ClassVar[Sequence[str]] = ("w_x", "misfit")
    # By kind of window, the statistics that have a limit.
    limits: ClassVar[Mapping[str, Sequence[str]]] = {SERIES: ("misfit", "w_x")}
    bounds_unread: ClassVar[bool] = False  # the RMSE of the unread values, and not of all
    reads_series: ClassVar[bool] = False  # whether a graph's snapshots are estimated together

    def evidence(self, network: DualPathNetwork, batch: Batch, score_teacher: bool = True) -> Evidence:
        return batch_evidence(network, batch, score_teacher)

    def screening_samples(
        self, network: DualPathNetwork, batches: Iterable[Batch], by_student: bool = False
    ) -> dict[str, Tensor]:
        """By graph, the samples [n, d] whose law decides whether the training set covers it."""
        return teacher_latents(network, batches, by_student)

    def stats(self, calibration: Calibration, graphs: Outcomes) -> list[WindowStats]:
        """Of each graph, with all its snapshots as one window."""
        columns = graphs.predicted_risk, graphs.misfit, w_x_of(calibration, graphs.student_latents)
        return [
            WindowStats(SERIES, variance, log_features(w_x, misfit), {"misfit": misfit, "w_x": w_x})
            for variance, misfit, w_x in zip(*(each.tolist() for each in columns), strict=True)
        ]

    def fit(
        self, blank: Calibration, reference: Evidence, held_out: Outcomes, start: Calibration | None
    ) -> Calibration:
        """Fill in the weights and the constants. ``start`` is a pretrained model's."""
        w_x = own_distances(reference.student_latents, blank.distance, reference.by_node)
        rows = map(log_features, w_x.tolist(), reference.misfit.tolist())
        features = np.array([[row[name] for name in self.features] for row in rows])
        # Ridge regression of the log error on the features. A worse one may never lower the bound.
        excess = (reference.student_risk.clamp(min=1e-30) / reference.predicted_risk).log().numpy() / 2
        design = np.concatenate([features - features.mean(0), _RIDGE**0.5 * np.eye(2)])
        weights = nnls(design, np.concatenate([excess - excess.mean(), np.zeros(2)]))[0]
        if reference.by_node:
            least_w_x_weight = min(_RISE_PER_DEVIATION / (features[:, 0].std() + 1e-9), _STEEPEST)
            weights = np.maximum(weights, [least_w_x_weight, _LEAST_MISFIT_WEIGHT])
            floors = log_features(float(w_x.median()), float(reference.misfit.median()))
            blank = replace(blank, floors={name: float(value) for name, value in floors.items()})
        return self.refit(replace(blank, weights=dict(zip(self.features, weights.tolist(), strict=True))), held_out)

    def refit(self, calibration: Calibration, held_out: Outcomes) -> Calibration:
        """Set the constants anew. It needs no teacher."""
        level, stats = calibration.level, self.stats(calibration, held_out)
        ratios = error_ratios(calibration, stats, held_out.student_risk.sqrt().tolist())
        room = 2 * float(ratios.std(correction=0) / ratios.mean()) / len(ratios) ** 0.5 if held_out.by_node else 0.0
        margin = (1 + room) * conformal_quantile(ratios, level)
        limits = {name: _limit([each.checks[name] for each in stats], level) for name in self.limits[SERIES]}
        constants = {SERIES: Constants(margin, limits, interval_scale(held_out, assured=not held_out.by_node))}
        if held_out.alone is not None:
            risk, variance, misfit = held_out.alone.T.tolist()
            stats = [WindowStats(SNAPSHOT, v, log_features(None, m), {}) for v, m in zip(variance, misfit, strict=True)]
            margin = conformal_quantile(error_ratios(calibration, stats, np.sqrt(risk).tolist()), level)
            if 0 < margin < math.inf:
                constants[SNAPSHOT] = Constants(margin, {"misfit": _limit(misfit, level)})
        return replace(calibration, constants=constants)

    def columns(self, calibration: Calibration, unseen: Evidence) -> dict[str, list]:
        """For the report's table of graphs."""
        return {}

    def summary(self, calibration: Calibration, unseen: Evidence) -> dict[str, float]:
        if not calibration.interval_scale:
            return {}
        return {"interval_coverage": float(unseen.coverage(torch.tensor(calibration.interval_scale)))}

    def diagnostics(self, network: DualPathNetwork, batches: Iterable[Batch]) -> dict[str, float]:
        """From ``batches`` of one snapshot a graph."""
        return {"jacobian_lipschitz": jacobian_lipschitz(network, batches)}

    def check(self, calibration: Calibration, latent: int, targets: int) -> None:
        """Refuse a stored calibration that does not suit this risk model, or a network of these widths."""
        reference, constants = calibration.reference, calibration.constants
        if not (reference.is_floating_point() and reference.shape[1:] == (latent,) and reference.diff(dim=0).any()):
            raise InputError(f"the calibration is damaged: its reference is not distinct latents of width {latent}")
        has_limits = all(kind in constants and {*own} <= {*constants[kind].limits} for kind, own in self.limits.items())
        sound = {
            "snapshots": calibration.snapshots <= len(reference),
            "weights": calibration.weights.keys() == set(self.features),
            "limits": has_limits and all(each.limits for each in constants.values()),
            "interval_scale": has_limits
            and len(calibration.interval_scale) == targets
            and any(calibration.interval_scale),
        }
        if faults := [name for name, holds in sound.items() if not holds]:
            raise InputError(f"the calibration is damaged: it cannot have these {', '.join(faults)}")


def risk_model_of(domain: Domain | type[Domain] | None, channels: Channels | None = None) -> RiskModel:
    """A domain's class needs the ``channels`` beside it."""
    if (channels := getattr(domain, "channels", channels)) and channels.known:
        from lightning_gtl.certificate.snapshot_risk import SnapshotRisk  # it subclasses this one

        return SnapshotRisk()
    return (domain and domain._risk_model) or RiskModel()


def error_ratios(calibration: Calibration, stats: Sequence[WindowStats], errors: Sequence[float]) -> Tensor:
    """The scores of which a margin is the conformal quantile: each window's RMSE over its expected one."""
    expected = [max(calibration.expected_rmse(each), 1e-30) for each in stats]
    return torch.from_numpy(np.divide(errors, expected))


def calibrate(
    reference: Evidence,
    held_out: Outcomes,
    distance: str,
    level: float,
    risk_model: RiskModel | None = None,
    start: Calibration | None = None,
) -> Calibration:
    """``reference`` graphs give the reference law and the weights. ``held_out`` ones must have served nothing else."""
    pooled = pooled_law(reference.student_latents, reference.by_node)
    if not pooled.std(0).norm() > 1e-5 * pooled.abs().max():
        raise InputError("the latent has collapsed to a point, so it certifies nothing: try a lower learning_rate")
    _check_finite(held_out)
    # Equation 37, with equal weights.
    gaps = measure(distance, reference.by_node)(reference.student_latents, reference.teacher_latents)
    paper = PaperBound(float(reference.teacher_risk.mean()), float(gaps.square().mean().sqrt()), math.nan)
    blank = Calibration(distance, level, pooled.float(), reference.snapshots, reference.points, paper=paper)  # type: ignore[arg-type]
    return _with_lipschitz((risk_model or RiskModel()).fit(blank, reference, held_out, start), held_out)


def recalibrate(calibration: Calibration, held_out: Outcomes) -> Calibration:
    """Set every conformal constant on other ``held_out`` graphs."""
    _check_finite(held_out)
    return _with_lipschitz(RiskModel().refit(calibration, held_out), held_out)


def _check_finite(graphs: Outcomes) -> None:
    parts = graphs.student_risk, graphs.student_latents, graphs.predicted_risk, graphs.misfit, graphs.errors
    if not all(each.isfinite().all() for each in parts):
        raise InputError("the calibration graphs gave NaN or infinity, so no bound can be set")


def _with_lipschitz(calibration: Calibration, held_out: Outcomes) -> Calibration:
    if (paper := calibration.paper) is None:
        return calibration
    distances = paper.w_c + w_x_of(calibration, held_out.student_latents)
    required = ((held_out.student_risk - paper.teacher_risk) / distances).clamp(min=0)
    return replace(calibration, paper=replace(paper, lipschitz=conformal_quantile(required, calibration.level)))


def _limit(values: Sequence[float], level: float) -> float:
    return LIMIT_ROOM * conformal_quantile(torch.tensor(values, dtype=torch.float64), level)


def interval_scale(held_out: Outcomes, assured: bool) -> list[float]:
    """Conformal risk control: on a new graph, the expected share of values outside their interval is at most 5%.

    It allows for one more graph on which every interval fails, so with 20 graphs it covers 99.75%. Unless it is
    so ``assured``, it is the quantile that covers 95% and a standard error of the graphs' mean coverage.
    """
    graphs = len(held_out.nodes)
    errors, order = held_out.errors.sort(dim=0)
    covered = held_out.error_weights.view(len(errors), -1).expand_as(errors).gather(0, order).cumsum(0)

    def quantile(share: Tensor | float) -> Tensor:
        return errors.gather(0, (covered < share - 1e-9).sum(0).clamp(max=len(errors) - 1)[None])[0]

    assured_share = INTERVAL_LEVEL * (graphs + 1) / graphs
    if assured or graphs == 1:
        return quantile(assured_share).tolist()
    outside = (held_out.errors > quantile(INTERVAL_LEVEL)).split((held_out.nodes * held_out.snapshots).tolist())
    standard_error = torch.stack([each.double().mean(0) for each in outside]).std(0) / graphs**0.5
    return quantile((INTERVAL_LEVEL + standard_error).clamp(max=assured_share)).tolist()
