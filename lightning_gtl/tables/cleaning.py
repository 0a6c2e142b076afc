"""Rows and columns that hold no data: comments, repeated headers, blank rows, totals and saved row numbers."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, holds_text, is_missing, is_numeric, labels, text
from lightning_gtl.tables.ids import id_texts
from lightning_gtl.tables.roles import name_key, written_forms
from lightning_gtl.tables.table import Table

Tell = Callable[[str], None]
# A marker alone may be a unit, or a spreadsheet's cell that is too narrow.
_COMMENT = r"^\s*[#%]+\s+\S"
_WORDS = (
    r"((grand|sub|overall)[ -]?)?totals?|sum|sums|average|avg|mean|(gesamt|zwischen)?summe|(ins)?gesamt|"
    r"(gesamt)?ergebnis|mittelwert|total g[eé]n[eé]ral|total general|totale|totaal|suma|somme|somma|moyenne|[σ∑]"  # noqa: RUF001
)
_TOTAL = re.compile(rf"({_WORDS}|all)( (of )?(all )?(sensors|meters))?:? ?([\[(].*[\])])? ?[:=]?")
_FEWEST_SUMMANDS = 2
_ROW_NUMBER_NAMES = ("index", "level0", "row", "rownames", "fid", "objectid")
# A table that was filtered keeps the row numbers of one that was up to so many times as long.
_MOST_FILTERED = 4


def without_comments(table: Table, warn: Tell) -> Table:
    """If every row begins so, those are ids."""
    comments = _matching(table, 0, _COMMENT)
    if comments.all() or not comments.any():
        return table
    if any(is_numeric(text(cell)) for cell in table.cells[comments].to_numpy(object)[:, 1:].flat):
        warn(f"{table.where_all(comments)} begins as a comment does, and is left out")
    return table.without(comments)


def without_repeated_headers(table: Table) -> Table:
    """Files that were joined end to end have several."""
    worded = [at for at, name in enumerate(table.names) if name and not is_numeric(name)]
    # Numbers may be a header and readings too.
    return _without_rows_of(table, _repeating_name(table, worded[0]), table.names) if worded else table


def without_blank_rows(table: Table) -> Table:
    """Not for a table whose rows are consecutive snapshots."""
    return _without_rows_of(table, labels(table.cells[0]) == "", [""] * len(table.names))


def _without_rows_of(table: Table, suspects: np.ndarray, names: list[str]) -> Table:
    if suspects.any():
        forms = [written_forms(name) for name in names]
        rows = table.cells[suspects].to_numpy(object)
        alike = [all(folded(text(cell)) in own for cell, own in zip(row, forms, strict=True)) for row in rows]
        suspects[np.flatnonzero(suspects)] = alike
    return table.without(suspects)


def refuse_other_headers(table: Table, keys: Iterable[int]) -> None:
    """A row that repeats the names of the ``keys`` columns, and not the rest, begins another table."""
    repeats = [_repeating_name(table, at) for at in keys if table.names[at] and not is_numeric(table.names[at])]
    if repeats and (rows := np.all(repeats, axis=0)).any():
        raise InputError(f"{table.where(rows.argmax())} is a header with other columns than the first: split the file")


def _repeating_name(table: Table, column: int) -> np.ndarray:
    names = {table.names[column], table.names[column].rpartition(" [")[0]} - {""}
    return _matching(table, column, rf'^[\s"\x{{feff}}]*({"|".join(map(re.escape, names))})[\s"]*$')


def _matching(table: Table, column: int, pattern: str) -> np.ndarray:
    if not table.names or not holds_text(table.cells[column]):
        return np.zeros(len(table.cells), bool)
    cells = table.cells[column]
    strings = pa.array(cells if isinstance(cells.dtype, pd.ArrowDtype) else cells.astype(str), pa.string())
    distinct = pc.unique(strings)
    found = distinct.filter(pc.match_substring_regex(distinct, pattern))
    return np.array(pc.is_in(strings, found), bool) if len(found) else np.zeros(len(cells), bool)


def is_total(label: str) -> bool:
    """Also as in "Total:", "Total (3 people)" and "Sum of all meters [kWh]"."""
    return bool(_TOTAL.fullmatch(folded(label)))


def totals_among_times(table: Table, columns: Iterable[int]) -> np.ndarray:
    """The rows with a word such as "Total March" for their time."""
    totals = np.zeros(len(table.cells), bool)
    for cells in (labels(table.cells[at]) for at in columns if holds_text(table.cells[at])):
        words = [cell for cell in cells.categories if not cell[:1].isdigit() and not is_missing(cell)]
        sums = [word for word in words if is_total(word) or is_total(word.split()[0])]
        # Among labels that are words, "mean" may be a scenario.
        if len(sums) < len(words) and 2 * cells.isin(words).sum() > len(cells):
            sums = [word for word in sums if is_total(word) and re.search("(?i)total|sum|gesamt", word)]
        totals |= cells.isin(sums)
    return totals


def totals_among_ids(column: pd.Series, is_id: Callable[[str], bool]) -> np.ndarray:
    """The rows with such a word for their id. SUM may be a station, and ``is_id`` says so."""
    cells = labels(column)
    return cells.isin([cell for cell in cells.categories if is_total(cell) and not is_id(cell)])


def sums_the_rest(row: np.ndarray, rest: np.ndarray) -> bool:
    """Whether each number of ``row`` is its column's sum, as far as printed digits tell."""
    given = ~np.isnan(row)
    telling = (np.count_nonzero(np.nan_to_num(rest), axis=0) >= _FEWEST_SUMMANDS) & given & (row != 0)
    return bool(telling.any() and np.allclose(row[given], np.nansum(rest[:, given], axis=0), rtol=1e-3))


def without_totals(table: Table, totals: np.ndarray, noun: str, tell: Tell) -> Table:
    if totals.all() or not totals.any():
        return table
    tell(f"{table.where_all(totals)} holds totals, and is no {noun}")
    return table.without(totals)


def is_unnamed(name: str) -> bool:
    """pandas gives such a column a name of its own."""
    return not name or bool(re.fullmatch(r"Unnamed: \d+", name))


def rivals_of_row_numbers(table: Table, columns: Iterable[int]) -> list[int]:
    """If the first column looks like saved row numbers, those of ``columns`` that could hold the true ids."""
    if not is_unnamed(table.names[0]) and name_key(table.names[0]) not in _ROW_NUMBER_NAMES:
        return []
    first = id_texts(table.cells[0])
    numbers = pd.to_numeric(pd.Series(first), errors="coerce")
    if not ((numbers % 1 == 0) & numbers.between(0, _MOST_FILTERED * len(first))).all():
        return []

    def could_be_ids(cells: pd.Series) -> bool:
        measured = cells.str.fullmatch(r"-?\d*[.,]\d+|")
        return cells.is_unique and not measured.any() and not (cells == first).all()

    return [at for at in columns if at and could_be_ids(pd.Series(id_texts(table.cells[at])))]


def warn_of_ignored(table: Table, columns: Iterable[int], whose: str, warn: Tell, remedy: str = "") -> None:
    names = []
    for at in columns:
        if not is_unnamed(table.names[at]):
            names.append(table.names[at][:40])
        # A first column without a name is a saved index.
        elif at and not all(map(is_missing, labels(table.cells[at]).categories)):
            names.append(f"number {at + 1}")
    if names:
        warn(f"ignored the {whose} column {listing(names)}{remedy}")
