"""A table of readings on a mesh: a row for each sensor and time, or a column for each node that is read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from lightning_gtl.data.mesh_edges import MeshNodes
from lightning_gtl.data.mesh_fields import MeshFields
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.tables.cells import folded, is_missing, labels
from lightning_gtl.tables.cleaning import (
    is_unnamed,
    totals_among_ids,
    warn_of_ignored,
    without_blank_rows,
    without_totals,
)
from lightning_gtl.tables.files import read_table
from lightning_gtl.tables.ids import id_text
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.numerals import read_numbers, report_unreadable
from lightning_gtl.tables.roles import Roles, without_unit
from lightning_gtl.tables.table import Header, Table, Vocabulary

_AXES = ("x", "y", "z")
_NODES = [thing + word for word in ("id", "", "index", "number") for thing in ("node", "point", "cell", "element")]
# ParaView's spreadsheets have Point ID, and Points_0 or Points:0.
_ROLES = {
    "node": (*_NODES, "vtkoriginalpointids", "vtkoriginalcellids"),
    "sensor": ("sensor", "sensorid", "id", "probe", "name"),
    **{axis: (axis, f"points{at}", f"points:{at}", f"{axis}coord") for at, axis in enumerate(_AXES)},
    "time": ("time", "timestamp", "datetime", "snapshot", "timestep", "step", "t"),
    "date": ("date",),
    "value": ("value", "reading", "measurement"),
    "ignore": (),
}


@dataclass
class TableOptions(Notes):
    """As the flags of ``gtl predict`` give them."""

    columns: Sequence[tuple[str, str]] = ()
    decimal: str | None = None
    missing: Sequence[float] = ()


class _Names(Vocabulary):
    def header_at(self, rows: list[list[str]], best: int) -> Header:
        """A wide table's header may have only nodes' numbers."""
        header = super().header_at(rows, best)
        return replace(header, known=max(header.known, 1))


class MeshReadings(NamedTuple):
    values: np.ndarray  # [snapshots, N, channels], NaN where unread
    times: np.ndarray
    fields: MeshFields


def read_mesh_table(source: object, nodes: MeshNodes, fields: MeshFields, options: TableOptions) -> MeshReadings:
    """Without the names of any ``fields``, each column of values is one."""
    roles, spellings = Roles(_ROLES, options.columns), _spellings(fields)
    has_role, loose = roles.knows(_ROLES), {*map(folded, spellings)}
    vocabulary = _Names(lambda name: has_role(name) or folded(without_unit(name)) in loose)
    table = without_blank_rows(read_table(source, "readings", vocabulary, options.warn))
    if not len(table.cells):
        raise InputError("there are no rows below a header")
    # A field may be called T, or x.
    found = roles.find(["" if without_unit(name) in spellings else name for name in table.names], [*_ROLES])
    stated, ignored = (roles.stated_columns(table.names, role) for role in ("value", "ignore"))
    if unused := [f"{role}={name}" for role, name in options.columns if (role, name) not in roles.used]:
        raise InputError(f"it has no column for {listing(unused)}")
    keys = {role: at for role, at in found.items() if role not in ("value", "ignore")}
    if "date" in keys:
        table = _with_dates(table, keys["date"], keys.setdefault("time", keys["date"]))
    if key := [keys[role] for role in ("time", "node", "sensor", "x") if role in keys][:1]:
        totals = totals_among_ids(table.cells[key[0]], lambda _: False)
        table = without_totals(table, totals, "reading", options.warn)
    others = [at for at in range(len(table.names)) if at not in (*keys.values(), *ignored)]
    warn_of_ignored(table, [at for at in others if is_unnamed(table.names[at])], "readings'", options.warn)
    free = [at for at in others if not is_unnamed(table.names[at])]
    if keys.keys() <= {"time", "date"}:
        return _wide(table, keys, free, nodes, fields, options)
    columns, fields = _value_columns(table, stated, found.get("value"), free, fields)
    warn_of_ignored(table, [at for at in free if at not in columns.values()], "readings'", options.warn)
    values = np.full((len(table.cells), len(fields.channels)), np.nan)
    values[:, [*columns]] = _values(table, [*columns.values()], options)
    empty = np.isnan(values).all(axis=1)
    if empty.all():
        raise InputError("there is no reading in it")
    table, values = table.without(empty), values[~empty]
    snapshot, times = _snapshots(table, keys["time"], options) if "time" in keys else (0, np.zeros(1))
    return MeshReadings(_on_nodes(snapshot, _nodes(table, keys, nodes, options), values, nodes, options), times, fields)


def _with_dates(table: Table, date: int, time: int) -> Table:
    """The column of times, with each one's date before it."""
    cells = table.cells.copy()
    if date != time:
        cells[time] = np.asarray(labels(cells[date])) + " " + np.asarray(labels(cells[time]))
    return replace(table, cells=cells)


def _spellings(fields: MeshFields) -> dict[str, int]:
    """The names that a channel's column may have, such as U_x, Ux, U:0 and U_0."""
    found: dict[str, int] = {}
    for name, own in fields.columns.items():
        channels = range(own.start, own.stop)
        for at, channel in enumerate(channels if len(channels) > 1 else ()):
            axes = (_AXES[at], _AXES[at].upper()) if len(channels) <= len(_AXES) else ()
            found |= {f"{name}{joint}{axis}": channel for joint in ("", "_", ".", ":", " ") for axis in axes}
            found |= {f"{name}{joint}{at}": channel for joint in "_:"}
    return found | {name: own.start for name, own in fields.columns.items() if own.stop == own.start + 1}


def _value_columns(
    table: Table, stated: list[int], plain: int | None, free: list[int], fields: MeshFields
) -> tuple[dict[int, int], MeshFields]:
    """Each channel's column. A channel may have none."""
    if not fields.names:
        columns = stated or ([] if plain is None else [plain]) or free
        if not columns:
            raise InputError(f"no column has values, among {listing(table.names)}")
        headers = tuple(without_unit(table.names[at]) for at in columns)
        return dict(enumerate(columns)), MeshFields(headers, (1,) * len(headers), fields.location)
    channels = fields.channels
    if stated and len(stated) != len(channels):
        raise InputError(f"give --column value=NAME once for each of {listing(channels)}, in that order")
    if stated:
        return dict(enumerate(stated)), fields
    exact, names = _spellings(fields), {at: without_unit(table.names[at]) for at in free}
    loose = {folded(name): channel for name, channel in exact.items()}
    for field, count in zip(fields.names, fields.components, strict=True):
        if count > 1 and (last := {f"{field}_{count}", f"{field}:{count}"} & {*names.values()}):
            raise InputError(f"the column {last.pop()} is past the last component of {field}: they count from 0")
    matched = {at: exact[name] for at, name in names.items() if name in exact}
    alike = {at: loose[folded(name)] for at, name in names.items() if folded(name) in loose}
    matched |= {at: channel for at, channel in alike.items() if channel not in matched.values() and at not in matched}
    if len(found := {channel: at for at, channel in matched.items()}) < len(matched):
        raise InputError(f"two of the columns {listing(table.names[at] for at in matched)} hold the same channel")
    if not found and plain is not None and len(channels) == 1:
        return {0: plain}, fields
    if not found:
        raise InputError(
            f"it needs a column for one or more of {listing(channels)}, and has {listing(table.names)}: "
            "rename them, or give --column value=NAME for each"
        )
    return found, fields


def _values(table: Table, columns: list[int], options: TableOptions) -> np.ndarray:
    found = read_numbers(table, dict.fromkeys(columns, False), options.decimal)
    for at in columns:
        report_unreadable(table, at, found[at], options.warn)
        table.refuse(at, np.isinf(found[at].values), "a finite number")
    values = np.column_stack([found[at].values for at in columns])
    return np.where(np.isin(values, options.missing), np.nan, values)


def _snapshots(table: Table, column: int, options: TableOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each row's, and their times. Numbers and ISO dates are sorted, and other labels keep the table's order."""
    cells = labels(table.cells[column]).remove_unused_categories()
    table.refuse(column, np.array([*map(is_missing, cells.categories)])[cells.codes], "a time")
    numbers = read_numbers(table, {column: False}, options.decimal)[column].values
    if np.isfinite(numbers).all():
        return np.unique(numbers, return_inverse=True)[::-1]
    dates = pd.to_datetime(cells.categories, format="ISO8601", utc=True, errors="coerce")
    order = np.arange(len(dates)) if dates.hasnans else (dates - dates.min()).total_seconds().to_numpy()
    return np.unique(order[cells.codes], return_inverse=True)[::-1]


def _nodes(table: Table, keys: dict[str, int], nodes: MeshNodes, options: TableOptions) -> np.ndarray:
    """Beside coordinates, a column such as sensor or id only names the sensors."""
    if lacking := [_AXES[axis] for axis in nodes.axes if _AXES[axis] not in keys]:
        if not keys.keys() & {"node", "sensor"}:
            raise InputError(f"it needs a column node, or the coordinate {listing(lacking)} too")
        return _numbered(table, keys.get("node", keys.get("sensor", 0)), nodes)
    columns = [keys[_AXES[axis]] for axis in nodes.axes]
    found = read_numbers(table, dict.fromkeys(columns, False), options.decimal)
    for at in columns:
        table.refuse(at, ~np.isfinite(found[at].values), "a coordinate")
    asked, places = np.column_stack([found[at].values for at in columns]), nodes.places[:, nodes.axes]
    used = np.flatnonzero(~nodes.unused)
    distance, nearest = KDTree(places[used]).query(asked)
    reach = _longest_edges(nodes)[used[nearest]]
    if (outside := distance > reach).any():
        raise InputError(
            f"{table.where_all(outside)} lies outside the mesh, which spans {places[used].min(axis=0).tolist()} to "
            f"{places[used].max(axis=0).tolist()}: is the unit the same?"
        )
    if "node" not in keys:
        return used[nearest]
    numbers = _numbered(table, keys["node"], nodes)
    elsewhere = np.linalg.norm(places[numbers] - asked, axis=1) > distance + reach / 4
    table.refuse(keys["node"], elsewhere, "the node at that row's coordinates: nodes count from 0")
    return numbers


def _longest_edges(nodes: MeshNodes) -> np.ndarray:
    edges = nodes.operator.tocoo()
    edges.data = np.linalg.norm(nodes.places[edges.row] - nodes.places[edges.col], axis=1)
    longest = edges.max(axis=1).toarray().ravel()
    return np.where(longest > 0, longest, longest.max())


def _numbered(table: Table, column: int, nodes: MeshNodes) -> np.ndarray:
    cells = labels(table.cells[column])
    numbers = _node_numbers([*cells.categories], nodes)[cells.codes]
    table.refuse(column, numbers < 0, f"a node's number from 0 to {len(nodes.unused) - 1}")
    table.refuse(column, nodes.unused[numbers], "a part of the field: it is an unused point, or a boundary cell")
    return numbers


def _node_numbers(names: list[str], nodes: MeshNodes) -> np.ndarray:
    """-1 for a text that is none."""
    texts = (id_text(without_unit(name)) for name in names)
    numbers = np.array([int(each) if re.fullmatch(r"[0-9]{1,9}", each) else -1 for each in texts], int)
    return np.where(numbers < len(nodes.unused), numbers, -1)


def _wide(
    table: Table, keys: dict[str, int], free: list[int], nodes: MeshNodes, fields: MeshFields, options: TableOptions
) -> MeshReadings:
    numbers = _node_numbers([table.names[at] for at in free], nodes)
    if not free or (numbers < 0).any() or len(fields.channels) > 1:
        raise InputError(
            f"it needs a column node, or x, y and z, or for a single channel a column for each node that is read, "
            f"named 0 to {len(nodes.unused) - 1}. It has {listing(name[:40] for name in table.names)}"
        )
    values, rows = _values(table, free, options), np.arange(len(table.cells))
    snapshot, times = _snapshots(table, keys["time"], options) if keys else (rows, rows)
    placed = _on_nodes(snapshot.repeat(len(free)), np.tile(numbers, len(rows)), values.reshape(-1, 1), nodes, options)
    return MeshReadings(placed, times, fields)


def _on_nodes(
    snapshot: np.ndarray | int, node: np.ndarray, values: np.ndarray, nodes: MeshNodes, options: TableOptions
) -> np.ndarray:
    shape = (int(np.max(snapshot)) + 1, len(nodes.unused), values.shape[1])
    check_limit("the series", shape[0] * shape[1] * shape[2], "cells")
    by_place = pd.DataFrame(values).groupby(snapshot * np.int64(shape[1]) + node)
    means = by_place.mean()
    if len(twice := means.index[(by_place.max() > by_place.min()).any(axis=1)]):
        options.warn(f"node {listing(np.unique(twice % shape[1]), 3)} has several readings at once, which are averaged")
    placed = np.full((shape[0] * shape[1], shape[2]), np.nan)
    placed[means.index] = means
    return placed.reshape(shape)
