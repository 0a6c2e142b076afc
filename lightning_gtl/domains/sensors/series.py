"""One graph with a long series of snapshots, from arrays, frames and files."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lightning_gtl.data.graph import Graph, as_array
from lightning_gtl.domains.sensors.readers.arrays import check_order, checked_values, numbers, sensors_of
from lightning_gtl.domains.sensors.readers.averaging import Cells, angle_channels, by_snapshot, drop_non_angles, stepped
from lightning_gtl.domains.sensors.readers.covariates import checked_covariates
from lightning_gtl.domains.sensors.readers.graphs import is_npz, network_in, network_of, placed
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.labelled import labelled, readings_frame
from lightning_gtl.domains.sensors.readers.network import Network, refuse_repeats
from lightning_gtl.domains.sensors.readers.readings import read_readings
from lightning_gtl.domains.sensors.readers.value_cells import with_limits
from lightning_gtl.domains.sensors.steps.detection_limits import substituted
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
        degrees: The latitudes and longitudes of which the positions are a projection.
        covariates: [nodes, covariates].
        below_limit: As ``values``: 1 where the true value lies below the number, and -1 above it.
        channels: Their labels, if they have any.
    """

    operator: sp.csr_array
    values: np.ndarray
    positions: np.ndarray | None
    times: pd.Index
    sensors: pd.Index
    name: str
    degrees: np.ndarray | None = None
    covariates: pd.DataFrame | None = None
    below_limit: np.ndarray | None = None
    channels: pd.Index | None = None

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """By name, as the user gave them."""
        if self.degrees is not None:
            return dict(zip(("latitude", "longitude"), self.degrees.T, strict=True))
        return {} if self.positions is None else dict(zip("xyz", self.positions.T, strict=False))


def checked_series(
    graph: object,
    readings: object,
    history: object = None,
    positions: object = None,
    reading: Reading | None = None,
    covariates: object = None,
    below_limit: object = None,
) -> tuple[Series, np.ndarray | None]:
    """With the history as float64 [snapshots, nodes, channels]. The arrays are copies, in the graph's order.

    Any input may be a file, and ``reading`` says how tables are read.
    """
    reading = reading or Reading()
    network = _network(graph, reading, positions is None)
    readings, marks = _loaded(readings, network, reading, "readings")
    history, past_marks = _loaded(history, network, reading, "history")
    network = _named(network, readings, history)
    marks = marks if below_limit is None else _marks(below_limit, readings)
    cells, times = _snapshots(readings, marks, network, reading, "the readings")
    network = network if positions is None else placed(network, positions, reading)
    table = checked_covariates(covariates, [*reading.covariates], network)
    values, marks = cells.values, cells.below_limit if cells.below_limit.any() else None
    channels = (
        readings.columns.unique(1) if isinstance(readings, pd.DataFrame) and readings.columns.nlevels > 1 else None
    )
    series = Series(
        network.operator,
        values,
        network.positions,
        times,
        network.sensors,
        network.name,
        network.degrees,
        table,
        marks,
        channels,
    )
    if history is None:
        return series, None
    return series, _checked_history(history, past_marks, readings, network, reading, values.shape[2])


def checked_site(
    graph: object, history: object, positions: object, reading: Reading
) -> tuple[Network, np.ndarray | None, pd.DataFrame | None]:
    """What ``checked_series`` needs no readings for. The last is the history as a table, if it was one."""
    network = _network(graph, reading, positions is None)
    history, marks = _loaded(history, network, reading, "history")
    network = _named(network, history)
    if isinstance(positions, pd.DataFrame) and network.is_named_by(positions.index):
        raise InputError(
            "the positions have ids and the graph has none: give them as an array in the graph's order, or give a "
            "history with a column for each node"
        )
    network = network if positions is None else placed(network, positions, reading)
    past = None if history is None else _history_values(history, marks, network, reading)
    return network, past, history if isinstance(history, pd.DataFrame) else None


def _named(network: Network, *tables: object) -> Network:
    """A graph without ids takes those of the first table that has a column for each node."""
    named = [sensors_of(each) for each in tables if isinstance(each, pd.DataFrame)]
    if (labels := next(filter(network.is_named_by, named), None)) is None:
        return network
    refuse_repeats(labels, labels, "the columns")
    return replace(network, ids=labels)


def _network(graph: object, reading: Reading, with_positions: bool) -> Network:
    if not isinstance(graph, Series):
        return network_of(graph, reading, with_positions)
    ids = None if isinstance(graph.sensors, pd.RangeIndex) else graph.sensors
    return Network(graph.operator, graph.positions, ids, True, graph.name, graph.degrees, graph.covariates)


def _loaded(values: object, network: Network, reading: Reading, what: str) -> tuple[object, pd.DataFrame | None]:
    """With their ``below_limit``."""
    if (data := labelled(values)) is not None:
        with blaming(f"the {what}"):
            values = readings_frame(data)
    if isinstance(values, pd.DataFrame):
        return with_limits(values, reading)
    if not isinstance(values, str | os.PathLike):
        return values, None
    with blaming(path := existing_file(values, f"the {what} file")):
        return (
            (_values_in(fields_of(path) or {}), None) if is_npz(path) else read_readings(path, network, reading, what)
        )


def _marks(below_limit: object, readings: object) -> object:
    """In the form of the ``readings``."""
    if (data := labelled(below_limit)) is not None:
        below_limit = readings_frame(data)
    if isinstance(readings, pd.DataFrame) and isinstance(below_limit, pd.DataFrame):
        below_limit = below_limit.reindex(columns=readings.columns, fill_value=0)
    marks = np.nan_to_num(numbers(below_limit, "below_limit"))
    if marks.shape != (shape := numbers(readings, "the readings").shape) or not np.isin(marks, (-1, 0, 1)).all():
        raise InputError(f"below_limit must be of the readings' shape {shape}, and hold True or 1, False or 0, and -1")
    return pd.DataFrame(marks, readings.index, readings.columns) if isinstance(readings, pd.DataFrame) else marks


def _snapshots(given: object, marks: object, network: Network, reading: Reading, what: str) -> tuple[Cells, pd.Index]:
    """[snapshots, nodes, channels], with one snapshot for each time or step."""
    values = checked_values(given, network, what)
    times = given.index if isinstance(given, pd.DataFrame) else pd.RangeIndex(len(values))
    check_order(times, what)
    cells = Cells(values, np.zeros(values.shape, np.int8))
    if marks is not None:
        cells.below_limit[:] = np.nan_to_num(checked_values(marks, network, "below_limit")) * ~np.isnan(values)
    drop_non_angles(cells, is_angle := angle_channels(reading.angles, values.shape[2]), reading)
    if reading.step is not None:
        rows, times = stepped(times, reading.step, values[0].size)
    elif times.has_duplicates:
        reading.warn(f"the time {listing(times[times.duplicated()].unique(), 3)} repeats in {what}: rows are averaged")
        rows, times = times.factorize()[0], times.unique()
    else:
        return cells, times
    return by_snapshot(cells, rows, len(times), is_angle), times


def _checked_history(
    history: object, marks: object, readings: object, network: Network, reading: Reading, channels: int
) -> np.ndarray:
    order = np.arange(channels)
    if isinstance(history, pd.DataFrame) and isinstance(readings, pd.DataFrame):
        warn_of_overlap(history.index, readings.index)
        if history.columns.nlevels == readings.columns.nlevels == 2:
            own, wanted = history.columns.unique(1), readings.columns.unique(1)
            if set(own) != set(wanted):
                raise InputError(
                    f"the history has the channels {listing(own)}, and the readings have {listing(wanted)}"
                )
            # A complex channel is two real ones.
            order = order.reshape(len(own), -1)[own.get_indexer(wanted)].ravel()
    if np.ndim(reading.angles):
        reading = replace(reading, angles=angle_channels(reading.angles, channels)[order.argsort()].tolist())
    past = _history_values(history, marks, network, reading)
    check_channels(past, channels)
    return past.take(order, axis=2)


def _history_values(history: object, marks: object, network: Network, reading: Reading) -> np.ndarray:
    """A value below its limit counts as half of that."""
    past = substituted(*_snapshots(history, marks, network, reading, "the history")[0])
    if np.isnan(past).all():
        raise InputError("the history holds no value: leave it out")
    return past


def check_channels(history: np.ndarray, channels: int) -> None:
    if history.shape[2] != channels:
        raise InputError(f"the history has {history.shape[2]} channels, and the readings have {channels}")


def warn_of_overlap(history: pd.Index, readings: pd.Index) -> None:
    if isinstance(history, pd.DatetimeIndex) and history.isin(readings).any():
        warnings.warn(
            "the history overlaps the readings, so it may vouch for their faults: end it before they start",
            stacklevel=2,
        )


def read_series(source: object, graph: object = None, reading: Reading | None = None) -> list[Series]:
    """From an .npz file or a folder of them, a mapping, a ``Data`` object, a ``Graph``, a ``Series``, a tuple of
    (graph, values) or (graph, values, positions), or a list of these; or from readings on ``graph``.
    """
    if graph is not None:
        network = _network(graph, reading := reading or Reading(), True)
        marks = None
        if isinstance(source, pd.DataFrame):
            source, marks = read_readings(source, network, reading, "readings")
        found = checked_series(network, source, reading=reading, below_limit=marks)[0]
        if found.below_limit is not None:
            found = replace(found, values=substituted(found.values, found.below_limit), below_limit=None)
        return [found]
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
