"""One channel of a span of snapshots, from the readings to the estimates: the path of deployment and calibration."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.residual_law import novelty
from lightning_gtl.certificate.windows import Stretch
from lightning_gtl.data.transfer import to_device
from lightning_gtl.fields.sensors.geometry import Geometry, Operators
from lightning_gtl.fields.sensors.network import SensorNetwork
from lightning_gtl.fields.sensors.priors import Priors
from lightning_gtl.fields.sensors.scene import Scene, scenes
from lightning_gtl.fields.sensors.screen import screen

FEWEST_SENSORS = 3
# Of each tile of a large graph, if none has gaps.
_SENSORS_EACH = 28
_COMPARED_SENSORS = 512


@dataclass
class Span:
    scene: Scene
    kept: np.ndarray  # [T, N]: the readings that were not set aside
    findings: list[Finding]
    novelty: float  # NaN without a history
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
    """All that needs no weights, with the scene's bases."""
    priors = priors_for(geometry, readings)
    kept, findings = screen(priors, readings, history)
    if (~np.isnan(kept)).any(0).sum() < FEWEST_SENSORS:
        kept, findings = readings, []
    scene, unlike = scenes(geometry, priors, kept, [history])[0], np.nan
    if history is not None:
        sensors = np.flatnonzero(~np.isnan(kept).all(0))
        sensors = sensors[:: -(-len(sensors) // _COMPARED_SENSORS)]
        unlike = novelty(*((each[:, sensors] - scene.offset) / scene.unit for each in (kept, history)))
    known = kept if history is None else np.concatenate([history, kept])
    return Span(scene, kept, findings, unlike, (_floor(known), -_floor(-known))), priors.bases


def _floor(values: np.ndarray) -> float:
    """The least value, if the values crowd against it as counts and concentrations do. It moves with any offset."""
    least = np.sort(np.fmin.reduce(values))
    least, known = least[~np.isnan(least)], values[~np.isnan(values)]
    crowd = least[min(max(2, len(least) // 4), len(least) - 1)]
    skewed = np.mean(known) - least[0] < 2.5 * np.std(known) or crowd == least[0]
    return float(least[0]) if skewed and crowd - least[0] <= 0.2 * np.std(known) else -np.inf


def fill(network: SensorNetwork, span: Span, operators: Operators | None = None, bases: Tensor | None = None) -> Filled:
    """The network may be on any device."""
    scene, device = span.scene, next(network.parameters()).device
    operators = operators or Operators.of([scene.flow], [] if scene.traits is None else [scene.flow])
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
    stretch = Stretch(np.where(read, np.nan, std**2), residuals, deviations, np.full(len(read), span.novelty))
    return Filled(np.where(read, span.kept, values), below, above, stretch, found.student_codes.float())


def interval(filled: Filled, span: Span, scale: float) -> tuple[np.ndarray, np.ndarray]:
    return (filled.values - scale * filled.below).clip(*span.limits), (filled.values + scale * filled.above).clip(
        *span.limits
    )
