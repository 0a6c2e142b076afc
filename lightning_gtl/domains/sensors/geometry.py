"""What the model takes from a graph and its positions: operators to filter with, and distances to krige with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from numpy.polynomial.chebyshev import chebinterpolate
from scipy.spatial import KDTree
from torch import Tensor

from lightning_gtl.domains.sensors.smoothness import gaussian_length
from lightning_gtl.inference.tiles import MOST_NODES, Tiles, tile
from lightning_gtl.kernels import SparseOperator, cheb_conv

RESISTANCE, BIHARMONIC, PLANE = range(3)
# Each fixed correlation's distance, whether it is Matérn 3/2 or exponential, and its range: 0 is the distance to the
# nearest sensor, and 1 that to a typical one. A constant follows them.
_KERNELS = (
    (RESISTANCE, False, 0.2),
    (RESISTANCE, False, 1.5),
    (BIHARMONIC, True, 0.1),
    (BIHARMONIC, True, 0.9),
    (PLANE, False, 0.1),
    (PLANE, False, 1.4),
    (PLANE, True, 0.45),
    (PLANE, True, 1.3),
)
BASES = len(_KERNELS) + 1
LONG_ON_GRAPH, SMOOTH_ON_GRAPH, LONG_ON_PLANE = 1, 3, 5
NEAREST = 5
_PROBES, _TERMS = 16, 16
_AGAINST_THE_FLOW = 0.05
# Past this mean degree, or half the nodes, a graph keeps only each node's strongest edges.
_DENSE, _STRONGEST = 24, 6


def _scaled(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray | None = None) -> sp.csr_array:
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr)) * (1 if columns is None else columns[matrix.indices])
    return sp.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def _sparsified(flow: sp.csr_array) -> sp.csr_array:
    """Among many weak edges, the distances on the graph would all be alike. Ties are all kept."""
    nodes, degrees = flow.shape[0], np.diff(flow.indptr)
    if flow.nnz <= nodes * min(_DENSE, nodes / 2):
        return flow
    rows = np.arange(nodes).repeat(degrees)
    descending = flow.data[np.lexsort((-flow.data, rows))]
    weakest = descending[flow.indptr[:-1] + degrees.clip(max=_STRONGEST) - 1]
    is_kept = (flow.data >= weakest[rows]) | (flow.data >= np.where(degrees, weakest, np.inf)[flow.indices])
    return sp.csr_array((flow.data[is_kept], (rows[is_kept], flow.indices[is_kept])), flow.shape)


def walk(matrix: sp.csr_array) -> sp.csr_array:
    return _scaled(matrix, 1 / np.maximum(matrix.sum(1), 1e-12))


def _normalised(matrix: sp.csr_array) -> sp.csr_array:
    return _scaled(matrix, *2 * [np.maximum(abs(matrix).sum(1), 1e-12) ** -0.5])


@dataclass
class Operators:
    along: SparseOperator
    against: SparseOperator
    magnetic: SparseOperator | None  # Hermitian, with an edge's direction as its phase: the teacher's

    @classmethod
    def of(cls, flows: Sequence[sp.csr_array], taught: Sequence[sp.csr_array]) -> Self:
        """Of several graphs side by side: those that the student reads, and those that the teacher does."""
        flow, back = _side_by_side(flows)
        along = against = SparseOperator.from_scipy(walk(flow + _AGAINST_THE_FLOW * back))
        if (flow != back).nnz:
            against = SparseOperator.from_scipy(walk(back + _AGAINST_THE_FLOW * flow))
        if not taught:
            return cls(along, against, None)
        flow, back = _side_by_side(taught)
        return cls(along, against, SparseOperator.from_scipy(_normalised((1 + 1j) * flow + (1 - 1j) * back)))


def _side_by_side(flows: Sequence[sp.csr_array]) -> tuple[sp.csr_array, sp.csr_array]:
    flow = sp.csr_array(sp.block_diag(flows, format="csr")) if len(flows) > 1 else flows[0]
    return flow, sp.csr_array(flow.T)


@dataclass
class Neighbourhoods:
    """Tiles, with the distances in them."""

    tiles: Tiles
    distances: Tensor  # [B, 2 or with positions 3, r, r + n]
    ranges: Tensor  # [kernels]
    gaussian_length: float | None  # on a very smooth field, a Gaussian kernel on the plane replaces the last one

    def bases(self) -> Tensor:
        """The fixed correlations [B, BASES, r, r + n]. Those on the plane are 0 without positions."""
        found = self.distances.new_empty(len(self.distances), BASES, *self.distances.shape[2:])
        for index, (metric, smooth, _) in enumerate(_KERNELS):
            if metric < self.distances.shape[1]:
                # Past 30 the result would be a denormal number, which is slow.
                scaled = (self.distances[:, metric] / -self.ranges[index]).clamp_(min=-30)
                torch.exp(scaled, out=found[:, index])
                if smooth:
                    found[:, index].addcmul_(found[:, index], scaled, value=-1)
            else:
                found[:, index] = 0
        if self.gaussian_length is not None:
            found[:, -2] = (self.distances[:, PLANE] / self.gaussian_length).square_().clamp_(max=30).neg_().exp_()
        found[:, -1] = 1
        return found

    def nearest(self, bases: Tensor) -> tuple[Tensor, Tensor]:
        """For each node, NEAREST other sensors [NEAREST, N] and how close they are. N pads them."""
        tiles, size, nodes = self.tiles, self.tiles.sensors.shape[1], len(self.tiles.home)
        closeness = bases[:, :-1, :, size:].sum(1) / (4 * self.distances.shape[1] - 4)
        other = (tiles.sensors[..., None] != tiles.targets[:, None]) & (tiles.sensors < nodes)[..., None]
        closeness = torch.nn.functional.pad(closeness.where(other, -1), (0, 0, 0, NEAREST + 1), value=-1)
        close, place = closeness.topk(NEAREST + 1, dim=1)
        sensors = tiles.sensors.gather(1, place.clamp(max=size - 1).flatten(1)).view_as(place).where(close >= 0, nodes)
        # Weights that reach 0 at the next sensor, so that it does not matter how ties are broken.
        return tiles.by_node(sensors[:, :-1]), tiles.by_node((close[:, :-1] - close[:, -1:].clamp(min=0)).clamp(min=0))


class Geometry:
    """Only the sizes of an operator's entries off the diagonal count, so a Laplacian gives what its adjacency does."""

    def __init__(self, operator: sp.csr_array, positions: np.ndarray | None) -> None:
        self.nodes = operator.shape[0]
        flow = abs(sp.csr_array(operator - sp.diags_array(operator.diagonal(), dtype=operator.dtype)))
        flow.eliminate_zeros()
        flow = _sparsified(flow)
        self.positions = None
        if positions is not None and (size := np.ptp(positions, axis=0).max()):
            self.positions = torch.from_numpy((positions - positions.mean(0)) / size)
            flow = flow if flow.nnz else _joined_to_nearest(positions)
        if flow.nnz:
            # Tempered, since nothing says what the weights mean.
            flow.data = np.sqrt(flow.data / np.median(flow.data)).clip(0.1, 10)
        self.flow = flow.astype(np.float32)
        self.links = sp.csr_array(self.flow + self.flow.T) / 2

    def smooth_length(self, readings: np.ndarray) -> float | None:
        return None if self.positions is None else gaussian_length(self.positions.numpy(), readings)

    def around(self, is_sensor: np.ndarray, sensors_each: int, readings: np.ndarray) -> Neighbourhoods:
        length = self.smooth_length(readings)
        tiles = tile(self.links, is_sensor, sensors_each)
        columns, size = tiles.columns.clamp(max=self.nodes - 1), tiles.sensors.shape[1]
        distances = torch.empty(
            len(columns), 2 + (self.positions is not None), size, columns.shape[1], dtype=torch.float32
        )
        for metric, coordinates in enumerate(self._coordinates):
            for part, own in zip(distances.split(256), columns.split(256), strict=True):
                points = coordinates.index_select(0, own.flatten()).view(*own.shape, -1)
                points = (points - points[:, :1]).double()
                gram, squares = points[:, :size] @ points.mT, points.square().sum(2)
                squared = (squares[:, :size, None] + squares[:, None]).sub_(gram, alpha=2).clamp_(min=0)
                part[:, metric] = squared if metric == RESISTANCE else squared.sqrt_()
        return Neighbourhoods(tiles, distances, self._ranges(tiles, distances), length)

    def _ranges(self, tiles: Tiles, distances: Tensor) -> Tensor:
        some, size = slice(None, None, -(-len(distances) // 64)), tiles.sensors.shape[1]
        sensors, targets = tiles.sensors[some, None, :, None], tiles.targets[some, None, None]
        apart = distances[some, ..., size:].where(
            (sensors != targets) & (sensors.maximum(targets) < self.nodes), torch.inf
        )
        near, far = (
            each.transpose(0, 1).flatten(1).nan_to_num(posinf=torch.nan).nanmedian(1).values.nan_to_num(1.0) + 1e-6
            for each in (apart.amin(2), apart)
        )
        far = far.clamp(2 * near, 100 * near)
        known = [(min(metric, len(near) - 1), reach) for metric, _, reach in _KERNELS]
        return torch.stack([near[metric] * (far[metric] / near[metric]) ** reach for metric, reach in known])

    @cached_property
    def _coordinates(self) -> list[Tensor]:
        """Points whose squared distances are the resistance distance, the squared biharmonic one, and the plane's."""
        found = self._exact() if self.nodes <= MOST_NODES else self._sketched()
        return found if self.positions is None else [*found, self.positions]

    def _exact(self) -> list[Tensor]:
        weights, identity = torch.from_numpy(self.links.toarray()).double(), torch.eye(self.nodes, dtype=torch.float64)
        weighted, plain = (
            torch.linalg.cholesky(torch.diag(each.sum(1)) - each + slack * identity)
            for each, slack in ((weights, 1e-3), (weights.sign(), 3e-2))
        )
        return [torch.linalg.solve_triangular(weighted.T, identity, upper=True), torch.cholesky_inverse(plain)]

    def _sketched(self) -> list[Tensor]:
        """Random signs, filtered by powers of the Laplacian: a Johnson-Lindenstrauss sketch."""
        # The second is smoother than the biharmonic distance, whose sketch is too noisy to krige with.
        responses = (lambda x: (1.03 - x) ** -0.5), (lambda x: (1.03 - x) ** -2)
        filters = np.stack([chebinterpolate(each, _TERMS - 1) for each in responses], axis=1)
        weight = torch.cat(
            [
                torch.eye(_PROBES, dtype=torch.float32) * each[:, None, None]
                for each in torch.from_numpy(filters).float().T
            ],
            dim=2,
        )
        signs = torch.randint(2, (self.nodes, _PROBES), generator=torch.Generator().manual_seed(0)).float() * 2 - 1
        operator = SparseOperator.from_scipy(walk(self.links))
        return [
            each.contiguous() for each in cheb_conv(signs, operator, weight, activation=False).split(_PROBES, dim=1)
        ]


def _joined_to_nearest(positions: np.ndarray) -> sp.csr_array:
    nodes, count = len(positions), min(8, len(positions) - 1)
    heads, tails = KDTree(positions).query(positions, count + 1)[1].ravel(), np.arange(nodes).repeat(count + 1)
    joined = sp.csr_array((1.0 * (heads != tails), (tails, heads)), (nodes, nodes))
    return sp.csr_array(joined + joined.T)
