"""A wide or long table of readings, as a DataFrame with a row for each snapshot and a column for each sensor."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import Reading, ReadingsVocabulary, is_numeric
from lightning_gtl.domains.sensors.readers.layouts import READING_ROLES, Layout, Match, layout_of, matcher
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.domains.sensors.readers.time_axis import time_axis
from lightning_gtl.domains.sensors.readers.value_cells import values_in
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.tables.cells import is_missing, labels, recoded, text
from lightning_gtl.tables.columns import COMMENT, id_text
from lightning_gtl.tables.files import read_table
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.times import NO_TIME, REPEATED_HOUR, are_dates, joined, may_repeat, time_labels
from lightning_gtl.tables.totals import is_total


def read_readings(source: object, network: Network, reading: Reading, what: str) -> pd.DataFrame:
    """With several channels, the columns are (sensor, channel) pairs."""
    match = matcher(network)
    table = read_table(
        source,
        what,
        ReadingsVocabulary(reading.knows(READING_ROLES), lambda name: match(name) is not None),
        reading.warn,
    )
    if not len(table.cells):
        raise InputError("there are no rows below a header with the time and the sensors, or with time, sensor, value")
    layout = layout_of(table, network, match, reading)
    if not layout.values:
        raise InputError(f"no column has values, among {listing(table.names)}")
    table = _without_other_rows(table, layout, match, reading)
    # Without a header, or with one that is not understood, the names say more than the cells.
    if layout.sensor is None:
        sensor, sensors = _column_sensors([table.names[at] for at in layout.values], network, match)
    values = values_in(table, layout.values, reading)
    if np.isnan(values).all():
        raise InputError("there is no reading in it")
    filled = ~np.isnan(values).all(axis=1)
    if layout.sensor is not None:
        sensor, sensors = _row_sensors(table, layout.sensor, filled, network, match, reading)[:, None], network.sensors
    if layout.dated:
        days = labels(pd.Series([table.names[at] for at in layout.values]))
        time, times = time_axis(days, np.zeros(len(days), int), reading)
        if (time < 0).any():
            raise InputError(f"the column {days[time.argmin()]} has no valid time")
    else:
        series = np.zeros(len(values), int) if layout.sensor is None else sensor[:, 0]
        time, times = _row_times(table, layout, filled, series, reading)
        time = time[:, None]
    long = layout.sensor is not None and not layout.dated
    channels = [table.names[at] for at in layout.values] if long else [""]
    check_limit("the series", len(times) * network.nodes * len(channels), "cells")
    grid = _scattered(
        table, values, time, sensor * len(channels) + np.arange(len(channels)), times, sensors, len(channels)
    )
    return pd.DataFrame(grid, times, sensors if len(channels) == 1 else pd.MultiIndex.from_product([sensors, channels]))


def _without_other_rows(table: Table, layout: Layout, match: Match, reading: Reading) -> Table:
    """Without totals, comments and repeated headers. Without a column of times, a row's first cell says so."""
    totals, unused = np.zeros((2, len(table.cells)), bool)
    first = [0] if 0 in layout.values or not table.names[0] else []
    for column in {*first, *layout.times, *([] if layout.sensor is None else [layout.sensor])}:
        if table.cells[column].dtype.kind not in "OU":
            continue
        cells, name = labels(table.cells[column]), table.names[column]
        words = [cell for cell in cells.categories if not cell[:1].isdigit() and match(cell) is None]
        totals |= cells.isin([word for word in words if is_total(word)])
        unused |= cells.isin([word for word in words if COMMENT.match(word)])
        for row in np.flatnonzero(cells == name) if name and not is_numeric(name) else ():
            if [text(cell) for cell in table.cells.iloc[row]] != table.names:
                raise InputError(
                    f"{table.where(int(row))} is a header with other columns than the first: split the file"
                )
            unused[row] = True
    if totals.any():
        reading.say(f"the totals in {table.row} {listing(table.cells.index[totals], 3)} are left out")
    return replace(table, cells=table.cells[~totals & ~unused]) if (totals | unused).any() else table


def _column_sensors(names: list[str], network: Network, match: Match) -> tuple[np.ndarray, pd.Index]:
    nodes, ids = [match(name) for name in names], pd.Index([*map(id_text, names)])
    if None not in nodes:
        return np.array(nodes), network.sensors
    # Such a header would be the first row of values.
    if (
        not any(is_numeric(name) and name.replace(",", ".").lstrip("-").count(".") == 1 for name in ids)
        and all(ids)
        and network.is_named_by(ids)
    ):
        return np.arange(len(ids)), ids
    unknown = [name[:40] for name, node in zip(names, nodes, strict=True) if node is None]
    raise InputError(
        f"{network.lacks(unknown, 'the header')}. A table has a column for each sensor, or the columns time, sensor "
        "and value: for other names, give --column ROLE=NAME"
    )


def _row_sensors(
    table: Table, column: int, filled: np.ndarray, network: Network, match: Match, reading: Reading
) -> np.ndarray:
    """Each row's node, or -1."""
    cells = labels(table.cells[column])
    nodes = np.array([-1 if (node := match(cell)) is None else node for cell in cells.categories])[cells.codes]
    lost = filled & (nodes < 0)
    if unknown := [cell[:40] for cell in cells[lost].unique() if not is_missing(cell)]:
        raise InputError(network.lacks(unknown, f"the column {table.names[column] or column + 1}"))
    _set_aside(table, lost, filled, "no sensor", reading)
    return nodes


def _row_times(
    table: Table, layout: Layout, filled: np.ndarray, series: np.ndarray, reading: Reading
) -> tuple[np.ndarray, pd.Index]:
    """Each row's snapshot, which is negative if it has none, and the snapshots' labels."""
    if not layout.times:
        count = 1 if layout.sensor is not None else int(np.flatnonzero(filled)[-1]) + 1
        reading.say(f"there is no column of times, so {'the table' if count == 1 else 'each row'} is one snapshot")
        return np.arange(len(filled)).clip(max=count - 1), pd.RangeIndex(count)
    given = [table.cells[at] for at in layout.times]
    column = joined(*given) if len(given) == 2 and not are_dates(given[1]) else time_labels(given[-1])
    if column.categories.dtype == object:
        # Words beside no value are a footer, or a row of units.
        kept = np.array([any(map(str.isdigit, cell[:6])) for cell in column.categories])
        kept[column.codes[filled]] = True
        column = recoded(column.codes, column.categories.where(kept, ""))
    if "utc" in table.names[layout.times[-1]].lower() and reading.clock.timezone:
        reading = replace(reading, clock=replace(reading.clock, is_utc=True))
    time, times = time_axis(column, series, reading)
    _set_aside(table, filled & (time == NO_TIME), filled, "no valid time", reading)
    _set_aside(table, filled & (time == REPEATED_HOUR), filled, "a time that the clock shows twice", reading)
    return time, times


def _set_aside(table: Table, lost: np.ndarray, filled: np.ndarray, fault: str, reading: Reading) -> None:
    if lost.any():
        cause = f"{table.row} {listing(table.cells.index[lost], 3)} has {fault}"
        if 2 * lost.sum() > filled.sum():
            raise InputError(cause)
        reading.warn(f"{cause}, and is left out")


def _scattered(
    table: Table,
    values: np.ndarray,
    time: np.ndarray,
    column: np.ndarray,
    times: pd.Index,
    sensors: pd.Index,
    channels: int,
) -> np.ndarray:
    """[times, sensors times channels]. ``time`` and ``column`` broadcast to ``values``, and are negative for none."""
    grid = np.full((len(times), len(sensors) * channels), np.nan)
    used = ~np.isnan(values) & (time >= 0) & (column >= 0)
    cells, numbers = (time * np.int64(grid.shape[1]) + column)[used], values[used]
    grid.put(cells, numbers)
    if (differs := grid.take(cells) != numbers).any():
        same = cells == (cell := cells[differs.argmax()])
        snapshot, place = divmod(cell, grid.shape[1])
        rows = listing(table.cells.index[used.nonzero()[0][same]].unique(), 3)
        hint = ": if the clocks went back then, give --timezone" if may_repeat(times)[snapshot] else ""
        raise InputError(
            f"the sensor {sensors[place // channels]} has the values {listing(pd.unique(numbers[same]), 3)} at "
            f"{times[snapshot]}, in {table.row} {rows}{hint}"
        )
    return grid
