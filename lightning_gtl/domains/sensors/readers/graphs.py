"""The ``Network`` of whatever a user calls a graph."""

import os
from dataclasses import replace
from pathlib import Path
from zipfile import is_zipfile

import numpy as np
import pandas as pd

from lightning_gtl.data.graph import Structure, as_array, checked_operator
from lightning_gtl.data.sources import read_fields
from lightning_gtl.domains.sensors.readers.arrays import checked_positions
from lightning_gtl.domains.sensors.readers.edges import SIZE_ROLES, edge_network
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.labelled import labelled, places_frame
from lightning_gtl.domains.sensors.readers.network import Network, find, refuse_repeats
from lightning_gtl.domains.sensors.readers.places import PLACE_ROLES, Places, is_degrees, places_in
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.graph_files import Fields, fields_of, shape_of
from lightning_gtl.tables.edge_lists import named_edges, unnamed_edges
from lightning_gtl.tables.files import read_graph_table
from lightning_gtl.tables.graph_formats import read_graph_format
from lightning_gtl.tables.table import Table, Vocabulary

_COORDINATES = "the columns x and y, or latitude and longitude (for other names, give --column ROLE=NAME)"
_NEEDS = f"needs the columns source and target, or {_COORDINATES}"


def network_of(graph: object, reading: Reading, with_positions: bool = True) -> Network:
    if isinstance(graph, Network):
        return graph
    if isinstance(graph, Structure):
        return Network(graph.operator, graph.positions if with_positions else None, name=graph.name)
    if (data := labelled(graph)) is not None:
        graph, axes = places_frame(data)
        if len(axes) > 1:
            raise InputError(f"the sensors must lie along one dimension, not {listing(axes)}: stack them")
    if isinstance(graph, pd.DataFrame):
        return _network_in_frame(graph, reading)
    path = Path(graph) if isinstance(graph, str | os.PathLike) else None
    if path and not is_npz(path):
        with blaming(path):
            return replace(_network_in_file(path, reading), name=path.stem)
    if (fields := fields_of(graph)) is not None:
        return network_in(fields, path.stem if path else "", with_positions)
    return Network(checked_operator(graph))


def is_npz(path: Path) -> bool:
    """Of the other zip archives, only workbooks are read."""
    return path.suffix.lower() == ".npz" or (is_zipfile(path) and path.suffix.lower() not in (".xlsx", ".xlsm"))


def placed(network: Network, source: object, reading: Reading) -> Network:
    """With the positions of an array, or of a table of coordinates."""
    if (data := labelled(source)) is not None:
        source = data.to_pandas() if getattr(data, "ndim", 0) == 2 else places_frame(data)[0]
    if isinstance(source, str | os.PathLike):
        with blaming(Path(source)):
            return places_of(source, reading).place(network, reading)
    if isinstance(source, pd.DataFrame) and (
        places := places_in(_table(source, "positions", reading), reading, indexed=True)
    ):
        return places.place(network, reading)
    return replace(network, positions=checked_positions(source, network), degrees=None)


def places_of(source: object, reading: Reading, needs_ids: bool = True) -> Places:
    table = _table(source, "positions", reading)
    if (places := places_in(table, reading, isinstance(source, pd.DataFrame), needs_ids)) is None:
        raise InputError(f"it needs {_COORDINATES}")
    return places


def _table(source: object, what: str, reading: Reading) -> Table:
    knows = reading.roles.knows(("source", "target", *SIZE_ROLES, *PLACE_ROLES))
    return read_graph_table(source, what, Vocabulary(lambda name: knows(name) or is_degrees(name)), reading.warn)


def _network_in_table(table: Table, reading: Reading, indexed: bool) -> Network | None:
    if edges := named_edges(table, reading.roles, SIZE_ROLES):
        return edge_network(edges, reading)
    places = places_in(table, reading, indexed)
    return places.network(reading) if places else None


def _network_in_file(path: Path, reading: Reading) -> Network:
    stored = read_graph_format(existing_file(path, "the graph file"))
    table = _table(path if stored is None else stored.edges, "graph", reading)
    if network := _network_in_table(table, reading, indexed=False):
        return network
    has_coordinate = any(reading.roles.knows(PLACE_ROLES[1:])(name) or is_degrees(name) for name in table.names)
    may_be_places = len(table.names) + has_coordinate > 3
    if may_be_places and not reading.roles.is_stated("source"):
        raise InputError(f"it {_NEEDS}, and has {listing(name[:40] for name in table.names)}")
    return edge_network(unnamed_edges(path, reading.roles, SIZE_ROLES, None, reading), reading)


def _network_in_frame(frame: pd.DataFrame, reading: Reading) -> Network:
    labels, square = frame.columns, frame.shape[0] == frame.shape[1]
    if square and labels.is_unique and ((rows := find(labels, frame.index)) >= 0).all() and frame.index.is_unique:
        ids = None if labels.equals(pd.RangeIndex(len(labels))) else labels
        return Network(checked_operator(frame.to_numpy()[np.argsort(rows)]), ids=ids)
    if network := _network_in_table(_table(frame, "graph", reading), reading, indexed=True):
        return network
    if not square:
        raise InputError(f"a graph's table {_NEEDS}, and has {listing(labels)}")
    return Network(checked_operator(frame.to_numpy()))


def network_in(fields: Fields, name: str, with_positions: bool = True) -> Network:
    """Of an .npz file's, a mapping's or a ``Data`` object's arrays."""
    positions = fields.get("positions", fields.get("pos"))
    # An edge_index does not show the last nodes if they are isolated.
    counts = [*shape_of(fields, "values")[1:2], *shape_of(fields, "ids")[:1], *np.shape(positions)[:1]]
    found, name = read_fields(fields, name, counts[0] if counts else None)
    operator, ids = checked_operator(found["operator"]), None
    if "ids" in fields:
        if (given := as_array(fields["ids"])).shape != operator.shape[:1]:
            raise InputError(f"ids must be of shape {operator.shape[:1]}, one for each node, not {given.shape}")
        refuse_repeats(ids := pd.Index(given.astype(str) if given.dtype.kind == "S" else given), ids, "the ids")
    network = Network(operator, None, ids, name=name)
    # PyTorch Geometric's pos may be an embedding of any width.
    is_embedding = "positions" not in fields and np.shape(positions)[1:] > (3,)
    if positions is None or is_embedding or not with_positions:
        return network
    return Network(operator, checked_positions(positions, network), ids, name=name)
