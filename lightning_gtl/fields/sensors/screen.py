"""Sets stuck and wild readings aside before any prior is fitted to them.

A true extreme, such as a jam or a hub, is the most useful reading there is. So only what no site would do is taken out.
"""

import math
import warnings

import numpy as np
import torch

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.windows import windows
from lightning_gtl.fields.sensors.priors import Priors

_SHORTEST_RUN, _FEWEST_SENSORS = 8, 4
# In units of the range of the ordinary sensors: for most of a window, and for one reading.
_LASTING, _SPIKE = 0.5, 12.0
_OFF_ITS_PAST = 7.0


def screen(priors: Priors, readings: np.ndarray, history: np.ndarray | None) -> tuple[np.ndarray, list[Finding]]:
    """The readings [T, N] with NaN for those set aside, and what was found."""
    sensors, kept, found = np.flatnonzero(~np.isnan(readings).all(0)), readings.copy(), list[Finding]()
    if len(sensors) < _FEWEST_SENSORS:
        return kept, found
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # statistics of nothing but gaps are NaN, and raise no alarm
        for test in (_stuck, _wild):
            for kind, place, start, end, evidence in test(priors, kept, history, sensors):
                kept[start : end + 1, sensors[place]] = np.nan
                remedy = "its readings were set aside: check the sensor" + (" and its unit" if kind == "wild" else "")
                found.append(Finding(kind, "sensor", int(sensors[place]), int(start), int(end), evidence, remedy))
    return kept, found


Suspects = list[tuple[str, int, int, int, str]]


def _stuck(_: Priors, readings: np.ndarray, history: np.ndarray | None, sensors: np.ndarray) -> Suspects:
    if len(readings) < _SHORTEST_RUN:
        return []
    places, times = np.nonzero(~np.isnan(readings[:, sensors].T))
    values = readings[times, sensors[places]]
    starts = np.flatnonzero(np.r_[True, (np.diff(places) != 0) | (np.diff(values) != 0)])
    lengths, owners, levels = np.diff(np.r_[starts, len(values)]), places[starts], values[starts]
    if lengths.max() < _SHORTEST_RUN:
        return []
    # Sensors rest on a floor or a ceiling that many of them share: no rain, an empty stop.
    shared, counts = np.unique(np.unique(np.c_[levels, owners], axis=0)[:, 0], return_counts=True)
    shared = shared[counts >= max(2, 0.25 * len(sensors))]
    free = ~np.isin(levels, shared[[0, -1]] if len(shared) else [])
    repeats = 1 - np.nanmedian(np.bincount(owners, free) / np.bincount(owners, free * lengths))
    if not repeats < 0.99:
        return []
    needed = max(_SHORTEST_RUN, 2 * math.log(0.01 / len(values)) / math.log(max(repeats, 0.01)))
    found = []
    for run in np.flatnonzero(free & (lengths >= needed)):
        if history is None or not np.mean(history[:, sensors[owners[run]]] == levels[run]) > 0.3:
            first, last = times[starts[run]], times[starts[run] + lengths[run] - 1]
            found.append(
                ("stuck", owners[run], first, last, f"it read {levels[run]:.6g} {lengths[run]} times in a row")
            )
    return found


def _wild(priors: Priors, readings: np.ndarray, history: np.ndarray | None, sensors: np.ndarray) -> Suspects:
    values = readings[:, sensors]
    known = values if history is None else np.concatenate([values, history[:, sensors]])
    least, most = np.fmin.reduce(known), np.fmax.reduce(known)
    (low, inner_low), (inner_high, high) = np.nanquantile(least, [0.15, 0.5]), np.nanquantile(most, [0.5, 0.85])
    if not high > low:
        return []
    # Where the sensors' sizes are skewed, the largest lies far beyond the rest.
    tails = np.clip([(inner_low - low) / (high - inner_low), (high - inner_high) / (inner_high - low)], 0, 3)
    room = (high - low) * (1 + 2 * np.nan_to_num(tails)) ** 2
    beyond = np.maximum((low - values) / room[0], (values - high) / room[1])
    evidence = f"where the other sensors stay between {low:.4g} and {high:.4g}"
    spikes = zip(*np.nonzero(beyond > _SPIKE), strict=True)
    found = [("wild", place, time, time, f"it read {values[time, place]:.6g}, {evidence}") for time, place in spikes]
    if len(values) < _SHORTEST_RUN:
        return found
    follows, departure = np.zeros(len(sensors), dtype=bool), np.zeros_like(values)
    if history is not None:
        departure = _departure(priors, readings, history)[:, sensors]
    elif (beyond > _LASTING).any():
        follows = _follows_the_others(values)
    for times in windows(len(values)):
        enough, own = (~np.isnan(values[times])).sum(0) >= _SHORTEST_RUN, departure[times]
        outside = (np.sum(beyond[times] > _LASTING, 0) > np.sum(beyond[times] <= _LASTING, 0)) & ~follows
        if history is not None:
            outside &= ~(np.nanmedian(own, 0) < 3)
        off = np.sum(own > _OFF_ITS_PAST, 0) > 4 * np.sum(own <= _OFF_ITS_PAST, 0)
        for place in np.flatnonzero(enough & (outside | off)):
            read = values[times, place]
            why = evidence if outside[place] else "far from what its past and its neighbours suggest"
            found.append(
                (
                    "wild",
                    place,
                    times.start,
                    times.stop - 1,
                    f"it read {np.nanmin(read):.4g} to {np.nanmax(read):.4g}, {why}",
                )
            )
    return found


def _follows_the_others(values: np.ndarray) -> np.ndarray:
    """A hub is far above the rest too, but it rises and falls with them, and by as much."""
    swings = values - np.nanmean(values, 0)
    spread = np.nanstd(swings, 0)
    scaled = np.nan_to_num(swings / spread)
    others = scaled.sum(1, keepdims=True) - scaled
    correlation = (scaled * others).sum(0) / np.sqrt((scaled**2).sum(0) * (others**2).sum(0))
    levels = np.nanmean(values, 0)
    return (correlation > 0.2) & (np.abs(levels - np.nanmedian(levels)) < 5 * spread)


def _departure(priors: Priors, readings: np.ndarray, history: np.ndarray) -> np.ndarray:
    """[T, N]: of a sensor's standardised anomaly from its neighbours', in ordinary departures or half a deviation."""
    spread = np.nanstd(history, 0)
    anomalies = (readings - np.nanmean(history, 0)) / np.hypot(spread, 0.2 * np.nanmedian(spread))
    near, weights = priors.nearby(
        torch.from_numpy(np.nan_to_num(anomalies, nan=np.nan, posinf=np.nan, neginf=np.nan)).float()
    )
    apart = np.abs(anomalies - near.where(weights > 0, torch.nan).nanmedian(1).values.numpy())
    return apart / max(1.5 * np.nanmedian(apart), 0.5)
