"""A graph as an edge list and a table of its nodes, in any form of table."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.gauge.graph import FeatureGraph, as_collection, feature_graph, with_labels
from lightning_gtl.tables import cleaning
from lightning_gtl.tables.cells import is_missing
from lightning_gtl.tables.edge_lists import EDGE_NAMES, named_edges, unnamed_edges
from lightning_gtl.tables.files import read_graph_table
from lightning_gtl.tables.graph_formats import read_graph_format
from lightning_gtl.tables.ids import WHOLE, id_texts, in_natural_order, lookalikes, warn_of_lookalikes
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.numerals import read_numbers
from lightning_gtl.tables.roles import Roles, name_key
from lightning_gtl.tables.table import Table, Vocabulary

# In order of preference.
_IDS = ("id", "node", "nodeid", "name")
_LABELS = ("label", "class", "target", "y")
_NODE_NAMES = {"id": _IDS, "label": _LABELS, "graph": ("graph", "graphid"), "split": ("split",)}
# So many columns after saved row numbers are searched for the true ids.
_RIVALS = 10
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "0": 0, "1": 1, "2": 2, "": -1}


def read_tables(
    edge_list: Path, node_table: Path | None, decimal: str | None, columns: Mapping[str, str], weighted: bool
) -> FeatureGraph:
    """``columns`` gives a column's name by its role."""
    roles = Roles(EDGE_NAMES | _NODE_NAMES, columns.items())
    notes = Notes()
    with blaming(edge_list):
        stored = read_graph_format(edge_list)
    node_source = node_table or (stored and stored.nodes)
    node_table = node_table or edge_list
    if node_source is None and (idle := [role for role in columns if role in _NODE_NAMES]):
        raise InputError(f"the column for {listing(idle)} is in the nodes' table: give that with --features")
    nodes = None
    if node_source is not None:
        with blaming(node_table):
            nodes = _Nodes(_table(node_source, roles, _NODE_NAMES, notes), roles, decimal, notes)
    with blaming(edge_list):
        table = _table(edge_list if stored is None else stored.edges, roles, EDGE_NAMES, notes)
        listed = None if nodes is None else nodes.ids
        sizes = ("weight",) if weighted else ()
        edges = named_edges(table, roles, sizes) or unnamed_edges(edge_list, roles, sizes, listed, notes)
        remedy = ": for the edges' weights, give --column weight=NAME" if weighted else ": the edges count alike here"
        ends = edges.checked_ends(listed, notes, "" if "weight" in edges.columns else remedy)
        weights = edges.numbers("weight", decimal, signed=False) if "weight" in edges.columns else None
    if nodes is None:
        ids = in_natural_order(ends.ravel())
        words = [each for each in ids if not re.fullmatch(WHOLE, each)]
        if 0 < 2 * len(words) < len(ids):
            notes.warn(f"{edge_list} numbers most of its nodes, and also has the nodes {listing(words)}")
        warn_of_lookalikes(ids, f"in {edge_list}, the ids")
    else:
        with blaming(node_table):
            nodes.read(ends.ravel())
        ids = nodes.ids
    index = pd.Index(ids).get_indexer(ends.ravel()).reshape(-1, 2)
    if (index < 0).any():
        unknown = pd.unique(ends[index < 0])
        first = edges.table.where((index < 0).any(axis=1).argmax())
        hint = f" ({pairs} only look alike)" if (pairs := lookalikes([*ids, *unknown])) else ""
        raise InputError(f"{edge_list} names nodes that {node_table} lacks, first in {first}: {listing(unknown)}{hint}")
    graph = feature_graph(None if nodes is None else nodes.x, index.T, len(ids), weights)
    graph.ids = ids
    if nodes is not None:
        with blaming(node_table):
            nodes.annotate(graph)
    return graph


def _table(source: object, roles: Roles, own: Collection[str], notes: Notes) -> Table:
    """``own`` are the roles that belong in this table."""
    knows = roles.knows([role for role in own if role not in ("split", "weight") or roles.is_stated(role)])
    table = read_graph_table(source, "graph", Vocabulary(knows), notes.warn)
    for role, name in roles.stated:
        if role in own and not roles.stated_columns(table.names, role):
            raise InputError(f"it has no column {name} for the {role}, only {listing(table.names)}")
    return table


class _Nodes:
    def __init__(self, table: Table, roles: Roles, decimal: str | None, notes: Notes) -> None:
        self.table = table
        self.decimal = decimal
        self.notes = notes
        names = table.names
        # With a unit, as in "split (%)", a column is a feature.
        sought = [role for role in ("graph", "split") if {*map(name_key, names)} & {*_NODE_NAMES[role]}]
        found = roles.find(names, ["id", *sought, *filter(roles.is_stated, _NODE_NAMES)])
        # pandas leaves its index without a name.
        if "id" not in found and not cleaning.is_unnamed(names[0]):
            raise InputError(
                "it needs a header with a column id, for the ids that the edges use: for another name, "
                "give --column id=NAME"
            )
        if not len(table.cells):
            raise InputError("it holds no node below a header with a column id")
        self.id_unnamed = "id" not in found
        self.id = found.get("id", 0)
        self.ids = id_texts(table.cells[self.id])
        self.label = found.get("label")
        self.graph = found.get("graph")
        self.split = found.get("split")
        if self.label is None:
            # Beside x, y is a coordinate.
            label_names = _LABELS[:-1] if "x" in map(name_key, names) else _LABELS
            taken = (self.id, self.graph, self.split)
            named = {at: name for at, name in enumerate(names) if name_key(name) in label_names and at not in taken}
            if len(named) > 1:
                raise InputError(f"it may have its labels in {listing(named.values())}: give --column label=NAME")
            self.label = next(iter(named), None)
        reserved = (self.id, self.label, self.graph, self.split)
        named_features = (at for at, name in enumerate(names) if name and name_key(name) not in _IDS)
        self.features = [at for at in named_features if at not in reserved]
        if (twice := pd.Index([names[at] for at in self.features]).duplicated()).any():
            raise InputError(f"it has two columns named {names[self.features[twice.argmax()]]}")

    def read(self, ends: np.ndarray) -> None:
        """Given the ids that have edges, which no row of totals has."""
        linked = {*ends}
        self._drop_totals(cleaning.totals_among_ids(self.table.cells[self.id], linked.__contains__))
        for rival in cleaning.rivals_of_row_numbers(self.table, self.features[:_RIVALS]) if self.id_unnamed else ():
            if linked <= {*id_texts(self.table.cells[rival])}:
                name = self.table.names[rival]
                raise InputError(
                    f"its first column looks like row numbers, and the ids may be in {name}: "
                    f"give --column 'id={name}' or --column 'id=#1'"
                )
        numbers = {at: values for at, values in self._numbers(self.features).items() if self._is_feature(at, values)}
        # Any other name, or none, marks totals only in the last row and if they add up.
        if numbers and self.ids[-1] not in linked and not re.search("[0-9]", self.ids[-1]):
            x = np.stack(list(numbers.values()), axis=1)
            if cleaning.sums_the_rest(x[-1], x[:-1]):
                self._drop_totals(np.arange(len(x)) == len(x) - 1)
                numbers = {at: values[:-1] for at, values in numbers.items()}
        self.table.refuse(self.id, self.ids == "", "an id")
        if (repeated := pd.Index(self.ids).duplicated()).any():
            raise InputError(f"{self.table.where(repeated.argmax())} repeats an id {self.ids[repeated][0]}")
        self.columns = [self.table.names[at] for at in numbers]
        self.x = np.stack([self._finite(*each) for each in numbers.items()], axis=1) if numbers else None
        remedy = ", which holds no numbers: to use such a column, name it label, or code it as numbers"
        ignored = [at for at in self.features if at not in numbers]
        cleaning.warn_of_ignored(self.table, ignored, "nodes'", self.notes.warn, remedy)
        # A table of labels alone need not list every node. But an id without an edge may be a misspelt one.
        if self.x is None and self.graph is None and self.label is not None and {*self.ids} <= linked:
            every = pd.Index(in_natural_order(ends))
            self.ids = np.concatenate([self.ids, every[~every.isin(self.ids)]])

    def _drop_totals(self, rows: np.ndarray) -> None:
        self.table = cleaning.without_totals(self.table, rows, "node", self.notes.warn)
        self.ids = id_texts(self.table.cells[self.id])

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
            self.table.refuse(self.graph, owners == "", "a graph's name")
            order = in_natural_order(owners)
            as_collection(graph, pd.Index(order).get_indexer(owners)).graph_ids = order
        if self.label is not None:
            with_labels(graph, self._labels(graph, self.label))
        if self.split is not None:
            parts = pd.Series(np.take(*self._rows(graph, self.split))).str.lower()
            if len(unknown := parts[~parts.isin(_PARTS)]):
                raise InputError(f"split must be train, validation or test, not {unknown.iloc[0]}")
            graph.split = parts.map(_PARTS).to_numpy()

    def _numbers(self, columns: list[int]) -> dict[int, np.ndarray]:
        found = read_numbers(self.table, dict.fromkeys(columns, False), self.decimal)
        return {place: found[place].values for place in columns}

    def _finite(self, place: int, values: np.ndarray) -> np.ndarray:
        if (bad := ~np.isfinite(values)).any():
            cells = pd.Series(id_texts(self.table.cells[place])).str.lower()
            if (flags := cells.isin(("true", "false")).to_numpy()).all():
                return (cells == "true").to_numpy(float)
            self.table.refuse(place, ~flags if 2 * flags.sum() > len(flags) else bad, "a finite number")
        return values

    def _rows(self, graph: FeatureGraph, place: int) -> tuple[np.ndarray, np.ndarray]:
        """The column's cells, and the row that speaks for each node, or for each graph of a collection."""
        cells = np.array(["" if is_missing(cell) else cell for cell in id_texts(self.table.cells[place])], object)
        if graph.node_graph is None:
            return np.pad(cells, (0, graph.nodes - len(cells)), constant_values=""), np.arange(graph.nodes)
        rows = np.array([nodes[(cells[nodes] != "").argmax()] for nodes in graph.members])
        if (differs := (cells != "") & (cells != cells[rows][graph.node_graph])).any():
            name, where = self.table.names[place], self.table.where(differs.argmax())
            raise InputError(f"in a collection a graph has one {name}, and {where} gives it a second")
        return cells, rows

    def _labels(self, graph: FeatureGraph, place: int) -> np.ndarray:
        cells, rows = self._rows(graph, place)
        if words := sorted(filter(is_missing, {*id_texts(self.table.cells[place])} - {""})):
            self.notes.warn(f"the label {listing(words)} counts as unknown: if that is a class, rename it")
        numbers = self._numbers([place])[place]
        numbers = np.pad(numbers, (0, len(cells) - len(numbers)), constant_values=np.nan)
        # Codes such as 01 and 001 would merge as numbers.
        codes = [cell for cell in {*cells} if re.fullmatch(WHOLE, cell)]
        if (np.isnan(numbers) == (cells == "")).all() and len({*map(float, codes)}) == len(codes):
            return numbers[rows]
        warn_of_lookalikes(filter(None, cells), "the labels", any_case=True)
        return cells[rows].astype(str)
