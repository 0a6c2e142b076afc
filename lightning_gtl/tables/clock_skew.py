"""Meters that mean the same moment, and whose clocks differ by seconds.

They make one snapshot, at the nearest round time, if they are less than a minute apart and less than a third of the
meters' step.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

SECOND = 10**6
# Times that are written to the minute never move.
_MOST_SKEW = 60 * SECOND
_ROUND_STEPS = [each * SECOND for each in (300, 60, 30, 10, 5, 1)]


def _round_step(gaps: np.ndarray) -> int:
    """The longest round step at which no meter has two readings, bar a few; 0 if there is none."""
    cadence = np.quantile(gaps, 0.1, method="lower") if len(gaps) else np.inf
    return next((step for step in _ROUND_STEPS if step <= 1.25 * cadence), 0)


def _tolerance(step: int) -> int:
    return min(_MOST_SKEW, step // 3)


def rounded(ticks: np.ndarray, gaps: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Microseconds as the round time that is seconds away, if any is. ``gaps`` lie between one meter's readings."""
    if not (step := _round_step(gaps)):
        return otherwise
    nearest = (ticks + step // 2) // step * step
    return np.where(np.abs(nearest - ticks) < _tolerance(step), nearest, otherwise)


def aligned(
    found: np.ndarray, times: pd.DatetimeIndex, meter: np.ndarray, say: Callable[[str], None]
) -> tuple[np.ndarray, pd.Index]:
    """Each row's snapshot and the sorted snapshots, with those that are only seconds apart as one.

    A snapshot gets a round time where it can, so that its label does not depend on which meters have reported.
    """
    ticks = times.as_unit("us").asi8
    if len(ticks) < 2 or np.diff(ticks).min() >= _MOST_SKEW:
        return found, times
    own, at = np.divmod(np.unique((meter.astype(np.int64) * len(ticks) + found)[found >= 0]), len(ticks))
    gaps = np.diff(ticks[at])[own[1:] == own[:-1]]
    tolerance = _tolerance(_round_step(gaps))
    opens = np.r_[True, np.diff(ticks) >= tolerance]
    group = opens.cumsum() - 1
    first = ticks[opens]
    last = ticks[np.r_[opens[1:], True]]
    narrow = (last - first < 2 * tolerance)[group]
    moved = np.where(narrow, rounded((first + last) // 2, gaps, first)[group], ticks)
    distinct, snapshot = np.unique(moved, return_inverse=True)
    if len(distinct) == len(ticks) or narrow.mean() < 0.9 or (own == own[:1]).all():
        return found, times
    say(f"the clocks differ: times were moved by up to {np.abs(moved - ticks).max() / SECOND:g} s to make one snapshot")
    labels = pd.DatetimeIndex(distinct.astype("M8[us]")).as_unit(times.unit)
    labels = labels if times.tz is None else labels.tz_localize("UTC").tz_convert(times.tz)
    return np.where(found < 0, found, snapshot[found.clip(0)]), labels
