"""One channel of a span of snapshots, from its readings to what the network reads."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.data.transfer import map_tensors
from lightning_gtl.domains.sensors.features import SpanFeatures, span_features
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS, HistoryFit
from lightning_gtl.domains.sensors.novelty import Novelty
from lightning_gtl.domains.sensors.past import Past, Summary
from lightning_gtl.domains.sensors.priors import SENSORS_EACH, Priors
from lightning_gtl.domains.sensors.rounding import is_converted, rounding_step
from lightning_gtl.domains.sensors.screen import screen, screen_record

FEWEST_SENSORS = 3
# Tiles are widened for gaps, but no further than for this share of readings.
_LEAST_READ_SHARE = 0.3
_FEWEST_FOR_SKEW = 15
_RECENT = 48


@dataclass
class ScreenedSpan:
    features: SpanFeatures
    kept: np.ndarray  # [T, N]: the readings that were not set aside
    disputed: np.ndarray  # [T, N]: as the screen gives them
    findings: list[Finding]
    novelty: np.ndarray  # [T, 2]: as in ``SpanResiduals``
    overrun: bool = False  # likewise
    is_converted: bool = False  # likewise
    limits: tuple[float, float] = -np.inf, np.inf  # a floor and a ceiling of the values, or infinite

    def compact(self) -> "ScreenedSpan":
        return replace(self, features=compact(self.features))

    def rescaled(self, offset: float, unit: float) -> "ScreenedSpan":
        """All but its features."""
        floor, ceiling = ((each - offset) / unit for each in self.limits)
        kept, disputed = ((each - offset) / unit for each in (self.kept, self.disputed))
        return replace(self, kept=kept, disputed=disputed, limits=(floor, ceiling))


def compact(features: SpanFeatures) -> SpanFeatures:
    """With the largest tensors at half their size, and out of inference mode, so that gradients can pass."""
    estimates, clues = features.estimates.clamp(-1e4, 1e4).half(), features.snapshot_clues.half()
    with torch.inference_mode(False):
        return map_tensors(torch.clone, replace(features, estimates=estimates, snapshot_clues=clues))


def priors_for(
    geometry: Geometry, readings: np.ndarray, is_sensor: np.ndarray | None = None, recent: np.ndarray | None = None
) -> Priors:
    """By default for the sensors of the ``readings`` [T, N], and as smooth as they are, or a ``recent`` history is."""
    read = ~np.isnan(readings)
    is_sensor = read.any(0) if is_sensor is None else is_sensor
    # More sensors would not help an empty snapshot.
    read_share = read[read.any(1)][:, is_sensor].mean()
    sensors_each = round(SENSORS_EACH / max(read_share, _LEAST_READ_SHARE))
    return Priors(geometry.around(is_sensor, sensors_each, readings if recent is None else recent))


class SensorFit:
    """All that depends on a graph, its screened history and which nodes have a sensor. It serves any of their readings.

    The sensors are those of ``readings`` [T, N], or else the nodes ``is_sensor`` [N], which include them.
    """

    def __init__(
        self, geometry: Geometry, readings: np.ndarray, past: Past | None, is_sensor: np.ndarray | None = None
    ) -> None:
        self.geometry, self.past = geometry, past
        self.is_sensor = ~np.isnan(readings).all(0) if is_sensor is None else is_sensor
        recent = None if past is None else past.values(slice(-_RECENT, None))
        self.priors = priors_for(geometry, readings, self.is_sensor, recent)
        self.rounding_step = None if recent is None else rounding_step(recent)
        self.history = None if past is None else HistoryFit(self.priors, geometry.links, past, self.is_sensor)
        self.novelty = None if past is None else Novelty(past, self.is_sensor)

    def suits(self, readings: np.ndarray) -> bool:
        """Without a history, its kernels follow the smoothness of the readings that it was made for."""
        return self.past is not None or self.geometry.smooth_length(readings) == self.priors.around.gaussian_length

    def without_history(self) -> Self:
        other = copy.copy(self)
        other.past = other.history = other.novelty = None
        return other


def read_span(geometry: Geometry, readings: np.ndarray, history: np.ndarray | None) -> tuple[ScreenedSpan, Tensor]:
    """All that needs no weights, with the span's bases. The history has been through ``screened_history``."""
    fit = SensorFit(geometry, readings, None if history is None else Past.of(history))
    return screened_span(fit, readings), fit.priors.bases


def screened_span(fit: SensorFit, readings: np.ndarray) -> ScreenedSpan:
    priors = fit.priors.among(~np.isnan(readings).all(0))
    kept, disputed, findings = screen(priors.neighbours(), readings, fit.past)
    if overrun := bool((~np.isnan(kept)).any(0).sum() < FEWEST_SENSORS):
        remedy = "its readings were kept, since too few would be left: check the sensors"
        kept, findings = readings, [each._replace(remedy=remedy) for each in findings]
    (features,) = span_features(fit.geometry, priors, kept, [fit.history])
    unlike = np.full((len(kept), 2), np.nan) if fit.novelty is None else fit.novelty.of(kept, features.unit)
    converted = fit.past is not None and is_converted(rounding_step(kept), fit.rounding_step)
    known = Summary.of(kept) if fit.past is None else fit.past.summary.joined(Summary.of(kept))
    limits = _floor(known), -_floor(known.negated())
    return ScreenedSpan(features, kept, disputed, findings, unlike, overrun, converted, limits)


def screened_history(history: np.ndarray) -> tuple[np.ndarray, list[Finding]]:
    """Without its stuck and wild values and its empty snapshots, unless too little would be left."""
    kept, findings = screen_record(history)
    kept = kept[~np.isnan(kept).all(1)]
    return (kept, findings) if len(kept) >= FEWEST_SNAPSHOTS else (history, [])


def _floor(values: Summary) -> float:
    """The least value, if the values crowd against it as counts and concentrations do. It moves with any offset."""
    least, (mean, deviation) = np.sort(values.low[values.known > 0]), values.mean_and_deviation()
    crowd = least[min(max(2, len(least) // 4), len(least) - 1)]
    below, above = mean - least[0], np.fmax.reduce(values.high) - mean
    skewed = values.known.sum() >= _FEWEST_FOR_SKEW and 1.6 * below < above and below < 2.5 * deviation
    return float(least[0]) if crowd == least[0] or (skewed and crowd - least[0] <= 0.2 * deviation) else -np.inf
