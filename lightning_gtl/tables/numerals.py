"""Columns of numbers, with a decimal point or comma and with or without separators of thousands."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import MISSING, PADDING, text
from lightning_gtl.tables.table import Table

_OTHER = {".": ",", ",": "."}
_GAPS = " '\u2019\u00a0\u202f\u2009"


@dataclass
class Numbers:
    values: np.ndarray  # NaN where missing or unreadable
    unreadable: np.ndarray

    @property
    def given(self) -> np.ndarray:
        return ~np.isnan(self.values) | self.unreadable


def _form(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER[mark]}{_GAPS}]\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def _flags(array: pa.Array) -> np.ndarray:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def _floats(cells: pa.Array) -> np.ndarray:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


class _Column:
    """A column that is read as far as its own cells allow."""

    def __init__(self, column: pd.Series) -> None:
        self.values = np.full(len(column), np.nan)
        if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "U":
            self.cells = pa.array(column)
        else:
            # A spreadsheet's true numbers are beyond doubt, whatever its text cells look like.
            cells = column.to_numpy(object)
            true = np.array([isinstance(cell, float | int) and not isinstance(cell, bool) for cell in cells], bool)
            self.values[true] = cells[true]
            self.cells = pa.array([None if own else text(c) for c, own in zip(cells, true, strict=True)], pa.string())
        self.cells = pc.utf8_trim(self.cells, PADDING + '"')
        missing = pc.is_in(pc.utf8_lower(self.cells), pa.array(sorted(MISSING)))
        self.cells = pc.if_else(missing, None, self.cells)
        self.given = _flags(pc.is_valid(self.cells))
        self.fits = self._fitting()
        if (self.given & ~self.fits["."] & ~self.fits[","]).any():
            # Wide digits, and a minus that is a dash, trails, or is a pair of brackets.
            self.cells = pc.utf8_normalize(self.cells, "NFKC")
            self.cells = pc.replace_substring_regex(self.cells, "^[\u2212\u2013](.*)$|^(.*)-$|^\\((.*)\\)$", r"-\1\2\3")
            self.fits = self._fitting()
        # Such as 1,234.
        self.either = self.fits["."] & self.fits[","]
        if self.either.any():
            self.either &= _flags(pc.match_substring_regex(self.cells, "[.,]"))
        self.shown = {mark for mark, other in _OTHER.items() if (self.fits[mark] & ~self.fits[other]).any()}

    def _fitting(self) -> dict[str, np.ndarray]:
        return {mark: _flags(pc.match_substring_regex(self.cells, _form(mark))) for mark in _OTHER}

    def marks_in_doubt(self) -> set[str]:
        doubtful = self.cells.filter(pa.array(self.either))
        return {mark for mark in _OTHER if pc.any(pc.match_substring(doubtful, mark)).as_py()}

    def read(self, mark: str, strict: bool) -> Numbers:
        taken = {mark: self.fits[mark], _OTHER[mark]: self.fits[_OTHER[mark]] & ~self.fits[mark] & (not strict)}
        for own, rows in taken.items():
            cells = self.cells.filter(pa.array(rows))
            grouping = f"[{_OTHER[own]}{_GAPS}]"
            if pc.any(pc.match_substring_regex(cells, grouping)).as_py():
                cells = pc.replace_substring_regex(cells, grouping, "")
            self.values[rows] = _floats(cells if own == "." else pc.replace_substring(cells, ",", "."))
        return Numbers(self.values, self.given & np.isnan(self.values))


def read_numbers(table: Table, wanted: dict[int, bool], decimal: str | None) -> dict[int, Numbers]:
    """The columns at the ``wanted`` positions, each with whether it is in per unit and so has no thousands.

    A number such as 1,234 follows the other numbers of its column, or else those of the file.
    """
    found = {}
    pending = {}
    for position in wanted:
        column = table.cells[position]
        if column.dtype.kind in "iuf":
            found[position] = Numbers(column.to_numpy(float, na_value=np.nan), np.zeros(len(column), dtype=bool))
        else:
            pending[position] = own = _Column(column)
            if wanted[position] and not own.shown:
                own.shown = own.marks_in_doubt()
    in_file = set().union(*(column.shown for column in pending.values()))
    for position, column in pending.items():
        marks = {decimal} if decimal else column.shown or in_file
        if len(marks) != 1 and column.either.any() and (marks or "," in column.marks_in_doubt()):
            first = int(column.either.argmax())
            raise InputError(
                f"{table.names[position]} in {table.where(first)} is {column.cells[first].as_py()!r}, which may have "
                "decimals or thousands: give decimal=',' or '.' (--decimal)"
            )
        found[position] = column.read(max(marks, default="."), strict=decimal is not None)
    return found


def report_unreadable(
    table: Table, column: int, numbers: Numbers, warn: Callable[[str], None], repeats: np.ndarray | int = 1
) -> None:
    """A few words among numbers are gaps, and more are a fault. Each cell may stand for several ``repeats``."""
    if not numbers.unreadable.any():
        return
    count = int((numbers.unreadable * repeats).sum())
    first = int(numbers.unreadable.argmax())
    cause = f"{table.names[column]} in {table.where(first)} is {text(table.cells[column].iloc[first])[:40]!r}"
    if count > max((~np.isnan(numbers.values) * repeats).sum(), 1):
        raise InputError(f"{cause}: write plain numbers, with the unit in the header")
    warn(f"{cause}, which is not a number" + (f", nor are {count - 1} more" if count > 1 else ""))
