"""Peers without a network. Each tunes its settings for the squared error on training graphs, under the same meters."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.sparse.linalg import splu
from scipy.spatial.distance import cdist
from scipy.special import expit

from benchmarks.simulations import Estimate, Fit, field_moments, positions_of
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.errors import InputError

_SMOOTHNESSES = (2.5, 1.5, np.inf, 0.5)  # searched in this order while time lasts
_TRIALS = 240  # snapshots that settings are tuned on
_SCORED_NODES = 100  # of each
_MOST_EVALUATIONS = 120  # of one search
_CHUNK = 2**16  # covariances at a time, which then stay in the cache
_LEAST_NUGGET = 1e-6
_RASTER_POINTS = 1500
_RASTER_ROUGHNESS = 0.01  # the penalty that carries a field into holes and between nodes


def matern(distances: np.ndarray, smoothness: float) -> np.ndarray:
    """The correlation at distances in units of the length, for a smoothness of 1/2, 3/2, 5/2 or infinity."""
    if smoothness == np.inf:
        return np.exp(-0.5 * distances**2)
    scaled = (2 * smoothness) ** 0.5 * distances
    if smoothness == 0.5:
        return np.exp(-scaled)
    return np.exp(-scaled) * (1 + scaled if smoothness == 1.5 else 1 + scaled + scaled**2 / 3)


class Kriging(NamedTuple):
    """One channel's Gaussian process. Variances are relative to that of its Matérn part."""

    smoothness: float
    lengths: np.ndarray  # [D]
    nugget: float
    mean: float
    level: float  # the variance of a snapshot's own constant: 0 is simple kriging, and infinity ordinary kriging

    def predict(self, positions: np.ndarray, sensors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """At ``positions`` [N, D], from ``values`` [M] at ``sensors`` [M, D]. Memory does not grow with N * M."""
        positions, sensors = positions / self.lengths, sensors / self.lengths
        covariance = matern(cdist(sensors, sensors), self.smoothness) + self.level
        covariance.flat[:: len(sensors) + 1] += self.nugget
        weights = np.linalg.solve(covariance, values - self.mean)
        rows = max(1, _CHUNK // max(1, len(sensors)))
        chunks = (positions[start : start + rows] for start in range(0, len(positions), rows))
        varying = np.concatenate([matern(cdist(chunk, sensors), self.smoothness) @ weights for chunk in chunks])
        return self.mean + self.level * weights.sum() + varying


def fit_kriging(graphs: list[Graph], meters: Meters, seconds: float, seed: int) -> Estimate:
    """Matérn kriging of each channel, with its own smoothness, lengths along the axes, nugget and mean."""
    deadline = time.process_time() + seconds
    mean, deviation = field_moments(graphs)
    trials = _draw_trials(graphs, meters, np.random.default_rng(seed))
    processes = []
    for channel in range(len(mean)):
        share = (deadline - time.process_time()) / (len(mean) - channel)
        processes.append(_tuned_kriging(trials, channel, mean[channel], deviation[channel], share))

    def estimate(graph: Graph, readings: np.ndarray) -> np.ndarray:
        positions = positions_of(graph)
        fields = np.empty(readings.shape)
        for snapshot, (channel, process) in product(range(len(readings)), enumerate(processes)):
            values = readings[snapshot, :, channel]
            read = ~np.isnan(values)
            fields[snapshot, :, channel] = process.predict(positions, positions[read], values[read])
        return fields

    return estimate


@dataclass(frozen=True)
class Raster:
    """A regular grid over a box, in C order."""

    low: np.ndarray  # [D]
    steps: np.ndarray  # [D]
    counts: tuple[int, ...]

    @classmethod
    def around(cls, positions: np.ndarray, points: int) -> "Raster":
        sides = np.ptp(positions, axis=0)
        spread = sides > 0
        step = (np.prod(sides[spread]) / points) ** (1 / spread.sum())
        counts = np.maximum(2, np.round(sides / step)).astype(int)
        return cls(positions.min(axis=0), np.where(spread, sides, step) / (counts - 1), tuple(counts))

    def interpolation(self, positions: np.ndarray) -> sp.csr_array:
        """[N, points]: multilinear. A position outside the box takes the value at the nearest one in it."""
        last = np.array(self.counts) - 1
        place = ((positions - self.low) / self.steps).clip(0, last)
        cell = np.minimum(place.astype(int), last - 1)[:, None]
        corners = cell + np.array(list(product((0, 1), repeat=len(last))))
        weights = np.prod(1 - np.abs(place[:, None] - corners), axis=2)
        columns = np.ravel_multi_index(tuple(corners.transpose(2, 0, 1)), self.counts)
        starts = np.arange(len(positions) + 1) * corners.shape[1]
        return sp.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(positions), np.prod(self.counts)))

    def fields(self, graphs: list[Graph]) -> np.ndarray:
        """[all snapshots, points, channels]: the smooth rasters whose interpolation best gives the targets."""
        differences = [sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(count - 1, count)) for count in self.counts]
        laplacian = reduce(sp.kronsum, [each.T @ each for each in reversed(differences)])
        rasters = []
        for graph in graphs:
            weights = self.interpolation(positions_of(graph))
            normal = sp.csc_array(weights.T @ weights + _RASTER_ROUGHNESS * laplacian)
            factors = splu(normal, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            solved = factors.solve(weights.T @ np.hstack(list(graph.target)))
            rasters.append(solved.reshape(len(solved), graph.snapshots, -1).swapaxes(0, 1))
        return np.concatenate(rasters, dtype=np.float32)


class _Blocks(NamedTuple):
    """What the training fields say of some values and the readings. Rows are the readings, then the values."""

    covariance: np.ndarray  # [readings + values, readings]
    distances: np.ndarray  # likewise
    same_channel: np.ndarray  # likewise
    mean: np.ndarray  # [values]
    residuals: np.ndarray  # [readings]


class _Shrinkage(NamedTuple):
    """Tapers the sample covariance, and draws it toward a Matérn one of unit variance."""

    weight: float
    length: float
    taper: float
    nugget: float

    def conditional_mean(self, blocks: _Blocks) -> np.ndarray:
        tapered = blocks.covariance * matern(blocks.distances / self.taper, np.inf)
        stationary = blocks.same_channel * matern(blocks.distances / self.length, 1.5)
        covariance = (1 - self.weight) * tapered + self.weight * stationary
        count = len(blocks.residuals)
        weights = np.linalg.solve(covariance[:count] + self.nugget * np.eye(count), blocks.residuals)
        return blocks.mean + covariance[count:] @ weights


class _RasterGaussian:
    """The mean and the covariance of ``fields`` [snapshots, points, channels], over points and channels jointly."""

    def __init__(self, raster: Raster, fields: np.ndarray) -> None:
        self.raster = raster
        flat = fields.reshape(len(fields), -1)
        self.mean = flat.mean(axis=0)
        centred = flat - self.mean
        self.covariance = centred.T @ centred / len(flat)

    def blocks(self, positions: np.ndarray, sensors: np.ndarray, readings: np.ndarray) -> _Blocks:
        """For all channels at ``positions`` [N, D], given ``readings`` [M, channels] at ``sensors`` [M, D]."""
        channels = readings.shape[1]
        places = np.vstack([sensors, positions])
        read = np.flatnonzero(~np.isnan(readings))
        rows = np.append(read, np.arange(readings.size, len(places) * channels))
        weights = sp.kron(self.raster.interpolation(places), sp.eye_array(channels), format="csr")
        weights = weights[rows].astype(np.float32)
        mean = weights @ self.mean
        return _Blocks(
            covariance=weights @ (weights[: len(read)] @ self.covariance).T,
            distances=cdist(places[rows // channels], places[read // channels]),
            same_channel=rows[:, None] % channels == read % channels,
            mean=mean[len(read) :],
            residuals=readings.ravel()[read] - mean[: len(read)],
        )


def fit_gaussian(graphs: list[Graph], meters: Meters, seconds: float, seed: int) -> Estimate:
    """Conditions the Gaussian that has the training fields' moments on a common raster.

    Shrinkage is tuned on every fifth graph with the moments of the others, and the moments are then taken of all.
    """
    deadline = time.process_time() + seconds
    mean, deviation = field_moments(graphs)
    if len(graphs) < 2:
        raise InputError("the Gaussian needs two training graphs, since it tunes its shrinkage on unseen ones")
    raster = Raster.around(np.vstack([positions_of(graph) for graph in graphs]), _RASTER_POINTS)
    fields = ((raster.fields(graphs) - mean) / deviation).astype(np.float32)
    held_out = np.repeat(np.arange(len(graphs)) % 5 == 0, [graph.snapshots for graph in graphs])
    trials = [
        trial._replace(readings=(trial.readings - mean) / deviation, truth=(trial.truth - mean) / deviation)
        for trial in _draw_trials(graphs[::5], meters, np.random.default_rng(seed))
    ]
    shrinkage = _tuned_shrinkage(_RasterGaussian(raster, fields[~held_out]), trials, deadline)
    gaussian = _RasterGaussian(raster, fields)

    def estimate(graph: Graph, readings: np.ndarray) -> np.ndarray:
        positions = positions_of(graph)
        estimates = []
        for snapshot in (readings - mean) / deviation:
            read = ~np.isnan(snapshot).all(axis=1)
            estimates.append(shrinkage.conditional_mean(gaussian.blocks(positions, positions[read], snapshot[read])))
        return mean + deviation * np.reshape(estimates, readings.shape)

    return estimate


class _Trial(NamedTuple):
    """A metered snapshot, and the nodes at which its estimate is scored."""

    positions: np.ndarray  # [scored, D]
    truth: np.ndarray  # [scored, channels]
    sensors: np.ndarray  # [M, D]
    readings: np.ndarray  # [M, channels]


def _draw_trials(graphs: list[Graph], meters: Meters, rng: np.random.Generator) -> list[_Trial]:
    trials = []
    for index in np.resize(rng.permutation(len(graphs)), _TRIALS):
        graph = graphs[index]
        positions = positions_of(graph)
        snapshot = rng.integers(graph.snapshots)
        readings = meters.read(graph.signal[snapshot, None], graph.unit, rng)[0]
        read = ~np.isnan(readings).all(axis=1)
        scored = rng.permutation(graph.nodes)[:_SCORED_NODES]
        trials.append(_Trial(positions[scored], graph.target[snapshot, scored], positions[read], readings[read]))
    return trials


def _extent(trials: list[_Trial]) -> float:
    return float(np.median([np.ptp(trial.positions, axis=0).max() for trial in trials]))


def _search(error: Callable[[np.ndarray], float], start: np.ndarray, deadline: float) -> tuple[float, np.ndarray]:
    """The least error found, and where. A step of 1 in any coordinate should be large but not absurd."""

    def stop_if_late(_: np.ndarray) -> None:
        if time.process_time() > deadline:
            raise StopIteration

    simplex = np.vstack([start, start + np.eye(len(start))])
    options = {"initial_simplex": simplex, "maxfev": _MOST_EVALUATIONS, "xatol": 0.05, "fatol": 1e-3}
    found = minimize(
        lambda at: np.log(error(at) + 1e-30), start, method="Nelder-Mead", callback=stop_if_late, options=options
    )
    return found.fun, found.x


def _tuned_kriging(trials: list[_Trial], channel: int, mean: float, deviation: float, seconds: float) -> Kriging:
    deadline = time.process_time() + seconds
    extent = _extent(trials)
    cases = []
    for trial in trials:
        read = ~np.isnan(trial.readings[:, channel])
        cases.append((trial.positions, trial.sensors[read], trial.readings[read, channel], trial.truth[:, channel]))

    def process(smoothness: float, at: np.ndarray) -> Kriging:
        nugget, shift, level, *lengths = at.clip(-12, 8)
        return Kriging(
            smoothness,
            lengths=0.2 * extent * np.exp(lengths),
            nugget=_LEAST_NUGGET + 0.005 * np.exp(nugget),
            mean=mean + 0.2 * deviation * shift,
            level=0.1 * np.exp(level),
        )

    def error(smoothness: float, at: np.ndarray) -> float:
        predict = process(smoothness, at).predict
        return float(np.mean([np.mean((predict(*given) - truth) ** 2) for *given, truth in cases]))

    start = np.zeros(3 + trials[0].positions.shape[1])
    found = []
    for smoothness in _SMOOTHNESSES:
        least, at = _search(partial(error, smoothness), start, deadline)
        found.append((least, process(smoothness, at)))
        if time.process_time() > deadline:
            break
    return min(found, key=lambda each: each[0])[1]


def _tuned_shrinkage(gaussian: _RasterGaussian, trials: list[_Trial], deadline: float) -> _Shrinkage:
    extent = _extent(trials)
    cases = [(gaussian.blocks(each.positions, each.sensors, each.readings), each.truth.ravel()) for each in trials]

    def shrinkage(at: np.ndarray) -> _Shrinkage:
        weight, length, taper, nugget = at.clip(-12, 8)
        return _Shrinkage(
            weight=expit(weight - 2),
            length=0.2 * extent * np.exp(length),
            taper=extent * np.exp(taper),
            nugget=_LEAST_NUGGET + 0.005 * np.exp(nugget),
        )

    def error(at: np.ndarray) -> float:
        predict = shrinkage(at).conditional_mean
        return float(np.mean([np.mean((predict(blocks) - truth) ** 2) for blocks, truth in cases]))

    return shrinkage(_search(error, np.zeros(4), deadline)[1])


CLASSICAL: dict[str, Fit] = {"kriging": fit_kriging, "Gaussian": fit_gaussian}
