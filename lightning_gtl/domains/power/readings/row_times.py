"""Which columns say when a row is, and how long its interval.

If no column has a known name for the time and the places repeat, the first column of dates or of times of day is taken,
with a warning. A row with a word such as `Total` for its time or its bus is left out.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.meanings import Meanings
from lightning_gtl.domains.power.readings.naming import how_to_name
from lightning_gtl.domains.power.readings.rows import DESCRIBING
from lightning_gtl.domains.power.readings.settings import Notes, Options
from lightning_gtl.errors import listing
from lightning_gtl.tables.cells import combinations, is_missing, labels, recoded
from lightning_gtl.tables.spans import are_clock_times, span_minutes, split_spans
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.times import Clock, are_dates, joined, time_labels
from lightning_gtl.tables.totals import is_total

_CLOCKS = ("time", "start", "end")
_TIME_ROLES = (*_CLOCKS, "date", "end_date")


def find_unnamed_times(table: Table, meanings: Meanings, notes: Notes) -> None:
    """Without such a column, a series would be taken for one snapshot, or a day's rows for one time."""
    roles = meanings.roles
    if roles.keys() & {*_CLOCKS} or not meanings.ignored:
        return
    if not roles.keys() & {*_TIME_ROLES} and 0 in meanings.ignored and are_dates(table.cells[0]):
        roles["date"] = meanings.ignored.pop(0)
    for role, looks_so in (("date", are_dates), ("time", are_clock_times)):
        for position in () if role in roles else meanings.ignored:
            spans = split_spans(table.cells[position])
            if looks_so(spans[0] if spans else table.cells[position]) and _rows_repeat(table, roles):
                roles[role] = meanings.ignored.pop(meanings.ignored.index(position))
                name = table.names[position][:40] or f"number {position + 1}"
                notes.warn(f"took the column {name} for the {role}: to choose, give {how_to_name(role)}")
                break


def _rows_repeat(table: Table, roles: dict[str, int]) -> bool:
    """Whether most rows have another of the same day, place and kind."""
    keys = {role: labels(table.cells[at]) for role, at in roles.items() if role in (*DESCRIBING, "meter", "date")}
    codes = combinations(pd.DataFrame(keys, pd.RangeIndex(len(table.cells))))[0]
    return bool(np.mean(np.bincount(codes)[codes] > 1) > 0.5)


def without_totals(table: Table, roles: dict[str, int], notes: Notes) -> Table:
    """Such a row has a word where its time should be."""
    totals = np.zeros(len(table.cells), dtype=bool)
    for column in (table.cells[roles[role]] for role in _TIME_ROLES if role in roles):
        if column.dtype.kind in "OU":
            cells = labels(column)
            words = [cell for cell in cells.categories if not cell[:1].isdigit() and not is_missing(cell)]
            sums = [word for word in words if is_total(word) or is_total(word.split()[0])]
            # Among labels that are words, "mean" may be a scenario.
            if len(sums) < len(words) and 2 * cells.isin(words).sum() > len(cells):
                sums = [word for word in sums if is_total(word) and re.search("(?i)total|sum|gesamt", word)]
            totals |= cells.isin(sums)
    if totals.all() or not totals.any():
        return table
    notes.warn(f"left out the totals in {table.row} {listing(table.cells.index[totals], 3)}")
    return replace(table, cells=table.cells[~totals])


def row_times(
    table: Table, roles: dict[str, int], options: Options, notes: Notes
) -> tuple[pd.Categorical, bool, np.ndarray | None]:
    """Each row's time, whether its column says UTC, and the minutes from its start to its end if it has both."""
    given = {role: table.cells[roles[role]] for role in _TIME_ROLES if role in roles}
    if not given:
        return recoded(np.zeros(len(table.cells), dtype=int), ["0"]), False, None
    chosen = next(role for role in ("time", "start", "date", "end", "end_date") if role in given)
    # A day with an end alone is labelled by that end.
    if chosen == "date" and "end" in given and "end_date" not in given:
        chosen = "end"
    is_utc = options.timezone is not None and "utc" in table.names[roles[chosen]].lower()
    if spans := split_spans(given[chosen]):
        given[chosen], given["start"], given["end"] = spans[0], *spans

    def moment(role: str) -> pd.Series:
        day = given.get("end_date", given.get("date")) if role == "end" else given.get("date")
        if day is None or role in ("date", "end_date") or are_dates(given[role]):
            return given[role]
        return pd.Series(joined(day, given[role]))

    times, minutes = moment(chosen), None
    has_end = given.keys() & {"end", "end_date"} and chosen not in ("end", "end_date")
    if has_end and (chosen != "time" or given.keys() & {"start", "date"} or _ends_later(given)):
        end = moment("end") if {"end", "end_date"} <= given.keys() else given.get("end", given.get("end_date"))
        start = moment("start") if "start" in given and chosen != "start" and not spans else times
        minutes = span_minutes(start, end, Clock(options.day_first))
    if minutes is not None and options.interval_minutes is not None:
        if (np.abs(minutes - options.interval_minutes) > 0.5).any():
            notes.warn("interval_minutes overrules the rows' from and to times, which differ from it")
        minutes = None
    return time_labels(times), is_utc, None if minutes is None else np.nan_to_num(minutes)


def _ends_later(given: dict[str, pd.Series]) -> bool:
    """A plain time beside an end may be that end again."""
    return "end" not in given or not given["end"].iloc[:50].equals(given["time"].iloc[:50])
