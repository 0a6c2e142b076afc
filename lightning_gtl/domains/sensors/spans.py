"""One channel of a span of snapshots, from the readings to the estimates: the path of deployment and calibration."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.residual_law import novelty
from lightning_gtl.certificate.windows import Stretch, windows
from lightning_gtl.data.transfer import to_device
from lightning_gtl.domains.sensors.features import SpanFeatures, span_features
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.network import SensorNetwork
from lightning_gtl.domains.sensors.priors import Priors
from lightning_gtl.domains.sensors.screen import screen, screen_record

FEWEST_SENSORS = 3
# Of each tile of a large graph, if none has gaps.
_SENSORS_EACH = 28
_COMPARED_SENSORS, _FEWEST_FOR_SKEW = 512, 15


@dataclass
class Span:
    scene: SpanFeatures
    kept: np.ndarray  # [T, N]: the readings that were not set aside
    disputed: np.ndarray  # [T, N]: as in ``Screened``
    findings: list[Finding]
    novelty: np.ndarray  # [T, 2]: as in a Stretch
    overrun: bool  # as in a Stretch
    limits: tuple[float, float]  # a floor and a ceiling of the values, or infinite


@dataclass
class Filled:
    """[T, N] in the readings' units. A reading that was kept stands as it is, with no width."""

    values: np.ndarray
    below: np.ndarray  # the distances to the interval's ends, before calibration
    above: np.ndarray
    stretch: Stretch
    codes: Tensor


def priors_for(geometry: Geometry, readings: np.ndarray) -> Priors:
    read = ~np.isnan(readings)
    is_sensor = read.any(0)
    return Priors(geometry.around(is_sensor, round(_SENSORS_EACH / max(read[:, is_sensor].mean(), 0.3))))


def read_span(geometry: Geometry, readings: np.ndarray, history: np.ndarray | None) -> tuple[Span, Tensor]:
    """All that needs no weights, with the scene's bases. The history has been through ``screened_history``."""
    priors = priors_for(geometry, readings)
    kept, disputed, findings = screen(priors.neighbours(), readings, history)
    if overrun := bool((~np.isnan(kept)).any(0).sum() < FEWEST_SENSORS):
        remedy = "its readings were kept, since too few would be left: check the sensors"
        kept, findings = readings, [each._replace(remedy=remedy) for each in findings]
    scene, unlike = span_features(geometry, priors, kept, [history])[0], np.full((len(kept), 2), np.nan)
    if history is not None:
        unlike = _novelties(*((each - scene.offset) / scene.unit for each in (kept, history)))
    known = kept if history is None else np.concatenate([history, kept])
    return Span(scene, kept, disputed, findings, unlike, overrun, (_floor(known), -_floor(-known))), priors.bases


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


def fill(
    network: SensorNetwork,
    span: Span,
    operators: Operators | None = None,
    bases: Tensor | None = None,
    stuck_at: np.ndarray | None = None,
) -> Filled:
    """The network may be on any device. ``stuck_at`` [N] are levels left out of the history, which may be true."""
    scene, device = span.scene, next(network.parameters()).device
    operators = operators or Operators.of([scene.flow], [] if scene.node_statistics is None else [scene.flow])
    moved, operators, bases = to_device((scene, operators, bases), device)
    with torch.no_grad():
        found = to_device(network([moved], operators, bases)[0], "cpu")
    read = ~np.isnan(span.kept)
    sensors, values = read.any(0), (scene.offset + scene.unit * found.mean.double().numpy()).clip(*span.limits)
    std, below, above = (scene.unit * each.double().numpy() * ~read for each in (found.std, found.below, found.above))
    residuals, deviations = (
        scene.residuals.numpy()[:, sensors],
        scene.unit * scene.deviation.double().numpy()[:, sensors],
    )
    values = np.where(read, span.kept, values)
    variance = np.where(read, np.nan, std**2)
    at_stake = _at_stake(span, values)
    if stuck_at is not None:
        at_stake += np.nansum(((stuck_at - values) ** 2)[:, ~sensors], axis=1)
    stretch = Stretch(variance, residuals, deviations, span.novelty, span.overrun, at_stake)
    return Filled(values, below, above, stretch, found.student_codes.float())


def _at_stake(span: Span, values: np.ndarray) -> np.ndarray:
    """[T]: the squared error that the unread values gain if the screen decided every dispute wrongly.

    A reading speaks for its share of the unread nodes, and one that was set aside for its own node too.
    """
    aside = np.isnan(span.kept)
    heard = (~aside | ~np.isnan(span.disputed)).sum(1, keepdims=True).clip(1)
    return np.nansum((span.disputed - values) ** 2 * (aside + (aside.shape[1] - heard) / heard), axis=1)


def blended(taught: Filled, alone: Filled) -> Filled:
    """The estimates with and without a history, by their inverse variances, if the second expect the smaller error.

    The intervals' widths and the bound stay those of the first, which are the wider.
    """
    with_past, without = taught.stretch.predicted**2, alone.stretch.predicted**2
    if without >= with_past:
        return taught
    step = with_past / (with_past + without) * (alone.values - taught.values)
    # Only the history knows a zone that has no sensor. A reading has no width, so it stays.
    return replace(taught, values=taught.values + step.clip(-taught.below, taught.above))


def interval(filled: Filled, span: Span, scale: float) -> tuple[np.ndarray, np.ndarray]:
    return (filled.values - scale * filled.below).clip(*span.limits), (filled.values + scale * filled.above).clip(
        *span.limits
    )
