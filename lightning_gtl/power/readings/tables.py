"""A header and the cells below it, whatever file they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lightning_gtl.io.cells import is_missing, text
from lightning_gtl.power.readings.headers import is_unit, role_of

# Rows searched for the header.
HEAD = 200
Known = Callable[[str], bool]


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


def find_header(rows: Sequence[Sequence[Any]], known: Known) -> Header:
    """The first row with the most known names, joined with a row of units below it."""
    texts = [[text(cell) for cell in row] for row in rows]
    # Units count for little, so that a row of them never beats the names above it.
    scores = [sum(0.1 if is_unit(cell) else known(cell) for cell in {*row} - {""}) if any(row) else -1 for row in texts]
    if max(scores, default=-1) < 0:
        return Header([], 0, 0)
    best = scores.index(max(scores))
    # A header may come again further down, and the rows between are no title.
    marks = [(at, cell) for at, cell in enumerate(texts[best]) if cell and role_of(cell)]
    best = next((n for n, row in enumerate(texts) if sum(row[at : at + 1] == [c] for at, c in marks) > 1), best)
    names, below = texts[best], [*texts[best + 1 : best + 2], []][0]
    count = sum(map(known, filter(None, names)))
    units = {
        position: cell
        for position, (name, cell) in enumerate(zip(names, below, strict=False))
        if not is_missing(cell) and role_of(name) in (None, "value")
    }
    if units and any(map(is_unit, units.values())) and not any(cell.lstrip("+-")[:1].isdigit() for cell in below):
        names = [f"{name} [{units[at].strip('[]()')}]" if at in units else name for at, name in enumerate(names)]
        if not any(role_of(name) in ("unit", "quantity") for name in names):
            return Header(names, count, best + 2)
    return Header(texts[best], count, best + 1)
