"""Which snapshot each row belongs to. Dates are parsed and sorted; any other label is kept as it is."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.tables.cells import combinations, is_missing, labels, recoded, sample
from lightning_gtl.tables.clock_skew import aligned

NO_TIME = -1
REPEATED_HOUR = -2
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_STAMP = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(?P<a>\d{{4}}|\d\d?|{_MONTH})(?P<mark>[-/. ]) *(?P<b>\d\d?|{_MONTH})[-/., ]+(?P<c>\d{{4}}|\d\d?)"
    r"(?:(?:t|_|,? +)(?P<hour>\d{1,2})[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:[.,]\d+)?))? *(?P<half>[ap]m)?"
    r" *(?P<zone>[a-z]{1,5})? *(?:(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)?)?$"
)
_COMPACT = r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)?"
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
# The abbreviations that mean the same everywhere, from 0 to 3 hours ahead of UTC.
_ZONE_NAMES = ("z utc gmt wet", "west cet mez", "cest mesz eet", "eest")
_ZONES = {name: hours for hours, names in enumerate(_ZONE_NAMES) for name in names.split()}
# Excel's day numbers of 1990 and 2100.
_EXCEL_DAYS = (32874, 73051)
_EXCEL_START = pd.Timestamp("1899-12-30")
# Unix seconds of 1990 and 2100.
_UNIX = (631e6, 4103e6)
_UNIX_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_YEAR_MONTH = r"((?:19|20)\d\d)(0[1-9]|1[0-2])"
_COMPACT_DAY = rf"{_YEAR_MONTH}(0[1-9]|[12]\d|3[01])"
_COMPACT_HOUR = rf"{_COMPACT_DAY}([01]\d|2[0-4])"
# Dates that would otherwise be read as counters or as plain labels.
_SHORT_DATES = {
    r"((?:19|20)\d\d)[-/]?(0[1-9]|1[0-2])": r"\1-\2-01",
    _COMPACT_DAY: r"\1-\2-\3",
    _COMPACT_HOUR: r"\1-\2-\3 \4:00",
    rf"{_COMPACT_DAY} ?([01]\d|2[0-4]):?([0-5]\d)(?::?00)?": r"\1-\2-\3 \4:\5",
}
Say = Callable[[str], None]


@dataclass(frozen=True)
class Clock:
    """What a user may state where the times leave it open."""

    day_first: bool | None = None
    timezone: str | None = None
    is_utc: bool = False  # whether times without an offset are in UTC, and not in ``timezone``

    def __post_init__(self) -> None:
        if self.day_first not in (True, False, None):
            raise InputError("day_first must be True or False")
        unknown = f"timezone must be a name such as 'Europe/Berlin', not {self.timezone!r}"
        if self.timezone is not None:
            with refusing(unknown, KeyError, OSError, TypeError, ValueError):
                ZoneInfo(self.timezone)


def time_labels(column: pd.Series) -> pd.Categorical:
    """Like ``labels``, but a column of true times keeps its type."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "M":
        column = pa.array(column).to_pandas()
    if column.dtype.kind not in "Mm":
        return labels(column)
    codes, distinct = pd.factorize(column)
    return pd.Categorical.from_codes(codes, distinct, validate=False)


def are_dates(column: pd.Series) -> bool:
    cells = sample(column)
    return 2 * sum(bool(re.match(_STAMP, cell)) for cell in cells) > len(cells)


def day_from_number(day: str) -> str:
    """The date, if the label is a spreadsheet's day number."""
    if day.isdigit() and _EXCEL_DAYS[0] < int(day) < _EXCEL_DAYS[1]:
        return str(_EXCEL_START + pd.Timedelta(days=int(day)))
    return day


def join_day_and_time(date: pd.Series, clock: pd.Series) -> pd.Categorical:
    """One label from a column of days and a column of times of day."""

    def join(day: str, time: str) -> str:
        if is_missing(day) or is_missing(time):
            return ""
        if re.fullmatch(r"0[.,]\d+", time):
            time = str(pd.Timestamp(round(float(time.replace(",", ".")) * 86400), unit="s").time())
        return f"{re.sub('[ T]00:00:00$', '', day_from_number(day))} {time}"

    codes, pairs = combinations(pd.DataFrame({"day": labels(date), "time": labels(clock)}))
    midnight = any(re.fullmatch(r"0[.,]\d+", pair["time"]) for pair in pairs)
    return recoded(codes, [join(p["day"], "0.0" if midnight and p["time"] == "0" else p["time"]) for p in pairs])


def snapshots(column: pd.Categorical, meter: np.ndarray, clock: Clock, say: Say) -> tuple[np.ndarray, pd.Index]:
    """Each row's snapshot, NO_TIME or REPEATED_HOUR, and the snapshots' labels.

    ``meter`` is the same for the rows of one series, whose order in the file tells the autumn's two hours apart.
    Times of different meters that are only seconds apart make one snapshot.
    """
    codes = column.codes
    cells = column.categories
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    offset = np.full(len(cells), np.nan)
    if cells.dtype == object:
        counts[[is_missing(cell) for cell in cells]] = 0
        cells, offset = _parsed(cells.where(counts > 0, ""), counts, clock, say)
    cells = cells.where(counts > 0)
    second = None
    if isinstance(cells, pd.DatetimeIndex):
        local = cells
        cells, second = _zoned(cells, np.where(np.isnan(offset) & clock.is_utc, 0, offset), clock.timezone)
    everything = cells if second is None else cells.append(second)
    snapshot, times = pd.factorize(everything, sort=cells.dtype != object)
    found = np.r_[snapshot, NO_TIME][codes]
    if second is not None:
        later = np.r_[snapshot[len(cells) :], NO_TIME][codes]
        fold = _folds(local.as_unit("s").asi8[codes], found != later, np.where(found >= 0, meter, -1))
        found = np.choose(fold + 1, [REPEATED_HOUR, found, later])
    return aligned(found, times, meter, say) if isinstance(times, pd.DatetimeIndex) else (found, times)


def local_times(cells: pd.Index, clock: Clock) -> tuple[pd.DatetimeIndex | None, np.ndarray]:
    """Each label's time as written, and its hours ahead of UTC or NaN. None if the labels are no times."""
    counts = np.array([not is_missing(cell) for cell in cells], dtype=int)
    local, offset = _parsed(cells.where(counts > 0, ""), counts, clock, lambda remark: None)
    return local if isinstance(local, pd.DatetimeIndex) else None, offset


def _parsed(cells: pd.Index, counts: np.ndarray, clock: Clock, say: Say) -> tuple[pd.Index, np.ndarray]:
    """Local times and their hours ahead of UTC if most rows have a date, and otherwise numbers or the text."""
    array = pc.replace_substring_regex(_in_full(pa.array(cells, pa.string())), _COMPACT, r"\1-\2-\3 \4:\5:\6")
    parts = pc.extract_regex(pc.replace_substring_regex(array, r"(:\d\d):($|[^\d])", r"\1\2"), _STAMP)
    matched = parts.is_valid().to_numpy(zero_copy_only=False)
    if matched.any() and 2 * counts[matched].sum() >= counts.sum():
        fields = {field.name: part.fill_null("") for field, part in zip(parts.type, parts.flatten(), strict=True)}
        return _dates(cells, fields, clock, say)
    used = cells[counts > 0]
    no_offset = np.full(len(cells), np.nan)
    numbers = pd.Index(pd.to_numeric(cells.str.replace(",", "."), errors="coerce"), dtype=float)
    for unit, size in _UNIX_UNITS.items():
        within = (numbers > _UNIX[0] * size) & (numbers < _UNIX[1] * size)
        if 2 * counts[within].sum() > counts.sum() and not cells[within].str.fullmatch(_COMPACT_HOUR).all():
            say(f"the times are Unix {unit}")
            micro = np.round(np.where(within, numbers, 0) * (1e6 / size)).astype(np.int64)
            return pd.DatetimeIndex(micro.astype("M8[us]")).as_unit("ns").where(within), np.zeros(len(cells))
    mostly_numbers = 2 * counts[numbers.notna()].sum() > counts.sum()
    fractions = cells[numbers.notna()].str.contains("[.,]")
    if mostly_numbers and fractions.any() and _EXCEL_DAYS[0] < numbers.min() and numbers.max() < _EXCEL_DAYS[1]:
        say("the times are Excel's day numbers")
        return _EXCEL_START + pd.to_timedelta(np.round(numbers * 86400), unit="s"), no_offset
    if not used.str.fullmatch(r"-?(0|[1-9]\d{0,17})([.,]\d+)?").all():
        return cells, no_offset
    if not fractions.any():
        return pd.Index([int(cell) if cell else None for cell in cells], dtype="Int64"), no_offset
    # As numbers, 1.1 and 1.10 would become one snapshot.
    return (numbers if numbers.nunique() == len(used) else cells), no_offset


def _in_full(cells: pa.Array) -> pa.Array:
    """Short dates count only if every label that begins with a digit is one."""
    numeric = cells.filter(pc.match_substring_regex(cells, r"^\d"))
    for form, full in _SHORT_DATES.items():
        if all(pc.all(pc.match_substring_regex(part, f"^{form}$")).as_py() for part in (numeric[:1], numeric)):
            return pc.replace_substring_regex(cells, f"^{form}$", full)
    return cells


def _each(part: pa.Array, read: Callable[[str], float]) -> np.ndarray:
    coded = part.dictionary_encode()
    return np.array([read(cell.lower()) for cell in coded.dictionary.to_pylist()])[coded.indices.to_numpy()]


def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if cell[:1].isdigit() else _MONTHS.get(cell, np.nan)


def _dates(cells: pd.Index, parts: dict[str, pa.Array], clock: Clock, say: Say) -> tuple[pd.Index, np.ndarray]:
    a, b, c = (_each(parts[name], _number) for name in "abc")
    year_first = a > 31
    month_name_second = _each(parts["b"], str.isalpha)
    open_order = ~year_first & ~_each(parts["a"], str.isalpha) & ~month_name_second & ~np.isnan(a)
    dotted = _each(parts["mark"], ".".__eq__)
    if clock.day_first is None and (short := open_order & (c < 100) & _each(parts["mark"], "-".__eq__)).any():
        raise InputError(
            f"{cells[short][0]!r} may begin or end with its year: write the year in full, or if it is last give "
            "day_first=True or False (--day-first or --month-first)"
        )
    day_first = month_name_second | (open_order & _day_first(cells, a, b, open_order, dotted, clock, say))
    year = np.where(year_first, a, c)
    calendar = {"year": year + 2000 * (year < 100), "month": np.where(year_first | day_first, b, a)}
    calendar["day"] = np.where(year_first, c, np.where(day_first, a, b))
    hour, minute, second, hours, minutes = (
        np.nan_to_num(_each(parts[name], _number)) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = _each(parts["half"], lambda cell: {"am": 0, "pm": 12}.get(cell, -1))
    hour = np.where(hour > 24, np.nan, np.where(half < 0, hour, hour % 12 + half))
    valid = ~np.isnan(sum(calendar.values())) & (calendar["year"] < 2200) & (calendar["year"] > 1800)
    numbers = np.where(valid, calendar["year"] * 10000 + calendar["month"] * 100 + calendar["day"], 0).astype(int)
    codes, days = pd.factorize(numbers)
    local = pd.to_datetime(days.astype(str), format="%Y%m%d", errors="coerce")[codes]
    local += pd.to_timedelta(np.round(1e6 * (3600 * hour + 60 * minute + second)), unit="us")

    sign = _each(parts["sign"], lambda cell: {"+": 1, "-": -1}.get(cell, np.nan))
    offset = np.where(np.isnan(sign), _each(parts["zone"], lambda cell: _ZONES.get(cell, np.nan)), 0)
    offset = offset + np.nan_to_num(sign) * (hours + minutes / 60)
    if (unknown := np.isnan(offset) & _each(parts["zone"], bool)).any():
        raise InputError(f"the time zone of {cells[unknown][0]!r} is not unique: write its offset, as in -05:00")
    return local, offset


def _day_first(
    cells: pd.Index, a: np.ndarray, b: np.ndarray, rows: np.ndarray, dotted: np.ndarray, clock: Clock, say: Say
) -> bool:
    first = rows & (a > 12) & (b <= 12)
    second = rows & (b > 12) & (a <= 12)
    if clock.day_first is not None:
        if (wrong := second if clock.day_first else first).any():
            raise InputError(f"the date {cells[wrong][0]!r} contradicts day_first={clock.day_first}")
        return clock.day_first
    if first.any() and second.any():
        examples = listing([cells[first][0], cells[second][0]])
        raise InputError(f"the dates mix day-first and month-first, as in {examples}: write them in one way")
    if not (rows & (a != b)).any():
        return True
    # Nobody writes the month first with dots.
    if not first.any() and not second.any() and not dotted[rows].all():
        raise InputError(
            f"day and month cannot be told apart in {cells[rows & (a != b)][0]!r}: "
            "give day_first=True or False (--day-first or --month-first)"
        )
    say(f"the dates are {'month' if second.any() else 'day'}-first")
    return not second.any()


def _zoned(local: pd.DatetimeIndex, offset: np.ndarray, zone: str | None) -> tuple[pd.Index, pd.Index | None]:
    """The instants; and if the clock shows some of them twice, the same with the later of each pair."""
    if local.tz is not None:
        return local if zone is None else local.tz_convert(zone), None
    stated = ~np.isnan(offset) & local.notna()
    bare = np.isnan(offset) & local.notna()
    if zone is None and not stated.any():
        return local, None
    exact = (local - pd.to_timedelta(np.nan_to_num(offset) * 60, unit="min")).tz_localize("UTC")
    if zone is None:
        if bare.any():
            raise InputError(
                f"some times have an offset from UTC, and {local[bare][0]} has none: give timezone (--timezone)"
            )
        return exact, None
    zoned = (local.tz_localize(zone, np.full(len(local), summer), nonexistent="NaT") for summer in (True, False))
    first, second = (each.where(bare, exact.tz_convert(zone)) for each in zoned)
    return first, None if first.equals(second) else second


def _folds(clock: np.ndarray, twice: np.ndarray, meter: np.ndarray) -> np.ndarray:
    """0 before the clock is put back, 1 after, and -1 where a meter's rows are not in an order that tells."""
    rows = pd.DataFrame({"clock": clock, "meter": meter, "day": clock // 86400, "twice": twice})[meter >= 0]
    # A row that comes again says nothing of the order. The clock shows no time thrice.
    rows = rows[rows["twice"] | ~rows.duplicated(["meter", "clock"])]
    again = rows.groupby("meter")["clock"].diff().ne(0).groupby([rows["meter"], rows["clock"]]).cumsum() > 2
    fold = np.zeros(len(clock), dtype=int)
    fold[rows.index[again]] = -1
    rows = rows[~again]
    step = rows.groupby("meter")["clock"].diff()
    newest_first = (step < 0).sum() > (step > 0).sum()
    back = step > 0 if newest_first else step < 0
    within = back & rows["twice"] & rows.groupby("meter")["twice"].shift(fill_value=False)
    within |= (step == 0) & ~within.groupby([rows["meter"], rows["day"]]).transform("any")
    shuffled = (back & ~within).groupby(rows["meter"]).transform("any")
    turns = within[rows["twice"]].groupby([rows["meter"], rows["day"]])
    clear = (turns.transform("sum") == 1) & ~shuffled[rows["twice"]]
    fold[clear.index] = np.where(clear, (turns.cumsum() > 0) ^ newest_first, -1)
    return fold


def may_repeat(times: pd.Index) -> np.ndarray:
    """Local times in the small hours of a Sunday on which clocks go back, north or south."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None:
        return np.zeros(len(times), dtype=bool)
    sunday = ((times.month == 10) & (times.day > 24)) | (times.month.isin([4, 11]) & (times.day < 8))
    return sunday & (times.dayofweek == 6) & (times.hour >= 1) & (times.hour <= 3)
