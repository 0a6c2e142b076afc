"""Rows that say from when to when."""

import re

import numpy as np
import pandas as pd

from lightning_gtl.tables.cells import labels, recoded, sample
from lightning_gtl.tables.times import Clock, are_dates, join_day_and_time, local_times

_CLOCK = r"\d\d?:\d\d(?::\d\d)? *(?:[ap]m)?"
_SPAN = re.compile(rf"(?i)((?:.*\d[ T,]+)?{_CLOCK})( *[-\u2013] *| +to +| +bis +)((?:.*\d[ T,]+)?{_CLOCK})")
_DAY = 1440
# A series has no more offsets from UTC than this.
_MOST_OFFSETS = 2


def are_clock_times(column: pd.Series) -> bool:
    cells = sample(column)
    return 2 * sum(bool(re.fullmatch(f"(?i){_CLOCK}", cell)) for cell in cells) > len(cells)


def split_spans(column: pd.Series) -> tuple[pd.Series, pd.Series] | None:
    """The starts and the ends, if the cells are such as 00:00 - 00:15."""
    cells = sample(column)
    spans = [match for cell in cells if len(cell) < 80 and (match := _SPAN.fullmatch(cell))]
    if 2 * len(spans) <= len(cells):
        return None
    # In 2025-02-13 18:30-03:30, the end is an offset from UTC.
    like_offsets = all(
        len(each[1]) > 11 and each[2].endswith("-") and each[2] != "- " and len(each[3]) <= 5 for each in spans
    )
    if like_offsets and len({each[3] for each in spans}) <= _MOST_OFFSETS:
        return None
    found = labels(column)
    matches = [len(cell) < 80 and _SPAN.fullmatch(cell) for cell in found.categories]
    starts = [match[1].strip() if match else cell for match, cell in zip(matches, found.categories, strict=True)]
    ends = [match[3].strip() if match else "" for match in matches]
    return pd.Series(recoded(found.codes, starts)), pd.Series(recoded(found.codes, ends))


def span_minutes(start: pd.Series, end: pd.Series, clock: Clock) -> np.ndarray | None:
    """By row, and NaN where either cell is no time. None unless most rows show a span.

    An end may be a time of day alone, and may be the last minute or second within the span.
    """
    bare = not are_dates(end) and (are_clock_times(end) or all(re.match("0|1$", cell) for cell in sample(end)))
    starts = _dated(start) if are_clock_times(start) else labels(start)
    ends = _dated(end) if bare else labels(end)
    local, offset = local_times(starts.categories.append(ends.categories), clock)
    if local is None:
        return None
    width = len(ends.categories)
    row, pairs = pd.factorize(starts.codes.astype(np.int64) * width + ends.codes)
    opening = pairs // width
    closing = len(starts.categories) + pairs % width
    first, last = local[opening], local[closing]
    minutes = (last - first).total_seconds().to_numpy() / 60 - 60 * np.nan_to_num(offset[closing] - offset[opening])
    inclusive = (last.second == 59) | ((last.minute % 5 == 4) & (minutes % 5 == 4))
    minutes = np.where(inclusive, np.floor(minutes) + 1, minutes)
    minutes = _across_clock_changes(_wrapped(minutes) if bare else minutes, first, bare)
    minutes = np.where(minutes > 0, minutes, np.nan)[row]
    # Days alone leave open whether the last one counts.
    whole_days = not bare and ((local == local.normalize()) | local.isna()).all()
    return None if whole_days or 2 * np.isfinite(minutes).sum() <= np.count_nonzero(starts != "") else minutes


def _dated(clock_times: pd.Series) -> pd.Categorical:
    return join_day_and_time(pd.Series(recoded(np.zeros(len(clock_times), dtype=int), ["2000-01-01"])), clock_times)


def _wrapped(minutes: np.ndarray) -> np.ndarray:
    return _DAY - (-minutes % _DAY)


def _across_clock_changes(minutes: np.ndarray, start: pd.DatetimeIndex, bare: bool) -> np.ndarray:
    """From 01:45 to 03:00 in spring, and from 02:45 to 02:00 in autumn, are quarters of an hour."""
    suspect = (start.dayofweek == 6) & start.month.isin([3, 4, 9, 10, 11]) & (start.hour <= 3)
    lengths, counts = np.unique(minutes[minutes > 0], return_counts=True)
    usual = np.r_[minutes[~suspect], lengths[counts == counts.max(initial=0)]]
    odd = suspect & ~np.isin(minutes, usual)
    for hour in (-60, 60):
        mended = _wrapped(minutes + hour) if bare else minutes + hour
        fits = odd & np.isin(mended, usual)
        minutes = np.where(fits, mended, minutes)
        odd &= ~fits
    return minutes
