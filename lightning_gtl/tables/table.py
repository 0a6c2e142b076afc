"""A header and the cells below it, whatever file they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from lightning_gtl.tables.cells import text

# Rows searched for the header.
HEAD = 200


@dataclass
class Table:
    names: list[str]
    cells: pd.DataFrame  # columns by position; the index has the numbers by which the user finds a row
    row: str  # "line" or "row"

    def where(self, position: int) -> str:
        return f"{self.row} {self.cells.index[position]}"


@dataclass
class Header:
    names: list[str]
    known: int  # how many of the names mean something
    rows: int  # up to and including its own


@dataclass
class Vocabulary:
    """What a reader knows of a table's names, by which its header and its separator are found."""

    knows: Callable[[str], bool]
    separators: ClassVar[str] = ",;\t|"

    def find_header(self, rows: Sequence[Sequence[object]]) -> Header:
        """The first row that is worth most."""
        texts = [[text(cell) for cell in row] for row in rows]
        scores = [sum(map(self.worth, {*row} - {""})) if any(row) else -1 for row in texts]
        return self.header_at(texts, scores.index(max(scores))) if any(map(any, texts)) else Header([], 0, 0)

    def worth(self, cell: str) -> float:
        return self.knows(cell)

    def header_at(self, rows: list[list[str]], best: int) -> Header:
        return Header(rows[best], sum(map(self.knows, filter(None, rows[best]))), best + 1)
