"""A table or CSV file of readings as an array."""

import codecs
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

# The columns of a branch's row. Its second stays empty, so that P and Q stand where a bus has them.
BRANCH_QUANTITIES = ("i_ka", None, "p_mw", "q_mvar")
SIDES = {"line": ("from", "to"), "trafo": ("hv", "lv")}
_VALUES = (*QUANTITIES, "i_ka")
_ELEMENTS = ("bus", *SIDES)
_COLUMNS = ("time", *_ELEMENTS, "side", *_VALUES, *(f"{name}_std" for name in _VALUES))
_MISSING = ("", "-", "nan", "na", "n/a", "#n/a", "null", "none")


@dataclass
class Readings:
    """Places are the grid's buses in their order, then the metered branch ends."""

    times: pd.Index  # labels as given, in order of first appearance
    terminals: np.ndarray  # [ends, (0 for a line or 1 for a transformer, its position, 0 or 1 for its side)]
    values: np.ndarray  # [times, places, 4], NaN where unread
    std: np.ndarray | None  # the same, NaN for the default accuracy
    conflicts: tuple[np.ndarray, ...]  # time, place, column and value of the readings that contradict each other


def read_readings(source: Any, labels: dict[str, pd.Index]) -> Readings:
    """From a DataFrame or a CSV file. ``labels`` has the grid's indices of "bus", "line" and "trafo"."""
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name in _COLUMNS and name not in source]
        table, row = _known_columns(source.reset_index(levels) if levels else source), "row"
    else:
        table, row = _known_columns(_read_csv(source)), "line"
    table = pd.DataFrame({name: _blanks_as_nan(column) for name, column in table.items()}).dropna(how="all")
    if table.empty:
        raise InputError("the readings have no rows")
    _refuse_rows(table, table["time"].isna(), f"the readings have no time in {row}")
    time, times = pd.factorize(table["time"])
    if row == "line" and times.str.fullmatch(r"0|[1-9][0-9]{0,17}").all():
        times = times.astype(np.int64)
    place, terminals = _places(table, labels, row)
    on_bus = place < len(labels["bus"])

    def columns(suffix: str) -> np.ndarray:
        vm, va, p, q, current = (_numbers(table, name + suffix, row) for name in _VALUES)
        _refuse_rows(table, on_bus & ~np.isnan(current), f"i_ka needs a line or trafo, not a bus, in {row}")
        _refuse_rows(table, ~on_bus & ~np.isnan(np.fmin(vm, va)), f"a voltage needs a bus, not a branch, in {row}")
        return np.stack([np.where(on_bus, vm, current), va, p, q], axis=1)

    # Repeated rows may agree or complement each other. Where they conflict, none is believed.
    numbers, shape = columns(""), (len(times), len(labels["bus"]) + len(terminals), 4)
    values, std = np.full(shape, np.nan), None
    rows, kinds = np.nonzero(~np.isnan(numbers))
    cells, numbers = (time[rows], place[rows], kinds), numbers[rows, kinds]
    values[cells] = numbers
    differs = values[cells] != numbers
    values[tuple(index[differs] for index in cells)] = np.nan
    conflicting = np.isnan(values[cells])
    if any(name.endswith("_std") for name in table):
        given, std = columns("_std"), np.full(shape, np.nan)
        _refuse_rows(table, ((given <= 0) | np.isinf(given)).any(1), f"a standard deviation is not above 0 in {row}")
        np.fmin.at(std, cells, given[rows, kinds])
    return Readings(times, terminals, values, std, tuple(each[conflicting] for each in (*cells, numbers)))


def _refuse_rows(table: pd.DataFrame, faulty: Any, cause: str) -> None:
    if faulty.any():
        raise InputError(f"{cause} {listing(table.index[faulty])}")


def _places(table: pd.DataFrame, labels: dict[str, pd.Index], row: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place, and the branch ends among them."""
    named = table.reindex(columns=[*_ELEMENTS, "side"])
    count = named[list(_ELEMENTS)].notna().sum(axis=1)
    _refuse_rows(
        table, count == 0, f"the readings name no {' or '.join(table.columns.intersection(_ELEMENTS))} in {row}"
    )
    _refuse_rows(table, count > 1, f"the readings name more than one of bus, line and trafo in {row}")
    keys = np.zeros((len(table), 3), dtype=np.int64)
    for kind, element in enumerate(_ELEMENTS, start=-1):
        own = named[element].notna().to_numpy()
        names = named[element][own]
        position = labels[element].get_indexer(pd.to_numeric(names, errors="coerce"))
        if (position < 0).any():
            raise InputError(
                f"unknown {element} {listing(names[position < 0].unique())} in the readings: "
                f"the grid's {element} indices are {listing(labels[element], 4) or 'none'}"
            )
        keys[own, 0], keys[own, 1] = kind, position
        if element in SIDES:
            keys[own, 2] = pd.Index(SIDES[element]).get_indexer(named["side"][own].astype(str).str.lower())
            _refuse_rows(table, keys[:, 2] < 0, f"a {element}'s side must be {' or '.join(SIDES[element])}, in {row}")
    place, on_branch = keys[:, 1].copy(), keys[:, 0] >= 0
    terminals, which = np.unique(keys[on_branch], axis=0, return_inverse=True)
    place[on_branch] = len(labels["bus"]) + which.ravel()
    return place, terminals


def _read_csv(source: Any) -> pd.DataFrame:
    """Every cell as text, indexed by line number."""
    try:
        path = existing_file(source, "the readings file")
    except TypeError:
        raise InputError(f"readings are a DataFrame or a path, not a {type(source).__name__}") from None
    text = _decode(path)
    if not text.strip():
        raise InputError(f"the readings file {path} is empty")
    skipped = text[: len(text) - len(text.lstrip())].count("\n")
    header = text.lstrip().partition("\n")[0]
    if "time" not in header.lower():
        raise InputError(f"the first line of {path} must name the columns, with time and bus, but is {header[:80]!r}")
    options = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        cells = pd.read_csv(io.BytesIO(text.encode()), sep=max(",;\t", key=header.count), skiprows=skipped, **options)
    except pd.errors.ParserError as error:
        raise InputError(f"the readings file {path} is not a table: {str(error).split(':')[-1].strip()}") from error
    cells.index += skipped + 1
    return cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)


def _decode(path: Path) -> str:
    raw = path.read_bytes()
    try:
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"the readings file {path} is not UTF-8 text: save it as 'CSV UTF-8'") from error


def _known_columns(table: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([str(name).strip().lower() for name in table.columns])
    known = names.isin(_COLUMNS)
    if "time" not in names or not names.isin(_ELEMENTS).any() or not names.isin(_VALUES).any():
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


def _numbers(table: pd.DataFrame, name: str, row: str) -> np.ndarray:
    if name not in table:
        return np.full(len(table), np.nan)
    numbers = pd.to_numeric(table[name], errors="coerce")
    if (unreadable := numbers.isna() & table[name].notna()).any():
        place, value = next(iter(table[name][unreadable].items()))
        raise InputError(f"{name} in {row} {place} is {value!r}: write a plain number, with a decimal point")
    return numbers.to_numpy(float, na_value=np.nan)
