"""Gaussian conditioning of many snapshots on one set of sensors, each snapshot with gaps of its own.

The sensors' covariance K is inverted once, to P. A snapshot that has the sensors k and lacks the sensors m then has the
precision ``inv(K[k, k])``, which is also ``P - P[:, m] inv(P[m, m]) P[m, :]``. Each takes the cheaper of the two, so
one that is nearly whole or nearly empty costs little.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lightning_gtl.inference.gap_groups import Group, groups_of
from lightning_gtl.inference.tiles import Tiles


@dataclass
class Gaps:
    """It is made on the host, so that a device need not be asked for any size."""

    read: Tensor  # [B, T, r]
    present: Tensor  # [B, r]: False for padding, and for a sensor that is never read
    groups: list[Group]  # of the snapshots that lack a sensor that is present

    @classmethod
    def of(cls, read: Tensor, present: Tensor | None = None) -> Self:
        present = read.any(1) if present is None else present
        return cls(read, present, groups_of(read, present))

    def filled(self, snapshots: int) -> "Gaps":
        """The same sensors, with no gap."""
        return Gaps(self.present[:, None].expand(-1, snapshots, -1), self.present, [])


def _identity(matrix: Tensor) -> Tensor:
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def _pairs(real: Tensor) -> Tensor:
    return real[..., None] & real[..., None, :]


def _whitened(matrix: Tensor, columns: Tensor) -> Tensor:
    """``inv(L) @ columns``, for the Cholesky factor L. No row of it depends on the later rows of either."""
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(matrix).L, columns, upper=False)


def _covariance_and_precision(covariance: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """K and P, in which a sensor that is not present is independent of the others."""
    covariance = covariance.double()
    covariance = covariance.where(_pairs(present), _identity(covariance))
    root = _whitened(covariance, _identity(covariance))
    return covariance, root.mT @ root


class Precision:
    """Of each snapshot's readings, from the ``covariance`` [B, r, r] of all sensors, noise included. For the host."""

    def __init__(self, covariance: Tensor, gaps: Gaps) -> None:
        self.gaps = gaps
        covariance, whole = _covariance_and_precision(covariance, gaps.present)
        self.whole = whole.where(_pairs(gaps.present), 0)
        self._inverses = []
        for group in gaps.groups:
            block, real = group.columns_of(group.rows_of(covariance if group.on_read else whole)), _pairs(group.real)
            lower = torch.linalg.cholesky_ex(block.where(real, _identity(block))).L
            self._inverses.append(torch.cholesky_inverse(lower).mT * real)

    def times(self, values: Tensor) -> Tensor:
        """Each snapshot's precision times its ``values`` [B, T, r], whatever stands in their gaps."""
        values = values.where(self.gaps.read, 0).double().contiguous()
        weights = values @ self.whole
        if not self.gaps.groups:
            return weights
        direct = torch.zeros_like(values)
        for group, inverse in zip(self.gaps.groups, self._inverses, strict=True):
            at = group.rows[:, None], group.places
            if group.on_read:
                direct.flatten(0, 1)[at] = (values.flatten(0, 1)[at][:, None] @ inverse)[:, 0]
                values.flatten(0, 1)[group.rows] = 0
            else:
                # Each gap's conditional mean, with which the whole precision gives the gap no weight.
                values.flatten(0, 1)[at] -= (weights.flatten(0, 1)[at][:, None] @ inverse)[:, 0]
        return direct + values @ self.whole

    def mean(self) -> Tensor:
        """[B, r, r], over the snapshots."""
        if not self.gaps.groups:
            return self.whole
        tiles, snapshots, size = self.gaps.read.shape
        on_read, on_lacking = self.whole.new_zeros(2, tiles, size, size)
        from_whole = self.whole.new_full((tiles,), snapshots)
        for group, inverse in zip(self.gaps.groups, self._inverses, strict=True):
            rows = (group.tiles[:, None] * size + group.places) * size
            flat = (rows[..., None] + group.places[:, None]).flatten()
            (on_read if group.on_read else on_lacking).view(-1).scatter_add_(0, flat, inverse.flatten())
            from_whole -= group.on_read * group.tiles.bincount(minlength=tiles)
        return (on_read + from_whole[:, None, None] * self.whole - self.whole @ on_lacking @ self.whole) / snapshots


class _Solved(NamedTuple):
    """By snapshot, for its precision Q."""

    weights: Tensor  # [..., r]: Q times the readings
    diagonal: Tensor  # [..., r]: of Q
    explained: Tensor  # [..., n]: the part of each target's variance that the readings explain; [..., 0] if not asked


class Kriging:
    """Predicts every node from the readings at other nodes: a node that was read is left out of its own prediction.

    The snapshots with gaps are solved anew in each call, a group at a time, so that their memory is bounded.

    Args:
        covariance: [B, r, r + n], between each tile's sensors and its ``columns``, without the noise.
        noise: [N], its variance.
    """

    def __init__(self, covariance: Tensor, noise: Tensor, tiles: Tiles, gaps: Gaps) -> None:
        size = tiles.sensors.shape[1]
        among = covariance[..., :size] + torch.diag_embed(tiles.at(noise[None], tiles.sensors)[:, 0])
        self._among, self._precision = _covariance_and_precision(among, gaps.present)
        self._cross = covariance[..., size:].double() * gaps.present[..., None]
        self._tiles, self._noise, self.gaps = tiles, noise, gaps

    def with_gaps(self, gaps: Gaps) -> Self:
        """For other snapshots of the same ``present`` sensors, with no new inversion."""
        other = copy.copy(self)
        other.gaps = gaps
        return other

    def mean(self, values: Tensor) -> Tensor:
        """[T, N], from ``values`` [T, N] whose prior mean is 0."""
        readings = self._readings(values)
        return self._mean(readings, self._solved(readings, explain=False)).to(values.dtype)

    def variance(self, prior: Tensor) -> Tensor:
        """[T, N]: of a reading about ``mean``, from the nodes' ``prior`` variance [N] without the noise."""
        return self._variance(prior, self._solved(self._cross.new_zeros(self.gaps.read.shape), explain=True))

    def mean_and_variance(self, values: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Both, for the cost of the second."""
        readings = self._readings(values)
        solved = self._solved(readings, explain=True)
        return self._mean(readings, solved).to(values.dtype), self._variance(prior, solved)

    def _readings(self, values: Tensor) -> Tensor:
        return self._tiles.at(values, self._tiles.sensors).where(self.gaps.read, 0).double().contiguous()

    def _mean(self, readings: Tensor, solved: _Solved) -> Tensor:
        return self._by_node(readings - solved.weights / solved.diagonal, solved.weights @ self._cross)

    def _variance(self, prior: Tensor, solved: _Solved) -> Tensor:
        unread = self._tiles.at((prior + self._noise)[None], self._tiles.targets) - solved.explained
        return self._by_node(1 / solved.diagonal, unread).to(prior.dtype).maximum(self._noise)

    def _by_node(self, left_out: Tensor, unread: Tensor) -> Tensor:
        """[T, N]: of the sensors' [B, T, r] where a node was read, and elsewhere of the targets' [B, T, n]."""
        own, read = self._tiles.own[:, None], self.gaps.read
        places = own.clamp(min=0).expand(-1, read.shape[1], -1)
        return self._tiles.by_node(left_out.gather(2, places).where(read.gather(2, places) & (own >= 0), unread))

    @cached_property
    def _gains(self) -> Tensor:
        return self._precision @ self._cross

    def _solved(self, readings: Tensor, explain: bool) -> _Solved:
        """[B, T, ...]: as without gaps, and then with the rows of each group replaced."""
        diagonal = self._precision.diagonal(dim1=1, dim2=2)[:, None].expand_as(readings)
        explained = (self._gains * self._cross).sum(1, keepdim=True) if explain else diagonal[..., :0]
        found = _Solved(readings @ self._precision, diagonal, explained.expand(*readings.shape[:2], -1))
        if groups := self.gaps.groups:
            whole = _Solved(*(each.flatten(0, 1) for each in found))
            by_row = readings.flatten(0, 1)
            parts = [(self._on_read if each.on_read else self._on_lacking)(each, by_row, whole) for each in groups]
            rows = torch.cat([each.rows for each in groups])
            replaced = (each.index_copy(0, rows, torch.cat(own)) for each, *own in zip(whole, *parts, strict=True))
            found = _Solved(*(each.unflatten(0, readings.shape[:2]) for each in replaced))
        return found._replace(diagonal=found.diagonal.where(self.gaps.read, 1))

    def _on_read(self, group: Group, readings: Tensor, whole: _Solved) -> _Solved:
        """Q is ``root.T @ root`` at the group's places, over the real rows of ``root``."""
        block = group.columns_of(group.rows_of(self._among))
        root, real = _whitened(block, _identity(block)), group.real[:, None].double()
        own = readings.index_select(0, group.rows)
        at_places = (group.columns_of(own[:, None]) @ root.mT * real) @ root, real @ root.square()
        weights, diagonal = (torch.zeros_like(own).scatter(1, group.places, each[:, 0]) for each in at_places)
        if not whole.explained.shape[1]:
            return _Solved(weights, diagonal, own[:, :0])
        return _Solved(weights, diagonal, (real @ (root @ group.rows_of(self._cross)).square())[:, 0])

    def _on_lacking(self, group: Group, readings: Tensor, whole: _Solved) -> _Solved:
        """Q is ``P - lost.T @ lost``, over the real rows of ``lost``."""
        weights, diagonal, explained = (each.index_select(0, group.rows) for each in whole)
        rows, real, size = group.rows_of(self._precision), group.real[:, None].double(), readings.shape[1]
        columns = torch.cat([rows, group.rows_of(self._gains)], dim=2) if explained.shape[1] else rows
        whitened = _whitened(group.columns_of(rows), columns)
        lost, squares = whitened[..., :size], (real @ whitened.square())[:, 0]
        shift = (readings.index_select(0, group.rows)[:, None] @ lost.mT * real) @ lost
        return _Solved(weights - shift[:, 0], diagonal - squares[:, :size], explained - squares[:, size:])
