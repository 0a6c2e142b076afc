"""A graph as an edge list and a table of its nodes, in CSV or its kin."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.gauge.graph import FeatureGraph, as_collection, feature_graph, with_labels
from lightning_gtl.io.cells import is_missing, text
from lightning_gtl.io.columns import WHOLE, column_named, id_texts, in_natural_order, name_key, without_unused_rows
from lightning_gtl.io.delimited import read_delimited
from lightning_gtl.io.edge_lists import ENDS, bare_edges, checked_ends
from lightning_gtl.io.limits import file_kind
from lightning_gtl.io.numerals import read_numbers
from lightning_gtl.io.tables import Table, Vocabulary

# In order of preference.
_IDS = ("id", "node", "nodeid", "name")
_LABELS, _GRAPHS, _SPLITS = ("label", "class", "target", "y"), ("graph", "graphid"), ("split",)
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "0": 0, "1": 1, "2": 2, "": -1}


def read_tables(edge_list: Path, node_table: Path | None, decimal: str | None) -> FeatureGraph:
    nodes = None if node_table is None else _Nodes(node_table, decimal)
    ends = _read_edges(edge_list, None if nodes is None else nodes.ids)
    ids = in_natural_order(ends.to_numpy().ravel()) if nodes is None else nodes.ids
    words = [each for each in ids if not re.fullmatch(WHOLE, each)] if nodes is None else []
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


def _table(path: Path, known: tuple[str, ...]) -> Table:
    if (kind := file_kind(path)) != "text":
        raise InputError(f"{path} is {kind}, and a graph's tables must be CSV")
    with blaming(path):
        return without_unused_rows(read_delimited(path, Vocabulary(lambda name: name_key(name) in known)))


def _read_edges(path: Path, ids: np.ndarray | None) -> pd.DataFrame:
    """Two columns of ids, by line."""
    table = _table(path, ENDS[0] + ENDS[1])
    places = [column_named(table.names, names, path) for names in ENDS]
    if None in places:
        return checked_ends(bare_edges(path, ids, 2).cells, ids, path)
    if others := [name for place, name in enumerate(table.names) if name and place not in places]:
        warnings.warn(f"edges carry no values, so {listing(others)} in {path} is ignored", stacklevel=2)
    return checked_ends(table.cells[places], ids, path)


class _Nodes:
    def __init__(self, path: Path, decimal: str | None) -> None:
        self.path, self.decimal, self.table = path, decimal, _table(path, _IDS + _LABELS + _GRAPHS)
        names = self.table.names
        # pandas leaves its index without a name.
        place = column_named(names, _IDS, path) if any(name_key(name) in _IDS for name in names) or names[0] else 0
        if place is None:
            raise InputError(f"{path} needs a header with a column id, for the ids that the edges use")
        if not len(self.table.cells):
            raise InputError(f"{path} holds no node below a header with a column id")
        self.ids = id_texts(self.table.cells[place])
        for fault, rows in (("has no id", self.ids == ""), ("repeats an id", pd.Index(self.ids).duplicated())):
            if rows.any():
                raise InputError(f"{path}: {self.table.where(rows.argmax())} {fault} {self.ids[rows][0]}".rstrip())
        # Beside x, y is a coordinate.
        label_names = _LABELS[:-1] if "x" in map(name_key, names) else _LABELS
        self.label, self.graph, self.split = (
            column_named(names, each, path) for each in (label_names, _GRAPHS, _SPLITS)
        )
        if len(named := [name for name in names if name_key(name) in label_names]) > 1:
            raise InputError(f"{path} may have its labels in {listing(named)}: remove or rename all but one")
        reserved = (place, self.label, self.graph, self.split)
        columns = [at for at, name in enumerate(names) if at not in reserved and name and name_key(name) not in _IDS]
        self.columns = [names[at] for at in columns]
        if (twice := pd.Index(self.columns).duplicated()).any():
            raise InputError(f"{path} has two columns named {self.columns[twice.argmax()]}")
        self.x = np.stack([self._finite(*each) for each in self._numbers(columns).items()], axis=1) if columns else None

    def annotate(self, graph: FeatureGraph) -> None:
        graph.columns = self.columns or None
        if self.graph is not None:
            owners = id_texts(self.table.cells[self.graph])
            if (owners == "").any():
                raise InputError(f"{self.path}: {self.table.where((owners == '').argmax())} names no graph")
            order = in_natural_order(owners)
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
            cells = pd.Series(id_texts(self.table.cells[place])).str.lower()
            if (flags := cells.isin(("true", "false")).to_numpy()).all():
                return (cells == "true").to_numpy(float)
            bad = ~flags if 2 * flags.sum() > len(flags) else bad
            cell, where = text(self.table.cells[place].iloc[bad.argmax()]), self.table.where(bad.argmax())
            found = repr(cell) if cell else "empty"
            raise InputError(f"{self.path}: {self.table.names[place]} in {where} is {found}, not a finite number")
        return values

    def _rows(self, graph: FeatureGraph, place: int) -> tuple[np.ndarray, np.ndarray]:
        """The column's cells, and the row that speaks for each node, or for each graph of a collection."""
        cells = np.array(["" if is_missing(cell) else cell for cell in id_texts(self.table.cells[place])], object)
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
