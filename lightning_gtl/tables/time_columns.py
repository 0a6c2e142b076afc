"""Which columns say when a row is.

An interval is labelled by its start. If no column has a known name for the time and the places repeat, the first column
of dates or of times of day is taken, with a warning. A row with a word such as `Total` for its time is left out.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lightning_gtl.tables.cells import combinations, labels
from lightning_gtl.tables.date_parts import whole_times, with_date_parts
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.roles import how_to_name, name_key, without_unit
from lightning_gtl.tables.spans import are_clock_times, span_minutes, split_spans
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.times import Clock, are_dates, join_day_and_time, time_labels

_NAMES = {
    "time": "time timestamp datetime dateandtime timeutc timestamputc datetimeutc utc localtime datetimelocal "
    "timestamplocal readingtime measurementtime ts t snapshot step timestep hour period zeit zeitstempel zeitpunkt "
    "uhrzeit",
    "date": "date day datum startdate startdatum datefrom fromdate datumvon",
    "start": "start starttime intervalstart timefrom fromtime zeitvon from begin beginn von",
    "end": "end endtime intervalend timeto totime zeitbis to until ende bis",
    "end_date": "enddate dateto todate datumbis",
}
# Each role's names, in order of preference.
TIME_NAMES = {role: tuple(names.split()) for role, names in _NAMES.items()}
# These are also said of lines and of months.
_BARE_WORDS = ("from", "to", "until", "von", "bis", "start", "end", "begin", "beginn", "ende")


def holds_times(column: pd.Series) -> bool:
    return are_dates(column) or are_clock_times(column)


def is_misnamed(table: Table, column: int) -> bool:
    """Whether a column with a name such as "from" holds something other than times."""
    return name_key(without_unit(table.names[column])) in _BARE_WORDS and not holds_times(table.cells[column])


def find_unnamed_times(
    table: Table, named: dict[str, int], unused: Sequence[int], keys: Sequence[int], notes: Notes
) -> dict[str, int]:
    """The ``named`` columns of times, and any ``unused`` ones without which rows of the same ``keys`` would clash."""
    times = with_date_parts(table, named, unused)
    if times.keys() & {"time", "start", "end", "hour"}:
        return times
    if not times and 0 in unused and are_dates(table.cells[0]):
        times["date"] = 0
    for role, looks_so in (("date", are_dates), ("time", are_clock_times)):
        for at in () if role in times or (role == "date" and "year" in times) else unused:
            spans = split_spans(table.cells[at])
            is_period = role == "date" and name_key(table.names[at]) in ("month", "year")
            if (is_period or looks_so(spans[0] if spans else table.cells[at])) and _rows_repeat(
                table, [*keys, *times.values()]
            ):
                times[role] = at
                name = table.names[at][:40] or f"number {at + 1}"
                notes.warn(f"took the column {name} for the {role}: to choose, give {how_to_name(role)}")
                break
    return times


def _rows_repeat(table: Table, keys: list[int]) -> bool:
    """Whether most rows have another with the same keys."""
    cells = pd.DataFrame({at: labels(table.cells[at]) for at in keys}, pd.RangeIndex(len(table.cells)))
    codes = combinations(cells)[0]
    return bool(2 * np.count_nonzero(np.bincount(codes)[codes] > 1) > len(codes))


class TimeColumns:
    """A table's columns of times by role, of which ``chosen`` labels the rows."""

    def __init__(self, table: Table, positions: dict[str, int]) -> None:
        self.cells = cells = whole_times(table, positions)
        self.chosen = next(role for role in ("time", "start", "date", "end", "end_date") if role in cells)
        # A day with an end alone is labelled by that end, where the day does not tell its rows apart.
        end_alone = self.chosen == "date" and "end" in cells and "end_date" not in cells
        if end_alone and (not are_dates(cells["end"]) or cells["end"].nunique() > cells["date"].nunique()):
            self.chosen = "end"
        named = positions.get(self.chosen, positions.get("hour"))
        self.says_utc = named is not None and "utc" in table.names[named].lower()
        if spans := split_spans(cells[self.chosen]):
            cells["start"], cells["end"] = spans
            cells[self.chosen] = cells["start"]

    def _moment(self, role: str) -> pd.Series:
        """The role's column, with its day where that stands apart."""
        day = self.cells.get("end_date" if role == "end" else "date", self.cells.get("date"))
        if day is None or role in ("date", "end_date") or are_dates(self.cells[role]):
            return self.cells[role]
        return pd.Series(join_day_and_time(day, self.cells[role]))

    def labels(self) -> pd.Categorical:
        return time_labels(self._moment(self.chosen))

    def minutes(self, clock: Clock) -> np.ndarray | None:
        """From each row's start to its end, as ``span_minutes``."""
        cells = self.cells
        if not cells.keys() & {"end", "end_date"} or self.chosen in ("end", "end_date"):
            return None
        # A plain time beside an end may be that end again.
        if cells.keys() == {"time", "end"} and cells["end"].iloc[:50].equals(cells["time"].iloc[:50]):
            return None
        end = self._moment("end") if {"end", "end_date"} <= cells.keys() else cells.get("end", cells.get("end_date"))
        return span_minutes(self._moment("start" if "start" in cells else self.chosen), end, clock)
