"""Gaussian conditioning of many snapshots on one set of sensors, each snapshot with gaps of its own.

The sensors' covariance is inverted once, to P. A snapshot that lacks the sensors m then has the precision
``P - P[:, m] inv(P[m, m]) P[m, :]``, so it costs only as much as it lacks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lightning_gtl.inference.tiles import Tiles


@dataclass
class Gaps:
    read: Tensor  # [B, T, r]
    present: Tensor  # [B, r]: False for padding, and for a sensor that is never read
    places: Tensor  # [B, T, m]: the sensors that a snapshot lacks, then padding
    lacking: Tensor  # [B, T, m]: False for that padding

    @classmethod
    def of(cls, read: Tensor) -> Self:
        present = read.any(1)
        absent = present[:, None] & ~read
        places = absent.argsort(dim=2, descending=True, stable=True)[..., : int(absent.sum(2).max())]
        return cls(read, present, places, absent.gather(2, places))

    def filled(self, snapshots: int) -> "Gaps":
        """The same sensors, with no gap."""
        read = self.present[:, None].expand(-1, snapshots, -1)
        return Gaps(read, self.present, read[..., :0].long(), read[..., :0])


def _inverse(matrix: Tensor, real: Tensor) -> Tensor:
    """Of the rows and columns that are ``real``, and 0 elsewhere."""
    both = real[..., None] & real[..., None, :]
    identity = torch.eye(real.shape[-1], dtype=matrix.dtype, device=matrix.device)
    lower = torch.linalg.cholesky_ex(matrix.where(both, identity)).L
    root = torch.linalg.solve_triangular(lower, identity, upper=False)
    return (root.mT @ root).where(both, 0)


class Precision:
    """Of each snapshot's readings, from the ``covariance`` [B, r, r] of all sensors, noise included."""

    def __init__(self, covariance: Tensor, gaps: Gaps) -> None:
        self.gaps, self.whole = gaps, _inverse(covariance.double(), gaps.present)
        self._tile = torch.arange(len(covariance), device=covariance.device)[:, None, None]
        self._gappy = gaps.places.shape[2] > 0
        if self._gappy:
            rows, columns = gaps.places[..., None], gaps.places[..., None, :]
            self._lacked = _inverse(self.whole[self._tile[..., None], rows, columns], gaps.lacking)

    def times(self, values: Tensor) -> Tensor:
        """Each snapshot's precision times its ``values`` [B, T, r], whatever stands in their gaps."""
        weights = values.where(self.gaps.read, 0).double() @ self.whole
        if self._gappy:
            fill = (self._lacked @ weights.gather(2, self.gaps.places)[..., None])[..., 0]
            weights = weights - torch.zeros_like(weights).scatter(2, self.gaps.places, fill) @ self.whole
        return weights

    def lost(self, rows: Tensor) -> Tensor:
        """[B, T or 1, k]: the diagonal of ``rows[m].T inv(P[m, m]) rows[m]``, for ``rows`` [B, r, k]."""
        if not self._gappy:
            return torch.zeros_like(rows[:, :1])
        lacked = rows[self._tile, self.gaps.places]
        return ((self._lacked @ lacked) * lacked).sum(2)

    def mean(self) -> Tensor:
        """[B, r, r], over the snapshots."""
        if not self._gappy:
            return self.whole
        places, total = self.gaps.places, torch.zeros_like(self.whole).flatten(1)
        flat = (places[..., None] * self.whole.shape[1] + places[..., None, :]).flatten(1)
        total = total.scatter_add(1, flat, self._lacked.flatten(1)).view_as(self.whole)
        return self.whole - self.whole @ total @ self.whole / places.shape[1]


class Kriging:
    """Predicts every node from the readings at other nodes: a node that was read is left out of its own prediction.

    Args:
        covariance: [B, r, r + n], between each tile's sensors and its ``columns``, without the noise.
        noise: [N], its variance.
    """

    def __init__(self, covariance: Tensor, noise: Tensor, tiles: Tiles, gaps: Gaps) -> None:
        size = tiles.sensors.shape[1]
        among = covariance[..., :size] + torch.diag_embed(tiles.at(noise[None], tiles.sensors)[:, 0])
        self._precision, self._cross = Precision(among, gaps), covariance[..., size:].double()
        self._tiles, self._noise = tiles, noise
        self._own = tiles.own.clamp(min=0)[:, None].expand(-1, gaps.read.shape[1], -1)
        self._is_read = gaps.read.gather(2, self._own) & (tiles.own >= 0)[:, None]

    def mean(self, values: Tensor) -> Tensor:
        """[T, N], from ``values`` [T, N] whose prior mean is 0."""
        readings = self._tiles.at(values, self._tiles.sensors)
        weights = self._precision.times(readings)
        left_out = readings.where(self._precision.gaps.read, 0) - weights / self._diagonal
        found = left_out.gather(2, self._own).where(self._is_read, weights @ self._cross)
        return self._tiles.by_node(found.to(values.dtype))

    def variance(self, prior: Tensor) -> Tensor:
        """[T, N]: of a reading about ``mean``, from the nodes' ``prior`` variance [N] without the noise."""
        gains = self._precision.whole @ self._cross
        explained = (gains * self._cross).sum(1, keepdim=True) - self._precision.lost(gains)
        unread = self._tiles.at((prior + self._noise)[None], self._tiles.targets) - explained
        found = (1 / self._diagonal).gather(2, self._own).where(self._is_read, unread)
        return self._tiles.by_node(found.to(prior.dtype)).maximum(self._noise)

    @cached_property
    def _diagonal(self) -> Tensor:
        whole = self._precision.whole
        return (whole.diagonal(dim1=1, dim2=2)[:, None] - self._precision.lost(whole)).where(
            self._precision.gaps.read, 1
        )
