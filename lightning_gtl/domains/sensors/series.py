"""One graph with a long series of snapshots, from arrays, frames and files."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lightning_gtl.data.graph import Graph, as_array
from lightning_gtl.domains.sensors.readers.arrays import check_order, checked_values, sensors_of
from lightning_gtl.domains.sensors.readers.graphs import is_npz, network_in, network_of, positions_of
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.network import Network, refuse_repeats
from lightning_gtl.domains.sensors.readers.readings import read_readings
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.graph_files import Fields, fields_of


@dataclass(frozen=True)
class Series:
    """One graph and its snapshots, in the order of time.

    Attributes:
        operator: [nodes, nodes], real or complex. A row is the receiver of its edges.
        values: float64 [snapshots, nodes, channels], NaN where unread.
        positions: float64 [nodes, 1 to 3], not angles.
        times, sensors: The snapshots' and the nodes' labels.
    """

    operator: sp.csr_array
    values: np.ndarray
    positions: np.ndarray | None
    times: pd.Index
    sensors: pd.Index
    name: str


def checked_series(
    graph: object, readings: object, history: object = None, positions: object = None, reading: Reading | None = None
) -> tuple[Series, np.ndarray | None]:
    """With the history as float64 [snapshots, nodes, channels]. The arrays are copies, in the graph's order.

    Any input may be a file, and ``reading`` says how tables are read.
    """
    reading = reading or Reading()
    network = _network(graph, reading, positions is None)
    readings, history = _loaded(readings, network, reading, "readings"), _loaded(history, network, reading, "history")
    labelled = [sensors_of(each) for each in (readings, history) if isinstance(each, pd.DataFrame)]
    if (labels := next(filter(network.is_named_by, labelled), None)) is not None:
        refuse_repeats(labels, labels, "the columns")
        network = replace(network, ids=labels)
    values = checked_values(readings, network, "the readings")
    times = readings.index if isinstance(readings, pd.DataFrame) else pd.RangeIndex(len(values))
    check_order(times, "the readings")
    places = network.positions if positions is None else positions_of(positions, network, reading)
    series = Series(network.operator, values, places, times, network.sensors, network.name)
    return series, None if history is None else _checked_history(history, readings, network, values.shape[2])


def _network(graph: object, reading: Reading, with_positions: bool) -> Network:
    if not isinstance(graph, Series):
        return network_of(graph, reading, with_positions)
    ids = None if isinstance(graph.sensors, pd.RangeIndex) else graph.sensors
    return Network(graph.operator, graph.positions, ids, name=graph.name)


def _loaded(values: object, network: Network, reading: Reading, what: str) -> object:
    if not isinstance(values, str | os.PathLike):
        return values
    with blaming(path := existing_file(values, f"the {what} file")):
        return _values_in(fields_of(path) or {}) if is_npz(path) else read_readings(path, network, reading, what)


def _checked_history(history: object, readings: object, network: Network, channels: int) -> np.ndarray:
    past = checked_values(history, network, "the history")
    if past.shape[2] != channels:
        raise InputError(f"the history has {past.shape[2]} channels, and the readings have {channels}")
    if np.isnan(past).all():
        raise InputError("the history holds no value: leave it out")
    if not isinstance(history, pd.DataFrame):
        return past
    check_order(history.index, "the history")
    if (
        isinstance(history.index, pd.DatetimeIndex)
        and isinstance(readings, pd.DataFrame)
        and history.index.isin(readings.index).any()
    ):
        warnings.warn(
            "the history overlaps the readings, so it may vouch for their faults: end it before they start",
            stacklevel=2,
        )
    if isinstance(readings, pd.DataFrame) and history.columns.nlevels == readings.columns.nlevels == 2:
        own, wanted = history.columns.unique(1), readings.columns.unique(1)
        if set(own) != set(wanted):
            raise InputError(f"the history has the channels {listing(own)}, and the readings have {listing(wanted)}")
        return past.reshape(*past.shape[:2], len(own), -1)[:, :, own.get_indexer(wanted)].reshape(past.shape)
    return past


def read_series(source: object, graph: object = None, reading: Reading | None = None) -> list[Series]:
    """From an .npz file or a folder of them, a mapping, a ``Data`` object, a ``Graph``, a ``Series``, a tuple of
    (graph, values) or (graph, values, positions), or a list of these; or from readings on ``graph``.
    """
    if graph is not None:
        network = _network(graph, reading := reading or Reading(), True)
        if isinstance(source, pd.DataFrame):
            source = read_readings(source, network, reading, "readings")
        return [checked_series(network, source, reading=reading)[0]]
    if isinstance(source, Series):
        found = checked_series(source, source.values, positions=source.positions)[0]
        return [replace(found, times=source.times)]
    if isinstance(source, Graph):
        return [checked_series(source, source.state)[0]]
    if isinstance(source, tuple) and len(source) in (2, 3) and _is_values(source[1]):
        return [checked_series(source[0], source[1], None, *source[2:])[0]]
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        if not (files := sorted(Path(source).glob("*.npz"))):
            raise InputError(f"the folder {source} holds no .npz file")
        return read_series(files)
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("the list of series is empty")
        return [series for each in source for series in read_series(each)]
    if hasattr(source, "to_data_list"):
        return read_series(source.to_data_list())
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if isinstance(source, pd.DataFrame) or (path and path.is_file() and not is_npz(path)):
        raise InputError("a table of readings needs its graph: give an edge list or a table of coordinates as graph")
    if (fields := fields_of(source)) is None:
        raise InputError(f"a {type(source).__name__} is not a series: give an .npz file, or a tuple (graph, values)")
    with blaming(path or "a series"):
        return [checked_series(network_in(fields, path.stem if path else ""), _values_in(fields))[0]]


def _is_values(second: object) -> bool:
    """Tells (graph, values) from a tuple of two series."""
    return isinstance(second, list) or hasattr(second, "__array__")


def _values_in(fields: Fields) -> object:
    if (key := next((key for key in ("values", "state", "x") if key in fields), None)) is None:
        raise InputError(f"it has no values, state or x, only {listing(fields)}")
    return as_array(fields[key])[None] if key == "x" and np.ndim(fields[key]) == 2 else fields[key]
