"""Estimates at places that are no nodes, by kriging the nodes' values on the plane. Nothing flows back to the nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from lightning_gtl.domains.sensors.steps import angles
from lightning_gtl.domains.sensors.steps.covariates import limits_with
from lightning_gtl.domains.sensors.steps.refit import Fit, known_nodes
from lightning_gtl.domains.sensors.steps.trend import Trend, levels_and_anomalies
from lightning_gtl.inference.tiles import MOST_SENSORS
from lightning_gtl.inference.variance_components import fit_components

# Each kernel's smoothness, 0 to 2, and its range: 0 is the distance to the nearest node, and 1 that to a typical one.
_KERNELS = ((0, 0.2), (0, 1.4), (1, 0.45), (1, 1.3), (2, 1.0))
_SHARES = torch.tensor([0.1, 0.2, 0.15, 0.2, 0.15, 0.2], dtype=torch.float32)
_NEAREST, _POINTS_AT_ONCE = 24, 4096
# A snapshot's own errors set its intervals' width, beside this many ordinary ones.
_ORDINARY_ERRORS = 8
_NORMAL_95 = 1.96


class Points(NamedTuple):
    positions: np.ndarray  # [M, axes]
    covariates: np.ndarray | None  # [M, P]; a point with NaN gets no estimate
    of_nodes: np.ndarray  # [N, axes]: the nodes' positions
    nodes: np.ndarray  # [M]: the node at each point, or -1


class Stations(NamedTuple):
    """The R nodes that have a reading or a past. Other arrays are [T, R]."""

    positions: np.ndarray
    values: np.ndarray  # without gaps
    variance: np.ndarray  # 0 where read
    flattery: np.ndarray  # what a trend that was taken out hides of the leave-one-out errors
    covariates: np.ndarray  # [R, P], as that trend scales them

    def only(self, places: np.ndarray) -> "Stations":
        values, variance, flattery = (each[:, places] for each in (self.values, self.variance, self.flattery))
        return Stations(self.positions[places], values, variance, flattery, self.covariates[places])


def at_points(
    points: Points,
    fit: Fit,
    history: np.ndarray | None,
    trend: Trend | None,
    covariates: np.ndarray | None,
    centre: float | None,
) -> np.ndarray:
    """[3, T, M]: the values, and the ends of their 95% intervals. Only angles have a ``centre``."""
    known = known_nodes(fit.span.kept, history)
    values, variance = fit.found.values[:, known], np.nan_to_num(fit.found.residuals.variance[:, known])
    stations = Stations(points.of_nodes[known], values, variance, np.zeros_like(values), np.zeros((known.sum(), 0)))
    limits = fit.span.limits
    if centre is not None:
        stations = stations._replace(variance=variance * np.radians(1) ** 2 / 2)
        along, across = (_krige(stations._replace(values=each), points) for each in angles.components(values, centre))
        mean, variance = angles.direction(along[0], across[0], along[1] + across[1])
        mean += centre
    elif trend is None or covariates is None or points.covariates is None:
        mean, variance = _krige(stations, points)
    else:
        stations = stations._replace(
            values=values - trend.at(covariates[known]),
            flattery=stations.flattery + sum(part.flattery[:, known] for part in trend.parts),
            covariates=trend.scaled(covariates[known]),
        )
        mean, variance = _krige(stations, points, trend)
        limits = limits_with(fit.span, trend.at(covariates), trend.at(points.covariates))
    if points.covariates is not None:
        mean[:, np.isnan(points.covariates).any(1)] = np.nan
    return (mean + _NORMAL_95 * np.sqrt(variance) * np.array([0, -1, 1])[:, None, None]).clip(*limits)


def _krige(stations: Stations, points: Points, trend: Trend | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance [T, M]. The stations' values are net of the ``trend``."""
    mean, variance = np.empty((2, len(stations.values), len(points.positions)))
    for block, places in _blocks(stations.positions, points.positions):
        near = stations.only(places)
        model = _Kriging(near)
        for rows in np.array_split(block, -(-len(block) // _POINTS_AT_ONCE)):
            mean[:, rows], variance[:, rows], weights = model.at(points.positions[rows])
            if trend is not None and points.covariates is not None:
                own = points.covariates[rows]
                mean[:, rows] += trend.at(own)
                variance[:, rows] += trend.slope_variance(trend.scaled(own) - weights.T @ near.covariates)
                variance[:, rows] += trend.extrapolation_variance(own)
    return mean, variance


def _blocks(stations: np.ndarray, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of ``points``, each with its stations. Halved until one solve can take all their nearest."""
    if len(stations) <= MOST_SENSORS:
        yield np.arange(len(points)), np.arange(len(stations))
        return
    nearest, pending = KDTree(stations).query(points, _NEAREST)[1], [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        if len(places := np.unique(nearest[rows])) <= MOST_SENSORS:
            yield rows, places
        else:
            pending += np.array_split(rows[np.argsort(points[rows, np.ptp(points[rows], axis=0).argmax()])], 2)


class _Kriging:
    """Ordinary kriging, with one covariance for the stations' means and one for the departures from those."""

    def __init__(self, stations: Stations) -> None:
        self.stations, count = stations, len(stations.positions)
        distances = cdist(stations.positions, stations.positions)
        apart = np.where(distances > 0, distances, np.inf)
        near = np.median(apart.min(1)) if distances.any() else 1.0
        far = max(np.median(distances), 2 * near)
        self.ranges = [near * (far / near) ** reach for _, reach in _KERNELS]
        bases, self.parts = self._bases(distances), []
        errors, variance = stations.flattery, np.full(count, 1e-300)
        for values, independent in levels_and_anomalies(stations.values):
            unit = float(np.std(values))
            scaled = torch.from_numpy(values[None] / (unit or 1))
            weights = fit_components(torch.from_numpy(bases[None]), scaled, _SHARES, independent).double().numpy()
            total, weights = weights.sum(), weights / weights.sum()
            covariance = np.tensordot(weights[:-1], bases, 1) + weights[-1] * np.eye(count)
            # Bordered, so that the weights sum to 1.
            inverse = np.linalg.inv(np.block([[covariance, np.ones((count, 1))], [np.ones(count), 0]]))
            diagonal = inverse.diagonal()[:-1]
            errors = errors + values @ inverse[:-1, :-1] / diagonal
            variance = variance + unit**2 * total / diagonal
            self.parts.append((values, weights[:-1], inverse, unit**2 * total))
        self.scale = _scale(errors**2 / variance, stations.variance == 0)

    def _bases(self, distances: np.ndarray) -> np.ndarray:
        """Matérn correlations."""
        found = np.empty((len(_KERNELS), *distances.shape))
        for row, ((smoothness, _), reach) in enumerate(zip(_KERNELS, self.ranges, strict=True)):
            x = (distances / reach).clip(max=30)
            found[row] = np.exp(-x) * (1 + x * (smoothness > 0) + x * x / 3 * (smoothness > 1))
        return found

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean and variance [T, M], and the last part's weights [R, M]."""
        stations = self.stations
        bases = self._bases(cdist(stations.positions, points))
        mean, variance = stations.values.mean(1, keepdims=True), np.zeros(len(points))
        for values, shares, inverse, size in self.parts:
            cross = np.vstack([np.tensordot(shares, bases, 1), np.ones(len(points))])
            solved = inverse @ cross
            mean = mean + values @ solved[:-1]
            variance += size * (1 - (solved * cross).sum(0)).clip(min=0)
        # The errors of values that were themselves estimated go together.
        inherited = (np.sqrt(stations.variance) @ solved[:-1]) ** 2
        return mean, self.scale * variance + inherited, solved[:-1]


def _scale(squares: np.ndarray, read: np.ndarray) -> np.ndarray:
    """[T, 1]: the factor on the variances with which 95% of the sensors, hidden in turn, lie in their intervals."""
    read = read if read.any() else ~read
    overall = squares[read].mean() + 1e-12
    own = ((squares * read).sum(1) + _ORDINARY_ERRORS * overall) / (read.sum(1) + _ORDINARY_ERRORS)
    tail = np.quantile((squares / own[:, None])[read], 0.95) / _NORMAL_95**2
    return own[:, None] * max(tail, 1) * (1 + 4 / read.any(0).sum())
