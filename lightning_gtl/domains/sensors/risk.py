"""Calibrates the bound of a sensor network, which is on the RMSE of its unread values.

The features are W_r (on 64 quantiles), the residuals' size, the readings' distance from the history, and how few
sensors, snapshots and nodes carry the error. Their weights come from a quantile regression on reference tasks. There is
a margin for a series and for a window, each with and without a history.

Tasks with a rare event count towards the weights and the margins. They would widen the limits, and let faults pass.

Features that fall with a network's size are held at the edge of the calibration's sizes. Three steps then only raise
the bound. It is at least the error that the sensors show when each is hidden in turn, plus a tenth or two standard
errors. 1.5 times the error that a wrong decision of the screen would cause is added in quadrature. So is the estimates'
distance from their usual values, by a share that rises from 0 at a shift of 1.8 to 1 at 2.6.

Limits on W_r are 1.25 times its 98th percentile there. The shift is the Wasserstein distance from the readings to the
likest stretch of the history, over that between the history's own stretches, times a factor for residuals that are too
large or too small. Its limit is the 92nd percentile, over tasks of which 12% have faulty sensors. For windows, both
percentiles are of each task's worst window, and both get the factor 1.25. Readings that are rounded to another step
than their history are refused. One sensor is a misfit if its W_r in a window is past 99.9% of the calibration's. W_x is
reported and decides nothing.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.calibration import (
    INTERVAL_LEVEL,
    Calibration,
    Constants,
    WindowStats,
    conformal_quantile,
)
from lightning_gtl.certificate.evidence import Evidence, Outcomes
from lightning_gtl.certificate.risk import LIMIT_ROOM, RiskModel, error_ratios
from lightning_gtl.certificate.scores import score
from lightning_gtl.certificate.windows import windows
from lightning_gtl.data.batch import Batch
from lightning_gtl.domains.sensors.residuals import FEATURES, SpanResiduals, kind_of, known_mean
from lightning_gtl.domains.sensors.screened import ScreenedSensors
from lightning_gtl.domains.sensors.span_estimates import estimate_spans
from lightning_gtl.errors import InputError
from lightning_gtl.nn.network import DualPathNetwork

_W_R_LEVEL, _SHIFT_LEVEL, _SENSOR_LEVEL = 0.98, 0.92, 0.999
_TAME_LEVEL = 0.9
_HIGHEST_INTERVAL_LEVEL = 0.975
_CODES_OF_A_TASK, _MOST_CODES = 16, 1024
_KINDS = [kind_of(is_window, history) for is_window in (False, True) for history in (False, True)]


class SpanOutcome(NamedTuple):
    """A span with its truth. The arrays are [T, N], and NaN where a value was read or is not known."""

    residuals: SpanResiduals
    errors: np.ndarray
    overshoot: np.ndarray  # the errors, in the distances to their intervals' ends
    task: str = ""
    has_event: bool = False

    def rmse(self, times: slice = slice(None)) -> float:
        return math.sqrt(known_mean(self.errors[times] ** 2, 0.0))


def stats_of(calibration: Calibration, residuals: SpanResiduals) -> WindowStats:
    return residuals.stats(calibration.constants[residuals.kind].residual_law)


class SensorRisk(RiskModel):
    features = FEATURES
    limits = dict.fromkeys(_KINDS, ("shift", "w_r", "sensor_w_r"))
    bounds_unread = reads_series = True

    def evidence(self, network: DualPathNetwork, batch: Batch, score_teacher: bool = True) -> Evidence:
        """Of one task: without its history, and with it."""
        screened = cast(ScreenedSensors, batch.screened)
        estimates, spans = estimate_spans(network, screened), []
        for found, span, truth in zip(estimates, screened.spans, batch.target[..., 0].double().numpy(), strict=True):
            errors = truth - found.values
            overshoot = np.abs(errors) / np.where(errors > 0, found.above, found.below).clip(1e-30)
            overshoot[(truth < span.limits[0]) | (truth > span.limits[1])] = np.inf
            spans.append(SpanOutcome(found.residuals, errors, overshoot, screened.task, screened.has_event))
        values = torch.from_numpy(np.stack([each.values for each in estimates]))[..., None]
        widths = torch.from_numpy(np.stack([each.below + each.above for each in estimates]))[..., None] / 2
        nodes, unread = batch.node_mask.sum(1), batch.readings.isnan().all(-1)
        positions = None if batch.positions is None else batch.positions[-1:]
        last = values[-1:], batch.target[-1:], unread[-1:], nodes[-1:], batch.names[-1:]
        risk = torch.tensor([each.rmse() ** 2 for each in spans], dtype=torch.float64)
        scores = score(*last, network.channels, positions, widths[-1:])
        some = torch.arange(_CODES_OF_A_TASK) * int(nodes[0]) // _CODES_OF_A_TASK
        is_repeat = torch.arange(len(spans)) < len(spans) - 1
        return Evidence(
            names=batch.names,
            nodes=nodes,
            student_latents=torch.stack([each.student_codes[some] for each in estimates]),
            teacher_latents=estimates[-1].teacher_codes[some].expand(len(spans), -1, -1),
            student_risk=risk,
            teacher_risk=risk[-1:].expand(len(spans)),
            predicted_risk=torch.tensor([each.residuals.predicted**2 for each in spans]),
            misfit=torch.tensor([each.residuals.misfit for each in spans]),
            errors=torch.zeros(0, 1),
            target_distances=torch.zeros(len(spans), 0, 0),
            scores=replace(scores, errors=risk, at_unread=torch.ones_like(is_repeat), repeats=is_repeat),
            spans=spans,
        )

    def screening_samples(
        self, network: DualPathNetwork, batches: Iterable[Batch], by_student: bool = False
    ) -> dict[str, Tensor]:
        """The quantiles of a task's residuals, so that its distance is W_r and needs no truth."""
        found = {}
        for batch in batches:
            residuals = cast(ScreenedSensors, batch.screened).features[-1].residuals.numpy()
            found[batch.names[-1]] = torch.from_numpy(np.nan_to_num(residual_law.law(residuals.reshape(-1, 1))))
        return found

    def stats(self, calibration: Calibration, graphs: Outcomes) -> list[WindowStats]:
        return [stats_of(calibration, each.residuals) for each in graphs.spans]

    def fit(
        self, blank: Calibration, reference: Evidence, held_out: Outcomes, start: Calibration | None
    ) -> Calibration:
        if start is None and reference.names == cast(Evidence, held_out).names:
            raise InputError("a new model's bound needs reference tasks: set the DataModule's reference above 0")
        thinned = blank.reference[:: -(-len(blank.reference) // _MOST_CODES)].clone()
        return fitted(replace(blank, reference=thinned), reference.spans, held_out.spans, start)

    def columns(self, calibration: Calibration, unseen: Evidence) -> dict[str, list]:
        spans: list[SpanOutcome] = unseen.spans
        scales = [calibration.constants[each.residuals.kind].interval_scale[0] for each in spans]
        known = [each.overshoot[~np.isnan(each.overshoot)] for each in spans]
        return {
            "task": [each.task for each in spans],
            "history": [each.residuals.with_history for each in spans],
            "coverage": [float(np.mean(each <= scale)) for each, scale in zip(known, scales, strict=True)],
            "w_r": [each.checks["w_r"] for each in self.stats(calibration, unseen)],
        }

    def summary(self, calibration: Calibration, unseen: Evidence) -> dict[str, float]:
        columns = self.columns(calibration, unseen)
        return {"interval_coverage": float(np.mean(columns["coverage"])), "w_r": float(np.mean(columns["w_r"]))}

    def diagnostics(self, network: DualPathNetwork, batches: Iterable[Batch]) -> dict[str, float]:
        return {}

    def check(self, calibration: Calibration, latent: int, targets: int) -> None:
        super().check(calibration, latent, targets)
        if not all(each.residual_law and any(each.interval_scale) for each in calibration.constants.values()):
            raise InputError("the calibration is damaged: it lacks a law of the residuals, or an interval_scale")


def fitted(
    blank: Calibration, reference: Sequence[SpanOutcome], held_out: Sequence[SpanOutcome], start: Calibration | None
) -> Calibration:
    """``reference`` outcomes give the laws and the weights, unless there is a ``start``. The others give the rest."""
    laws = {history: _law(_ordinary(_with(held_out if start else reference, history))) for history in (False, True)}
    calibration = replace(blank, weights=start.weights if start else _weights(reference, laws, blank.level))
    constants: dict[str, Constants] = {}
    for history, law in laws.items():
        constants |= _constants(calibration, _with(held_out, history), law)
    if start is not None:
        constants = {kind: _no_bolder(own, start.constants[kind]) for kind, own in constants.items()}
    return replace(calibration, constants=constants)


def _with(outcomes: Sequence[SpanOutcome], history: bool) -> list[SpanOutcome]:
    return [each for each in outcomes if each.residuals.with_history == history]


def _ordinary(outcomes: Sequence[SpanOutcome]) -> list[SpanOutcome]:
    """Those with no rare event, or all if each has one."""
    return [each for each in outcomes if not each.has_event] or list(outcomes)


def _law(outcomes: Sequence[SpanOutcome]) -> list[float]:
    """Every outcome counts alike, but the wildest: their tails would put every sound law far from this one."""
    laws = np.array([residual_law.law(each.residuals.residuals.ravel(), 256) for each in outcomes])
    sizes = np.nan_to_num(np.linalg.norm(laws, axis=1))
    return residual_law.law(laws[sizes <= np.quantile(sizes, _TAME_LEVEL, method="higher")].ravel()).tolist()


def _wholes(outcomes: Sequence[SpanOutcome]) -> list[tuple[SpanResiduals, float]]:
    return [(each.residuals, each.rmse()) for each in outcomes]


def _one_window_each(outcomes: Sequence[SpanOutcome]) -> list[tuple[SpanResiduals, float]]:
    """With its RMSE. An outcome's windows are not independent."""
    found = []
    for index, each in enumerate(outcomes):
        parts = windows(len(each.errors))
        times = parts[index % len(parts)]
        found.append((each.residuals.window(times), each.rmse(times)))
    return found


def _weights(reference: Sequence[SpanOutcome], laws: dict[bool, list[float]], level: float) -> dict[str, float]:
    """Quantile regression of the log excess on the features. A worse one may never lower the bound."""
    samples = [(each, rmse) for each, rmse in _wholes(reference) + _one_window_each(reference) if rmse * each.predicted]
    features = np.array([[*each.stats(laws[each.with_history]).features.values()] for each, _ in samples])
    intercepts = np.array([[each.with_history, not each.with_history] for each, _ in samples])
    excess = np.log([rmse / each.predicted for each, rmse in samples])
    # The dual of the pinball loss, with a small price on each weight.
    prices = np.full(len(FEATURES), 0.1)
    dual = linprog(-excess, features.T, prices, intercepts.T, np.zeros(2), bounds=(level - 1, level))
    return dict(zip(FEATURES, (-dual.ineqlin.marginals).clip(0).tolist(), strict=True))


def _constants(calibration: Calibration, outcomes: Sequence[SpanOutcome], law: list[float]) -> dict[str, Constants]:
    """For a series and for a window. The ``outcomes`` all have a history, or none has."""

    def margin(samples: list[tuple[SpanResiduals, float]]) -> float:
        stats = [each.stats(law) for each, _ in samples]
        # What the bound adds for disputed readings need not come from the margin too.
        rest = [max(rmse**2 - own.added_error**2, 0) ** 0.5 for own, (_, rmse) in zip(stats, samples, strict=True)]
        ratios = error_ratios(calibration, stats, rest)
        return max(conformal_quantile(ratios, calibration.level), 1e-6)

    def limits(groups: list[list[WindowStats]], shift_room: float) -> dict[str, float]:
        # One refused window refuses its series, so the limits are set on each series' worst.
        w_r, shift = ([max(each.checks[name] for each in own) for own in groups] for name in ("w_r", "shift"))
        return {
            "w_r": LIMIT_ROOM * float(np.quantile(w_r, _W_R_LEVEL)) + 1e-6,
            "shift": shift_room * float(np.quantile(shift, _SHIFT_LEVEL)),
            "sensor_w_r": float(np.nanquantile(by_sensor, _SENSOR_LEVEL)) + 1e-6,
        }

    ordinary = _ordinary(outcomes)
    spans, sampled = [each.residuals for each in ordinary], _one_window_each(ordinary)
    by_sensor = np.concatenate([residual_law.distance(each.residuals, np.array(law)) for each, _ in sampled])
    wholes = [each.stats(law) for each in spans]
    of_series = limits([[each] for each in wholes], 1.0)
    by_window = [[each.window(times).stats(law) for times in windows(len(each.variance))] for each in spans]
    # Intervals are promised where the verdict is no refusal.
    passes = [all(each.checks[name] <= of_series[name] for name in ("w_r", "shift")) for each in wholes]
    scale = [_interval_scale([each for each, passed in zip(ordinary, passes, strict=True) if passed])]
    return {
        spans[0].kind: Constants(margin(_wholes(outcomes)), of_series, scale, law),
        sampled[0][0].kind: Constants(margin(_one_window_each(outcomes)), limits(by_window, LIMIT_ROOM), scale, law),
    }


def _interval_scale(outcomes: Sequence[SpanOutcome]) -> float:
    # No width would reach a value that lies past a floor.
    reachable = (np.where(np.isfinite(each.overshoot), each.overshoot, np.nan).ravel() for each in outcomes)
    overshoot = np.concatenate([residual_law.law(each, 400) for each in reachable])
    level = min(_HIGHEST_INTERVAL_LEVEL, INTERVAL_LEVEL * (1 + 1 / len(outcomes)))
    return max(float(np.nanquantile(overshoot, level)), 1e-6)


def _no_bolder(own: Constants, start: Constants) -> Constants:
    """One site's later blocks vary less than its future will."""

    def halfway(new: float, old: float) -> float:
        return max(new, math.sqrt(new * old))

    limits = {name: max(limit, start.limits[name]) for name, limit in own.limits.items()}
    scale = halfway(own.interval_scale[0], start.interval_scale[0])
    return Constants(halfway(own.margin, start.margin), limits, [scale], own.residual_law)
