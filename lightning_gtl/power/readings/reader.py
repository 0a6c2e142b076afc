"""From a table to the array: the steps in their order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.cells import combinations, is_missing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.times import NO_TIME, REPEATED_HOUR, Clock, may_repeat, snapshots
from lightning_gtl.power.pandapower_net import PandapowerGrid
from lightning_gtl.power.readings.energy import with_intervals
from lightning_gtl.power.readings.headers import STANDARD_UNITS, Field, field_of
from lightning_gtl.power.readings.layouts import Column, Rows, read_rows
from lightning_gtl.power.readings.merging import cells, merged, netted, repeats
from lightning_gtl.power.readings.places import NO_PLACE, Places, locate
from lightning_gtl.power.readings.quality import bad_flags
from lightning_gtl.power.readings.series import Rejected, Series, concatenated
from lightning_gtl.power.readings.settings import Notes, Options
from lightning_gtl.power.readings.units import Scales, refuse_wrong_unit, standardised, with_units

# A branch has its current where a bus has its voltage.
_COLUMN = {"vm": 0, "i": 0, "va": 1, "p": 2, "q": 3}
_UNPLACED, _UNREADABLE = "the place is unknown", "the value is not a number"
_TWICE = "the clock shows this time twice in autumn: give timezone (--timezone) with rows in time order, or UTC offsets"


@dataclass
class Readings:
    """Places are the grid's buses in their order, then the metered branch ends."""

    times: pd.Index
    places: Places
    values: np.ndarray  # [times, places, 4], NaN where unread
    std: np.ndarray | None  # the same, NaN for the default accuracy
    rejected: Rejected
    notes: list[str]
    loads_feed_in: bool  # whether most powers are negative at the buses that have nothing but loads


def read_readings(source: object, network: PandapowerGrid, options: Options) -> Readings:
    """From a DataFrame or a file; from the net's measurement table if ``source`` is None."""
    if isinstance(table := getattr(network if source is None else source, "measurement", None), pd.DataFrame):
        source = table
        if table.empty:
            raise InputError("no readings were given, and the net's measurement table is empty")
    notes = Notes()
    found, rejected = _series(read_rows(source, options, notes), network, options, notes)
    times, places, scales = rejected.times, rejected.places, Scales.of(network, rejected.places)
    found = with_intervals(with_units(found, scales, notes), times, scales, options, notes)
    values, std = np.full((len(times), places.count, 4), np.nan), None
    for quantity, column in _COLUMN.items():
        if given := [each for each in found if each.field.quantity == quantity]:
            series = _combined(given, scales, rejected, options, notes)
            values[series.time, series.place, column] = series.value
            if series.std is not None:
                std = np.full(values.shape, np.nan) if std is None else std
                std[series.time, series.place, column] = series.std
    at_loads = values[:, scales.loaded & ~scales.feeds, _COLUMN["p"]]
    loads_feed_in = np.count_nonzero(at_loads < 0) > 1 + 3 * np.count_nonzero(at_loads > 0)
    return Readings(times, places, values, std, rejected, notes.remarks, bool(loads_feed_in))


def _series(rows: Rows, network: PandapowerGrid, options: Options, notes: Notes) -> tuple[list[Series], Rejected]:
    """The usable readings as they are written, by kind, and the rest."""
    keys = rows.keys
    filled = np.any([column.numbers.given for column in rows.columns], axis=0)
    place, places = locate(keys, filled, network, notes)
    what, kinds = combinations(keys[keys.columns.intersection(["quantity", "measurement_type", "unit"])])
    reasons = np.array([""] * places.count + places.reasons, dtype=object)
    named, on_bus = (reasons != NO_PLACE)[place], place < len(places.buses)
    time, times = _snapshots(rows, named, place * np.int64(len(kinds)) + what, options, notes)
    check_limit("the estimate", len(times) * places.count, "snapshots times buses")
    rejected, found = Rejected(times, places), defaultdict(list)
    faults = {NO_PLACE: ~named, _UNPLACED: place >= places.count, "the row has no valid time": time == NO_TIME}
    faults[_TWICE] = time == REPEATED_HOUR
    if "quality" in keys:
        flags = keys["quality"].array
        faults["its quality is not flagged as good"] = np.array(bad_flags(flags, notes))[flags.codes]

    for column in rows.columns:
        values, std = column.numbers.values, column.std
        for label, field, at in _parts(column, what, kinds):
            own = {reason: faulty[at] for reason, faulty in faults.items()} | _faults(column, field, at, on_bus[at])
            kept = np.ones(len(at), dtype=bool)
            for reason, faulty in own.items():
                if not len(lost := at[faulty & kept]):
                    continue
                kept &= ~faulty
                why = reasons[place[lost]] if reason == _UNPLACED else reason
                rejected.add(time[lost], place[lost], label, values[lost], why, keys["time"].array[lost].astype(object))
                # These two have had warnings of their own.
                if reason not in (_UNPLACED, _UNREADABLE):
                    where = listing(keys.index[lost].unique(), 3)
                    notes.warn(f"set aside {label or 'the value'} in {rows.row} {where}: {reason}")
            if isinstance(field, Field) and len(at := at[kept]):
                found[field].append(Series(field, time[at], place[at], values[at], None if std is None else std[at]))
    return _without_repeated_hour([concatenated(parts) for parts in found.values()], rejected, notes), rejected


def _faults(column: Column, field: Field | str, at: np.ndarray, on_bus: np.ndarray) -> dict[str, np.ndarray]:
    """By reason, which of a column's readings in the rows ``at`` cannot be used."""
    faults = {_UNREADABLE: column.numbers.unreadable[at]}
    if isinstance(field, str):
        faults[field] = np.ones(len(at), dtype=bool)
    elif field.quantity == "i":
        faults["a current needs a line or trafo, not a bus"] = on_bus
    elif field.quantity in ("vm", "va"):
        faults["a voltage needs a bus, not a branch"] = ~on_bus
    if column.std is not None:
        faults["its standard deviation is not above 0"] = (column.std[at] <= 0) | np.isinf(column.std[at])
    return faults


def _snapshots(
    rows: Rows, named: np.ndarray, meter: np.ndarray, options: Options, notes: Notes
) -> tuple[np.ndarray, pd.Index]:
    """Rows that name no place, such as a footer, make no snapshot."""
    if not named.any():
        raise InputError(f"the readings have no rows that name a bus, from {rows.row} {rows.keys.index[0]} on")
    time = np.full(len(named), NO_TIME, dtype=np.int32)
    clock = Clock(options.day_first, options.timezone, rows.is_utc)
    time[named], times = snapshots(rows.keys["time"].array[named], meter[named], clock, notes.say)
    if not len(times):
        raise InputError("no row of the readings has a valid time: for a single snapshot, leave the column out")
    return time, times.astype(np.int64) if times.dtype == "Int64" else times


def _parts(
    column: Column, what: np.ndarray, kinds: list[dict[str, str]]
) -> Iterator[tuple[str, Field | str, np.ndarray]]:
    """A column's rows by kind: a label, the field or the reason why there is none, and the rows."""
    at = np.flatnonzero(column.numbers.given)
    if column.field is not None and (column.field.unit or not any(kind.get("unit") for kind in kinds)):
        yield column.field.label, column.field, at
        return
    at = at[np.argsort(what[at].astype(np.min_scalar_type(len(kinds))), kind="stable")]
    for kind, own in zip(kinds, np.split(at, np.bincount(what[at], minlength=len(kinds)).cumsum()), strict=False):
        name = column.field.label if column.field else kind.get("quantity") or kind.get("measurement_type", "")
        unit = "" if is_missing(kind.get("unit", "")) else kind["unit"]
        try:
            field = field_of(name, unit)
        except InputError as error:
            yield name, str(error), own
            continue
        if field is None or field.is_std:
            yield name, "this quantity is not one that the estimator uses", own
        else:
            if field.unit is None and "measurement_type" in kind:
                field = replace(field, unit=STANDARD_UNITS[field.quantity])
            yield field.label, field, own


def _without_repeated_hour(found: list[Series], rejected: Rejected, notes: Notes) -> list[Series]:
    """Local times without a zone put two snapshots under one label, which must not be mixed."""
    suspect, count = may_repeat(rejected.times), rejected.places.count
    if not suspect.any():
        return found
    twice = np.zeros(len(suspect), dtype=bool)
    for series in found:
        part = series.only(suspect[series.time])
        part = part.only(~pd.DataFrame({"cell": cells(part, count), "value": part.value}).duplicated().to_numpy())
        differing = np.bincount(part.time, repeats(part, len(suspect), count), len(suspect))
        twice |= 2 * differing > np.bincount(part.time, minlength=len(suspect))
    if twice.any():
        notes.warn(f"set aside {listing(rejected.times[twice], 2)}: {_TWICE}")
    return [each for series in found if len((each := rejected.without(series, twice[series.time], _TWICE)).value)]


def _combined(given: list[Series], scales: Scales, rejected: Rejected, options: Options, notes: Notes) -> Series:
    """One quantity from all its columns, in the standard unit and load-positive."""
    groups: dict[tuple[bool, str | None], list[Series]] = defaultdict(list)
    for series in given:
        groups[series.field.is_energy, series.field.direction].append(series)
    sources: dict[tuple[bool, bool], list[Series]] = defaultdict(list)
    for (is_energy, direction), parts in groups.items():
        series = concatenated([standardised(each, scales, notes) for each in parts])
        refuse_wrong_unit(parts, series, scales)
        if options.generation_positive and direction is None and series.field.quantity in ("p", "q"):
            series = series.scaled(np.where(series.place < len(scales.buses), -1, 1), series.field)
        sources[is_energy, direction is not None].append(series)

    best, *others = (
        netted(parts, scales, rejected, notes) if apart else merged(parts[0], rejected, notes)
        for (_, apart), parts in sorted(sources.items())
    )
    for series in others:
        # A power is of the snapshot itself, and an energy only the mean about it.
        known = np.isin(cells(series, rejected.places.count), cells(best, rejected.places.count))
        best = concatenated([best, rejected.without(series, known, "a more direct reading of this power is used")])
    return best
