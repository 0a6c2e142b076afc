"""The two ends of each edge in a table, with or without a header."""

import csv
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.io.text import read_text
from lightning_gtl.tables.cells import is_missing, text
from lightning_gtl.tables.columns import COMMENT, WHOLE, id_text, id_texts, name_key
from lightning_gtl.tables.delimited import find_separator
from lightning_gtl.tables.table import HEAD, Table, Vocabulary
from lightning_gtl.tables.totals import is_total

ENDS = (
    ("source", "src", "from", "tail", "u", "node1", "id1", "sourceid", "fromnode", "fromnodeid", "frombus"),
    ("target", "dst", "to", "head", "v", "node2", "id2", "targetid", "tonode", "tonodeid", "tobus", "destination"),
)


def without_totals(ends: pd.DataFrame, ids: np.ndarray | None, subject: object) -> pd.DataFrame:
    """In the last row. A node may be called Total too, but then it has other edges or a row of its own."""
    word, other = map(text, ends.iloc[-1]) if len(ends) else ("", "")
    if not is_total(word) or any(word in id_texts(column) for _, column in ends.iloc[:-1].items()):
        return ends
    if is_missing(other) or (re.fullmatch("[0-9.,]+", other) and (ids is None or not {word, other} <= {*ids})):
        warnings.warn(f"line {ends.index[-1]} of {subject} holds totals, and is no edge", stacklevel=2)
        return ends.iloc[:-1]
    return ends


def checked_ends(cells: pd.DataFrame, ids: np.ndarray | None, subject: object) -> pd.DataFrame:
    """The first two columns as ids, by line."""
    ends = pd.DataFrame({side: id_texts(cells.iloc[:, side]) for side in range(2)}, cells.index)
    if not len(ends):
        raise InputError(f"{subject} holds no edge")
    # Such a word may be a node's name, but only if the node table says so.
    if gaps := {*filter(is_missing, pd.unique(ends.to_numpy().ravel()))}.difference(() if ids is None else ids):
        raise InputError(f"{subject}: line {ends.index[ends.isin(gaps).any(axis=1)][0]} lacks one end of its edge")
    return ends


def bare_edges(path: Path, ids: np.ndarray | None, width: int) -> Table:
    """A text file of up to ``width`` columns whose header is unknown, or missing: then the names are empty."""
    numbered = enumerate(read_text(path).splitlines(), start=1)
    lines = {number: line for number, line in numbered if line.strip(" \t,;|") and not COMMENT.match(line)}
    separator = find_separator(list(lines.values())[:HEAD], "\t;|, ", Vocabulary(lambda name: False))
    with refusing(f"{path} is not a table, or has a quotation mark that is never closed", csv.Error, ValueError):
        parsed = csv.reader((line.strip(" ") for line in lines.values()), delimiter=separator, skipinitialspace=True)
        rows = {number: [text(cell) for cell in row] for number, row in zip(lines, parsed, strict=True)}
    for number, row in rows.items():
        if len(row) < 2:
            raise InputError(f"{path}: line {number} has one cell, and an edge needs two")
        if any(row[width:]):
            raise InputError(
                f"{path}: line {number} has {len(row)} cells: name the ends' columns source and target, "
                "or give --column source=NAME --column target=NAME"
            )
    cells = pd.DataFrame([[*row, *[""] * width][:width] for row in rows.values()], list(rows), range(width), object)
    if len(cells) and _is_header(cells[[0, 1]], ids, path):
        return Table(cells.iloc[0].tolist(), cells.iloc[1:], "line")
    return Table([""] * width, cells, "line")


def _is_header(ends: pd.DataFrame, ids: np.ndarray | None, path: Path) -> bool:
    first, rest = ends.iloc[0].tolist(), ends.iloc[1:]
    if all(name_key(cell) in ENDS[0] + ENDS[1] and len(cell) > 1 for cell in first):
        return True
    if any(re.fullmatch(WHOLE, id_text(cell)) for cell in first):
        return False
    if ids is not None:
        return not any(cell in ids for cell in first)
    if len(rest) and rest[0].str.fullmatch(WHOLE).all():
        return True
    if len(rest) and not rest.isin(first).any(axis=None):
        raise InputError(f"{path} may begin with a header or with an edge ({listing(first)}): head it source,target")
    return False
