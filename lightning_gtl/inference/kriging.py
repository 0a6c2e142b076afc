"""Gaussian conditioning of many snapshots on one set of sensors, each snapshot with gaps of its own.

The sensors' covariance K is inverted once, to P. A snapshot that has the sensors k and lacks the sensors m then has the
precision ``inv(K[k, k])``, which is also ``P - P[:, m] inv(P[m, m]) P[m, :]``. Each takes the cheaper of the two, so
one that is nearly whole or nearly empty costs little.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lightning_gtl.inference.gap_groups import Group, groups_of
from lightning_gtl.inference.tiles import Tiles

# Up to this size a triangular matrix is inverted in one call.
_SMALLEST_SPLIT = 64
# Picking the columns that are needed pays from this many columns, if it leaves no more than this share of them.
_FEWEST_TO_PICK, _MOST_PICKED = 128, 0.85


@dataclass
class Gaps:
    """It is made on the host, so that a device need not be asked for any size."""

    read: Tensor  # [B, T, r]
    present: Tensor  # [B, r]: False for padding, and for a sensor that is never read
    groups: list[Group]  # of the snapshots that lack a sensor that is present
    all_present: bool

    @classmethod
    def of(cls, read: Tensor, present: Tensor | None = None) -> Self:
        present = read.any(1) if present is None else present
        return cls(read, present, groups_of(read, present), bool(present.all()))

    @property
    def all_on_read(self) -> bool:
        """Whether every snapshot is solved on the sensors that it has, so that none needs P."""
        return sum(len(each.rows) for each in self.groups if each.on_read) == self.read.shape[:2].numel()

    def filled(self, snapshots: int) -> "Gaps":
        """The same sensors, with no gap."""
        return Gaps(self.present[:, None].expand(-1, snapshots, -1), self.present, [], self.all_present)


def _identity(matrix: Tensor) -> Tensor:
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def _pairs(real: Tensor) -> Tensor:
    return real[..., None] & real[..., None, :]


def _factor(matrix: Tensor) -> Tensor:
    """Cholesky's. No row of it or of its inverse depends on later rows, so padding at the end does no harm."""
    return torch.linalg.cholesky_ex(matrix).L


def _inverted(lower: Tensor) -> Tensor:
    """By halves, since a solve against the identity spends two thirds of its work on zeros."""
    if (size := lower.shape[-1]) <= _SMALLEST_SPLIT:
        return torch.linalg.solve_triangular(lower, _identity(lower), upper=False)
    half, found = size // 2, torch.zeros_like(lower)
    found[..., :half, :half] = first = _inverted(lower[..., :half, :half])
    found[..., half:, half:] = last = _inverted(lower[..., half:, half:])
    found[..., half:, :half] = -(last @ (lower[..., half:, :half] @ first))
    return found


def _squares(whiten: Callable[[Tensor], Tensor], rows: Tensor, real: Tensor, needed: Tensor, most: int) -> Tensor:
    """[G, k]: each column's sum of squares over the ``real`` rows of ``whiten(rows)``, where it is ``needed``.

    No snapshot needs more than ``most`` of the k columns.
    """
    if rows.shape[2] < _FEWEST_TO_PICK or most > _MOST_PICKED * rows.shape[2]:
        return (real @ whiten(rows).square())[:, 0]
    columns = needed.argsort(dim=1, descending=True)[:, :most]
    found = (real @ whiten(rows.gather(2, columns[:, None].expand(-1, rows.shape[1], -1))).square())[:, 0]
    return found.new_zeros(needed.shape).scatter(1, columns, found)


def _among_present(covariance: Tensor, gaps: Gaps) -> Tensor:
    """K, in which a sensor that is not present is independent of the others."""
    return covariance if gaps.all_present else covariance.where(_pairs(gaps.present), _identity(covariance))


class Precision:
    """Of each snapshot's readings, from the ``covariance`` [B, r, r] of all sensors, noise included. For the host."""

    def __init__(self, covariance: Tensor, gaps: Gaps) -> None:
        self.gaps = gaps
        covariance = _among_present(covariance.double(), gaps)
        whole = torch.zeros_like(covariance) if gaps.all_on_read else torch.cholesky_inverse(_factor(covariance)).mT
        self.whole = whole.where(_pairs(gaps.present), 0)
        self._inverses = []
        for group in gaps.groups:
            block, real = group.columns_of(group.rows_of(covariance if group.on_read else whole)), _pairs(group.real)
            lower = _factor(block.where(real, _identity(block)))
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


class _Whole:
    """What holds for a snapshot with no gap. Each part is made when it is first needed."""

    def __init__(self, among: Tensor, cross: Tensor, gaps: Gaps) -> None:
        self.among = _among_present(among, gaps)
        self.cross = cross if gaps.all_present else cross * gaps.present[..., None]

    def times(self, readings: Tensor) -> Tensor:
        # Fewer snapshots than sensors do not repay the product that makes P.
        few = readings.shape[1] < readings.shape[2]
        return readings @ self._root.mT @ self._root if few else readings @ self.precision

    @cached_property
    def _root(self) -> Tensor:
        """R, of ``P = R.T @ R``."""
        return _inverted(_factor(self.among))

    @cached_property
    def diagonal(self) -> Tensor:
        return self._root.square().sum(1, keepdim=True)

    @cached_property
    def precision(self) -> Tensor:
        return self._root.mT @ self._root

    @cached_property
    def explained(self) -> Tensor:
        return self._whitened_cross.square().sum(1, keepdim=True)

    @cached_property
    def gains(self) -> Tensor:
        return self._root.mT @ self._whitened_cross

    @cached_property
    def _whitened_cross(self) -> Tensor:
        return self._root @ self.cross


class Kriging:
    """Predicts every node from the readings at other nodes: a node that was read is left out of its own prediction.

    The snapshots with gaps are solved anew in each call, a group at a time, so that their memory is bounded.

    Args:
        covariance: [B, r, r + n], between each tile's sensors and its ``columns``, without the noise.
        noise: [N], its variance.
    """

    def __init__(self, covariance: Tensor, noise: Tensor, tiles: Tiles, gaps: Gaps) -> None:
        size = tiles.sensors.shape[1]
        among = covariance[..., :size].to(torch.float64, copy=True)
        among.diagonal(dim1=1, dim2=2).add_(tiles.at(noise[None], tiles.sensors)[:, 0])
        self._whole = _Whole(among, covariance[..., size:].double(), gaps)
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
        return self._variance(prior, self._solved(self._whole.cross.new_zeros(self.gaps.read.shape), explain=True))

    def mean_and_variance(self, values: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Both, for the cost of the second."""
        readings = self._readings(values)
        solved = self._solved(readings, explain=True)
        return self._mean(readings, solved).to(values.dtype), self._variance(prior, solved)

    def _readings(self, values: Tensor) -> Tensor:
        return self._tiles.at(values, self._tiles.sensors).where(self.gaps.read, 0).double().contiguous()

    def _mean(self, readings: Tensor, solved: _Solved) -> Tensor:
        return self._by_node(readings - solved.weights / solved.diagonal, solved.weights @ self._whole.cross)

    def _variance(self, prior: Tensor, solved: _Solved) -> Tensor:
        unread = self._tiles.at((prior + self._noise)[None], self._tiles.targets) - solved.explained
        return self._by_node(1 / solved.diagonal, unread).to(prior.dtype).maximum(self._noise)

    def _by_node(self, left_out: Tensor, unread: Tensor) -> Tensor:
        """[T, N]: of the sensors' [B, T, r] where a node was read, and elsewhere of the targets' [B, T, n]."""
        return self._tiles.by_node(left_out.gather(2, self._own()).where(self._is_read(), unread))

    def _own(self) -> Tensor:
        """[B, T, n]: each target's place among the sensors, or 0."""
        return self._tiles.own.clamp(min=0)[:, None].expand(-1, self.gaps.read.shape[1], -1)

    def _is_read(self) -> Tensor:
        return self.gaps.read.gather(2, self._own()) & (self._tiles.own >= 0)[:, None]

    def _solved(self, readings: Tensor, explain: bool) -> _Solved:
        """[B, T, ...]: as without gaps, and then with the rows of each group replaced."""
        whole, shape = self._whole, (*readings.shape[:2], self._whole.cross.shape[2] * explain)
        if self.gaps.all_on_read:
            found = _Solved(readings, readings, readings.new_zeros(shape))  # every row is replaced below
        else:
            explained = whole.explained.expand(shape) if explain else readings.new_zeros(shape)
            found = _Solved(whole.times(readings), whole.diagonal.expand_as(readings), explained)
        if groups := self.gaps.groups:
            flat = _Solved(*(each.flatten(0, 1) for each in found))
            by_row, unread = readings.flatten(0, 1), ~self._is_read().flatten(0, 1) if explain else None
            parts = [
                self._on_read(each, by_row, unread) if each.on_read else self._on_lacking(each, flat, unread)
                for each in groups
            ]
            rows = torch.cat([each.rows for each in groups])
            replaced = (each.index_copy(0, rows, torch.cat(own)) for each, *own in zip(flat, *parts, strict=True))
            found = _Solved(*(each.unflatten(0, readings.shape[:2]) for each in replaced))
        return found._replace(diagonal=found.diagonal.where(self.gaps.read, 1))

    def _on_read(self, group: Group, readings: Tensor, unread: Tensor | None) -> _Solved:
        """Q is ``root.T @ root`` at the group's places, over the real rows of ``root``."""
        root, real = (
            _inverted(_factor(group.columns_of(group.rows_of(self._whole.among)))),
            group.real[:, None].double(),
        )
        own = readings.index_select(0, group.rows)
        at_places = (group.columns_of(own[:, None]) @ root.mT * real) @ root, real @ root.square()
        weights, diagonal = (torch.zeros_like(own).scatter(1, group.places, each[:, 0]) for each in at_places)
        explained = own[:, :0] if unread is None else self._at_unread(group, root.matmul, self._whole.cross, unread)
        return _Solved(weights, diagonal, explained)

    def _on_lacking(self, group: Group, whole: _Solved, unread: Tensor | None) -> _Solved:
        """Q is ``P - lost.T @ lost``, over the real rows of ``lost = whiten(P[places])``."""
        weights, diagonal, explained = (each.index_select(0, group.rows) for each in whole)
        rows, real = group.rows_of(self._whole.precision), group.real[:, None].double()
        lower = _factor(group.columns_of(rows))
        whiten = partial(torch.linalg.solve_triangular, lower, upper=False)
        lost = whiten(group.columns_of(weights[:, None]).mT).mT * real
        shift = torch.linalg.solve_triangular(lower, lost, upper=False, left=False) @ rows
        read = self.gaps.read.flatten(0, 1).index_select(0, group.rows)
        diagonal = diagonal - _squares(whiten, rows, real, read, group.most_read)
        if unread is not None:
            explained = explained - self._at_unread(group, whiten, self._whole.gains, unread)
        return _Solved(weights - shift[:, 0], diagonal, explained)

    def _at_unread(self, group: Group, whiten: Callable[[Tensor], Tensor], matrices: Tensor, unread: Tensor) -> Tensor:
        """``_squares`` of ``matrices`` [B, r, n], at the targets that are ``unread`` [B * T, n]."""
        # Only in a single tile is every sensor a target.
        most = max(1, unread.shape[1] - group.fewest_read * (len(matrices) == 1))
        real = group.real[:, None].double()
        return _squares(whiten, group.rows_of(matrices), real, unread.index_select(0, group.rows), most)
