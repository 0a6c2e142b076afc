"""The steps that a user's options ask for, in their order, for one channel of a series."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from lightning_gtl.domains.sensors.filling import Span
from lightning_gtl.domains.sensors.span_estimates import SpanEstimate
from lightning_gtl.domains.sensors.spans import ScreenedSpan
from lightning_gtl.domains.sensors.steps import angles
from lightning_gtl.domains.sensors.steps.covariates import with_covariates
from lightning_gtl.domains.sensors.steps.detection_limits import Censored, substituted
from lightning_gtl.domains.sensors.steps.points import Points, at_points
from lightning_gtl.domains.sensors.steps.refit import Fit, Refit

# On the bound, whose calibration has seen none of the steps.
_ROOM = 1.1


@dataclass
class Options:
    is_angle: np.ndarray  # [C]
    covariates: np.ndarray | None = None  # [N, P]
    below_limit: np.ndarray | None = None  # [T, N, C]
    points: Points | None = None


class Steps:
    """``readings`` and ``history`` are for the screen. The ``slopes`` and ``at_points`` fill up span by span."""

    def __init__(self, options: Options, values: np.ndarray, history: np.ndarray | None, channel: int) -> None:
        self._options, self._given = options, values[..., channel]
        self.readings, self.history = self._given, None if history is None else history[..., channel]
        marks = None if options.below_limit is None else options.below_limit[..., channel]
        self._below_limit = marks if marks is not None and marks.any() else None
        self._centre: float | None = None
        if options.is_angle[channel]:
            self._centre = angles.mean_direction(self._given)
            self.readings = angles.around(self._given, self._centre)
            self.history = None if self.history is None else angles.around(self.history, self._centre)
        elif self._below_limit is not None:
            self.readings = substituted(self._given, self._below_limit)
        elif angles.look_like_angles(self._given):
            warnings.warn("the readings look like angles that wrap: if so, give angles=True (--angles)", stacklevel=2)
        self.slopes = np.zeros((len(values), 0 if options.covariates is None else options.covariates.shape[1]))
        self.at_points = np.empty((3, len(values), 0 if options.points is None else len(options.points.positions)))

    def revise(
        self, refit: Refit, history: np.ndarray | None, span: Span, screened: ScreenedSpan, found: SpanEstimate
    ) -> tuple[ScreenedSpan, SpanEstimate]:
        """The ``history`` has been screened."""
        fit, options, trend, censored = Fit(screened, found), self._options, None, None
        times, rows = span.times, span.rows
        own = (rows >= times.start) & (rows < times.stop)
        if self._below_limit is not None and self._below_limit[rows].any():
            censored = Censored.of(self._given[rows], self._below_limit[rows])
            fit = censored.imputed(refit, fit, history)
        if self._centre is not None:
            fit = angles.on_the_circle(refit, fit, history, self._centre)
        elif options.covariates is not None:
            fit, trend = with_covariates(refit, fit, history, options.covariates)
        if trend is not None:
            self.slopes[times] = (trend.slopes / trend.width)[own]
        if censored is not None:
            fit = censored.as_estimates(fit)
        if options.points is not None:
            found_there = at_points(options.points, fit, history, trend, options.covariates, self._centre)
            self.at_points[:, times] = found_there[:, own]
        if fit.found is found:
            return screened, found
        known = fit.found.residuals
        roomy = replace(known, variance=known.variance * _ROOM**2, deviations=known.deviations * _ROOM)
        return fit.span, replace(fit.found, residuals=roomy)

    def finish(self, estimates: np.ndarray) -> None:
        """Puts the nodes' values and intervals [3, T, N], and the points', into the readings' own terms."""
        given = self._given
        if self._below_limit is not None:
            floor, ceiling = (np.where(side * self._below_limit < 0, given, -side * np.inf) for side in (1, -1))
            estimates[:] = estimates.clip(floor, ceiling)
        if self._centre is not None:
            as_read = estimates[0] == self.readings
            for each in (estimates, self.at_points):
                each[1:] = each[1:].clip(each[0] - 180, each[0] + 180)
                each += angles.around(each[0], 0 if (given < 0).any() else 180) - each[0]
            estimates[:, as_read] = given[as_read]
        if (points := self._options.points) is not None:
            # A point at a node is that node.
            at_node = points.nodes >= 0
            self.at_points[:, :, at_node] = estimates[:, :, points.nodes[at_node]]
