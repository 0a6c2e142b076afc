"""Readings such as <0.7, which bound a value. Each is replaced by its mean given the other sensors and the bound."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from lightning_gtl.domains.sensors.residuals import known_mean
from lightning_gtl.domains.sensors.spans import FEWEST_SENSORS
from lightning_gtl.domains.sensors.steps.refit import Fit, Refit

_ROUNDS = 2
_ROOM_IF_ALL = 0.6
_LEVELS = (np.arange(16)[:, None] + 0.5) / 16


def substituted(values: np.ndarray, below_limit: np.ndarray) -> np.ndarray:
    """A first guess: half the limit for an amount, which is never negative, and otherwise the limit."""
    if not below_limit.any():
        return values
    return np.where((below_limit > 0) & ~(values < 0).any((0, 1)), values / 2, values)


@dataclass
class Censored:
    """The ``cells`` [T, N] whose values lie from ``low`` to ``high``, which have an entry for each."""

    cells: np.ndarray
    low: np.ndarray
    high: np.ndarray
    guess: np.ndarray
    floor: float

    @classmethod
    def of(cls, values: np.ndarray, below_limit: np.ndarray) -> "Censored":
        cells = (below_limit != 0) & ~np.isnan(values)
        below, limits = below_limit[cells] > 0, values[cells]
        floor = -np.inf if (values < 0).any() or (limits[below] == 0).any() else 0.0
        low, high = np.where(below, floor, limits), np.where(below, limits, np.inf)
        return cls(cells, low, high, substituted(values, below_limit)[cells], floor)

    def imputed(self, refit: Refit, plain: Fit, history: np.ndarray | None) -> Fit:
        """``plain`` is the fit of the first guesses. They repeat, but the screen has no say on them."""
        span, cells = plain.span, self.cells
        kept = span.kept.copy()
        kept[cells] = self.guess
        fit = plain if plain.read[cells].all() else refit(kept, history)
        for _ in range(_ROUNDS):
            kept = kept.copy()
            kept[cells] = self._quantiles(fit, _LEVELS).mean(0)
            fit = refit(kept, history)
        floor = min(span.limits[0], self.low.min()) if np.isfinite(self.high).any() else span.limits[0]
        span = replace(
            span,
            kept=kept,
            disputed=np.where(cells, np.nan, span.disputed),
            findings=[each for each in span.findings if not cells[[each.start, each.end], each.place].all()],
            limits=(max(floor, self.floor), max(span.limits[1], self.high.max())),
        )
        return fit.in_place_of(plain, span, fit.found.values)

    def as_estimates(self, fit: Fit) -> Fit:
        """The imputed values get intervals, and count as unread in the bound."""
        cells, values, errors = self.cells, fit.span.kept[self.cells], fit.errors
        squares = ((self._quantiles(fit, _LEVELS) - values) ** 2).mean(0)
        ends = self._quantiles(fit, np.array([[0.025], [0.975]]))
        # A mean lies closer to the others' estimate than the true value does, and a draw does not.
        errors[cells] += self._quantiles(fit, np.random.default_rng(0).random((1, len(values))))[0] - values
        if (fit.read & ~cells).sum() < FEWEST_SENSORS:
            errors *= 0  # bounds alone show no variation, and so get no certificate
        unknown = squares.sum() / fit.read.sum()
        # The more values are imputed, the fewer show how rough the field is.
        room = 1 + _ROOM_IF_ALL * (cells.sum() / fit.read.sum()) ** 2
        fit = fit.with_errors(room * errors, room * np.sqrt(fit.deviations**2 + unknown))
        fit = fit.with_variance(room**2 * (fit.found.residuals.variance + unknown))
        found = fit.found
        found.below[cells], found.above[cells] = (values - ends[0]).clip(min=0), (ends[1] - values).clip(min=0)
        # With their own small variance they would dilute the bound, which must hold for the gaps alone too.
        found.residuals.variance[cells] = np.maximum(squares, known_mean(found.residuals.variance, 0))
        return fit

    def _quantiles(self, fit: Fit, levels: np.ndarray) -> np.ndarray:
        """[levels, cells], of each sensor's estimate from the others, cut to its bounds."""
        mean, share = (fit.span.kept - fit.errors)[self.cells], self.cells.sum() / fit.read.sum()
        # Imputed values agree with each other. Where nearly all are, that does not show where the true ones lie.
        least = share**8 * np.nan_to_num(self.high - self.low, posinf=0) + 1e-300
        deviation = np.maximum(fit.deviations[self.cells], least)
        low, high = (self.low - mean) / deviation, (self.high - mean) / deviation
        # Mirrored where the bounds lie above the mean, since only the lower tail has all its digits.
        side = np.where(low + high > 0, -1, 1)
        start, end = (ndtr((side * each).clip(-30, 30)) for each in (low, high))
        return (mean + side * deviation * ndtri(start + levels * (end - start))).clip(self.low, self.high)
