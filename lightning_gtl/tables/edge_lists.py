"""The two ends of each edge in a table, with or without a header, and its weight or distance."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import COMMENT, is_missing, is_numeric, text
from lightning_gtl.tables.cleaning import is_total, warn_of_ignored, without_totals
from lightning_gtl.tables.files import read_graph_table
from lightning_gtl.tables.ids import WHOLE, id_text, id_texts
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.numerals import read_numbers
from lightning_gtl.tables.roles import Roles
from lightning_gtl.tables.table import Header, Table, Vocabulary

_NAMES = {
    "source": "source src from tail u node1 id1 sourceid fromnode fromnodeid frombus fromid fromsensor fromstation "
    "origin upstream",
    "target": "target dst to head v node2 id2 targetid tonode tonodeid tobus destination toid tosensor tostation "
    "downstream",
    "weight": "weight weights edgeweight w",
}
# Each role's names, in order of preference.
EDGE_NAMES = {role: tuple(names.split()) for role, names in _NAMES.items()}
_ENDS = ("source", "target")
# Larger numbers are more often distances.
_USUAL_WEIGHT = 10
_NAME_THE_ENDS = "name the ends' columns source and target, or give --column source=NAME --column target=NAME"


@dataclass
class EdgeList:
    """``columns`` has the positions of source and target, and may have that of weight or of distance."""

    table: Table
    columns: dict[str, int]

    def checked_ends(self, ids: np.ndarray | None, notes: Notes, remedy: str) -> np.ndarray:
        """[edges, 2] ids, which a table of the nodes may list. ``remedy`` says how to use another column."""
        others = [at for at in range(len(self.table.names)) if at not in self.columns.values()]
        warn_of_ignored(self.table, others, "edges'", notes.warn, remedy)
        ends = np.stack([id_texts(self.table.cells[self.columns[end]]) for end in _ENDS], axis=1)
        self.table = without_totals(self.table, _totals(ends, ids), "edge", notes.warn)
        ends = ends[: len(self.table.cells)]
        if not len(ends):
            raise InputError("the edge list holds no edge")
        # Such a word may be a node's name, but only if the node table says so.
        if gaps := {*filter(is_missing, pd.unique(ends.ravel()))}.difference(() if ids is None else ids):
            first = pd.DataFrame(ends).isin(gaps).any(axis=1).argmax()
            raise InputError(f"{self.table.where(first)} lacks one end of its edge")
        return ends

    def numbers(self, role: str, decimal: str | None, signed: bool) -> np.ndarray:
        column = self.columns[role]
        values = read_numbers(self.table, {column: False}, decimal)[column].values
        self.table.refuse(column, ~np.isfinite(values), "a finite number")
        self.table.refuse(column, (values < 0) & (not signed), "0 or more")
        return values


def named_edges(table: Table, roles: Roles, sizes: Sequence[str]) -> EdgeList | None:
    """None if the header does not name both ends. ``sizes`` are the roles that a number beside them may play."""
    columns = roles.find(table.names, (*_ENDS, *sizes))
    if not all(end in columns and roles.knows(_ENDS)(table.names[columns[end]]) for end in _ENDS):
        return None
    if {"weight", "distance"} <= columns.keys():
        del columns["weight" if roles.is_stated("distance") else "distance"]
    return EdgeList(table, columns)


def unnamed_edges(path: Path, roles: Roles, sizes: Sequence[str], ids: np.ndarray | None, notes: Notes) -> EdgeList:
    """Of a file whose header is unknown or missing. The ends come first, and a third column has the weights."""
    table = read_graph_table(path, "graph", _NoHeader(lambda name: False), notes.warn)
    if len(table.cells) and _begins_with_header(table, roles, ids):
        table = Table([*map(text, table.cells.iloc[0])], table.cells.iloc[1:], table.row)
    columns = roles.find(table.names, (*_ENDS, *sizes))
    if all(roles.is_stated(end) and end in columns for end in _ENDS):
        return EdgeList(table, columns)
    if any(map(roles.is_stated, _ENDS)):
        raise InputError(f"it has {listing(table.names)}: give --column for both source and target")
    filled = [at for at in table.cells.columns[2:] if any(id_texts(table.cells[at]))]
    columns = {role: at for role, at in columns.items() if role in sizes and at == 2} | {"source": 0, "target": 1}
    if filled not in ([], [2]) or (filled and 2 not in columns.values() and not _ends_come_first(table)):
        raise InputError(f"it has {len(filled) + 2} columns, and needs a header: {_NAME_THE_ENDS}")
    if filled and sizes and 2 not in columns.values() and not any(table.names):
        columns |= _unnamed_size(table, sizes, notes)
    return EdgeList(table, columns)


def _unnamed_size(table: Table, sizes: Sequence[str], notes: Notes) -> dict[str, int]:
    """A distance is 0 from each node to itself and hardly anywhere else."""
    loops = id_texts(table.cells[0]) == id_texts(table.cells[1])
    # The decimal mark is settled later, and does not matter here.
    values = read_numbers(table, {2: False}, ".")[2].values
    if loops.any() and (values[loops] == 0).all() and np.count_nonzero(values == 0) < 2 * loops.sum():
        if "distance" not in sizes:
            return {}
        notes.say("the edge list has no header, and its third column is 0 from a sensor to itself: taken as distances")
        return {"distance": 2}
    if "distance" in sizes:
        tell = notes.warn if (values > _USUAL_WEIGHT).any() else notes.say
        tell("the edge list's third column is taken as weights: for distances, give --column 'distance=#3'")
    return {"weight": 2}


class _NoHeader(Vocabulary):
    separators = "\t;|, "
    needs_header = False

    def find_names(self, rows: Sequence[Sequence[object]]) -> Header:
        widths = [len(row) for row in rows if row and not COMMENT.match(text(row[0]))]
        return Header([""] * max(2, *widths) if widths else [], 0, 0)


def _begins_with_header(table: Table, roles: Roles, ids: np.ndarray | None) -> bool:
    first = [*map(text, table.cells.iloc[0, :2])]
    rest = table.cells.iloc[1:, :2]
    if all(roles.knows(_ENDS)(cell) and len(cell) > 1 for cell in first):
        return True
    if any(re.fullmatch(WHOLE, id_text(cell)) for cell in first):
        return False
    if ids is not None:
        return not any(cell in ids for cell in first)
    if len(rest) and all(re.fullmatch(WHOLE, cell) for cell in id_texts(rest[0])):
        return True
    if len(rest) and not {*first} & {*id_texts(rest[0]), *id_texts(rest[1])}:
        raise InputError(f"it may begin with a header or with an edge ({listing(first)}): head it source,target")
    return False


def _ends_come_first(table: Table) -> bool:
    """Of three columns, which may also be an id with two coordinates, or hold a relation or row numbers."""
    first, second, third = (pd.Index(id_texts(table.cells[at])) for at in range(3))
    if not all(is_numeric(cell) or is_missing(cell) for cell in third.unique()):
        return False
    counts_rows = first.equals(pd.RangeIndex(len(first)).astype(str))
    if counts_rows and third.nunique() > 2 and 2 * third.isin(second).sum() > len(third):
        return False
    return not first.is_unique or 2 * second.isin(first).sum() >= len(first)


def _totals(ends: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
    """In the last rows. A node may be called Total too, but then it has other edges or a row of its own."""
    totals = np.zeros(len(ends), bool)
    for row in reversed(range(max(len(ends) - 3, 0), len(ends))):
        word, other = ends[row]
        if not is_total(word) or word in ends[:row]:
            break
        both_listed = ids is not None and word in ids and other in ids
        if not is_missing(other) and (both_listed or not re.fullmatch("[0-9.,]+", other)):
            break
        totals[row] = True
    return totals
