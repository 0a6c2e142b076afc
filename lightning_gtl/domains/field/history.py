"""Dense snapshots of a new graph, for a model that was trained on others. They need no training.

The estimate moves from the network's towards the snapshots' own ``SnapshotFit``, and by the network's mean error on
them. How far, the intervals and the bound all come from trials: snapshots of the history, read by the same sensors,
and each estimated without its own block.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import lsq_linear
from scipy.stats import t as student

from lightning_gtl.certificate.calibration import INTERVAL_LEVEL, Calibration, Constants, fewest_graphs
from lightning_gtl.certificate.risk import LIMIT_ROOM
from lightning_gtl.certificate.snapshot_risk import SnapshotRisk, judge_snapshots, window_constants, with_weights
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.data.series_order import independent_count, memory
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.inference.low_rank import evenly, modes_of
from lightning_gtl.inference.ridge import clear_share
from lightning_gtl.inference.snapshot_fit import Experience, SnapshotFit, Trials
from lightning_gtl.nn.domain import Domain

_FEWEST, _FEWEST_FOR_A_BOUND, _FEWEST_FOR_A_KERNEL = 2, 4, 60
_TRIALS, _TRIED_VALUES, _TRIED_SETS = (24, 96), 2**21, 8
# For the commonest set of sensors, and for each other one. The one is a multiple of the other.
_ANCHORS, _OTHER_ANCHORS = 1024, 256
_BLOCKS, _SAMPLED_ENTRIES, _CONFIDENCE = (4, 24), 512, 0.95
_FOLDS, _CHECKED_SNAPSHOTS = 4, 16
# An entry's variance counts its channel's mean as so many trials.
_POOLED_TRIALS = 2
# Of the logarithm of a mean square: few trials that happen to agree show no less.
_LEAST_DEVIATION = 0.5


class _Tried(NamedTuple):
    """Fields are [trials, N, X]."""

    truth: np.ndarray
    readings: np.ndarray
    own: np.ndarray  # the history's estimate
    misfit: np.ndarray
    blocks: np.ndarray


class _Own(NamedTuple):
    """The history's estimate, by snapshot."""

    mean: np.ndarray
    misfit: np.ndarray
    scores: np.ndarray


class _History:
    """``read`` [S, N, X] marks the readings that it is to serve."""

    def __init__(self, snapshots: np.ndarray, noise: np.ndarray, read: np.ndarray) -> None:
        count, nodes, channels = snapshots.shape
        self._snapshots, self._noise, self._read, modes = snapshots, noise, read, modes_of(snapshots)
        sample = snapshots.reshape(count, -1)[:, evenly(nodes * channels, _SAMPLED_ENTRIES)].astype(float)
        gap, blocks = memory(sample, math.ceil(count / 8)), np.arange(count)
        if gap:
            blocks = blocks * np.clip(count // (2 * gap), *_BLOCKS) // count
        variance = np.tile(noise, nodes) / modes.scale**2
        self._experience = Experience(modes, variance, blocks, np.zeros(count), channels, channels)
        self._fits: dict[bytes, SnapshotFit] = {}
        self._commonest = max(_by_sensors(read), key=len)[0]
        self._tuned = None
        if count >= _FEWEST_FOR_A_KERNEL:
            entries = self._experience.entries(read[self._commonest])
            first = SnapshotFit(self._experience, entries, blocks % 3 > 0, _ANCHORS)
            kernel, tuned_on = first.best_kernel()
            self._tuned = first, kernel, np.isin(np.arange(count), tuned_on)

    def estimate(self, readings: np.ndarray) -> _Own:
        count, read = len(readings), ~np.isnan(readings)
        own = _Own(np.zeros(readings.shape), np.zeros(count), np.zeros((count, self._experience.modes.basis.shape[1])))
        for times in _by_sensors(read):
            fit, values = self._fit(read[times[0]]), readings[times][:, None, read[times[0]]]
            own.mean[times], _, own.misfit[times] = fit.estimate(values)
            own.scores[times] = fit.scores(values)
        return own

    def trials(self) -> _Tried:
        modes = self._experience.modes
        # Every fit tries these snapshots, at least.
        rows = evenly(len(self._snapshots), _OTHER_ANCHORS)
        rows = rows[evenly(len(rows), int(np.clip(_TRIED_VALUES // len(modes.mean), *_TRIALS)))]
        read = self._read[np.resize(evenly(len(self._read), _TRIED_SETS), len(rows))]
        errors, misfit = np.zeros_like(modes.scores[rows]), np.zeros(len(rows))
        for own in _by_sensors(read):
            fit = self._fit(read[own[0]])
            places = fit.tried_rows.searchsorted(rows[own])
            errors[own], misfit[own] = fit.errors[places], fit.trials.misfit[places]
        filled, left_out = (self._field(each) for each in (modes.scores[rows], modes.scores[rows] - errors))
        truth, noise = self._snapshots[rows], np.random.default_rng(0).normal(0, self._noise**0.5, filled.shape)
        readings = np.where(read, np.where(np.isnan(truth), filled, truth) + noise, np.nan)
        return _Tried(truth, readings, left_out, misfit, self._experience.blocks[rows])

    def _field(self, scores: np.ndarray) -> np.ndarray:
        modes = self._experience.modes
        return self._experience.of_target(modes.mean + modes.scale * (scores @ modes.basis.T))

    def _fit(self, read: np.ndarray) -> SnapshotFit:
        if (key := read.tobytes()) in self._fits:
            return self._fits[key]
        is_commonest, everything = (read == self._read[self._commonest]).all(), np.ones(len(self._snapshots), bool)
        anchors = _ANCHORS if is_commonest else _OTHER_ANCHORS
        fit = SnapshotFit(self._experience, self._experience.entries(read), everything, anchors)
        if self._tuned is not None:
            first, kernel, tuned_on = self._tuned
            fit.add(kernel if is_commonest else fit.kernel_like(first, kernel), tuned_on)
        if len(self._fits) < _TRIED_SETS:
            self._fits[key] = fit
        return fit


def _by_sensors(read: np.ndarray) -> list[list[int]]:
    """The snapshots that have each set of sensors."""
    times = defaultdict(list)
    for time, own in enumerate(read):
        times[own.tobytes()].append(time)
    return [*times.values()]


def with_history(
    alone: Prediction,
    predict: Callable[[np.ndarray], Prediction],
    snapshots: np.ndarray,
    readings: np.ndarray,
    noise: np.ndarray,
    calibration: Calibration | None,
    domain: Domain,
) -> Prediction:
    """``alone`` is what ``predict`` makes of the ``readings``. ``noise`` [X] is the meters' variance."""
    snapshots = snapshots[~np.isnan(snapshots).all(axis=(1, 2))]
    if len(snapshots) < _FEWEST:
        return _noting(alone, f"it has fewer than {_FEWEST} snapshots")
    history = _History(snapshots, noise, ~np.isnan(readings))
    tried = history.trials()
    network = predict(tried.readings).values
    covered = np.count_nonzero(~np.isnan(tried.truth), axis=0) >= _FEWEST
    missed = np.where(covered, tried.truth - network, np.nan)
    bias, bias_left_out = _mean_and_left_out(missed, tried.blocks)
    moves = np.stack([tried.own - network, bias_left_out], axis=-1)
    shares = np.stack([_shares(missed[:, :, each], moves[:, :, each], tried.blocks) for each in range(len(noise))])
    if not shares.any():
        return _noting(alone, "it did not improve the estimates of its own snapshots")

    own, errors = history.estimate(readings), missed - (moves * shares).sum(axis=-1)
    certificate = _judged(own, errors, tried.misfit, covered, calibration, domain)
    harm = _harm_at_hidden_sensors(history, predict, readings, covered * shares.sum(axis=1).clip(max=1))
    if harm > 0 or (harm == 0 and certificate.bound is None):
        return _noting(alone, "the readings are unlike it")
    if calibration is None or (len(errors) < _FEWEST_FOR_A_BOUND and certificate.bound is not None):
        certificate = alone.certificate
    elif not covered.all():
        certificate = _with_uncovered(certificate, alone, covered)

    mean = alone.values + covered * (shares[:, 0] * (own.mean - alone.values) + shares[:, 1] * bias)
    margin = np.where(covered, _half_widths(errors) * max(1, own.misfit.mean()) ** 0.5, (alone.high - alone.low) / 2)
    values, low, high = (each.astype(alone.values.dtype) for each in (mean, mean - margin, mean + margin))
    certificate = _adding(certificate, f"; a history of {len(snapshots)} snapshots counts")
    return Prediction(values, low, high, None, certificate)


def _harm_at_hidden_sensors(
    history: _History, predict: Callable[[np.ndarray], Prediction], readings: np.ndarray, shares: np.ndarray
) -> float:
    """What moving by the ``shares`` [N, X] adds to the squared error, as a share of it; 0 if no sensor can be hidden.

    Trials cannot show that the history is of another regime, unit or graph than the readings.
    """
    is_alike = len(_by_sensors(~np.isnan(readings))) == 1
    some = readings[evenly(len(readings), _CHECKED_SNAPSHOTS if is_alike else _TRIED_SETS)]
    read = ~np.isnan(some).all(axis=2)
    hidden = np.concatenate([read & (read.cumsum(axis=1) % _FOLDS == fold) for fold in range(_FOLDS)])
    some, read = np.concatenate([some] * _FOLDS), np.concatenate([read] * _FOLDS)
    if not (usable := hidden.any(axis=1) & (read & ~hidden).any(axis=1)).any():
        return 0.0
    some, hidden = some[usable], hidden[usable, :, None]
    others = np.where(hidden, np.nan, some)
    network = predict(others).values
    errors = np.where(hidden, some - network, np.nan)
    after = errors - shares * (history.estimate(others).mean - network)
    before, after = (np.nansum(each**2, axis=(0, 1)) for each in (errors, after))
    return float(((after - before) / before.clip(min=1e-60)).sum())


def _judged(
    own: _Own, errors: np.ndarray, misfit: np.ndarray, covered: np.ndarray, model: Calibration | None, domain: Domain
) -> Certificate:
    """By the trials' ``errors`` and ``misfit``, at the level of the ``model``'s calibration."""
    risks = _known_mean(errors**2, axis=1) @ covered.mean(axis=0) + 1e-60
    trials = Trials(risks, np.full(len(risks), risks.mean()), misfit)
    distance, level = ("sliced", INTERVAL_LEVEL) if model is None else (model.distance, model.level)
    blank = with_weights(Calibration(distance, level, torch.zeros(0), 1))  # type: ignore[arg-type]
    independent = independent_count(np.nan_to_num(errors - _known_mean(errors, axis=0)).reshape(len(errors), -1))
    calibration = replace(blank, constants=_constants(blank, trials, independent))
    return judge_snapshots(calibration, torch.from_numpy(own.scores), trials.predicted_risk, own.misfit, domain)


def _adding(certificate: Certificate, words: str) -> Certificate:
    return replace(certificate, reason=certificate.reason + words)


def _noting(alone: Prediction, why: str) -> Prediction:
    return replace(alone, certificate=_adding(alone.certificate, f"; the history was left out, since {why}"))


def _known_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """0 where none is known."""
    return np.nansum(values, axis=axis) / np.count_nonzero(~np.isnan(values), axis=axis).clip(min=1)


def _mean_and_left_out(values: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and for each row the mean without its block."""
    total, count, left_out = np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0), np.zeros(values.shape)
    for block in (blocks == label for label in np.unique(blocks)):
        others = count - (~np.isnan(values[block])).sum(axis=0)
        left_out[block] = (total - np.nansum(values[block], axis=0)) / others.clip(min=1)
    return total / count.clip(min=1), left_out


def _shares(missed: np.ndarray, moves: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """[2], of the ``moves`` [trials, N, 2] of one channel."""
    known = ~np.isnan(missed)
    if not (size := np.linalg.norm(missed[known])):
        return np.zeros(2)
    shares = lsq_linear(moves[known] / size, missed[known] / size, bounds=(0, 1), method="bvls").x
    move = np.where(known, moves @ shares, 0)
    return shares * clear_share(np.nansum(missed * move, axis=1), np.square(move).sum(axis=1), blocks, _CONFIDENCE)


def _half_widths(errors: np.ndarray) -> np.ndarray:
    """[N, X]. Each trial is measured in deviations that it had no part in."""
    squares, count = np.nan_to_num(errors**2), (~np.isnan(errors)).sum(axis=0)
    by_trial = _known_mean(errors**2, axis=1)
    pooled = by_trial.mean(axis=0) + 1e-60
    pooled_without = (by_trial.sum(axis=0) - by_trial)[:, None] / (len(errors) - 1) + 1e-60
    without = (squares.sum(axis=0) - squares + _POOLED_TRIALS * pooled_without) / (count - 1 + _POOLED_TRIALS)
    # A standard error of room, since the trials are few.
    level = INTERVAL_LEVEL + (1 - INTERVAL_LEVEL) * min(0.5, len(errors) ** -0.5)
    ratios = np.abs(errors) / np.sqrt(without)
    scale = [np.quantile(own[~np.isnan(own)], level) if (~np.isnan(own)).any() else 0 for own in ratios.T]
    return np.array(scale) * np.sqrt((squares.sum(axis=0) + _POOLED_TRIALS * pooled) / (count + _POOLED_TRIALS))


def _constants(blank: Calibration, trials: Trials, independent: float) -> dict[str, Constants]:
    """Too few trials for a conformal quantile give a prediction interval of Student's, on their logarithms."""
    if (count := len(trials.risk)) >= fewest_graphs(blank.level):
        return window_constants(blank, trials, independent)

    def upper(values: np.ndarray) -> float:
        logarithms = np.log(values.clip(min=1e-30))
        deviation = max(logarithms.std(ddof=1), _LEAST_DEVIATION) * (1 + 1 / independent) ** 0.5
        return max(values.max(), math.exp(min(logarithms.mean() + student.ppf(blank.level, count - 1) * deviation, 50)))

    floor = math.exp(blank.weights["misfit"] * blank.floors["misfit"])
    limits = {"misfit": LIMIT_ROOM * upper(trials.misfit)}
    return dict.fromkeys(
        SnapshotRisk.limits, Constants(upper(trials.risk / trials.predicted_risk) ** 0.5 / floor, limits)
    )


def _with_uncovered(certificate: Certificate, alone: Prediction, covered: np.ndarray) -> Certificate:
    """Entries that the history lacks keep the network's estimate, and so their part of its bound."""
    if certificate.bound is None or alone.certificate.bound is None:
        return certificate if certificate.bound is None else alone.certificate
    variance = np.square(alone.high - alone.low).sum(axis=0)
    theirs = alone.certificate.bound * float(variance[~covered].sum() / variance.sum()) ** 0.5
    return replace(certificate, bound_pu=math.hypot(certificate.bound, theirs))
