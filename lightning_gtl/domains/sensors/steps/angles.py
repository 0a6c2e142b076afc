"""Directions in degrees. Their cosines and sines are estimated, and errors are measured round the circle."""

import math
from dataclasses import replace

import numpy as np

from lightning_gtl.domains.sensors.steps.refit import Fit, Refit

# That of a direction of which nothing is known.
_MOST_VARIANCE = 180**2 / 3


def wrapped(degrees: np.ndarray) -> np.ndarray:
    """From -180 to 180."""
    return (degrees + 180) % 360 - 180


def mean_direction(degrees: np.ndarray) -> float:
    radians = np.radians(degrees)
    return math.degrees(math.atan2(np.nansum(np.sin(radians)), np.nansum(np.cos(radians))))


def around(degrees: np.ndarray, centre: float) -> np.ndarray:
    """Moved by whole turns to within 180 of ``centre``, so that the screen sees no jump at north."""
    return degrees - 360 * np.round((degrees - centre) / 360)


def components(degrees: np.ndarray, centre: float) -> tuple[np.ndarray, np.ndarray]:
    """Along ``centre`` and across it, so that it does not matter where north is."""
    radians = np.radians(degrees - centre)
    return np.cos(radians), np.sin(radians)


def direction(along: np.ndarray, across: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angle of a unit vector's estimate, whose components' variances sum to ``variance``, and its variance.

    That is a wrapped normal's, so it is large where the vector is short because its neighbours disagree.
    """
    spread = np.log1p(variance / (along**2 + across**2).clip(min=1e-12)) * math.degrees(1) ** 2
    return np.degrees(np.arctan2(across, along)), spread.clip(1e-12, _MOST_VARIANCE)


def on_the_circle(refit: Refit, plain: Fit, history: np.ndarray | None, centre: float) -> Fit:
    """``plain`` is the fit of the angles ``around`` the centre, of which only the screen's part is used."""
    kept = plain.span.kept
    pasts = (None, None) if history is None else components(history, centre)
    along, across = (refit(*each) for each in zip(components(kept, centre), pasts, strict=True))
    total = along.found.residuals.variance + across.found.residuals.variance
    angles, variance = direction(along.found.values, across.found.values, total)
    reach = np.hypot(*((each.found.below + each.found.above) / 2 for each in (along, across)))
    summed = replace(across.found, below=reach, above=reach, residuals=replace(across.found.residuals, variance=total))

    left_along, left_across = (each.span.kept - each.errors for each in (along, across))
    left_out, left_out_variance = direction(left_along, left_across, along.deviations**2 + across.deviations**2)
    fit = Fit(across.span, summed).with_variance(variance)
    fit = fit.with_errors(wrapped(kept - centre - left_out), np.sqrt(left_out_variance))
    values = np.where(plain.read, kept, centre + angles)
    span = replace(plain.span, disputed=values + wrapped(plain.span.disputed - values), limits=(-np.inf, np.inf))
    return fit.in_place_of(plain, span, values)


def look_like_angles(values: np.ndarray) -> bool:
    """Whether ``values`` [T, N] fill one turn, and step from one of its ends to the other more than halfway."""
    known = values[~np.isnan(values)]
    if not len(known) or not any(start <= known.min() and known.max() <= start + 360 for start in (0, -180)):
        return False
    by_sensor = values[:, ~np.isnan(values).all(0)]
    steps = np.abs(np.concatenate([np.diff(by_sensor, axis=axis).ravel() for axis in (0, 1)]))
    across, halfway = steps > 315, np.abs(steps - 180) < 22.5
    # A switch between two levels has one size of step.
    return len(np.unique(steps[across])) > 1 and across.sum() > max(2, 2 * halfway.sum())
