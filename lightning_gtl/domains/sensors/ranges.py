"""The range of values that is ordinary for each sensor: its own past's, or else the network's."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.sensors.past import Past, Summary
from lightning_gtl.domains.sensors.repeats import SHORTEST_RUN

# A range seen over this many snapshots counts as half of the true one.
_HALF_SEEN = 24
_LONGEST_TAIL = 3


class Range(NamedTuple):
    """By sensor. A scale is the distance past an end that counts as one unit of excess."""

    low: np.ndarray
    high: np.ndarray
    scale_below: np.ndarray
    scale_above: np.ndarray
    centre: np.ndarray

    def excess(self, values: np.ndarray) -> np.ndarray:
        """[T, N]: negative below the range, positive above it, and 0 within it or at a gap."""
        below = (values - self.low) / self.scale_below
        above = (values - self.high) / self.scale_above
        return np.fmin(below, 0) + np.fmax(above, 0)


def column_means(values: np.ndarray) -> np.ndarray:
    """NaN for a column of gaps. NumPy's would warn, and no filter of warnings is safe among threads."""
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    return np.nansum(values, 0) / np.where(counts > 0, counts, np.nan)


def ordinary_range(values: np.ndarray, history: Past | None) -> Range:
    """``values`` [T, N] hold at least one reading."""
    shared = _network_range(values)
    if history is None or not (has_history := history.summary.known >= SHORTEST_RUN).any():
        return shared
    found = np.array(shared)
    found[:, has_history] = _own_ranges(history.summary.at(has_history))
    return Range(*found)


def _scales(width: np.ndarray, tail: np.ndarray, snapshots: np.ndarray) -> np.ndarray:
    """Wider on the side of a long tail, and where little has been seen. Values that never varied set no limit."""
    scales = width * (1 + 2 * tail.clip(0, _LONGEST_TAIL)) ** 2 * (1 + _HALF_SEEN / snapshots)
    return np.where(scales > 0, scales, np.inf)


def _own_ranges(history: Summary) -> Range:
    low, high, centre = history.low, history.high, history.mean
    # What a typical sensor has seen, such as a jam, may come to a quiet one too.
    width = np.maximum(high - low, np.median(high - low))
    reaches = np.abs([centre - low, high - centre])
    reaches += np.median(reaches, axis=1, keepdims=True) + np.finfo(float).tiny
    skew = np.log(reaches) - np.log(reaches[::-1])
    below, above = _scales(width, skew / 2, history.known)
    return Range(low, high, below, above, centre)


def _network_range(values: np.ndarray) -> Range:
    """What all but the outermost sensors stay within."""
    counts = (~np.isnan(values)).sum(0)
    ordered, seen = np.sort(values[:, counts > 0], axis=0), counts[counts > 0]
    columns = np.arange(len(seen))
    inner_low, inner_high = np.median(ordered[0]), np.median(ordered[seen - 1, columns])
    # Each sensor's second extreme, so that spikes here and there do not widen the range.
    second = 1 * (seen >= SHORTEST_RUN)
    low = min(inner_low, np.quantile(ordered[second, columns], 0.15))
    high = max(inner_high, np.quantile(ordered[seen - 1 - second, columns], 0.85))
    # Where the sensors' sizes are skewed, the largest lies far beyond the rest.
    outer = np.array([inner_low - low, high - inner_high])
    inner = np.array([high - inner_low, inner_high - low])
    tails = outer / np.maximum(inner, outer / _LONGEST_TAIL + np.finfo(float).tiny)
    below, above = _scales(high - low, tails, np.median(seen))
    inside = np.where((values >= low) & (values <= high), values, np.nan)
    centre = np.nan_to_num(column_means(inside), nan=(low + high) / 2)
    return Range(*np.broadcast_arrays(low, high, below, above, centre))
