"""Readings and positions in memory, as float64 arrays in the order of a graph's nodes."""

from contextlib import suppress

import numpy as np
import pandas as pd

from lightning_gtl.data.graph import as_array, real_channels
from lightning_gtl.domains.sensors.readers.network import Network, find, refuse_repeats
from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.tables.times import Clock, are_dates, snapshots, time_labels

_NO_ORDER = "an edge list of ids gives its nodes no order"


def numbers(values: object, what: str) -> np.ndarray:
    """A copy in double precision, with NaN for whatever is masked or missing."""
    with refusing(f"{what} must be numbers, in rows of one length", TypeError, ValueError):
        array = as_array(np.ma.asarray(values) if isinstance(values, list | tuple) else values)
        if array.dtype == object and array.ndim:
            array = np.where(pd.isna(array), np.nan, array).astype(float)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{what} must be numbers, not {array.dtype if array.ndim else type(values).__name__}")
    return array.astype(complex if array.dtype.kind == "c" else float, order="C")


def sensors_of(frame: pd.DataFrame) -> pd.Index:
    return frame.columns.unique(0) if frame.columns.nlevels > 1 else frame.columns


def checked_values(values: object, network: Network, what: str) -> np.ndarray:
    """[snapshots, nodes, channels]."""
    if isinstance(values, pd.DataFrame):
        array = _by_node(values, network, what)
    elif not network.ordered:
        raise InputError(f"{_NO_ORDER}: give {what} as a DataFrame with a column for each sensor")
    else:
        array = numbers(values, what)
    if array.ndim and not len(array):
        raise InputError(f"there is no snapshot in {what}")
    if array.ndim not in (2, 3) or array.shape[1] != network.nodes or not array.size:
        hint = ""
        if array.shape[:1] == (network.nodes,):
            hint = ": for one snapshot, add an axis in front" if array.ndim == 1 else ": transpose it"
        raise InputError(
            f"{what} must be [snapshots, nodes] or [snapshots, nodes, channels] with the graph's {network.nodes} "
            f"nodes, not of shape {array.shape}{hint}"
        )
    array = array.reshape(len(array), network.nodes, -1)
    if (infinite := np.isinf(array)).any():
        snapshot, node, _ = np.unravel_index(infinite.argmax(), array.shape)
        where = f"snapshot {snapshot} of sensor {network.sensors[node]}"
        raise InputError(f"there is an infinity in {what}, at {where}: write NaN for a gap")
    return real_channels(array)


def _by_node(frame: pd.DataFrame, network: Network, what: str) -> np.ndarray:
    """Columns are sensors, or (sensor, channel) pairs."""
    if frame.columns.nlevels > 2 or frame.index.nlevels > 1:
        raise InputError(f"{what} must have a row for each time, and a column for each sensor or (sensor, channel)")
    if any(dtype.kind in "Mm" for dtype in set(frame.dtypes)):
        raise InputError(f"there is a column of times in {what}: make it the index, with a column for each sensor")
    sensors = sensors_of(frame)
    try:
        nodes = network.nodes_of(sensors, what)
    except InputError as error:
        transposed = len(frame) == network.nodes != len(sensors)
        raise InputError(f"{error}{'. If the rows are the sensors, transpose it' * transposed}") from None
    refuse_repeats(frame.columns, frame.columns, what)
    channel = np.zeros(len(nodes), int)
    if frame.columns.nlevels > 1:
        nodes = nodes[sensors.get_indexer(frame.columns.get_level_values(0))]
        channel = pd.factorize(frame.columns.get_level_values(1))[0]
    cells = numbers(frame.to_numpy(), what)
    array = np.full((len(frame), network.nodes, channel.max(initial=0) + 1), np.nan, cells.dtype)
    array[:, nodes, channel] = cells
    return array


def check_order(times: pd.Index, what: str) -> None:
    """Labels that are neither times nor numbers have no order but the rows'."""
    orders = [times]
    if times.dtype == object and are_dates(column := times.to_series()):
        orders = []
        for day_first in (True, False):
            with suppress(InputError):
                found = snapshots(time_labels(column), np.zeros(len(times), int), Clock(day_first), lambda _: None)
                orders.append(pd.Index(found[0]))
    elif times.inferred_type in ("string", "mixed", "mixed-integer", "categorical"):
        return
    if not any(order.is_monotonic_increasing for order in orders):
        raise InputError(f"the index of {what} is not in the order of time, or has a gap: sort the rows by time")


def checked_positions(positions: object, network: Network) -> np.ndarray:
    if isinstance(positions, pd.DataFrame):
        positions = rows_by_node(positions, network, "the positions")
    elif not network.ordered:
        raise InputError(f"{_NO_ORDER}: give the positions as a DataFrame with a row for each sensor")
    array = numbers(positions, "the positions")
    if array.ndim != 2 or len(array) != network.nodes or not 1 <= array.shape[1] <= 3 or np.iscomplexobj(array):
        hint = ": transpose it" if array.shape[1:] == (network.nodes,) and len(array) <= 3 else ""
        raise InputError(
            f"the positions must be real and [nodes, 2] with the graph's {network.nodes} nodes, "
            f"not of shape {array.shape}{hint}"
        )
    if (unknown := ~np.isfinite(array).all(axis=1)).any():
        raise InputError(f"the position of the sensor {listing(network.sensors[unknown])} is NaN or infinite")
    return array


def rows_by_node(frame: pd.DataFrame, network: Network, what: str) -> pd.DataFrame:
    """A catalogue may list more sensors than the graph has."""
    refuse_repeats(frame.index, frame.index, what)
    rows = find(frame.index, network.sensors)
    unlabelled = network.ordered and frame.index.equals(pd.RangeIndex(network.nodes))
    if (rows < 0).any() and (unlabelled or network.is_named_by(frame.index)):
        return frame
    if (rows < 0).any():
        raise InputError(f"{what} lack the sensor {listing(network.sensors[rows < 0])}")
    return frame.iloc[rows]
