"""Dates and times of day as whole numbers: split over columns, as HHMM, or as a spreadsheet's day numbers."""

import re
from collections.abc import Callable, Sequence
from datetime import date, timedelta

import pandas as pd

from lightning_gtl.tables.cells import combinations, is_missing, labels, recoded, sample
from lightning_gtl.tables.roles import name_key, without_unit
from lightning_gtl.tables.spans import are_clock_times
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.times import day_from_number

# Each part's names, and its cells. The first MM is the month, and the second the minute.
_PARTS = {
    "year": (("year", "yyyy", "yy", "yr", "jahr"), r"\d\d?|\d{4}"),
    "month": (("month", "mm", "mo", "mon", "monat"), r"0?[1-9]|1[0-2]|[A-Za-z]{3,9}"),
    "day": (("day", "dd", "dy", "tag"), r"\d\d?"),
    "day_of_year": (("doy", "dayofyear", "julianday"), r"\d{1,3}"),
    "hour": (("hour", "hh", "hr", "stunde"), r"[01]?\d|2[0-4]"),
    "minute": (("minute", "min", "mm", "mn"), r"[0-5]?\d"),
    "second": (("second", "sec", "ss"), r"[0-5]?\d([.,]\d+)?"),
}
_HHMM = r"[0-5]?\d|([01]?\d|2[0-4])[0-5]\d"
_CLOCKS = ("time", "start", "end")
# As strptime has it, a year of two digits is from 1969 to 2068.
_PIVOT = 69


def with_date_parts(table: Table, named: dict[str, int], unused: Sequence[int]) -> dict[str, int]:
    """The columns of times by role, with year, month, day, hour and so on if they make a date."""
    keys = {at: name_key(without_unit(table.names[at])) for at in sorted({*named.values(), *unused})}
    parts: dict[str, int] = {}
    for role, (names, form) in _PARTS.items():
        called = (at for at, key in keys.items() if key in names and at not in parts.values())
        if (at := next(called, None)) is not None and _all_match(table.cells[at], form):
            parts[role] = at
    if not ("year" in parts and parts.keys() & {"month", "day_of_year"}):
        has_day = named.get("date") not in (None, *parts.values())
        parts = {role: at for role, at in parts.items() if has_day and role in ("hour", "minute", "second")}
    if "hour" not in parts:
        parts = {role: at for role, at in parts.items() if role not in ("minute", "second")}
    return {role: at for role, at in named.items() if at not in parts.values()} | parts


def whole_times(table: Table, positions: dict[str, int]) -> dict[str, pd.Series]:
    """The columns by role, with the parts put together. A column that has the whole time overrules them."""
    cells = {role: table.cells[at] for role, at in positions.items() if role not in _PARTS}
    parts = {role: table.cells[at] for role, at in positions.items() if role in _PARTS}
    for role in cells.keys() & _CLOCKS if "date" in cells or "year" in parts else ():
        if _all_match(cells[role], _HHMM) and any(len(cell) > 2 for cell in labels(cells[role]).categories):
            cells[role] = _combined({"hhmm": cells[role]}, lambda hhmm: f"{int(hhmm) // 100}:{hhmm.zfill(2)[-2:]}")
    clocks = [cells[role] for role in _CLOCKS if role in cells]
    if "year" in parts and "date" not in cells and all(map(are_clock_times, clocks)):
        cells["date"] = _combined({role: parts[role] for role in list(_PARTS)[:4] if role in parts}, _day)
    if "hour" in parts and not clocks:
        cells["time"] = _combined({role: parts[role] for role in list(_PARTS)[4:] if role in parts}, _time_of_day)
    # Under any other name, such numbers may be a counter's.
    for role in cells.keys() & positions.keys():
        if re.search("dat|day|stamp", name_key(table.names[positions[role]])) and _all_match(cells[role], r"\d{5}"):
            days = _combined({"day": cells[role]}, day_from_number)
            cells[role] = cells[role] if days.str.isdigit().any() else days
    return cells


def _all_match(column: pd.Series, form: str) -> bool:
    """Of the cells that begin with a digit, or if none does of all. A sample spares most columns the full check."""

    def match(cells: list[str]) -> bool:
        numbers = [cell for cell in cells if cell[:1].isdigit()]
        return bool(cells) and all(re.fullmatch(form, cell) for cell in numbers or cells)

    return match(sample(column)) and match([cell for cell in labels(column).categories if not is_missing(cell)])


def _combined(columns: dict[str, pd.Series], write: Callable[..., str]) -> pd.Series:
    """A label for each row, which is empty if a cell is missing or a word where a number should be."""

    def label(row: dict[str, str]) -> str:
        usable = all(cell[:1].isdigit() or (role == "month" and not is_missing(cell)) for role, cell in row.items())
        return write(**row) if usable else ""

    codes, rows = combinations(pd.DataFrame({role: labels(column) for role, column in columns.items()}))
    return pd.Series(recoded(codes, [*map(label, rows)]))


def _day(year: str, month: str = "", day: str = "", day_of_year: str = "") -> str:
    number = int(year) if len(year) > 2 else int(year) + (2000 if int(year) < _PIVOT else 1900)
    if day_of_year and not (month and day):
        return str(date(min(max(number, 1800), 2200), 1, 1) + timedelta(int(day_of_year) - 1))
    return f"{number}-{month}-{day or 1}"


def _time_of_day(hour: str, minute: str = "0", second: str = "0") -> str:
    return f"{hour}:{minute:0>2}:{float(second.replace(',', '.')):09.6f}"
