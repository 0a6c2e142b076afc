"""A table's columns by their names, and the ids in them, which stay text."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, labels, text
from lightning_gtl.tables.table import Table

WHOLE = r"-?[0-9]+"
# Not every "#": an id may begin with one.
COMMENT = re.compile(r"\s*[#%]+(\s|$)")


def name_key(name: str) -> str:
    return re.sub(r"[\s_.#-]", "", folded(name))


def column_named(names: list[str], wanted: tuple[str, ...], subject: object) -> int | None:
    keys = [name_key(name) for name in names]
    found = next((key for key in wanted if key in keys), None)
    if found is not None and keys.count(found) > 1:
        raise InputError(f"{subject} has two columns named {found}")
    return None if found is None else keys.index(found)


def id_text(cell: str) -> str:
    """pandas and NumPy write whole numbers as 7.0 and 7.000e+00."""
    if re.fullmatch(rf"{WHOLE}[.,](0|[0-9]+[eE]\+[0-9]{{2}})", cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell


def id_texts(column: pd.Series) -> np.ndarray:
    found = labels(column)
    return np.array([*map(id_text, found.categories)], object)[found.codes]


def lookalikes(names: Iterable[str], *, any_case: bool = False) -> str:
    """The names that differ only in spaces or Unicode form, with escapes that show how. Ids may differ in case."""
    first: dict[str, str] = {}
    pairs = []
    for name in dict.fromkeys(names):
        key = " ".join(unicodedata.normalize("NFKC", name).split())
        if (other := first.setdefault(key.casefold().rstrip(".") if any_case else key, name)) != name:
            pairs.append(f"{other[:40]!a} and {name[:40]!a}")
    return listing(pairs, 3)


def warn_of_lookalikes(names: Iterable[str], what: str, *, any_case: bool = False) -> None:
    if pairs := lookalikes(names, any_case=any_case):
        warnings.warn(f"{what} {pairs} look alike and count as two: if they are one, spell them alike", stacklevel=2)


def in_natural_order(ids: np.ndarray) -> np.ndarray:
    distinct = pd.unique(ids)
    return np.array(sorted(distinct, key=lambda each: (len(each), each) if each.isdigit() else (np.inf, each)), object)


def without_unused_rows(table: Table) -> Table:
    """Without its empty rows, comments and repeated headers."""
    if not len(table.cells):
        return table
    first = id_texts(table.cells[0])
    unused = np.array([bool(COMMENT.match(cell)) for cell in first])
    for expected in ([""] * len(table.names), table.names):
        for row in np.flatnonzero(first == expected[0]):
            unused[row] |= [text(cell) for cell in table.cells.iloc[row]] == expected
    return replace(table, cells=table.cells[~unused])
