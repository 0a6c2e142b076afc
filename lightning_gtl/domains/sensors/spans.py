"""One channel of a span of snapshots, from its readings to what the network reads."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.residual_law import novelty
from lightning_gtl.certificate.windows import windows
from lightning_gtl.data.transfer import map_tensors
from lightning_gtl.domains.sensors.features import SpanFeatures, span_features
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.priors import Priors
from lightning_gtl.domains.sensors.screen import screen, screen_record

FEWEST_SENSORS = 3
# Of each tile of a large graph, if none has gaps.
_SENSORS_EACH = 28
_COMPARED_SENSORS, _FEWEST_FOR_SKEW = 512, 15


@dataclass
class ScreenedSpan:
    features: SpanFeatures
    kept: np.ndarray  # [T, N]: the readings that were not set aside
    disputed: np.ndarray  # [T, N]: as the screen gives them
    findings: list[Finding]
    novelty: np.ndarray  # [T, 2]: as in ``SpanResiduals``
    overrun: bool  # likewise
    limits: tuple[float, float]  # a floor and a ceiling of the values, or infinite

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


def priors_for(geometry: Geometry, readings: np.ndarray) -> Priors:
    read = ~np.isnan(readings)
    is_sensor = read.any(0)
    # More sensors would not help an empty snapshot.
    read_share = read[read.any(1)][:, is_sensor].mean()
    return Priors(geometry.around(is_sensor, round(_SENSORS_EACH / max(read_share, 0.3))))


def read_span(geometry: Geometry, readings: np.ndarray, history: np.ndarray | None) -> tuple[ScreenedSpan, Tensor]:
    """All that needs no weights, with the span's bases. The history has been through ``screened_history``."""
    priors = priors_for(geometry, readings)
    kept, disputed, findings = screen(priors.neighbours(), readings, history)
    if overrun := bool((~np.isnan(kept)).any(0).sum() < FEWEST_SENSORS):
        remedy = "its readings were kept, since too few would be left: check the sensors"
        kept, findings = readings, [each._replace(remedy=remedy) for each in findings]
    (features,) = span_features(geometry, priors, kept, [history])
    unlike, known = np.full((len(kept), 2), np.nan), kept
    if history is not None:
        unlike = _novelties(*((each - features.offset) / features.unit for each in (kept, history)))
        known = np.concatenate([history, kept])
    limits = _floor(known), -_floor(-known)
    return ScreenedSpan(features, kept, disputed, findings, unlike, overrun, limits), priors.bases


def screened_history(history: np.ndarray) -> tuple[np.ndarray, list[Finding]]:
    """Without its stuck and wild values and its empty snapshots, unless too little would be left."""
    kept, findings = screen_record(history)
    kept = kept[~np.isnan(kept).all(1)]
    return (kept, findings) if len(kept) >= FEWEST_SNAPSHOTS else (history, [])


def _novelties(readings: np.ndarray, history: np.ndarray) -> np.ndarray:
    is_sensor, has_past, slack = ~np.isnan(readings).all(0), ~np.isnan(history).all(0), 0.0
    if len(sensors := np.flatnonzero(is_sensor & has_past)):
        sensors = sensors[:: -(-len(sensors) // _COMPARED_SENSORS)]
        readings, history = readings[:, sensors], history[:, sensors]
    else:
        # No sensor has a past, so the networks' means are compared. They differ by the nodes that were picked, too.
        slack = 4 * float(np.var(np.nanmean(history[:, has_past], 0))) * (1 / is_sensor.sum() + 1 / has_past.sum())
        readings, history = (np.ma.masked_invalid(each).mean(1).filled(np.nan)[:, None] for each in (readings, history))
    found = np.full((len(readings), 2), novelty(readings, history, slack))
    for times in parts if len(parts := windows(len(readings))) > 1 else ():
        found[times, 1] = novelty(readings[times], history, slack)
    return found


def _floor(values: np.ndarray) -> float:
    """The least value, if the values crowd against it as counts and concentrations do. It moves with any offset."""
    least = np.sort(np.fmin.reduce(values))
    least, known = least[~np.isnan(least)], values[~np.isnan(values)]
    crowd = least[min(max(2, len(least) // 4), len(least) - 1)]
    below, above = np.mean(known) - least[0], np.max(known) - np.mean(known)
    skewed = len(known) >= _FEWEST_FOR_SKEW and 1.6 * below < above and below < 2.5 * np.std(known)
    return float(least[0]) if crowd == least[0] or (skewed and crowd - least[0] <= 0.2 * np.std(known)) else -np.inf
