"""Fields whose graphs lie at different levels or scales: each snapshot is taken relative to its own readings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.domains.field.kriged import KrigedField
from lightning_gtl.inference.low_rank import evenly
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.architecture import Architecture, Channels, Relative

_COMPARED_GRAPHS, _COMPARED_SNAPSHOTS = 64, 8
# Graphs differ if their levels vary by more than a graph's own spread, or the spreads' logarithms by this much.
_LEVELS_APART, _SCALES_APART = 1.5, 0.9
# Of the level. Single precision resolves no finer spread.
_LEAST_SPREAD = 1e-6


def is_reconstruction(graph: Graph) -> bool:
    some = graph.usable[:_COMPARED_SNAPSHOTS]
    signal, target = graph.signal[some], graph.target[some]
    return (
        not graph.labelled and signal.shape == target.shape and not (np.abs(signal - target) > 1e-6 * abs(target)).any()
    )


def relative_to(graphs: Sequence[Graph]) -> Relative | None:
    """What these training graphs call for, if anything."""
    some = [graphs[index].loaded() for index in evenly(len(graphs), _COMPARED_GRAPHS)]
    if not all(map(is_reconstruction, some)):
        return None
    fields = [np.ma.masked_invalid(each.target[each.usable[:_COMPARED_SNAPSHOTS]].astype(float)) for each in some]
    levels = np.ma.stack([each.mean(axis=(0, 1)) for each in fields])
    spreads = np.ma.log(np.ma.stack([each.std(axis=(0, 1)) for each in fields]))
    if (spreads.std(axis=0) > _SCALES_APART).filled(False).any():
        return "scale"
    return (
        "level" if (levels.std(axis=0) > _LEVELS_APART * np.ma.exp(spreads.mean(axis=0))).filled(False).any() else None
    )


class RelativeField(KrigedField):
    """The network sees the readings less their mean, and for "scale" over their deviation. Its output goes back."""

    usual_spread: Tensor  # [X], for a snapshot whose readings have none

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        self.register_buffer("usual_spread", torch.ones(channels.signal))

    def condition(self, decoded: Tensor, screened: Screened) -> Posterior:
        found, (level, scale) = super().condition(decoded, screened), self._units(screened)
        std = None if found.std is None else found.std * scale
        return replace(found, mean=level + scale * found.mean, std=std, scale=scale * self.signal_scaling.std)

    @property
    def _decoded_units(self) -> Standardizer:
        return self.signal_scaling

    def _in_signals_units(self, values: Tensor, observation: Observation) -> Tensor:
        level, scale = self._units(observation)
        return level + scale * super()._in_signals_units(values, observation)

    def _fit_constants(self, batches: Sequence[Batch]) -> None:
        spreads = torch.cat([_spread(each.readings).flatten(0, 2) for each in batches])
        self.usual_spread.copy_(spreads.nanmedian(0).values.nan_to_num(1.0))
        super()._fit_constants(batches)

    def _signal(self, observation: Observation) -> Tensor:
        level, scale = self._units(observation)
        return (observation.readings - level) / scale

    def _for_teacher(self, batch: Batch) -> Batch:
        if self.channels.state != self.channels.signal:
            return batch
        snapshots = batch.slot // batch.node_mask.shape[1]
        level, scale = (each.flatten(0, 2)[snapshots] for each in self._units(batch))
        return replace(batch, state=torch.complex((batch.state.real - level) / scale, batch.state.imag / scale))

    def _units(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Each [G, S, 1, X]."""
        level = observation.readings.nanmean(2, keepdim=True)
        level = level.where(~level.isnan(), self.target_scaling.mean.to(level.device))
        if self.architecture.relative != "scale":
            return level, torch.ones_like(level)
        spread = _spread(observation.readings)
        return level, spread.where(~spread.isnan(), self.usual_spread.to(level.device))


def _spread(readings: Tensor) -> Tensor:
    """NaN where a snapshot's readings are too few, or all alike."""
    level = readings.nanmean(2, keepdim=True)
    spread = (readings - level).square().nanmean(2, keepdim=True).sqrt()
    return spread.where(spread > _LEAST_SPREAD * level.abs(), torch.nan)
