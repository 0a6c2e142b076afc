"""A wide or long table of readings, as a DataFrame with a row for each snapshot and a column for each sensor."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.readers.averaging import (
    Cells,
    angle_channels,
    averaged,
    drop_non_angles,
    on_grid,
    stepped,
)
from lightning_gtl.domains.sensors.readers.headers import Reading, ReadingsVocabulary
from lightning_gtl.domains.sensors.readers.instruments import instruments_of
from lightning_gtl.domains.sensors.readers.layouts import READING_ROLES, Layout, Match, layout_of, matcher
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.domains.sensors.readers.time_axis import time_axis
from lightning_gtl.domains.sensors.readers.value_cells import values_in
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.tables.cells import is_missing, is_numeric, labels, recoded
from lightning_gtl.tables.cleaning import refuse_other_headers, totals_among_ids, totals_among_times, without_totals
from lightning_gtl.tables.files import read_table
from lightning_gtl.tables.ids import id_text
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.time_columns import TimeColumns
from lightning_gtl.tables.times import NO_TIME, REPEATED_HOUR, may_repeat

Frames = tuple[pd.DataFrame, pd.DataFrame | None]


def read_readings(source: object, network: Network, reading: Reading, what: str) -> Frames:
    """The values, and their ``below_limit`` if any is. With several channels, columns are (sensor, channel) pairs."""
    match = matcher(network)
    vocabulary = ReadingsVocabulary(reading.roles.knows(READING_ROLES), lambda name: match(name) is not None)
    table = read_table(source, what, vocabulary, reading.warn)
    if not len(table.cells):
        raise InputError("there are no rows below a header with the time and the sensors, or with time, sensor, value")
    layout = layout_of(table, network, match, reading)
    if not layout.values:
        raise InputError(f"no column has values, among {listing(table.names)}")
    table = _without_totals(table, layout, match, reading)
    # Without a header, or with one that is not understood, the names say more than the cells.
    if layout.sensor is None:
        sensor, sensors = _column_sensors([table.names[at] for at in layout.values], network, match)
    long = layout.sensor is not None and not layout.dated
    channels = [table.names[at] for at in layout.values] if long else [""]
    cells, is_angle = values_in(table, layout.values, reading), angle_channels(reading.angles, len(channels))
    drop_non_angles(cells, is_angle, reading)
    values, instruments = cells.values, None
    if np.isnan(values).all():
        raise InputError("there is no reading in it")
    filled = ~np.isnan(values).all(axis=1)
    if layout.sensor is not None:
        sensor, sensors = _row_sensors(table, layout.sensor, filled, network, match, reading)[:, None], network.sensors
    if layout.dated:
        days = [table.names[at] for at in layout.values]
        header = TimeColumns(Table(["time"], pd.DataFrame(days), "column"), {"time": 0})
        time, times = time_axis(header.labels(), np.zeros(len(days), int), reading.clock, reading)
        if (time < 0).any():
            raise InputError(f"the column {days[time.argmin()]} has no valid time")
    else:
        series = np.zeros(len(values), int) if layout.sensor is None else sensor[:, 0]
        time, times = _row_times(table, layout, filled, series, reading)
        if layout.others:
            cell = np.where((time < 0) | (series < 0), -1, time * np.int64(network.nodes) + series)
            instruments = instruments_of(table, values, cell, layout.others, reading)
        time = time[:, None]
    width = len(sensors) * len(channels)
    steps, starts = (None, times) if reading.step is None else stepped(times, reading.step, width)
    check_limit("the series", len(starts) * network.nodes * len(channels), "cells")
    column = sensor * len(channels) + np.arange(len(channels))
    used = ~np.isnan(values) & (time >= 0) & (column >= 0)
    places, cells = (time * np.int64(width) + column)[used], Cells(values[used], cells.below_limit[used])
    grid = on_grid((len(times), width), places, cells) if steps is None else None
    if grid is None or any((whole.take(places) != own).any() for whole, own in zip(grid, cells, strict=True)):
        rows = used.nonzero()[0]
        entries = pd.DataFrame(
            {"place": places, **cells._asdict(), "by": 0 if instruments is None else instruments[rows]}
        )
        once = ~entries.duplicated().to_numpy()
        if instruments is None:
            _report_repeats(table, entries[once].assign(row=rows[once]), times, sensors.repeat(len(channels)), reading)
        flat = Cells(cells.values[once], cells.below_limit[once])
        places, cells, is_angle = averaged(places[once], flat, is_angle[places[once] % len(channels)])
        if steps is not None:
            places, cells, _ = averaged(steps[places // width] * width + places % width, cells, is_angle)
        grid = on_grid((len(starts), width), places, cells)
    columns = sensors if len(channels) == 1 else pd.MultiIndex.from_product([sensors, channels])
    below_limit = pd.DataFrame(grid.below_limit, starts, columns) if grid.below_limit.any() else None
    return pd.DataFrame(grid.values, starts, columns), below_limit


def _without_totals(table: Table, layout: Layout, match: Match, reading: Reading) -> Table:
    """Without a column of times, a row's first cell says so."""
    first = [0] if 0 in layout.values or not table.names[0] else []
    sensor = [] if layout.sensor is None else [layout.sensor]
    refuse_other_headers(table, [*layout.times.values(), *sensor, *first][:1])
    totals = totals_among_times(table, {*first, *layout.times.values()} - {*sensor})
    for column in sensor:
        totals |= totals_among_ids(table.cells[column], lambda word: match(word) is not None)
    return without_totals(table, totals, "reading", reading.say)


def _column_sensors(names: list[str], network: Network, match: Match) -> tuple[np.ndarray, pd.Index]:
    nodes, ids = [match(name) for name in names], pd.Index([*map(id_text, names)])
    if None not in nodes:
        return np.array(nodes), network.sensors
    # Such a header would be the first row of values.
    has_decimals = any(is_numeric(name) and name.replace(",", ".").count(".") == 1 for name in ids)
    if not has_decimals and all(ids) and network.is_named_by(ids):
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
    given = TimeColumns(table, layout.times)
    column = given.labels()
    if column.categories.dtype == object:
        # Words beside no value are a footer.
        kept = np.array([any(map(str.isdigit, cell[:6])) for cell in column.categories])
        kept[column.codes[filled]] = True
        column = recoded(column.codes, column.categories.where(kept, ""))
    clock = replace(reading.clock, is_utc=True) if given.says_utc and reading.clock.timezone else reading.clock
    time, times = time_axis(column, series, clock, reading)
    _set_aside(table, filled & (time == NO_TIME), filled, "no valid time", reading)
    _set_aside(table, filled & (time == REPEATED_HOUR), filled, "a time that the clock shows twice", reading)
    return time, times


def _set_aside(table: Table, lost: np.ndarray, filled: np.ndarray, fault: str, reading: Reading) -> None:
    if lost.any():
        cause = f"{table.where_all(lost)} has {fault}"
        if 2 * lost.sum() > filled.sum():
            raise InputError(cause)
        reading.warn(f"{cause}, and is left out")


def _report_repeats(table: Table, entries: pd.DataFrame, times: pd.Index, sensors: pd.Index, reading: Reading) -> None:
    """Different values for one time and sensor are averaged, unless they may be of two times or two sensors."""
    repeats = entries[entries["place"].duplicated(keep=False)]
    if not len(repeats):
        return
    snapshots = repeats["place"].to_numpy() // len(sensors)
    clocks_went_back = may_repeat(times)[snapshots].all()
    in_one_row = repeats.duplicated(["place", "row"]).to_numpy()
    same = repeats[repeats["place"] == (place := repeats["place"].iloc[in_one_row.argmax()])]
    snapshot, column = divmod(place, len(sensors))
    cause = (
        f"the sensor {sensors[column]} has the values {listing(same['values'], 3)} at {times[snapshot]}, "
        f"in {table.where_all(same['row'].unique())}"
    )
    if clocks_went_back or in_one_row.any():
        raise InputError(cause + ": if the clocks went back then, give --timezone" * bool(clocks_went_back))
    reading.warn(f"{cause}: repeats are averaged, at {repeats['place'].nunique():,} pairs of a time and a sensor")
