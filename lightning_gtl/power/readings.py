"""A table or CSV file of readings as an array."""

import codecs
import csv
import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing
from lightning_gtl.files import existing_file
from lightning_gtl.power.grid import QUANTITIES

_KEYS = ("time", "bus")
_MISSING = ("", "-", "nan", "na", "n/a", "#n/a", "null", "none")


@dataclass
class Readings:
    times: pd.Index  # labels as given, in order of first appearance
    values: np.ndarray  # [times, buses, QUANTITIES], NaN where unread
    rejected: pd.DataFrame


def rejections(times: Any, buses: Any, quantities: np.ndarray, values: np.ndarray, reason: str) -> pd.DataFrame:
    """Rows of ``result.rejected``."""
    names = np.array(QUANTITIES, dtype=object)[quantities]
    return pd.DataFrame({"time": times, "bus": buses, "quantity": names, "value": values}).assign(reason=reason)


def read_readings(source: Any, buses: pd.Index) -> Readings:
    """From a DataFrame or a CSV file with the columns ``time``, ``bus`` and any of QUANTITIES."""
    if isinstance(source, pd.DataFrame):
        table = source.reset_index() if set(source.index.names) & set(_KEYS) else source
        table, row = _known_columns(table), "row"
    else:
        table, row = _known_columns(_read_csv(source)), "line"
    table = table.apply(_blanks_as_nan).dropna(how="all")
    if table.empty:
        raise InputError("the readings have no rows")
    for key in _KEYS:
        if (gaps := table[key].isna()).any():
            raise InputError(f"the readings have no {key} in {row} {listing(table.index[gaps])}")

    bus = buses.get_indexer(pd.to_numeric(table["bus"], errors="coerce"))
    if (bus < 0).any():
        unknown = listing(table["bus"][bus < 0].unique())
        raise InputError(f"unknown bus {unknown} in the readings: the grid's bus indices are {listing(buses, 4)}")
    time, times = pd.factorize(table["time"])
    numbers = np.stack([_numbers(table, quantity, row) for quantity in QUANTITIES], axis=1)

    # Repeated rows may agree or complement each other. Where they conflict, none is believed.
    low, high = np.full((2, len(times), len(buses), len(QUANTITIES)), np.nan)
    np.fmin.at(low, (time, bus), numbers)
    np.fmax.at(high, (time, bus), numbers)
    conflict = low < high
    rows, quantities = np.nonzero(conflict[time, bus] & ~np.isnan(numbers))
    reason = "another row gives a different value"
    rejected = rejections(times[time[rows]], buses[bus[rows]], quantities, numbers[rows, quantities], reason)
    return Readings(times, np.where(conflict, np.nan, low), rejected)


def _read_csv(source: Any) -> pd.DataFrame:
    """Every cell as text, indexed by line number."""
    try:
        path = existing_file(source, "the readings file")
    except TypeError:
        raise InputError(f"readings are a DataFrame or a path, not a {type(source).__name__}") from None
    text = _decode(path)
    header = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header.count), skipinitialspace=True, strict=True)
    try:
        lines = {number: cells for number, cells in enumerate(reader, start=1) if any(map(str.strip, cells))}
    except csv.Error as error:
        raise InputError(f"the readings file {path} is not CSV: line {reader.line_num}: {error}") from error
    if not lines:
        raise InputError(f"the readings file {path} is empty")
    columns = lines.pop(min(lines))
    if not {name.strip().lower() for name in columns} & set(_KEYS):
        raise InputError(f"the first line of {path} must name the columns time and bus, but is {header[:80]!r}")
    for number, cells in lines.items():
        if any(cells[len(columns) :]):
            raise InputError(f"line {number} of {path} has {len(cells)} values, but the header has {len(columns)}")
        lines[number] = (cells + [""] * len(columns))[: len(columns)]
    return pd.DataFrame(list(lines.values()), index=list(lines), columns=columns, dtype=object)


def _decode(path: Path) -> str:
    raw = path.read_bytes()
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"the readings file {path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _known_columns(table: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([str(name).strip().lower() for name in table.columns])
    known = names.isin([*_KEYS, *QUANTITIES])
    if not set(_KEYS) <= set(names) or not names.isin(QUANTITIES).any():
        raise InputError(
            f"the readings need the columns time, bus and any of {', '.join(QUANTITIES)}; "
            f"they have {listing(table.columns) or 'none'}"
        )
    if (repeated := names.duplicated() & known).any():
        raise InputError(f"the readings have the column {listing(names[repeated])} twice")
    if ignored := [name for name in names[~known] if name and not name.startswith("unnamed:")]:
        warnings.warn(f"ignored the readings' column {listing(ignored)}", stacklevel=2)
    return table.set_axis(names, axis=1).loc[:, known]


def _blanks_as_nan(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) != "string":
        return column
    stripped = column.str.strip()
    return stripped.mask(stripped.str.lower().isin(_MISSING))


def _numbers(table: pd.DataFrame, quantity: str, row: str) -> np.ndarray:
    if quantity not in table:
        return np.full(len(table), np.nan)
    numbers = pd.to_numeric(table[quantity], errors="coerce")
    if (unreadable := numbers.isna() & table[quantity].notna()).any():
        place, value = next(iter(table[quantity][unreadable].items()))
        raise InputError(f"{quantity} in {row} {place} is {value!r}: write a plain number, with a decimal point")
    return numbers.to_numpy(float, na_value=np.nan)
