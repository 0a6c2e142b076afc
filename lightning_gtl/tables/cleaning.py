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
_COMMENT = re.compile(r"[#%]+\s+\S")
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
    comments = _matching(table, 0, _COMMENT.match)
    if comments.all() or not comments.any():
        return table
    if any(is_numeric(text(cell)) for cell in table.cells[comments].to_numpy(object)[:, 1:].flat):
        warn(f"{table.where_all(comments)} begins as a comment does, and is left out")
    return table.without(comments)


def without_repeated_headers(table: Table) -> Table:
    """Files that were joined end to end have several."""
    worded = [at for at, name in enumerate(table.names) if name and not is_numeric(name)]
    # Numbers may be a header and readings too.
    if not worded:
        return table
    forms = [written_forms(name) for name in table.names]
    return _without_rows(table, _repeating_name(table, worded[0]), lambda at, cell: folded(cell) in forms[at])


def without_blank_rows(table: Table) -> Table:
    """Nor the fence of a table pasted from Markdown. Not for a table whose rows are consecutive snapshots."""
    suspects = labels(table.cells[0]).isin(["", "```"]) if table.names else np.zeros(len(table.cells), bool)
    return _without_rows(table, suspects, lambda at, cell: not at or is_missing(cell))


def _without_rows(table: Table, suspects: np.ndarray, fits: Callable[[int, str], bool]) -> Table:
    """Without the ``suspects`` whose every cell fits its position."""
    if suspects.any():
        rows = table.cells[suspects].to_numpy(object)
        suspects[np.flatnonzero(suspects)] = [all(fits(at, text(cell)) for at, cell in enumerate(row)) for row in rows]
    return table.without(suspects)


def refuse_other_headers(table: Table, keys: Iterable[int]) -> None:
    """A row that repeats the names of the ``keys`` columns, and not the rest, begins another table."""
    worded = [at for at in keys if table.names[at] and not is_numeric(table.names[at])]
    rows = np.full(len(table.cells), bool(worded))
    for at in worded:
        rows &= rows.any() and _repeating_name(table, at)
    if rows.any():
        where = table.where(int(rows.argmax()))
        raise InputError(f"{where} is a header with other columns than the first: split the file")


def _repeating_name(table: Table, column: int) -> np.ndarray:
    name = table.names[column]
    return _matching(table, column, ({name, name.rpartition(" [")[0]} - {""}).__contains__)


def _matching(table: Table, column: int, is_wanted: Callable[[str], object]) -> np.ndarray:
    """The rows with such a word. Most columns have none."""
    searched = bool(table.names) and holds_text(table.cells[column])
    if searched and (wanted := [*filter(is_wanted, _words(table.cells[column]))]):
        return labels(table.cells[column]).isin(wanted)
    return np.zeros(len(table.cells), bool)


def _words(column: pd.Series) -> Iterable[str]:
    """The distinct cells that do not begin with a digit, and perhaps others."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return map(text, column.cat.categories)
    if not (isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "U"):
        return labels(column).categories
    cells = pa.array(column)
    # If the first and the last in order begin with digits, all do.
    if all(cell and "0" <= cell[0] <= "9" for cell in pc.min_max(cells).as_py().values()):
        return ()
    distinct = pc.unique(cells)
    return map(text, distinct.filter(pc.match_substring_regex(distinct, r"^[^-\d]")).to_pylist())


def is_total(label: str) -> bool:
    """Also as in "Total:", "Total (3 people)" and "Sum of all meters [kWh]"."""
    return bool(_TOTAL.fullmatch(folded(label)))


def totals_among_times(table: Table, columns: Iterable[int]) -> np.ndarray:
    """The rows with a word such as "Total March" for their time."""
    totals = np.zeros(len(table.cells), bool)
    for column in (table.cells[at] for at in columns if holds_text(table.cells[at])):
        words = [cell for cell in _words(column) if not cell[:1].isdigit() and not is_missing(cell)]
        if not words:
            continue
        cells = labels(column)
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
