"""Sensor networks as their network reads them: several spans of equally many snapshots, each on its own graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lightning_gtl.data.observation import Screened, first_true
from lightning_gtl.domains.sensors.features import SpanFeatures
from lightning_gtl.domains.sensors.geometry import Operators
from lightning_gtl.domains.sensors.spans import ScreenedSpan
from lightning_gtl.inference.posterior import Posterior


@dataclass
class ScreenedSensors(Screened[Operators]):
    """Its ``physics`` are the operators, which have no padding."""

    features: list[SpanFeatures]
    spans: Sequence[ScreenedSpan] = ()  # none in training
    bases: Tensor | None = None  # a single span's, if they are at hand
    # Where the truth is known:
    task: str = ""  # the last task's kind, or its place in its series
    has_event: bool = False
    rows_by_task: list[int] = field(default_factory=list)  # one without the history, and then one with it
    reference_errors: list[float] = field(default_factory=list)  # by row: the mean squared error before any learning

    @property
    def sizes(self) -> list[int]:
        return [len(each.site_clues) for each in self.features]


@dataclass(kw_only=True)
class SensorPosterior(Posterior):
    """In double precision, since readings may differ only in their last digits."""

    below: Tensor  # the distances to the ends of the 95% interval, before calibration
    above: Tensor


def stacked(rows: Sequence[Tensor], fill: float = 0.0) -> Tensor:
    """[G, S, N, C] of each graph's [S, its nodes, C]."""
    if len(rows) == 1:
        return rows[0][None]
    nodes = max(each.shape[1] for each in rows)
    return torch.stack([nn.functional.pad(each, (0, 0, 0, nodes - each.shape[1]), value=fill) for each in rows])


def unstacked(values: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    return [row[:, :nodes] for row, nodes in zip(values, sizes, strict=True)]


def screened_sensors(features: Sequence[SpanFeatures], operators: Operators | None = None) -> ScreenedSensors:
    taught = [each.flow for each in features if each.node_statistics is not None]
    operators = operators or Operators.of([each.flow for each in features], taught)
    readings = stacked([(each.offset + each.unit * each.values.double())[..., None] for each in features], torch.nan)
    graphs, snapshots, nodes, _ = readings.shape
    metered, present = first_true(~readings[..., 0].isnan())
    return ScreenedSensors(
        node_mask=torch.arange(nodes) < torch.tensor([len(each.site_clues) for each in features])[:, None],
        operator=operators.along,
        descriptors=torch.zeros(graphs, nodes, 0),
        unit=torch.ones(graphs, nodes, 1),
        physics=operators,
        times=torch.arange(snapshots).repeat(graphs, 1),
        readings=readings,
        metered=metered,
        present=present,
        clues=readings[..., :0],
        residuals=stacked([each.residuals[..., None] for each in features], torch.nan),
        features=list(features),
    )


def screened_spans(
    spans: Sequence[ScreenedSpan], operators: Operators | None = None, bases: Tensor | None = None
) -> ScreenedSensors:
    screened = screened_sensors([each.features for each in spans], operators)
    screened.spans, screened.bases = spans, bases
    return screened
