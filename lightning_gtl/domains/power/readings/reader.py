"""From a table to the array: the steps in their order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.readings.angles import refuse_radians
from lightning_gtl.domains.power.readings.combining import Combiner
from lightning_gtl.domains.power.readings.energy import check_energies, intervals
from lightning_gtl.domains.power.readings.headers import Field
from lightning_gtl.domains.power.readings.kinds import KIND_ROLES, Part, parts_of
from lightning_gtl.domains.power.readings.layouts import read_rows
from lightning_gtl.domains.power.readings.merging import cells, repeats
from lightning_gtl.domains.power.readings.phases import lone_phases, phase_rows
from lightning_gtl.domains.power.readings.places import NO_PLACE, Places, locate
from lightning_gtl.domains.power.readings.quality import bad_flags
from lightning_gtl.domains.power.readings.rows import Rows
from lightning_gtl.domains.power.readings.series import Rejected, Series, concatenated
from lightning_gtl.domains.power.readings.settings import Options
from lightning_gtl.domains.power.readings.steps import Schedule
from lightning_gtl.domains.power.readings.sums import members
from lightning_gtl.domains.power.readings.units import Scales, with_units
from lightning_gtl.domains.power.unbalance import unbalance_std
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.tables.cells import combinations
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.times import NO_TIME, REPEATED_HOUR, Clock, may_repeat, snapshots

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
    phases: pd.DataFrame  # as ``phase_rows`` gives them
    unbalance: np.ndarray  # [places]: the part of a single-phase voltmeter's ``std`` that is not the meter's own

    @cached_property
    def meters(self) -> tuple[np.ndarray, np.ndarray]:
        """The place and column of each quantity that is ever read."""
        return np.nonzero(~np.isnan(self.values).all(0))  # type: ignore[return-value]


class _Where(NamedTuple):
    """By row."""

    time: np.ndarray
    place: np.ndarray
    source: np.ndarray  # the meter


def read_readings(source: object, network: PandapowerGrid, options: Options) -> Readings:
    """From a DataFrame or a file; from the net's measurement table if ``source`` is None."""
    if isinstance(table := getattr(network if source is None else source, "measurement", None), pd.DataFrame):
        source = table
        if table.empty:
            raise InputError("no readings were given, and the net's measurement table is empty")
    notes = Notes()
    rows = read_rows(source, options, notes)
    filled = np.any([column.numbers.given for column in rows.columns], axis=0)
    (place, places), owed = locate(rows.keys, filled, network, notes), dict[str, np.ndarray]()
    if "adds" in rows.keys:
        rows.keys["member"], owed = members(rows.keys, place, places.count)
    found, rejected = _series(rows, filled, place, places, options, notes)
    del rows, place
    times, scales = rejected.times, Scales.of(network, places)
    found, combiner = with_units(found, scales, notes), Combiner(scales, rejected, options, notes, by_phase=[])
    check_energies(found, scales, notes)
    values, std = np.full((len(times), places.count, 4), np.nan), None
    for quantity, column in _COLUMN.items():
        if given := [each for each in found if each.field.quantity == quantity]:
            series = combiner.quantity(given, owed.get(quantity))
            values[series.time, series.place, column] = series.value
            if series.std is not None:
                std = np.full(values.shape, np.nan) if std is None else std
                std[series.time, series.place, column] = series.std
    refuse_radians(values[:, : len(places.buses), _COLUMN["va"]], network)
    at_loads = values[:, scales.loaded & ~scales.feeds, _COLUMN["p"]]
    loads_feed_in = np.count_nonzero(at_loads < 0) > 1 + 3 * np.count_nonzero(at_loads > 0)
    phases = phase_rows(combiner.by_phase)
    unbalance = _unbalance(network, places, phases, found)
    if len(lone := np.flatnonzero(unbalance)):
        std = np.full(values.shape, np.nan) if std is None else std
        std[:, lone, 0] = np.hypot(np.nan_to_num(std[:, lone, 0], nan=ACCURACY[0]), unbalance[lone])
    return Readings(times, places, values, std, rejected, notes.remarks, bool(loads_feed_in), phases, unbalance)


def _unbalance(network: PandapowerGrid, places: Places, phases: pd.DataFrame, found: list[Series]) -> np.ndarray:
    """By place: how far a voltage that is read on one phase alone may lie from the balanced one, in pu."""
    spread = np.zeros(places.count)
    if phases.empty:
        return spread
    lone, node = lone_phases(phases), network.buses.node
    for series in found:
        if series.field.quantity == "vm" and not series.field.phase:
            lone = lone[~lone.index.isin(series.place)]
    if len(lone := lone[node[lone.index] >= 0]):
        spread[lone.index] = unbalance_std(network, node[lone.index], lone.to_numpy(str))
    return spread


def _series(
    rows: Rows, filled: np.ndarray, place: np.ndarray, places: Places, options: Options, notes: Notes
) -> tuple[list[Series], Rejected]:
    """The usable readings as they are written, by kind, and the rest."""
    keys = rows.keys
    what, kinds = combinations(keys[keys.columns.intersection(KIND_ROLES)])
    reasons = np.array([""] * places.count + places.reasons, dtype=object)
    named, on_bus = (reasons != NO_PLACE)[place], place < len(places.buses)
    source = place
    if "meter" in keys:
        source = pd.factorize(keys["meter"].array.codes.astype(np.int64) * len(reasons) + place)[0]
    time, times = _snapshots(rows, named, source * np.int64(len(kinds)) + what, options, notes)
    check_limit("the estimate", len(times) * places.count, "snapshots times buses")
    rejected, found = Rejected(times, places), defaultdict(list)
    faults = {NO_PLACE: ~named, _UNPLACED: place >= places.count, "the row has no valid time": time == NO_TIME}
    faults[_TWICE] = time == REPEATED_HOUR
    if "quality" in keys:
        faults["its quality is not flagged as good"] = bad_flags(keys["quality"].array, filled & named, options, notes)

    parts = [part for column in rows.columns for part in parts_of(column, what, kinds, source)]
    timed = _intervals(
        parts, rows, _Where(np.where(place < places.count, time, NO_TIME), place, source), times, options, notes
    )
    for index, part in enumerate(parts):
        (minutes, untimed), at, values, std = (
            timed.get(index, (None, {})),
            part.at,
            part.column.numbers.values,
            part.column.std,
        )
        own = {reason: faulty[at] for reason, faulty in faults.items()} | _faults(part, on_bus[at]) | untimed
        kept = np.ones(len(at), dtype=bool)
        for reason, faulty in own.items():
            if not len(lost := at[faulty & kept]):
                continue
            kept &= ~faulty
            why = reasons[place[lost]] if reason == _UNPLACED else reason
            rejected.add(
                time[lost], place[lost], part.label, values[lost], why, keys["time"].array[lost].astype(object)
            )
            # These two have had warnings of their own.
            if reason not in (_UNPLACED, _UNREADABLE):
                where = listing(keys.index[lost].unique(), 3)
                notes.warn(f"set aside {part.label or 'the value'} in {rows.row} {where}: {reason}")
        if isinstance(part.field, Field) and kept.any():
            for field, used in _by_interval(part.field, at[kept], None if minutes is None else minutes[kept]):
                found[field].append(
                    Series(field, time[used], place[used], values[used], None if std is None else std[used])
                )
    return _without_repeated_hour([concatenated(each) for each in found.values()], rejected, notes), rejected


def _intervals(
    parts: list[Part], rows: Rows, where: _Where, times: pd.Index, options: Options, notes: Notes
) -> dict[int, tuple[np.ndarray, dict[str, np.ndarray]]]:
    """By the index of each part that is an energy whose unit has no interval: its minutes, and its faults."""
    powers = {
        index: part.field
        for index, part in enumerate(parts)
        if isinstance(part.field, Field) and part.field.quantity in ("p", "q")
    }
    if not (energies := [index for index, field in powers.items() if field.is_energy and not field.minutes]):
        return {}
    sizes, at = [len(parts[index].at) for index in powers], np.concatenate([parts[index].at for index in powers])
    which, member = np.repeat(list(powers), sizes), np.repeat([field.member for field in powers.values()], sizes)
    stated = np.full(len(at), np.nan) if rows.minutes is None else rows.minutes[at]
    stated[np.isnan(stated)] = options.interval_minutes or np.nan
    # The other powers need no interval, and only show how often their device reports.
    stated[~np.isin(which, energies)] = np.inf
    meter = where.source[at].astype(np.int64) * len(parts) + which
    device = where.place[at].astype(np.int64) * (member.max(initial=0) + 1) + member
    minutes, faults = intervals(stated, Schedule(where.time[at], meter, device), times, parts[energies[0]].label, notes)
    spans = {index: slice(*np.searchsorted(which, [index, index + 1])) for index in energies}
    return {index: (minutes[own], {why: each[own] for why, each in faults.items()}) for index, own in spans.items()}


def _by_interval(field: Field, at: np.ndarray, minutes: np.ndarray | None) -> Iterator[tuple[Field, np.ndarray]]:
    if minutes is None:
        yield field, at
    else:
        for length, own in pd.Series(minutes).groupby(minutes).indices.items():
            yield replace(field, minutes=float(length)), at[own]


def _faults(part: Part, on_bus: np.ndarray) -> dict[str, np.ndarray]:
    """By reason, which of a part's readings cannot be used."""
    column, field, at = part.column, part.field, part.at
    faults = {_UNREADABLE: column.numbers.unreadable[at]}
    if isinstance(field, str):
        faults[field] = np.ones(len(at), dtype=bool)
    elif field.quantity == "i":
        faults["a current needs a line or trafo, not a bus"] = on_bus
    elif field.quantity in ("vm", "va"):
        faults["a voltage needs a bus, not a branch"] = ~on_bus
    if column.std is not None:
        faults["its standard deviation is not a number above 0"] = (column.std[at] <= 0) | np.isinf(column.std[at])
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
