"""The estimate of a span about its trend in the covariates."""

from dataclasses import replace

import numpy as np

from lightning_gtl.domains.sensors.residuals import known_mean
from lightning_gtl.domains.sensors.spans import ScreenedSpan
from lightning_gtl.domains.sensors.steps.refit import Fit, Refit, known_nodes
from lightning_gtl.domains.sensors.steps.trend import Trend, fit_trend

# The share of a disputed reading's distance from the others that the trend may leave.
_UNEXPLAINED = 1 / 3
# A bound with a history is calibrated on errors that are far surer than those of nodes without one.
_ROOM_WITHOUT_A_PAST = 1.4
_FEWEST_AT_A_FLOOR = 3


def with_covariates(
    refit: Refit, plain: Fit, history: np.ndarray | None, covariates: np.ndarray
) -> tuple[Fit, Trend | None]:
    """The ``plain`` fit stands unless the readings bear out a trend."""
    if history is not None:
        return _beside_a_history(refit, plain, history, covariates)
    span, trend = plain.span, fit_trend(refit.geometry, plain.span.kept, covariates)
    if trend is not None:
        # Straight on past the other sensors' range, since the reading itself would show that it holds.
        span = _vouched_for(span, covariates @ (trend.slopes.mean(0) / trend.width))
        if (np.isnan(span.kept) != ~plain.read).any():
            trend = fit_trend(refit.geometry, span.kept, covariates)
    if trend is None:
        return plain, None
    fit = _about(refit, trend, span.kept, covariates)
    if known_mean(fit.errors[plain.read] ** 2, 0) >= known_mean(plain.errors**2, 0):
        return plain, None
    fitted = trend.at(covariates)
    span = replace(span, limits=limits_with(span, fitted, fitted))
    return fit.in_place_of(plain, span, fit.found.values), trend


def _about(refit: Refit, trend: Trend, values: np.ndarray, covariates: np.ndarray) -> Fit:
    """A sensor's error is that with its reading left out of the trend too."""
    fitted = trend.at(covariates)
    fit = refit(values - fitted, None)
    of_slopes = sum(part.variance for part in trend.parts)
    errors = fit.errors + sum(part.flattery for part in trend.parts)
    fit = fit.with_errors(errors, np.sqrt(fit.deviations**2 + of_slopes))
    fit = fit.with_variance(fit.found.residuals.variance + of_slopes + trend.extrapolation_variance(covariates))
    return Fit(fit.span, replace(fit.found, values=fit.found.values + fitted))


def _beside_a_history(
    refit: Refit, plain: Fit, history: np.ndarray, covariates: np.ndarray
) -> tuple[Fit, Trend | None]:
    """A node's past shows all that its covariates could. Those without one are estimated anew, from all the others."""
    known, found = known_nodes(plain.span.kept, history), plain.found
    values = np.where(known, found.values, np.nan)
    trend = fit_trend(refit.geometry, values, covariates)
    if trend is None or known.all():
        return plain, trend
    fit = _about(refit, trend, values, covariates)
    hidden = known_mean(fit.errors**2, 0) / known_mean(fit.deviations**2, 1)
    variance = fit.found.residuals.variance * max(hidden, 1) * _ROOM_WITHOUT_A_PAST**2
    merged = replace(
        found,
        below=np.where(known, found.below, fit.found.below),
        above=np.where(known, found.above, fit.found.above),
        residuals=replace(found.residuals, variance=np.where(known, found.residuals.variance, variance)),
    )
    fitted = trend.at(covariates)
    span = replace(plain.span, limits=limits_with(plain.span, fitted, fitted))
    return Fit(span, merged).in_place_of(plain, span, np.where(known, found.values, fit.found.values)), trend


def limits_with(span: ScreenedSpan, at_nodes: np.ndarray, elsewhere: np.ndarray) -> tuple[float, float]:
    """The least reading is no floor where the trend is lower than at any sensor, unless readings rest on it. 0 is."""
    at_sensors, found = at_nodes[:, ~np.isnan(span.kept).all(0)], []
    for sign, limit in zip((1, -1), span.limits, strict=True):
        drop = ((sign * at_sensors).min(1) - np.fmin.reduce(sign * elsewhere, 1)).max(initial=0)
        moved = sign * limit - drop * ((span.kept == limit).any(0).sum() < _FEWEST_AT_A_FLOOR)
        found.append(sign * (max(moved, 0) if sign * limit >= 0 else moved))
    return found[0], found[1]


def _vouched_for(span: ScreenedSpan, steady: np.ndarray) -> ScreenedSpan:
    """Without the screen's doubts about readings that the ``steady`` trend [N] explains, as on a summit."""
    kept, disputed, findings = span.kept.copy(), span.disputed.copy(), []
    readings = np.where(np.isnan(kept), disputed, kept)
    apart = np.abs(readings - np.nanmedian(kept))
    left = np.abs(readings - steady - np.nanmedian(kept - steady))
    for each in span.findings:
        cells = slice(each.start, each.end + 1), each.place
        if each.kind != "stuck" and np.nansum(left[cells]) < _UNEXPLAINED * np.nansum(apart[cells]):
            kept[cells], disputed[cells] = readings[cells], np.nan
        else:
            findings.append(each)
    return replace(span, kept=kept, disputed=disputed, findings=findings)
