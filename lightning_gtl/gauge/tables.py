"""A graph as an edge list and a table of its nodes, in CSV or its kin."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.gauge.graph import FeatureGraph, as_collection, feature_graph, with_labels
from lightning_gtl.io.limits import file_kind
from lightning_gtl.tables.cells import is_missing, text
from lightning_gtl.tables.columns import (
    WHOLE,
    column_named,
    id_texts,
    in_natural_order,
    lookalikes,
    name_key,
    warn_of_lookalikes,
    without_unused_rows,
)
from lightning_gtl.tables.delimited import read_delimited
from lightning_gtl.tables.edge_lists import ENDS, bare_edges, checked_ends, without_totals
from lightning_gtl.tables.numerals import read_numbers
from lightning_gtl.tables.table import Table, Vocabulary
from lightning_gtl.tables.totals import is_total, sums_the_rest

# In order of preference.
_IDS, _LABELS = ("id", "node", "nodeid", "name"), ("label", "class", "target", "y")
_NODE_ROLES = {"id": _IDS, "label": _LABELS, "graph": ("graph", "graphid"), "split": ("split",)}
_EDGE_ROLES = {"source": ENDS[0], "target": ENDS[1], "weight": ("weight", "weights", "edgeweight")}
Roles = Mapping[str, tuple[str, ...]]
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "0": 0, "1": 1, "2": 2, "": -1}


def read_tables(
    edge_list: Path, node_table: Path | None, decimal: str | None, columns: Mapping[str, str], weighted: bool
) -> FeatureGraph:
    """``columns`` gives a column's name by its role."""
    if unknown_roles := columns.keys() - (roles := _EDGE_ROLES | _NODE_ROLES).keys():
        raise InputError(f"a column's role must be one of {', '.join(roles)}, not {listing(sorted(unknown_roles))}")
    if node_table is None and (idle := [role for role in columns if role in _NODE_ROLES]):
        raise InputError(f"the column for {listing(idle)} is in the nodes' table: give that with --features")
    nodes = None if node_table is None else _Nodes(node_table, decimal, columns)
    ends, weights = _read_edges(edge_list, None if nodes is None else nodes.ids, decimal, columns, weighted)
    if nodes is not None:
        nodes.read({*ends.to_numpy().ravel()})
        nodes.add_unlabelled(ends.to_numpy().ravel())
    ids = in_natural_order(ends.to_numpy().ravel()) if nodes is None else nodes.ids
    words = [each for each in ids if not re.fullmatch(WHOLE, each)] if nodes is None else []
    if 0 < 2 * len(words) < len(ids):
        warnings.warn(f"{edge_list} numbers most of its nodes, and also has the nodes {listing(words)}", stacklevel=2)
    if nodes is None:
        warn_of_lookalikes(ids, f"in {edge_list}, the ids")
    edges = np.stack([pd.Index(ids).get_indexer(column) for _, column in ends.items()])
    if (edges < 0).any():
        unknown, first = pd.unique(ends.to_numpy()[edges.T < 0]), ends.index[(edges < 0).any(axis=0)][0]
        hint = f" ({pairs} only look alike)" if (pairs := lookalikes([*ids, *unknown])) else ""
        raise InputError(
            f"{edge_list} names nodes that {node_table} lacks, first in line {first}: {listing(unknown)}{hint}"
        )
    graph = feature_graph(None if nodes is None else nodes.x, edges, len(ids), weights)
    graph.ids = ids
    if nodes is not None:
        nodes.annotate(graph)
    return graph


def _table(path: Path, roles: Roles, columns: Mapping[str, str]) -> tuple[Table, dict[str, int | None]]:
    """With each role's column: the one that is stated, or else the one with the best name."""
    if (kind := file_kind(path)) != "text":
        raise InputError(f"{path} is {kind}, and a graph's tables must be CSV")
    stated = {role: name_key(name) for role, name in columns.items() if role in roles}
    known = {*stated.values()}.union(*(names for role, names in roles.items() if role not in ("split", "weight")))
    with blaming(path):
        table = without_unused_rows(read_delimited(path, Vocabulary(lambda name: name_key(name) in known)))
    others = ["" if name_key(name) in stated.values() else name for name in table.names]
    places = {role: column_named(others, names, path) for role, names in roles.items() if role not in stated}
    for role, key in stated.items():
        places[role] = column_named(table.names, (key,), path)
        if places[role] is None:
            raise InputError(f"{path} has no column {columns[role]} for the {role}, only {listing(table.names)}")
    return table, places


def _read_edges(
    path: Path, ids: np.ndarray | None, decimal: str | None, columns: Mapping[str, str], weighted: bool
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Two columns of ids, by line, and any weights."""
    table, found = _table(path, _EDGE_ROLES, columns)
    if None in (places := [found["source"], found["target"]]):
        if columns.keys() & _EDGE_ROLES:
            raise InputError(f"{path} has {listing(table.names)}: give --column for both source and target")
        return checked_ends(without_totals(bare_edges(path, ids, 2).cells, ids, path), ids, path), None
    weight = found["weight"] if weighted else None
    if others := [name for place, name in enumerate(table.names) if name and place not in (*places, weight)]:
        hint = ": for the edges' weights, give --column weight=NAME" if weighted and weight is None else ""
        reason = "edges carry only a weight" if weighted else "the edges count alike here"
        warnings.warn(f"{reason}, so {listing(others)} in {path} is ignored{hint}", stacklevel=2)
    ends = checked_ends(without_totals(table.cells[places], ids, path), ids, path)
    if weight is None:
        return ends, None
    table.cells = table.cells.loc[ends.index]
    with blaming(path):
        weights = read_numbers(table, {weight: False}, decimal)[weight].values
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        cell, where = text(table.cells[weight].iloc[bad.argmax()]), table.where(bad.argmax())
        raise InputError(
            f"{path}: {table.names[weight]} in {where} is {repr(cell) if cell else 'empty'}, not 0 or more"
        )
    return ends, weights


class _Nodes:
    def __init__(self, path: Path, decimal: str | None, columns: Mapping[str, str]) -> None:
        self.path, self.decimal = path, decimal
        self.table, places = _table(path, _NODE_ROLES, columns)
        names = self.table.names
        # pandas leaves its index without a name.
        place = 0 if places["id"] is None and not names[0] else places["id"]
        if place is None:
            raise InputError(
                f"{path} needs a header with a column id, for the ids that the edges use: for another name, "
                "give --column id=NAME"
            )
        if not len(self.table.cells):
            raise InputError(f"{path} holds no node below a header with a column id")
        self.ids = id_texts(self.table.cells[place])
        self.label, self.graph, self.split = places["label"], places["graph"], places["split"]
        if "label" not in columns:
            # Beside x, y is a coordinate.
            label_names = _LABELS[:-1] if "x" in map(name_key, names) else _LABELS
            taken = (place, self.graph, self.split)
            named = {at: name for at, name in enumerate(names) if name_key(name) in label_names and at not in taken}
            if len(named) > 1:
                raise InputError(f"{path} may have its labels in {listing(named.values())}: give --column label=NAME")
            self.label = next(iter(named), None)
        reserved = (place, self.label, self.graph, self.split)
        self.features = [
            at for at, name in enumerate(names) if at not in reserved and name and name_key(name) not in _IDS
        ]
        if (twice := pd.Index([names[at] for at in self.features]).duplicated()).any():
            raise InputError(f"{path} has two columns named {names[self.features[twice.argmax()]]}")

    def read(self, linked: set[str]) -> None:
        """Given the ids that have edges, which no row of totals has."""
        self._drop_totals(np.array([is_total(each) and each not in linked for each in self.ids]))
        numbers = {at: values for at, values in self._numbers(self.features).items() if self._is_feature(at, values)}
        # Any other name, or none, marks totals only in the last row and if they add up.
        if numbers and self.ids[-1] not in linked and not re.search("[0-9]", self.ids[-1]):
            x = np.stack(list(numbers.values()), axis=1)
            if sums_the_rest(x[-1], x[:-1]):
                self._drop_totals(np.arange(len(x)) == len(x) - 1)
                numbers = {at: values[:-1] for at, values in numbers.items()}
        for fault, rows in (("has no id", self.ids == ""), ("repeats an id", pd.Index(self.ids).duplicated())):
            if rows.any():
                where = self.table.where(rows.argmax())
                raise InputError(f"{self.path}: {where} {fault} {self.ids[rows][0]}".rstrip())
        self.columns = [self.table.names[at] for at in numbers]
        self.x = np.stack([self._finite(*each) for each in numbers.items()], axis=1) if numbers else None
        if ignored := [self.table.names[at] for at in self.features if at not in numbers]:
            remedy = "to use such a column, name it label, or code it as numbers"
            warnings.warn(f"{listing(ignored)} in {self.path} holds no numbers, and is ignored: {remedy}", stacklevel=2)

    def add_unlabelled(self, linked: np.ndarray) -> None:
        """A table of labels alone need not list every node. But an id without an edge may be a misspelt one."""
        if self.x is None and self.graph is None and self.label is not None and {*self.ids} <= {*linked}:
            every = pd.Index(in_natural_order(linked))
            self.ids = np.concatenate([self.ids, every[~every.isin(self.ids)]])

    def _drop_totals(self, rows: np.ndarray) -> None:
        if rows.any():
            places = listing(
                f"{self.table.where(row)} {self.ids[row]}".rstrip() for row in map(int, np.flatnonzero(rows))
            )
            warnings.warn(f"{places} of {self.path} holds totals and has no edge, so it is no node", stacklevel=2)
            self.ids, self.table.cells = self.ids[~rows], self.table.cells[~rows]

    def _is_feature(self, place: int, values: np.ndarray) -> bool:
        """Not if it is blank, or mostly words. A few words among numbers are faults, and so is a column of #N/A."""
        if not np.isnan(values).any():
            return True
        cells = id_texts(self.table.cells[place])
        words = [cell for cell in cells[np.isnan(values)] if not is_missing(cell)]
        flags = sum(word.lower() in ("true", "false") for word in words)
        return any(cells) and len(words) - flags <= int((~np.isnan(values)).sum()) + flags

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
            return np.pad(cells, (0, graph.nodes - len(cells)), constant_values=""), np.arange(graph.nodes)
        rows = np.array([nodes[(cells[nodes] != "").argmax()] for nodes in graph.members])
        if (differs := (cells != "") & (cells != cells[rows][graph.node_graph])).any():
            name, where = self.table.names[place], self.table.where(differs.argmax())
            raise InputError(f"{self.path}: in a collection a graph has one {name}, and {where} gives it a second")
        return cells, rows

    def _labels(self, graph: FeatureGraph, place: int) -> np.ndarray:
        cells, rows = self._rows(graph, place)
        if words := sorted(filter(is_missing, {*id_texts(self.table.cells[place])} - {""})):
            remedy = "if that is a class, rename it"
            warnings.warn(f"in {self.path}, the label {listing(words)} counts as unknown: {remedy}", stacklevel=2)
        numbers = self._numbers([place])[place]
        numbers = np.pad(numbers, (0, len(cells) - len(numbers)), constant_values=np.nan)
        # Codes such as 01 and 001 would merge as numbers.
        codes = [cell for cell in {*cells} if re.fullmatch(WHOLE, cell)]
        if (np.isnan(numbers) == (cells == "")).all() and len({*map(float, codes)}) == len(codes):
            return numbers[rows]
        warn_of_lookalikes(filter(None, cells), f"in {self.path}, the labels", any_case=True)
        return cells[rows].astype(str)
