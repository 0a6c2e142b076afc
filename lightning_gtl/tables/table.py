"""A header and the cells below it, whatever file they came from."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import is_missing, is_numeric, text

# Rows searched for the header, and rows that show what the columns hold.
HEAD = 200
_TYPICAL = 20
_DATE_OR_DECIMAL = re.compile(r"\W?\d+\W\d")
# Below the names in the RDB files of the US Geological Survey.
_FIELD_WIDTH = re.compile(r"\d+[sdn]")
_DATE = re.compile(r"\d+\W\w+\W\d")


@dataclass
class Table:
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index has the numbers by which the user finds a row
    row: str  # "line" or "row"

    def where(self, position: int) -> str:
        return f"{self.row} {self.cells.index[position]}"

    def where_all(self, rows: np.ndarray) -> str:
        return f"{self.row} {listing(self.cells.index[rows], 3)}"

    def without(self, rows: np.ndarray) -> Self:
        return replace(self, cells=self.cells[~rows]) if rows.any() else self

    def refuse(self, column: int, faulty: ArrayLike, wanted: str) -> None:
        """Names the column's first faulty cell, if there is one."""
        if np.any(faulty):
            first = int(np.argmax(faulty))
            cell = text(self.cells[column].iloc[first])[:40]
            name = self.names[column] or f"column {column + 1}"
            raise InputError(f"{name} in {self.where(first)} is {repr(cell) if cell else 'empty'}, not {wanted}")


@dataclass
class Header:
    names: list[str]
    known: int  # how many of the names mean something
    rows: int  # up to and including its own


@dataclass
class Vocabulary:
    """What a reader knows of a table's names, by which its header and its separator are found."""

    knows: Callable[[str], bool]
    separators: ClassVar[str] = "\t;|,"
    needs_header: ClassVar[bool] = True

    def find_header(self, rows: Sequence[Sequence[object]]) -> Header:
        """A row of units below the names joins them, in brackets."""
        header = self.find_names(rows)
        below = ([*map(text, row)] for row in rows[header.rows : header.rows + _TYPICAL])
        units = next(below, [])
        if header.known and len(units) > 2 and all(map(_FIELD_WIDTH.fullmatch, units)):
            return replace(header, rows=header.rows + 1)
        if not header.known or any(map(is_numeric, units)) or not self.are_units(header.names, units, [*below]):
            return header
        names = list(header.names)
        for at, unit in enumerate(units[: len(names)]):
            if names[at] and not is_missing(unit := unit.strip("[]()")):
                names[at] += f" [{unit}]"
        return Header(names, header.known, header.rows + 1)

    def find_names(self, rows: Sequence[Sequence[object]]) -> Header:
        """The first row with the best score."""
        texts = [[text(cell) for cell in row] for row in rows]
        if not any(map(any, texts)):
            return Header([], 0, 0)
        scores = [sum(map(self.score, {*row} - {""})) if any(row) else -1 for row in texts]
        return self.header_at(texts, scores.index(max(scores)))

    def score(self, cell: str) -> float:
        return self.knows(cell)

    def header_at(self, rows: list[list[str]], best: int) -> Header:
        return Header(rows[best], sum(map(self.knows, filter(None, rows[best]))), best + 1)

    def are_units(self, names: list[str], cells: list[str], later: list[list[str]]) -> bool:
        """Words above measured numbers, with no id before them and none above other words."""
        below = [(cells[at], cell) for row in later for at, cell in enumerate(row[: len(cells)])]
        below = [(unit, cell) for unit, cell in below if not is_missing(unit) and not is_missing(cell)]
        if not below or any(unit[0] not in "[(" and not is_numeric(cell) for unit, cell in below):
            return False
        leading_word = not is_missing(cells[0]) and cells[0][0] not in "[("
        has_id = leading_word and not any(_DATE.match(row[0]) for row in later if row)
        measured = (is_numeric(cell) if unit[0] in "[(" else _DATE_OR_DECIMAL.match(cell) for unit, cell in below)
        return not has_id and any(measured)
