"""Sensor networks: one channel, whose snapshots follow each other in time. ``__init__.py`` describes the model."""

from collections.abc import Sequence
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.graph import Structure
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.domains.sensors.features import ESTIMATES, SpanFeatures
from lightning_gtl.domains.sensors.geometry import BASES, Geometry
from lightning_gtl.domains.sensors.priors import mixed
from lightning_gtl.domains.sensors.risk import SensorRisk
from lightning_gtl.domains.sensors.screened import ScreenedSensors, SensorPosterior, screened_spans, stacked, unstacked
from lightning_gtl.domains.sensors.serving import SensorServing
from lightning_gtl.domains.sensors.spans import read_span, screened_history
from lightning_gtl.errors import InputError
from lightning_gtl.inference.kriging import Kriging
from lightning_gtl.inference.variance_components import LEAST_NOISE
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import Domain

# The decoder's outputs, and their widths. The noise is one for each node, and the last three for each graph.
OUTPUTS: dict[str, int] = {
    "shift": 1,
    "stretch": 1,
    "correction": 1,
    "spread": 1,
    "below": 1,
    "above": 1,
    "logits": 1 + len(ESTIMATES),
    "noise": 1,
    "bases": BASES,
    "empirical": 1,
    "level": 1,
}
_NORMAL_95 = 1.96
_SPATIAL_BASELINES = ("mean", "harmonic", "kriging")
_HISTORY_BASELINES = ("anomaly kriging", "shrunk covariance", "ridged covariance")


class SensorDomain(Domain[list[Geometry]]):
    name: ClassVar[str] = "sensor network"
    noun, units = "task", "the readings' standard deviations"
    outputs: int = sum(OUTPUTS.values())
    tolerance = 0.5
    reads_history = screens_on_host = True
    _stores_scaling = False  # each span has its own
    _risk_model = SensorRisk()
    _serving = SensorServing()

    @classmethod
    def _build(cls, architecture: Architecture, channels: Channels) -> Domain:
        if architecture.network_class.only_domain != cls.name:
            raise InputError("this module is made for other data: train on series with gtl.SeriesModule")
        return cls(architecture, channels)

    @classmethod
    def describe(cls, structure: Structure, architecture: Architecture) -> np.ndarray:
        return np.zeros((structure.nodes, 0))

    def gather(self, structures: Sequence[Structure], nodes: int) -> list[Geometry]:
        return [Geometry(each.operator, each.positions) for each in structures]

    def screen(self, observation: Observation[list[Geometry]]) -> Screened:
        spans = []
        for row, geometry in enumerate(observation.physics):
            readings, history = (
                cast(Tensor, each)[row, :, : geometry.nodes, 0].double().numpy()
                for each in (observation.readings, observation.history)
            )
            past = None if np.isnan(history).all() else screened_history(history)[0]
            spans.append(read_span(geometry, readings, past)[0].compact())
        return screened_spans(spans)

    def condition(self, decoded: Tensor, screened: Screened) -> SensorPosterior:
        sensors, rows = cast(ScreenedSensors, screened), []
        with torch.autocast(decoded.device.type, enabled=False):
            for features, outputs in zip(sensors.features, unstacked(decoded, sensors.sizes), strict=True):
                mean, *widths = (features.unit * each.double() for each in _posterior(features, sensors.bases, outputs))
                rows.append(torch.stack([features.offset + mean, *widths], dim=2))
        mean, std, below, above = stacked(rows, fill=1.0).split(1, dim=3)
        return SensorPosterior(mean, std, screened.residuals, below=below, above=above)

    def baselines(self, observation: Observation) -> dict[str, Tensor]:
        """Without a history, those that need one are kriging."""
        screened = cast(ScreenedSensors, getattr(observation, "screened", None) or self.screen(observation))
        names = (*_SPATIAL_BASELINES, *_HISTORY_BASELINES)
        return {name: stacked([_baseline(each, name) for each in screened.features]) for name in names}


CHANNELS = Channels(SensorDomain.name, state=1, signal=1, descriptors=0, target=1, accuracy=(), described=False)


def _baseline(features: SpanFeatures, name: str) -> Tensor:
    name = "kriging" if features.node_statistics is None and name in _HISTORY_BASELINES else name
    estimate = features.reference + features.deviation * features.estimates[..., ESTIMATES.index(name)]
    return (features.offset + features.unit * estimate.double())[..., None]


def _bounded(logarithm: Tensor, most: float = 4.0) -> Tensor:
    return (most * (logarithm / most).tanh()).exp()


def _posterior(features: SpanFeatures, bases: Tensor | None, decoded: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The decoded prior is a mixture: of one Gaussian that is conditioned here, and of the fixed estimates.

    Returns the mean, the standard deviation and the interval's two reaches, each [T, N] and standardised.
    """
    out = {name: part.squeeze(2) for name, part in zip(OUTPUTS, decoded.split([*OUTPUTS.values()], dim=2), strict=True)}
    prior, deviation = features.prior, features.deviation
    weights = prior.weights[:-1] * _bounded(out["bases"][0, 0])
    covariance = mixed(features.around.bases() if bases is None else bases, weights)
    variance = weights.sum()
    if prior.empirical is not None and prior.empirical_variance is not None:
        share = _bounded(out["empirical"][0, 0])
        covariance = covariance + share * prior.empirical
        variance = variance + share * prior.empirical_variance
    noise = prior.weights[-1] * _bounded(out["noise"][0]) + 0.1 * LEAST_NOISE * variance
    centre = prior.centre.lerp(prior.level, (out["level"][0, 0] - 1).sigmoid()) + deviation * out["shift"]
    scale = prior.scale * _bounded(out["stretch"], 2.0)
    kriging = Kriging(covariance, noise, features.around.tiles, features.gaps)
    anomalies = (features.values.nan_to_num() - centre) / scale
    kriged, kriged_variance = kriging.mean_and_variance(anomalies, variance.expand_as(noise))
    conditioned = centre + scale * kriged
    conditioned_std = scale * kriged_variance.sqrt()

    logits = out["logits"] + torch.nn.functional.pad(features.logits, (1, 0))
    departure = (conditioned - features.reference) / deviation
    departures = torch.cat([departure[..., None], features.estimates.float()], dim=2)
    mean = features.reference + deviation * ((logits.softmax(2) * departures).sum(2) + out["correction"])
    std = deviation * (conditioned_std.detach() / deviation) ** 0.3 * _bounded(out["spread"])
    reach = _NORMAL_95 * std.detach()
    return mean, std, reach * _bounded(out["below"]), reach * _bounded(out["above"])
