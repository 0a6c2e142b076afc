"""Graphs with no physics but their operator, and the models of them with a pooled latent."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from lightning_gtl.data.graph import Graph, Structure
from lightning_gtl.data.known import KnownGraph
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.snapshot_splits import Layout
from lightning_gtl.data.snapshots import Part
from lightning_gtl.domains.field.diffusion_prior import DiffusionPrior
from lightning_gtl.domains.field.interpolation import harmonic, neighbours_mean
from lightning_gtl.domains.field.spreading import (
    CLUES_PER_CHANNEL,
    Walks,
    found_by_walks,
    gather_walks,
    spread_readings,
)
from lightning_gtl.errors import InputError
from lightning_gtl.inference.low_rank import default_rank
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import LEAST_STD, Domain


def _may_be_relative(architecture: Architecture) -> bool:
    return architecture.conditioned and architecture.by_node


class FieldDomain(Domain[Walks]):
    """The decoder gives the target from the latent alone."""

    name = "graph"
    _suits_noise = True

    @classmethod
    def _build(cls, architecture: Architecture, channels: Channels) -> Domain:
        if architecture.is_relative:
            from lightning_gtl.domains.field.relative import RelativeField  # it subclasses this one

            is_possible = _may_be_relative(architecture) and channels.reconstructs and not channels.known
            return RelativeField(architecture, channels) if is_possible else super()._build(architecture, channels)
        if channels.known and channels.known[0].rank:
            from lightning_gtl.domains.field.known_field import KnownField  # it subclasses this one

            return KnownField(architecture, channels)
        if architecture.conditioned and architecture.by_node:
            from lightning_gtl.domains.field.kriged import KrigedField  # it subclasses this one

            return KrigedField(architecture, channels)
        if architecture.conditioned and not architecture.diffusion_steps:
            return SpreadField(architecture, channels)
        if architecture.conditioned and channels.reconstructs:
            return GaussianField(architecture, channels)
        return super()._build(architecture, channels)

    @classmethod
    def _settled_architecture(cls, architecture: Architecture, graphs: Sequence[Graph]) -> Architecture:
        is_open = architecture.form is None and not architecture.asks_for_pooling
        if is_open and isinstance(graphs[0], Part) and not graphs[0].labelled:
            architecture = replace(architecture, form="modal")
        architecture = super()._settled_architecture(architecture, graphs)
        if not _may_be_relative(architecture) or isinstance(graphs[0], Part):
            return architecture
        from lightning_gtl.domains.field.relative import is_reconstruction, relative_to  # it imports this module

        if architecture.is_relative and not is_reconstruction(graphs[0].loaded()):
            raise InputError("relative is for graphs whose target is the signal")
        return replace(architecture, relative=architecture.relative or relative_to(graphs))

    @classmethod
    def _sized(cls, known: KnownGraph, layout: Layout, architecture: Architecture) -> KnownGraph:
        graph, count = layout.snapshots.graph, len(layout.learnt)
        if graph.labelled or not architecture.conditioned or architecture.diffusion_steps:
            return super()._sized(known, layout, architecture)
        channels = graph.target.shape[2] + graph.signal.shape[2] * (not layout.snapshots.signal_is_target)
        rank = default_rank(count, graph.nodes * channels)
        sensors = 0 if layout.sensors is None else int(layout.sensors.sum())
        return replace(known, snapshots=count, rank=rank, channels=channels, sensors=sensors, window=layout.window)

    def gather(self, structures: Sequence[Structure], nodes: int) -> Walks:
        return gather_walks(structures, nodes)

    def walks(self, observation: Observation) -> Walks:
        return observation.physics

    def baselines(self, observation: Observation[Walks]) -> dict[str, Tensor]:
        found, readings = super().baselines(observation), observation.readings
        if self.channels.reconstructs:
            level = readings.nanmean(2, keepdim=True)
            level = level.where(~level.isnan(), self.target_scaling.mean.cpu())
            centred, walks = readings - level, self.walks(observation)
            fills = {
                "harmonic interpolation": harmonic(centred, walks),
                "a mean of the nearest readings": found_by_walks(spread_readings(centred, walks)),
                "a mean of the neighbours": neighbours_mean(centred, walks),
                "a mean of all readings": 0 * level,
            }
            found |= {name: (level + fill).where(readings.isnan(), readings) for name, fill in fills.items()}
        return found

    def _exported(self, decoded: Tensor, screened: Screened) -> Tensor:
        return self.condition(decoded, screened).mean


class SpreadField(FieldDomain):
    """The decoder also sees the readings spread along the edges. So a node knows how far the meters are, and states its
    own error. Residuals are against the walks, which may return, and in the signal's own standard deviations."""

    decoder_reads_clues = True

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        self.clue_channels = CLUES_PER_CHANNEL * channels.signal
        self.outputs = channels.target * (1 if channels.labelled else 2)

    def screen(self, observation: Observation[Walks]) -> Screened[Walks]:
        values = self.architecture.tamed(self.signal_scaling(observation.readings))
        clues = spread_readings(values, observation.physics)
        return Screened.of(observation, clues=clues, residuals=values.sinh() - found_by_walks(clues).sinh())

    def condition(self, decoded: Tensor, screened: Screened[Walks]) -> Posterior:
        if self.channels.labelled:
            return super().condition(decoded, screened)
        mean, width = self._pooled(decoded, screened).chunk(2, dim=-1)
        mean, std = self.standardised(mean, nn.functional.softplus(width) + LEAST_STD, screened)
        return Posterior(self.target_scaling.inverse(mean), std * self.target_scaling.std, screened.residuals)

    def standardised(self, mean: Tensor, std: Tensor, screened: Screened[Walks]) -> tuple[Tensor, Tensor]:
        return mean, std


class GaussianField(SpreadField):
    """A learned prior is conditioned exactly, and the decoder corrects the result in its standard deviations."""

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        self.prior = DiffusionPrior(architecture.diffusion_steps, channels.signal)
        self.clue_channels += 2 * channels.signal

    def screen(self, observation: Observation[Walks]) -> Screened[Walks]:
        screened = super().screen(observation)
        mean, std, residuals = self.prior(self.target_scaling(observation.readings), observation)
        return replace(screened, clues=torch.cat([screened.clues, mean, std.log()], dim=-1), residuals=residuals)

    def standardised(self, mean: Tensor, std: Tensor, screened: Screened[Walks]) -> tuple[Tensor, Tensor]:
        centre, log_std = screened.clues[..., -self.outputs :].chunk(2, dim=-1)
        return centre + mean * log_std.exp(), std * log_std.exp() / math.log(2)
