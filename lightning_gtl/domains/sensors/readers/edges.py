"""Edge lists of sensors, with weights or distances."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lightning_gtl.domains.sensors.readers.headers import Reading, refuse_cells
from lightning_gtl.domains.sensors.readers.network import Network, find
from lightning_gtl.domains.sensors.readers.places import closeness
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.columns import in_natural_order, warn_of_lookalikes
from lightning_gtl.tables.edge_lists import bare_edges, checked_ends, without_totals
from lightning_gtl.tables.numerals import read_numbers
from lightning_gtl.tables.table import Table

EDGE_ROLES = ("source", "target", "weight", "distance")


def edges_in(table: Table, reading: Reading) -> Network | None:
    """None if the table names no ends."""
    roles = _roles(table, reading)
    return _network(table, roles, reading) if {"source", "target"} <= roles.keys() else None


def unnamed_edges(path: Path, reading: Reading) -> Network:
    """The ends come first, and without a header a third column has the weights."""
    table = bare_edges(path, None, 3)
    roles = {role: at for role, at in _roles(table, reading).items() if at == 2} | {"source": 0, "target": 1}
    if (table.cells[2] != "").any():
        # Or they are ids with two coordinates.
        if table.cells[0].is_unique and 2 * table.cells[1].isin(table.cells[0]).sum() < len(table.cells):
            raise InputError("it needs a header: source,target,weight, or id,x,y, or id,latitude,longitude")
        if not any(table.names):
            reading.say("the edge list has no header, so its third column is taken as weights")
            roles["weight"] = 2
    return _network(table, roles, reading)


def _roles(table: Table, reading: Reading) -> dict[str, int]:
    roles = {role: at[0] for role, at in reading.roles_in(dict(enumerate(table.names)), EDGE_ROLES).items()}
    if {"weight", "distance"} <= roles.keys():
        del roles["weight" if any(role == "distance" for role, _ in reading.found) else "distance"]
    return roles


def _network(table: Table, roles: dict[str, int], reading: Reading) -> Network:
    if others := [name[:40] for at, name in enumerate(table.names) if name and at not in roles.values()]:
        reading.warn(f"ignored the edges' column {listing(others)}: to use one, give --column weight= or distance=")
    columns = [roles["source"], roles["target"]]
    table = replace(table, cells=table.cells.iloc[: len(without_totals(table.cells[columns], None, "the edge list"))])
    ends = checked_ends(table.cells[columns], None, "the edge list")
    ids = pd.Index(in_natural_order(ends.to_numpy().ravel()))
    warn_of_lookalikes(ids, "the edge list's ids")
    edges = pd.DataFrame({side: ids.get_indexer(ends[side]) for side in range(2)})
    edges["size"] = _sizes(table, roles, reading)
    if reading.undirected:
        edges = pd.concat([edges, edges.rename(columns={0: 1, 1: 0})])
    edges = edges.drop_duplicates()
    if len(twice := edges[edges.duplicated([0, 1])]):
        source, target, where = ids[twice[0].iloc[0]], ids[twice[1].iloc[0]], table.where(twice.index[0])
        raise InputError(f"{where} gives the edge from {source} to {target} a second, different value")
    weights = edges["size"].to_numpy()
    if "distance" in roles:
        reading.say(f"the edges' {table.names[roles['distance']]} d gives the weights exp(-(d / median d)^2)")
        weights = closeness(weights)
    operator = sp.csr_array((weights, (edges[1], edges[0])), shape=(len(ids), len(ids)))
    if (operator != operator.T).nnz:
        reading.say("the graph is directed, from source to target: if each edge goes both ways, give --undirected")
    if all(table.cells[column].dtype.kind in "iu" for column in columns):
        ids = ids.astype(int)
    counted = (find(pd.RangeIndex(start, start + len(ids)), ids) >= 0 for start in (0, 1))
    return Network(operator, ids=ids, ordered=any(each.all() for each in counted))


def _sizes(table: Table, roles: dict[str, int], reading: Reading) -> np.ndarray | float:
    if (column := roles.get("weight", roles.get("distance"))) is None:
        return 1.0
    values = read_numbers(table, {column: False}, reading.decimal)[column].values
    refuse_cells(table, column, ~np.isfinite(values), "a finite number")
    refuse_cells(table, column, (values < 0) & ("distance" in roles), "a distance")
    return values
