"""The network's estimate of values that a step has derived from screened readings."""

from dataclasses import dataclass, replace

import numpy as np

from lightning_gtl.domains.sensors.features import span_features
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.screened import screened_spans
from lightning_gtl.domains.sensors.span_estimates import SpanEstimate, disputed_squares, estimate_spans
from lightning_gtl.domains.sensors.spans import ScreenedSpan, priors_for
from lightning_gtl.nn.network import DualPathNetwork


@dataclass
class Fit:
    """A span with its estimate. Arrays are [T, N], in the readings' unit."""

    span: ScreenedSpan
    found: SpanEstimate

    @property
    def read(self) -> np.ndarray:
        return ~np.isnan(self.span.kept)

    @property
    def deviations(self) -> np.ndarray:
        """Of each sensor's estimate from the others. NaN at other nodes."""
        return self._by_node(self.found.residuals.deviations)

    @property
    def errors(self) -> np.ndarray:
        """Each reading less its estimate from the others. NaN where unread."""
        return self._by_node(self.found.residuals.residuals) * self.deviations

    def _by_node(self, by_sensor: np.ndarray) -> np.ndarray:
        found = np.full(self.span.kept.shape, np.nan)
        found[:, self.read.any(0)] = by_sensor
        return found

    def with_errors(self, errors: np.ndarray, deviations: np.ndarray) -> "Fit":
        sensors = self.read.any(0)
        residuals = replace(
            self.found.residuals, residuals=(errors / deviations)[:, sensors], deviations=deviations[:, sensors]
        )
        return Fit(self.span, replace(self.found, residuals=residuals))

    def with_variance(self, variance: np.ndarray) -> "Fit":
        """The intervals follow it."""
        found = self.found
        ratio = np.nan_to_num(np.sqrt(variance / found.residuals.variance.clip(min=1e-300)))
        residuals = replace(found.residuals, variance=np.where(self.read, np.nan, variance))
        return Fit(self.span, replace(found, below=found.below * ratio, above=found.above * ratio, residuals=residuals))

    def in_place_of(self, first: "Fit", span: ScreenedSpan, values: np.ndarray) -> "Fit":
        """With ``values`` for the unread ones of ``span``, and what the ``first`` fit knew of faults and shifts."""
        values = np.where(np.isnan(span.kept), values.clip(*span.limits), span.kept)
        known = first.found.residuals
        of_history = 0 if known.at_stake is None else known.at_stake - disputed_squares(first.span, first.found.values)
        at_stake = disputed_squares(span, values) + np.maximum(of_history, 0)
        kept = {name: getattr(known, name) for name in ("novelty", "overrun", "is_converted", "anomaly")}
        residuals = replace(self.found.residuals, **kept, at_stake=at_stake)
        return Fit(span, replace(self.found, values=values, residuals=residuals))


@dataclass
class Refit:
    network: DualPathNetwork
    geometry: Geometry
    operators: Operators

    def __call__(self, values: np.ndarray, history: np.ndarray | None) -> Fit:
        """With no screen, floor or ceiling."""
        priors = priors_for(self.geometry, values)
        (features,) = span_features(self.geometry, priors, values, [history])
        disputed, novelty = np.full(values.shape, np.nan), np.full((len(values), 2), np.nan)
        span = ScreenedSpan(features, values, disputed, [], novelty)
        screened = screened_spans([span], None if history is None else self.operators, priors.bases)
        return Fit(span, *estimate_spans(self.network, screened))


def known_nodes(kept: np.ndarray, history: np.ndarray | None) -> np.ndarray:
    """[N]: those with a reading or a past."""
    is_sensor = ~np.isnan(kept).all(0)
    return is_sensor if history is None else is_sensor | ~np.isnan(history).all(0)
