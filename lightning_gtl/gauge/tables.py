"""A graph as an edge list and a table of its nodes, in CSV or its kin."""

import csv
import re
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, blaming, listing, refusing
from lightning_gtl.gauge.graph import FeatureGraph, as_collection, feature_graph, with_labels
from lightning_gtl.io.cells import folded, is_missing, labels, text
from lightning_gtl.io.delimited import find_separator, read_delimited
from lightning_gtl.io.limits import file_kind
from lightning_gtl.io.numerals import read_numbers
from lightning_gtl.io.tables import HEAD, Table, Vocabulary
from lightning_gtl.io.text import read_text

_ENDS = (
    ("source", "src", "from", "tail", "u", "node1", "id1", "sourceid", "fromnode", "fromnodeid", "frombus"),
    ("target", "dst", "to", "head", "v", "node2", "id2", "targetid", "tonode", "tonodeid", "tobus", "destination"),
)
# In order of preference.
_IDS = ("id", "node", "nodeid", "name")
_LABELS, _GRAPHS, _SPLITS = ("label", "class", "target", "y"), ("graph", "graphid"), ("split",)
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "0": 0, "1": 1, "2": 2, "": -1}
_WHOLE = r"-?[0-9]+"
# Not every "#": an id may begin with one.
_COMMENT = re.compile(r"\s*[#%]+(\s|$)")


def read_tables(edge_list: Path, node_table: Path | None, decimal: str | None) -> FeatureGraph:
    nodes = None if node_table is None else _Nodes(node_table, decimal)
    ends = _read_edges(edge_list, None if nodes is None else nodes.ids)
    ids = _in_natural_order(ends.to_numpy().ravel()) if nodes is None else nodes.ids
    words = [each for each in ids if not re.fullmatch(_WHOLE, each)] if nodes is None else []
    if 0 < 2 * len(words) < len(ids):
        warnings.warn(f"{edge_list} numbers most of its nodes, and also has the nodes {listing(words)}", stacklevel=2)
    edges = np.stack([pd.Index(ids).get_indexer(column) for _, column in ends.items()])
    if (edges < 0).any():
        unknown, first = pd.unique(ends.to_numpy()[edges.T < 0]), ends.index[(edges < 0).any(axis=0)][0]
        raise InputError(f"{edge_list} names nodes that {node_table} lacks, first in line {first}: {listing(unknown)}")
    graph = feature_graph(None if nodes is None else nodes.x, edges, len(ids))
    graph.ids = ids
    if nodes is not None:
        nodes.annotate(graph)
    return graph


def _key(name: str) -> str:
    return re.sub(r"[\s_.#-]", "", folded(name))


def _position(names: list[str], wanted: tuple[str, ...], path: Path) -> int | None:
    keys = [_key(name) for name in names]
    found = next((key for key in wanted if key in keys), None)
    if found is not None and keys.count(found) > 1:
        raise InputError(f"{path} has two columns named {found}")
    return None if found is None else keys.index(found)


def _label(cell: str) -> str:
    """pandas and NumPy write whole numbers as 7.0 and 7.000e+00."""
    if re.fullmatch(rf"{_WHOLE}[.,](0|[0-9]+[eE]\+[0-9]{{2}})", cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell


def _texts(column: pd.Series) -> np.ndarray:
    found = labels(column)
    return np.array([*map(_label, found.categories)], object)[found.codes]


def _in_natural_order(ids: np.ndarray) -> np.ndarray:
    distinct = pd.unique(ids)
    return np.array(sorted(distinct, key=lambda each: (len(each), each) if each.isdigit() else (np.inf, each)), object)


def _table(path: Path, known: tuple[str, ...]) -> Table:
    """Without its empty rows, comments and repeated headers."""
    if (kind := file_kind(path)) != "text":
        raise InputError(f"{path} is {kind}, and a graph's tables must be CSV")
    with blaming(path):
        table = read_delimited(path, Vocabulary(lambda name: _key(name) in known))
    if len(table.cells):
        first = _texts(table.cells[0])
        unused = np.array([bool(_COMMENT.match(cell)) for cell in first])
        for expected in ([""] * len(table.names), table.names):
            for row in np.flatnonzero(first == expected[0]):
                unused[row] |= [text(cell) for cell in table.cells.iloc[row]] == expected
        table.cells = table.cells[~unused]
    return table


def _read_edges(path: Path, ids: np.ndarray | None) -> pd.DataFrame:
    """Two columns of ids, by line."""
    table = _table(path, _ENDS[0] + _ENDS[1])
    places = [_position(table.names, names, path) for names in _ENDS]
    if None in places:
        ends = _without_known_header(path, ids)
    else:
        ends = table.cells[places]
        if others := [name for place, name in enumerate(table.names) if name and place not in places]:
            warnings.warn(f"edges carry no values, so {listing(others)} in {path} is ignored", stacklevel=2)
    ends = pd.DataFrame({side: _texts(ends.iloc[:, side]) for side in range(2)}, ends.index)
    if not len(ends):
        raise InputError(f"{path} holds no edge")
    # Such a word may be a node's name, but only if the node table says so.
    if gaps := {*filter(is_missing, pd.unique(ends.to_numpy().ravel()))}.difference(() if ids is None else ids):
        raise InputError(f"{path}: line {ends.index[ends.isin(gaps).any(axis=1)][0]} lacks one end of its edge")
    return ends


def _without_known_header(path: Path, ids: np.ndarray | None) -> pd.DataFrame:
    numbered = enumerate(read_text(path).splitlines(), start=1)
    lines = {number: line for number, line in numbered if line.strip(" \t,;|") and not _COMMENT.match(line)}
    separator = find_separator(list(lines.values())[:HEAD], "\t;|, ", Vocabulary(lambda name: False))
    with refusing(f"{path} is not a table, or has a quotation mark that is never closed", csv.Error, ValueError):
        parsed = csv.reader((line.strip(" ") for line in lines.values()), delimiter=separator, skipinitialspace=True)
        rows = {number: [text(cell) for cell in row] for number, row in zip(lines, parsed, strict=True)}
    for number, row in rows.items():
        if len(row) < 2:
            raise InputError(f"{path}: line {number} has one cell, and an edge needs two")
        if any(row[2:]):
            raise InputError(f"{path}: line {number} has {len(row)} cells: name the ends' columns source and target")
    ends = pd.DataFrame([row[:2] for row in rows.values()], list(rows), range(2), object)
    return ends.iloc[1:] if len(ends) and _is_header(ends, ids, path) else ends


def _is_header(ends: pd.DataFrame, ids: np.ndarray | None, path: Path) -> bool:
    first, rest = ends.iloc[0].tolist(), ends.iloc[1:]
    if all(_key(cell) in _ENDS[0] + _ENDS[1] and len(cell) > 1 for cell in first):
        return True
    if any(re.fullmatch(_WHOLE, _label(cell)) for cell in first):
        return False
    if ids is not None:
        return not any(cell in ids for cell in first)
    if len(rest) and rest[0].str.fullmatch(_WHOLE).all():
        return True
    if len(rest) and not rest.isin(first).any(axis=None):
        raise InputError(f"{path} may begin with a header or with an edge ({listing(first)}): head it source,target")
    return False


class _Nodes:
    def __init__(self, path: Path, decimal: str | None) -> None:
        self.path, self.decimal, self.table = path, decimal, _table(path, _IDS + _LABELS + _GRAPHS)
        names = self.table.names
        # pandas leaves its index without a name.
        place = _position(names, _IDS, path) if any(_key(name) in _IDS for name in names) or names[0] else 0
        if place is None:
            raise InputError(f"{path} needs a header with a column id, for the ids that the edges use")
        if not len(self.table.cells):
            raise InputError(f"{path} holds no node below a header with a column id")
        self.ids = _texts(self.table.cells[place])
        for fault, rows in (("has no id", self.ids == ""), ("repeats an id", pd.Index(self.ids).duplicated())):
            if rows.any():
                raise InputError(f"{path}: {self.table.where(rows.argmax())} {fault} {self.ids[rows][0]}".rstrip())
        # Beside x, y is a coordinate.
        label_names = _LABELS[:-1] if "x" in map(_key, names) else _LABELS
        self.label, self.graph, self.split = (_position(names, each, path) for each in (label_names, _GRAPHS, _SPLITS))
        if len(named := [name for name in names if _key(name) in label_names]) > 1:
            raise InputError(f"{path} may have its labels in {listing(named)}: remove or rename all but one")
        reserved = (place, self.label, self.graph, self.split)
        columns = [at for at, name in enumerate(names) if at not in reserved and name and _key(name) not in _IDS]
        self.columns = [names[at] for at in columns]
        if (twice := pd.Index(self.columns).duplicated()).any():
            raise InputError(f"{path} has two columns named {self.columns[twice.argmax()]}")
        self.x = np.stack([self._finite(*each) for each in self._numbers(columns).items()], axis=1) if columns else None

    def annotate(self, graph: FeatureGraph) -> None:
        graph.columns = self.columns or None
        if self.graph is not None:
            owners = _texts(self.table.cells[self.graph])
            if (owners == "").any():
                raise InputError(f"{self.path}: {self.table.where((owners == '').argmax())} names no graph")
            order = _in_natural_order(owners)
            as_collection(graph, pd.Index(order).get_indexer(owners)).graph_ids = order
        if self.label is not None:
            with_labels(graph, self._labels(graph, self.label))
        if self.split is not None:
            parts = pd.Series(np.take(*self._rows(graph, self.split))).str.lower()
            if len(unknown := parts[~parts.isin(_PARTS)]):
                raise InputError(f"{self.path}: split must be train, validation or test, not {unknown.iloc[0]}")
            graph.split = parts.map(_PARTS).to_numpy()

    def _numbers(self, columns: list[int]) -> dict[int, np.ndarray]:
        with blaming(self.path):
            found = read_numbers(self.table, dict.fromkeys(columns, False), self.decimal)
        return {place: found[place].values for place in columns}

    def _finite(self, place: int, values: np.ndarray) -> np.ndarray:
        if (bad := ~np.isfinite(values)).any():
            cells = pd.Series(_texts(self.table.cells[place])).str.lower()
            if (flags := cells.isin(("true", "false")).to_numpy()).all():
                return (cells == "true").to_numpy(float)
            bad = ~flags if 2 * flags.sum() > len(flags) else bad
            cell, where = text(self.table.cells[place].iloc[bad.argmax()]), self.table.where(bad.argmax())
            found = repr(cell) if cell else "empty"
            raise InputError(f"{self.path}: {self.table.names[place]} in {where} is {found}, not a finite number")
        return values

    def _rows(self, graph: FeatureGraph, place: int) -> tuple[np.ndarray, np.ndarray]:
        """The column's cells, and the row that speaks for each node, or for each graph of a collection."""
        cells = np.array(["" if is_missing(cell) else cell for cell in _texts(self.table.cells[place])], object)
        if graph.node_graph is None:
            return cells, np.arange(graph.nodes)
        rows = np.array([nodes[(cells[nodes] != "").argmax()] for nodes in graph.members])
        if (differs := (cells != "") & (cells != cells[rows][graph.node_graph])).any():
            name, where = self.table.names[place], self.table.where(differs.argmax())
            raise InputError(f"{self.path}: in a collection a graph has one {name}, and {where} gives it a second")
        return cells, rows

    def _labels(self, graph: FeatureGraph, place: int) -> np.ndarray:
        cells, rows = self._rows(graph, place)
        numbers = self._numbers([place])[place]
        return numbers[rows] if (np.isnan(numbers) == (cells == "")).all() else cells[rows].astype(str)
