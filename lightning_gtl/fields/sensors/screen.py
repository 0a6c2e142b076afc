"""Sets stuck and wild readings aside before any prior is fitted to them.

A true extreme, such as a jam or a hub, is the most useful reading there is. So only what no site would do is taken out.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.windows import windows
from lightning_gtl.fields.sensors.priors import Priors
from lightning_gtl.fields.sensors.repeats import SHORTEST_RUN, Suspects, stuck

_FEWEST_SENSORS = 4
# In units of the range of the ordinary sensors: for most of a window, and for one reading.
_LASTING, _SPIKE = 0.5, 12.0
_OFF_ITS_PAST = 7.0
_FEWEST_DISTINCT, _MOST_FREAKS = 20, 0.2


@contextmanager
def _quietly() -> Iterator[None]:
    """Statistics of nothing but gaps are NaN, and raise no alarm."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _set_aside(values: np.ndarray, nodes: np.ndarray, suspects: Suspects) -> list[Finding]:
    found = []
    for kind, place, start, end, evidence in suspects:
        values[start : end + 1, nodes[place]] = np.nan
        remedy = "its readings were set aside: check the sensor" + (" and its unit" if kind == "wild" else "")
        found.append(Finding(kind, "sensor", int(nodes[place]), int(start), int(end), evidence, remedy))
    return found


@_quietly()
def screen(priors: Priors, readings: np.ndarray, history: np.ndarray | None) -> tuple[np.ndarray, list[Finding]]:
    """The readings [T, N] with NaN for those set aside, and what was found."""
    sensors, kept = np.flatnonzero(~np.isnan(readings).all(0)), readings.copy()
    if len(sensors) < _FEWEST_SENSORS:
        return kept, []
    found = _set_aside(kept, sensors, stuck(kept[:, sensors], None if history is None else history[:, sensors]))
    found += _set_aside(kept, sensors, _freaks(kept[:, sensors]))
    return kept, found + _set_aside(kept, sensors, _wild(priors, kept, history, sensors))


@_quietly()
def screen_record(record: np.ndarray) -> tuple[np.ndarray, list[Finding]]:
    """The same for a dense past, by the tests that need no neighbours."""
    nodes, kept = np.arange(record.shape[1]), record.copy()
    found = _set_aside(kept, nodes, _freaks(kept))
    return kept, found + (_set_aside(kept, nodes, stuck(kept, None)) if len(nodes) >= _FEWEST_SENSORS else [])


def _freaks(values: np.ndarray) -> Suspects:
    """Codes for a gap, such as -9999: values beyond a void that dwarfs the range of all the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= _FEWEST_DISTINCT:
        return []
    shares = counts.cumsum() / counts.sum()
    first, middle, last = np.searchsorted(shares, [_MOST_FREAKS, 0.5, 1 - _MOST_FREAKS])
    limits = []
    for outwards, inner in ((distinct[: first + 1][::-1], distinct[last]), (distinct[last:], distinct[first])):
        reach, other = np.abs(outwards[:-1] - distinct[middle]), abs(inner - distinct[middle])
        # A long tail may leave wider voids.
        room = _SPIKE * (reach + other) * np.clip(reach / other / 3, 1, 9)
        passed = np.arange(len(reach)) + last - first
        voids = np.flatnonzero((np.abs(np.diff(outwards)) > room) & (2 * passed >= _FEWEST_DISTINCT))
        limits.append(outwards[voids[0] if len(voids) else -1])
    evidence = f"where all other values lie between {limits[0]:.4g} and {limits[1]:.4g}"
    outside = zip(*np.nonzero((values < limits[0]) | (values > limits[1])), strict=True)
    return [("wild", place, time, time, f"it read {values[time, place]:.6g}, {evidence}") for time, place in outside]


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
    freak = beyond > _SPIKE
    if len(values) < SHORTEST_RUN and history is not None:
        freak |= (beyond > _LASTING) & (_departure(priors, readings, history)[:, sensors] > _OFF_ITS_PAST)
    spikes = zip(*np.nonzero(freak), strict=True)
    found = [("wild", place, time, time, f"it read {values[time, place]:.6g}, {evidence}") for time, place in spikes]
    if len(values) < SHORTEST_RUN:
        return found
    follows, departure = np.zeros(len(sensors), dtype=bool), np.zeros_like(values)
    if history is not None:
        departure = _departure(priors, readings, history)[:, sensors]
    elif (beyond > _LASTING).any():
        follows = _follows_the_others(values)
    for times in windows(len(values)):
        enough, own = (~np.isnan(values[times])).sum(0) >= SHORTEST_RUN, departure[times]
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
