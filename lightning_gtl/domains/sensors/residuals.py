"""What predicts the error of a span of a sensor network's series: its leave-one-out residuals, and its history."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.calibration import SERIES, WindowStats
from lightning_gtl.domains.sensors.features import MOST_SENSORS

FEATURES = (
    "w_r",
    "misfit",
    "novelty",
    "few_sensors",
    "few_snapshots",
    "variance_concentration",
    "error_concentration",
    "error_kurtosis",
)
# The edge of the calibration's tasks. A feature that falls with the size is held there.
_MOST_UNREAD, _MOST_SNAPSHOTS = 128, 288
# Neither error is known exactly: the sensors are a sample, and a disputed reading may reach more nodes than its share.
_HIDDEN_ROOM, _DISPUTED_ROOM = 1.1, 1.5
# From the first shift to the second, the bound comes to allow for all that sets the readings apart from the history.
_DOUBTED_SHIFTS = 1.8, 2.6


def kind_of(is_window: bool, with_history: bool) -> str:
    return ("window" if is_window else SERIES) + ("" if with_history else " without history")


def known_mean(values: np.ndarray, otherwise: float) -> float:
    count = np.count_nonzero(~np.isnan(values))
    return float(np.nansum(values, dtype=float) / count) if count else otherwise


def _concentration(shares: np.ndarray) -> float:
    """1 if one of them is all, and n ** -0.5 if n are equal."""
    return float(np.linalg.norm(shares) / shares.sum())


@dataclass
class SpanResiduals:
    """What deployment knows of T snapshots on N nodes, R of which have a sensor. All in one unit."""

    variance: np.ndarray  # [T, N]: predicted, and NaN where a value was read
    residuals: np.ndarray  # [T, R]: leave-one-out, in their standard deviations; NaN where unread
    deviations: np.ndarray  # [T, R]: those standard deviations
    novelty: np.ndarray  # [T, 2]: ``Stretches.novelty`` of the whole and of each window; NaN without a history
    overrun: bool = False  # so many sensors are at fault that none could be set aside
    at_stake: np.ndarray | None = None  # [T]: the sum of squared errors that a wrong decision of the screen would add
    is_window: bool = False
    is_converted: bool = False  # the readings are rounded to another step than the history, as in another unit
    anomaly: np.ndarray | None = None  # [T]: the unread estimates' sum of squared distances from their usual values
    prior_variance: np.ndarray | None = None  # [T]: the unread values' sum of squared ``deviations``

    def window(self, times: slice) -> "SpanResiduals":
        names = "variance", "residuals", "deviations", "at_stake", "anomaly", "prior_variance"
        parts = {name: part[times] for name in names if (part := getattr(self, name)) is not None}
        return replace(self, **parts, novelty=self.novelty[times, [1, 1]], is_window=True)

    @property
    def with_history(self) -> bool:
        return not np.isnan(self.novelty).all()

    @property
    def kind(self) -> str:
        return kind_of(self.is_window, self.with_history)

    @property
    def unread(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.variance)))

    @property
    def predicted(self) -> float:
        """The RMSE of the unread values, as the model expects it."""
        return math.sqrt(known_mean(self.variance, 0.0))

    @property
    def misfit(self) -> float:
        """The readings' mean squared error over the expected one."""
        expected = self.deviations**2 + 0 * self.residuals
        return known_mean(self.residuals**2 * expected, 1.0) / known_mean(expected, 1.0)

    def stats(self, law: list[float]) -> WindowStats:
        """``law`` is the calibration's, of the residuals."""
        known = self.residuals[~np.isnan(self.residuals)]
        w_r = float(residual_law.distance(known, np.array(law))) if len(known) else 0.0
        misfit = self.misfit
        novelty = known_mean(self.novelty[:, 0], 1.0)
        alone = not self.with_history
        sensors = max(1, (~np.isnan(self.residuals)).any(0).sum())
        squares = np.nansum((self.residuals * self.deviations) ** 2, 0) + 1e-30
        features = {
            "w_r": math.log1p(w_r),
            "misfit": math.log(max(misfit, 1)) / 2,
            "novelty": math.log(max(novelty, 1)),
            "few_sensors": min(sensors, MOST_SENSORS) ** -0.5 * alone,
            "few_snapshots": min(len(self.variance), _MOST_SNAPSHOTS) ** -0.5,
            "variance_concentration": max(_concentration(np.nansum(self.variance, 0) + 1e-30), _MOST_UNREAD**-0.5),
            "error_concentration": max(_concentration(squares), MOST_SENSORS**-0.5),
            "error_kurtosis": math.log(((squares / squares.mean()) ** 2).mean()) * alone / 2,
        }
        checks = {
            "too_few_readings": len(known) < 3,
            # Another unit makes readings unlike the history, and also scales their residuals. Weather seldom does both.
            "shift": 0.0 if alone else novelty * max(misfit, 1 / (misfit + 0.05)) ** 0.5,
            "rounding": self.is_converted,
            "faulty_sensors": self.overrun,
            "no_variation": alone and np.abs(known).max(initial=0) < 1e-3,
            "w_r": w_r,
        }
        stats = WindowStats(self.kind, self.predicted**2, features, checks)
        stats.least_bound = self._hidden_error(misfit)
        # Readings that have left their history may be false, and the unread values as usual.
        doubt = float(np.interp(checks["shift"], _DOUBTED_SHIFTS, (0, 1)))
        stats.added_error = math.hypot(_DISPUTED_ROOM * self._rms(self.at_stake), doubt * self._rms(self.anomaly))
        return stats

    def _rms(self, sums: np.ndarray | None) -> float:
        """Over the unread values, from each snapshot's sum of squares."""
        return 0.0 if sums is None or not self.unread else math.sqrt(sums.sum() / self.unread)

    def _hidden_error(self, misfit: float) -> float:
        """The RMSE of the unread values, as the sensors show it when each is hidden in turn, with room for chance.

        It is their own RMSE, unless both the model and its prior expect less of the unread values, as of small nodes.
        """
        squares = (self.residuals * self.deviations).astype(float) ** 2
        hidden = math.sqrt(known_mean(squares, 0.0))
        # The standard error of an RMSE, as a share of it. It is large where a few readings carry the error.
        unsure = math.sqrt(np.nansum(squares**2)) / (2 * np.nansum(squares)) if hidden else 0.0
        expected = max(self.predicted, self._rms(self.prior_variance))
        scaled = min(hidden, expected * math.sqrt(misfit)) * max(_HIDDEN_ROOM, 1 + 2 * unsure)
        if self.with_history:
            return scaled
        # With no history, nothing shows that a node with no sensor is easier than those with one.
        unread = ~np.isnan(self.variance)
        return max(scaled, _HIDDEN_ROOM * hidden * math.sqrt(unread[:, unread.all(0)].sum() / max(unread.sum(), 1)))
