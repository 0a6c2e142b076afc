"""Verdicts and bounds for stretches of a sensor network's series, from leave-one-out residuals.

    bound_unread = margin * sqrt(mean predicted variance at the unread values) * exp(slopes . signs)

The signs are W_r (on 64 quantiles), the residuals' size, the readings' distance from the history, and how few sensors,
snapshots and nodes carry the error. Their slopes come from a quantile regression on reference tasks, and are never
negative. The margin is a split conformal quantile over other tasks: one for a series and one for a window, with and
without a history.

Signs that fall with a network's size are held at the edge of the calibration's sizes. Two steps then only raise the
bound: it is at least the error that the sensors show when each is hidden in turn, plus a tenth or two standard errors;
and 1.5 times the error that a wrong decision of the screen would cause is added in quadrature.

Limits on W_r are 1.25 times its 98th percentile there. The shift is the Wasserstein distance from the readings to the
likest stretch of the history, over that between the history's own stretches, times a factor for residuals that are too
large or too small. Its limit is the 92nd percentile, over tasks of which 12% have faulty sensors. For windows, both
percentiles are of each task's worst window, and both get the factor 1.25. One sensor is a misfit if its W_r in a window
is past 99.9% of the calibration's. W_x is reported and decides nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
import torch

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.calibration import INTERVAL_LEVEL, conformal_quantile
from lightning_gtl.certificate.distances import sliced_wasserstein
from lightning_gtl.errors import InputError

WINDOW = 32
SIGNS = 8
_GATE_LEVEL, _GATE_ROOM, _SHIFT_LEVEL = 0.98, 1.25, 0.92
_HIGHEST_INTERVAL_LEVEL = 0.975
_SENSOR_LEVEL = 0.999
_MOST_CODES = 1024
# The edge of the calibration's tasks. A sign that falls with the size is held there.
MOST_SENSORS, _MOST_UNREAD, _MOST_SNAPSHOTS = 128, 128, 288
# Neither error is known exactly: the sensors are a sample, and a disputed reading may reach more nodes than its share.
_SHOWN_ROOM, _DISPUTED_ROOM = 1.1, 1.5


def windows(snapshots: int, size: int = WINDOW) -> list[slice]:
    """Equal, and of ``size`` snapshots or somewhat more."""
    count = max(1, snapshots // size)
    return [slice(*ends) for ends in pairwise(snapshots * index // count for index in range(count + 1))]


@dataclass
class Stretch:
    """What deployment knows of T snapshots on N nodes, R of which have a sensor. All in one unit."""

    variance: np.ndarray  # [T, N]: predicted, and NaN where a value was read
    residuals: np.ndarray  # [T, R]: leave-one-out, in their standard deviations; NaN where unread
    deviations: np.ndarray  # [T, R]: those standard deviations
    novelty: np.ndarray  # [T, 2]: ``residual_law.novelty`` of the whole and of each window; NaN without a past
    overrun: bool = False  # so many sensors are at fault that none could be set aside
    at_stake: np.ndarray | None = None  # [T]: the sum of squared errors that a wrong decision of the screen would add

    def window(self, times: slice) -> "Stretch":
        parts = self.variance[times], self.residuals[times], self.deviations[times], self.novelty[times, [1, 1]]
        return Stretch(*parts, self.overrun, None if self.at_stake is None else self.at_stake[times])

    @property
    def with_past(self) -> bool:
        return not np.isnan(self.novelty).all()

    @property
    def predicted(self) -> float:
        """The RMSE of the unread values, as the model expects it."""
        return math.sqrt(_mean(self.variance, 0.0))

    @property
    def misfit(self) -> float:
        """The readings' mean squared error over the expected one."""
        expected = self.deviations**2 + 0 * self.residuals
        return _mean(self.residuals**2 * expected, 1.0) / _mean(expected, 1.0)

    @property
    def shown(self) -> float:
        """The RMSE of the unread values, as the sensors show it when each is hidden in turn, with room for chance.

        It is their own RMSE, unless the model expects less of the unread values, as of short gaps or small nodes.
        """
        squares = (self.residuals * self.deviations).astype(float) ** 2
        hidden = math.sqrt(_mean(squares, 0.0))
        # The standard error of an RMSE, as a share of it. It is large where a few readings carry the error.
        unsure = math.sqrt(np.nansum(squares**2)) / (2 * np.nansum(squares)) if hidden else 0.0
        scaled = min(hidden, self.predicted * math.sqrt(self.misfit)) * max(_SHOWN_ROOM, 1 + 2 * unsure)
        if self.with_past:
            return scaled
        # With no past, nothing shows that a node with no sensor is easier than those with one.
        unread = ~np.isnan(self.variance)
        return max(scaled, _SHOWN_ROOM * hidden * math.sqrt(unread[:, unread.all(0)].sum() / max(unread.sum(), 1)))

    @property
    def disputed(self) -> float:
        """The RMSE that a wrong decision of the screen would add."""
        unread = np.count_nonzero(~np.isnan(self.variance))
        return 0.0 if self.at_stake is None or not unread else math.sqrt(self.at_stake.sum() / unread)

    @property
    def shift(self) -> float:
        """Another unit makes readings unlike the past, and also scales their residuals. Weather seldom does both."""
        return (
            _mean(self.novelty[:, 0], 1.0) * max(self.misfit, 1 / (self.misfit + 0.05)) ** 0.5
            if self.with_past
            else 0.0
        )

    def w_r(self, law: np.ndarray) -> float:
        known = self.residuals[~np.isnan(self.residuals)]
        return float(residual_law.distance(known, law)) if len(known) else 0.0

    def signs(self, law: np.ndarray) -> np.ndarray:
        """Each is a reason for the error to stray further above the predicted one."""
        by_node, squares = (
            np.nansum(self.variance, 0) + 1e-30,
            np.nansum((self.residuals * self.deviations) ** 2, 0) + 1e-30,
        )
        sensors, alone = max(1, (~np.isnan(self.residuals)).any(0).sum()), not self.with_past
        return np.array(
            [
                math.log1p(self.w_r(law)),
                math.log(max(self.misfit, 1)) / 2,
                math.log(max(_mean(self.novelty[:, 0], 1.0), 1)),
                min(sensors, MOST_SENSORS) ** -0.5 * alone,
                min(len(self.variance), _MOST_SNAPSHOTS) ** -0.5,
                max(np.linalg.norm(by_node) / by_node.sum(), _MOST_UNREAD**-0.5),
                max(np.linalg.norm(squares) / squares.sum(), MOST_SENSORS**-0.5),
                math.log((squares**2).mean() / squares.mean() ** 2) * alone / 2,
            ]
        )


def _mean(values: np.ndarray, otherwise: float) -> float:
    count = np.count_nonzero(~np.isnan(values))
    return float(np.nansum(values, dtype=float) / count) if count else otherwise


class Outcome(NamedTuple):
    """A stretch with its truth. The arrays are [T, N], and NaN where a value was read or is not known."""

    stretch: Stretch
    errors: np.ndarray
    overshoot: np.ndarray  # the errors, in the distances to their intervals' ends
    codes: torch.Tensor  # [N, code]: the student's

    def rmse(self, times: slice = slice(None)) -> float:
        return math.sqrt(_mean(self.errors[times] ** 2, 0.0))


class Verdict(NamedTuple):
    verdict: Literal["certified", "refused", "undecided"]
    code: str
    reason: str
    bound_unread: float | None
    w_r: float | None


@dataclass
class Limits:
    """The constants that differ with and without a past. Pairs are for a whole series, and for a window."""

    law: list[float]
    margin: list[float]
    w_r: list[float]
    sensor_w_r: float
    shift: list[float]
    interval_scale: float


@dataclass
class SeriesCalibration:
    level: float
    slopes: list[float]  # of the log bound on the signs
    alone: Limits
    with_past: Limits
    codes: list[list[float]]  # the reference law of W_x

    @classmethod
    def from_stored(cls, stored: dict) -> Self:
        alone, with_past = Limits(**stored["alone"]), Limits(**stored["with_past"])
        found = cls(stored["level"], stored["slopes"], alone, with_past, stored["codes"])
        for limits in (found.alone, found.with_past):
            positive = np.array([*limits.margin, *limits.w_r, limits.sensor_w_r, limits.interval_scale], dtype=float)
            finite = np.isfinite([*positive, *limits.law, *found.slopes, *limits.shift, *np.ravel(found.codes)]).all()
            shaped = (
                len(positive) == 6
                and len(limits.shift) == 2
                and len(found.slopes) == SIGNS
                and limits.law
                and np.ndim(found.codes) == 2
            )
            if not (finite and shaped and positive.min() > 0 and min(found.slopes) >= 0 and 0 < found.level < 1):
                raise InputError("its calibration is damaged")
        return found

    def limits(self, stretch: Stretch) -> Limits:
        return self.with_past if stretch.with_past else self.alone

    def expected(self, stretch: Stretch) -> float:
        """The bound, but for its margin."""
        return stretch.predicted * math.exp(stretch.signs(np.array(self.limits(stretch).law)) @ self.slopes)

    def w_x(self, codes: torch.Tensor) -> float:
        return float(sliced_wasserstein(codes[None, :: -(-len(codes) // 4096)], codes.new_tensor(self.codes)))

    def judge(self, stretch: Stretch, is_window: bool) -> Verdict:
        limits = self.limits(stretch)
        if np.count_nonzero(~np.isnan(stretch.residuals)) < 3:
            return Verdict("undecided", "too_few_readings", "a verdict needs at least 3 readings", None, None)
        w_r, limit = stretch.w_r(np.array(limits.law)), limits.w_r[is_window]
        evidence = f"those calibrated on (W_r {w_r:.3g}, limit {limit:.3g})"
        if stretch.shift > (most := limits.shift[is_window]):
            reason = f"the readings do not fit the history (shift {stretch.shift:.3g}, limit {most:.3g})"
            return Verdict("refused", "unlike_history", f"{reason}: check their units, or give a newer one", None, w_r)
        if stretch.overrun:
            return Verdict("refused", "faulty_sensors", "too few sensors are sound: see the findings", None, w_r)
        if not stretch.with_past and np.nanmax(np.abs(stretch.residuals)) < 1e-3:
            return Verdict("undecided", "no_variation", "the readings are all alike: give a history", None, w_r)
        if not w_r <= limit:
            return Verdict("refused", "misfit", f"the residuals are unlike {evidence}: check the sensors", None, w_r)
        bound = max(limits.margin[is_window] * self.expected(stretch), stretch.shown)
        bound = math.hypot(bound, _DISPUTED_ROOM * stretch.disputed)
        return Verdict("certified", "like_calibration", f"the residuals are like {evidence}", bound, w_r)


def _samples(outcomes: Sequence[Outcome], is_window: bool) -> list[tuple[Stretch, float]]:
    """One of each outcome, since its windows are not independent."""
    times = [
        (parts := windows(len(each.errors)))[index % len(parts)] if is_window else slice(None)
        for index, each in enumerate(outcomes)
    ]
    return [
        (each.stretch.window(own) if is_window else each.stretch, each.rmse(own))
        for each, own in zip(outcomes, times, strict=True)
    ]


def _law(outcomes: Sequence[Outcome]) -> np.ndarray:
    return residual_law.law(
        np.concatenate([residual_law.law(each.stretch.residuals.ravel(), 256) for each in outcomes])
    )


def _slopes(reference: Sequence[Outcome], level: float) -> list[float]:
    """Quantile regression of the log excess on the signs. A worse sign may never lower the bound."""
    from scipy.optimize import linprog

    laws = {past: _law([each for each in reference if each.stretch.with_past == past]) for past in (False, True)}
    samples = [each for each in _samples(reference, False) + _samples(reference, True) if each[1] and each[0].predicted]
    design = np.array([[*each.signs(laws[each.with_past]), each.with_past, not each.with_past] for each, _ in samples])
    excess = np.log([rmse / each.predicted for each, rmse in samples])
    # The dual of the pinball loss, with a small price on each slope.
    bounds = {
        "A_ub": design[:, :SIGNS].T,
        "b_ub": np.full(SIGNS, 0.1),
        "A_eq": design[:, SIGNS:].T,
        "b_eq": np.zeros(2),
    }
    return (-linprog(-excess, **bounds, bounds=(level - 1, level)).ineqlin.marginals).clip(0).tolist()


def calibrate_series(
    reference: Sequence[Outcome], held_out: Sequence[Outcome], level: float, start: SeriesCalibration | None
) -> SeriesCalibration:
    """``reference`` outcomes shape the bound, unless a ``start`` has. The ``held_out`` ones set its size.

    One site's later blocks vary less than its future will. So no limit falls below the start's, and no margin
    further than half the way, in logarithms.
    """
    if not all(np.isfinite(each.rmse() + each.stretch.predicted) for each in (*reference, *held_out)):
        raise InputError("the network gives NaN or infinity, so it cannot be certified: try a lower learning_rate")
    codes = torch.cat([each.codes[:: -(-len(each.codes) // 16)] for each in reference or held_out])
    codes = codes[:: -(-len(codes) // _MOST_CODES)].double().round(decimals=3)
    groups = [[each for each in held_out if each.stretch.with_past == past] for past in (False, True)]
    laws = [
        _law([each for each in reference if each.stretch.with_past == past] or groups[past]) for past in (False, True)
    ]
    slopes = start.slopes if start else _slopes(reference, level)
    alone, with_past = (Limits(law.tolist(), [], [], 0, [], 0) for law in laws)
    shape = SeriesCalibration(level, slopes, alone, with_past, codes.tolist())
    alone, with_past = (_limits(shape, group, law) for group, law in zip(groups, laws, strict=True))
    if start is not None:
        alone, with_past = _no_bolder(alone, start.alone), _no_bolder(with_past, start.with_past)
    return replace(shape, alone=alone, with_past=with_past)


def _limits(shape: SeriesCalibration, outcomes: Sequence[Outcome], law: np.ndarray) -> Limits:
    margins = []
    for is_window in (False, True):
        samples = _samples(outcomes, is_window)
        scores = torch.tensor([rmse / max(shape.expected(each), 1e-30) for each, rmse in samples])
        margins.append(max(conformal_quantile(scores, shape.level), 1e-6))
    by_sensor = np.concatenate([residual_law.distance(each.residuals, law) for each, _ in samples])
    # One refused window refuses its series, so the windows' limits are set on each series' worst.
    wholes = [[each.stretch] for each in outcomes]
    parts = [[each.window(times) for times in windows(len(each.variance))] for (each,) in wholes]
    w_r = [np.quantile([max(each.w_r(law) for each in own) for own in group], _GATE_LEVEL) for group in (wholes, parts)]
    shift = [np.quantile([max(each.shift for each in own) for own in group], _SHIFT_LEVEL) for group in (wholes, parts)]
    # Intervals are promised where the verdict is no refusal. Every such outcome counts alike.
    passed = [
        each for each in outcomes if each.stretch.w_r(law) <= _GATE_ROOM * w_r[0] and each.stretch.shift <= shift[0]
    ]
    # No width would reach a value that lies past a floor.
    reachable = (np.where(np.isfinite(each.overshoot), each.overshoot, np.nan).ravel() for each in passed)
    overshoot = np.concatenate([residual_law.law(each, 400) for each in reachable])
    level = min(_HIGHEST_INTERVAL_LEVEL, INTERVAL_LEVEL * (1 + 1 / len(passed)))
    return Limits(
        law.tolist(),
        margins,
        [_GATE_ROOM * float(each) + 1e-6 for each in w_r],
        float(np.nanquantile(by_sensor, _SENSOR_LEVEL)) + 1e-6,
        [float(shift[0]), _GATE_ROOM * float(shift[1])],
        max(float(np.nanquantile(overshoot, level)), 1e-6),
    )


def _no_bolder(own: Limits, start: Limits) -> Limits:
    def halfway(new: float, old: float) -> float:
        return max(new, math.sqrt(new * old))

    return Limits(
        own.law,
        [*map(halfway, own.margin, start.margin)],
        [*map(max, own.w_r, start.w_r)],
        max(own.sensor_w_r, start.sensor_w_r),
        [*map(max, own.shift, start.shift)],
        halfway(own.interval_scale, start.interval_scale),
    )
