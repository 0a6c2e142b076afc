"""The snapshots of a table of readings: sorted, and with those that a regular axis lacks.

An axis is regular if a third of its intervals are one step, and half are whole steps. Calendar days and months count as
steps. Gaps are filled from the shortest, up to 3 times the table's own snapshots, or 100 if that is more. Longer ones
are left out, with a warning. Labels that are neither dates nor numbers keep the rows' order.
"""

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.errors import listing
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.times import Clock, snapshots

# Empty snapshots added, as a multiple of the table's own; a short table may always gain some.
_MOST_ADDED, _ALWAYS_ADDED = 3, 100


def time_axis(column: pd.Categorical, series: np.ndarray, clock: Clock, notes: Reading) -> tuple[np.ndarray, pd.Index]:
    """As ``snapshots``: each row's place on the axis, which is negative if it has none, and the axis."""
    found, times = snapshots(column.remove_unused_categories(), series, clock, notes.say)
    if times.dtype == object:
        if times.str.fullmatch(r"\d+").all() and times.astype(float).is_unique:  # zero-padded counters
            order = np.argsort(times.astype(float))
            return np.where(found < 0, found, np.argsort(order)[found]), times[order]
        notes.warn(f"the times, such as {times[0][:40]!r}, are neither dates nor numbers: the rows' order is taken")
        return found, times
    times = times.astype(np.int64) if times.dtype == "Int64" else times
    whole = times.union(_lacking(times, notes)) if len(times) > 2 and notes.step is None else times
    return np.where(found < 0, found, np.r_[whole.get_indexer(times), 0][found.clip(-1)]), whole


def _lacking(times: pd.Index, notes: Notes) -> pd.Index:
    if not isinstance(times, pd.DatetimeIndex):
        if times.dtype.kind == "m":
            return pd.to_timedelta(_lacking_ticks(times.as_unit("ns").asi8, times, notes))
        scale = 10**6 if times.dtype.kind == "f" else 1
        ticks = _lacking_ticks((times.to_numpy() * scale).round().astype(np.int64), times, notes)
        return pd.Index(ticks if scale == 1 else ticks / scale)
    # Months differ in length, and so do days where the clocks change.
    local = times.tz_localize(None).as_unit("us")
    days = local.normalize()
    if (local - days).nunique() > 1 or not days.is_unique:
        instants = pd.to_datetime(_lacking_ticks(times.as_unit("us").asi8, times, notes), unit="us")
        return instants if times.tz is None else instants.tz_localize("UTC").tz_convert(times.tz)
    ends, months = days.is_month_end.all(), days.to_numpy().astype("M8[M]")
    if ends or (days.day.nunique() == 1 and days[0].day <= 28):
        lacking = _lacking_ticks(months.astype(np.int64), times, notes) + int(ends)
        added = pd.DatetimeIndex(lacking.astype("M8[M]")) + pd.Timedelta(days=-1 if ends else days[0].day - 1)
    else:
        added = pd.to_datetime(_lacking_ticks(days.asi8, times, notes), unit="us")
    return (added + (local[0] - days[0])).tz_localize(times.tz, ambiguous="NaT", nonexistent="NaT").dropna()


def _lacking_ticks(ticks: np.ndarray, times: pd.Index, notes: Notes) -> np.ndarray:
    """The step is the commonest interval. An axis is regular if a third of its intervals are that."""
    intervals = np.diff(ticks)
    lengths, counts = np.unique(intervals, return_counts=True)
    step = lengths[counts.argmax()]
    if not step or 3 * counts.max() < len(intervals) or 2 * np.count_nonzero(intervals % step) > len(intervals):
        notes.say("the times are irregular, and the rows are taken as consecutive snapshots")
        return ticks[:0]
    lacking = np.where(intervals % step, 0, (intervals // step - 1).clip(0))
    order, limit = np.argsort(lacking, kind="stable"), max(_ALWAYS_ADDED, _MOST_ADDED * len(ticks))
    if len(left := np.sort(order[lacking[order].cumsum(dtype=float) > limit])):
        notes.warn(f"the gap after {listing(times[left], 3)} is left out: at most {limit} empty snapshots are added")
        lacking[left] = 0
    if lacking.any():
        notes.say(f"empty snapshots added where the regular time axis has no row: {lacking.sum()}")
    steps = 1 + np.arange(lacking.sum()) - np.repeat(lacking.cumsum() - lacking, lacking)
    return np.repeat(ticks[:-1], lacking) + step * steps
