"""Fixed Gaussian priors over one graph and its sensors, and their fit to readings."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.geometry import Neighbourhoods
from lightning_gtl.inference.kriging import Gaps, Kriging
from lightning_gtl.inference.variance_components import MOST_TILES, fit_components, spread

# Of each tile of a large graph, if none has gaps.
SENSORS_EACH = 28
_MANY_SENSORS, _READINGS_WITH_GAPS = 150, 4800
# The last two of a prior's weights: of the constant basis, and of white noise.
CONSTANT, NOISE = -2, -1
# The weights' shares before any reading.
_ON_GRAPH = torch.tensor([0.15, 0.25, 0.1, 0.1, 0, 0, 0, 0, 0.15, 0.25], dtype=torch.float32)
_ON_BOTH = torch.tensor([0.05, 0.08, 0.03, 0.04, 0.08, 0.2, 0.07, 0.1, 0.15, 0.2], dtype=torch.float32)
_ON_SMOOTH_PLANE = torch.tensor([*[2e-4] * 6, 0.02, 0.78, 0.195, 0.004], dtype=torch.float32)


class Priors:
    """Weights are those of the neighbourhoods' bases, then of white noise."""

    def __init__(self, around: Neighbourhoods) -> None:
        self.around, self.tiles, self.bases = around, around.tiles, around.bases()
        self.nodes = len(self.tiles.home)
        self.has_positions = around.distances.shape[1] > 2
        self.shares = _ON_BOTH if self.has_positions else _ON_GRAPH
        if around.gaussian_length is not None:
            self.shares = _ON_SMOOTH_PLANE
        self.nearest, self.closeness = around.nearest(self.bases)

    def among(self, is_sensor: np.ndarray) -> Self:
        """With each node's nearest sensors taken from these [N] alone."""
        sensors = self.tiles.sensors
        remaining = sensors.where(self.tiles.at(torch.from_numpy(is_sensor)[None], sensors)[:, 0], self.nodes)
        if remaining.equal(sensors):
            return self
        other = copy.copy(self)
        around = replace(self.around, tiles=replace(self.tiles, sensors=remaining))
        other.nearest, other.closeness = around.nearest(self.bases)
        return other

    def gaps(self, values: Tensor) -> Gaps:
        return Gaps.of(self.tiles.at(~values.isnan(), self.tiles.sensors))

    def fit(self, values: Tensor, effective_snapshots: float, shares: Tensor | None = None) -> Tensor:
        chosen = self._fitted_tiles()
        sensors, size = self.tiles.sensors[chosen], self.tiles.sensors.shape[1]
        at_sensors = self.tiles.at(values, sensors).where((sensors < self.nodes)[:, None], torch.nan)
        read = ~at_sensors.isnan()
        if size > _MANY_SENSORS and (read.any(1) & ~read.all(1)).any():
            # Each snapshot with gaps costs the cube of the sensors, and with many of them a few say enough.
            times = read.any(2).any(0).nonzero()[:, 0]
            at_sensors = at_sensors[:, times[spread(len(times), _READINGS_WITH_GAPS // size)]]
        shares = self.shares if shares is None else shares
        return fit_components(self.bases[chosen, ..., :size], at_sensors, shares, effective_snapshots)

    def _fitted_tiles(self) -> Tensor | slice:
        """Tiles that were widened for gaps overlap more, so fewer of them hold as many different sensors."""
        count, size = self.tiles.sensors.shape
        if count == 1 or size <= SENSORS_EACH:
            return slice(None)
        return spread(count, math.ceil(min(count, MOST_TILES) * SENSORS_EACH / size))

    def covariance(self, weights: Tensor) -> Tensor:
        return mixed(self.bases, weights[:NOISE])

    def kriging(self, weights: Tensor, gaps: Gaps) -> Kriging:
        return Kriging(self.covariance(weights), weights[NOISE].expand(self.nodes), self.tiles, gaps)

    def neighbours(self) -> sp.csr_array:
        """[N, N]: between each node and its nearest other sensors, both ways: 2 for the two nearest, or else 1."""
        nearest = self.nearest.numpy()
        real = nearest < self.nodes
        ranks, nodes = np.nonzero(real)
        links = sp.csr_array((1.0 + (ranks < 2), (nodes, nearest[real])), (self.nodes, self.nodes))
        return links.maximum(links.T)

    def nearby(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """[T, N] at each node's nearest other sensors, as [T, NEAREST, N], with weights that are 0 at gaps."""
        padded = torch.nn.functional.pad(values, (0, 1), value=torch.nan)
        found = padded.index_select(1, self.nearest.flatten()).view(len(values), *self.nearest.shape)
        return found.nan_to_num(), self.closeness * ~found.isnan()

    def nearby_mean(self, values: Tensor) -> Tensor:
        """Where no neighbour is read, the snapshot's mean."""
        found, weights = self.nearby(values)
        return ((found * weights).sum(1) + 1e-3 * timelines.mean(values, 1)[:, None]) / (weights.sum(1) + 1e-3)


def mixed(bases: Tensor, weights: Tensor) -> Tensor:
    return (weights.expand(len(bases), 1, -1) @ bases.flatten(2)).view_as(bases[:, 0])


def with_unknown_mean(weights: Tensor) -> Tensor:
    """A wide constant makes it ordinary kriging, so centring on all readings leaks none into its own prediction."""
    widened = weights.clone()
    widened[CONSTANT] += 5 * weights.sum()
    return widened
