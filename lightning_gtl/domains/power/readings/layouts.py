"""The three layouts as one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.headers import UNITS, Field, bracketed, is_known, is_unit
from lightning_gtl.domains.power.readings.mapping import mapped, read_mapping
from lightning_gtl.domains.power.readings.meanings import Meanings, meanings_of
from lightning_gtl.domains.power.readings.naming import Naming
from lightning_gtl.domains.power.readings.places import PLACE_ROLES
from lightning_gtl.domains.power.readings.rows import DESCRIBING, WHAT, Column, Rows
from lightning_gtl.domains.power.readings.settings import Options
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, is_error, labels, recoded
from lightning_gtl.tables.cleaning import refuse_other_headers, totals_among_times, warn_of_ignored, without_totals
from lightning_gtl.tables.files import read_table
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.numerals import Numbers, read_numbers, report_unreadable
from lightning_gtl.tables.roles import how_to_name, written_forms
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.time_columns import TIME_NAMES, TimeColumns, find_unnamed_times
from lightning_gtl.tables.times import Clock


def read_rows(source: object, options: Options, notes: Notes) -> Rows:
    naming = Naming(options.columns)
    mapping = None if options.mapping is None else read_mapping(options, naming, notes)
    meters = set() if mapping is None else set(mapping.index)

    def meter_of(name: str) -> str | None:
        return max(written_forms(name) & meters, key=len, default=None)

    vocabulary = naming.vocabulary(lambda name: bool(meter_of(name)) or is_known(name))
    table = read_table(source, "readings", vocabulary, notes.warn)
    stated = naming.in_readings(table.names, lambda name: folded(name) in meters)
    meanings = meanings_of(table, stated, meter_of)
    roles = meanings.roles
    if "name" in roles and not roles.keys() & {*PLACE_ROLES, "meter"}:
        roles["bus_name" if mapping is None else "meter"] = roles.pop("name")
    _check_layout(table, meanings, mapping is not None)
    refuse_other_headers(table, list(roles.values())[:2])
    times = {role: roles[role] for role in TIME_NAMES if role in roles}
    describing = [roles[role] for role in (*DESCRIBING, "meter") if role in roles]
    times = find_unnamed_times(table, times, meanings.ignored, describing, notes)
    meanings.ignored = [at for at in meanings.ignored if at not in times.values()]
    table = without_totals(table, totals_among_times(table, times.values()), "reading", notes.warn)
    if not len(table.cells):
        raise InputError("the readings have no rows")
    if "factor" in roles:
        raise InputError(f"the readings have a column {table.names[roles['factor']]}: multiply the values by it first")
    long = "value" in roles and not meanings.meters and (mapping is not None or bool(roles.keys() & WHAT))
    if not long:
        meanings.ignored += [roles.pop(role) for role in ("value", "std", *WHAT) if role in roles]
        if "unit" in roles and not meanings.meters and all(own.unit for own in meanings.fields.values()):
            meanings.ignored.append(roles.pop("unit"))
    meanings.ignored += [roles.pop("add")] if "add" in roles else []
    warn_of_ignored(table, meanings.ignored, "readings'", notes.warn)

    keys = {role: labels(table.cells[roles[role]]) for role in (*DESCRIBING, "meter", "quality") if role in roles}
    keys["time"] = recoded(np.zeros(len(table.cells), dtype=int), ["0"])
    rows = Rows(pd.DataFrame(keys, table.cells.index), [], table.row)
    if times:
        _add_times(rows, TimeColumns(table, times), options, notes)
    wanted = {position: own.unit == "pu" for position, own in meanings.fields.items()}
    numeric = [roles[role] for role in ("value", "std", "interval_minutes") if role in roles]
    numbers = read_numbers(table, wanted | dict.fromkeys([*meanings.meters, *numeric], False), options.decimal)
    for position, own in numbers.items():
        report_unreadable(table, position, own, notes.warn)
    if "interval_minutes" in roles:
        rows.minutes = np.nan_to_num(numbers[roles["interval_minutes"]].values, posinf=0)

    if meanings.meters:
        warn_of_ignored(table, list(meanings.fields), "readings'", notes.warn)
        rows = _melted(rows, table, meanings.meters, numbers)
    else:
        rows.columns = _columns(table, meanings.fields, numbers, notes)
        if long:
            std = _deviations(table, roles["std"], numbers, numbers[roles["value"]], notes) if "std" in roles else None
            rows.columns.append(Column(None, numbers[roles["value"]], std))
            # The brackets in a name that the user had to explain may hold anything.
            unit = bracketed(stated.get(roles["value"], "")) or bracketed(table.names[roles["value"]])
            unit = unit.removeprefix("in ")
            if unit and "unit" not in keys and (roles["value"] not in stated or is_unit(unit)):
                rows.keys["unit"] = recoded(np.zeros(len(rows.keys), dtype=int), [unit])
    return rows if mapping is None else mapped(rows, mapping)


def _check_layout(table: Table, meanings: Meanings, has_mapping: bool) -> None:
    roles, found = meanings.roles.keys(), listing(name[:40] for name in table.names if name) or "none"
    has_values = any(not own.is_std for own in meanings.fields.values())
    if has_mapping and not meanings.meters and "meter" not in roles:
        raise InputError(
            f"the readings have no column meter, and none that the mapping lists: they have {found}; for another "
            f"name, give {how_to_name('meter')}, or a meter's id in place of meter for its own column"
        )
    if has_mapping and not meanings.meters and not has_values and "value" not in roles:
        raise InputError(
            f"the readings have no column value, and none that the mapping lists: they have {found}; for another "
            f"name, give {how_to_name('value')}"
        )
    if not has_mapping and not roles & {*PLACE_ROLES}:
        raise InputError(
            f"the readings have no column bus, only {found}: for another name, give {how_to_name('bus')}; for columns "
            "or rows by meter, give a mapping (--mapping)"
        )
    if not has_mapping and not has_values and not ("value" in roles and roles & {*WHAT}):
        raise InputError(
            f"the readings need values, such as vm_pu, U [V] or P [kW], or quantity and value: they have {found}; for "
            f"another name, give {how_to_name('P [kW]')} or the like"
        )


def _add_times(rows: Rows, times: TimeColumns, options: Options, notes: Notes) -> None:
    rows.keys["time"] = times.labels()
    rows.is_utc = times.says_utc and options.timezone is not None
    if (minutes := times.minutes(Clock(options.day_first))) is None:
        return
    if options.interval_minutes is None:
        rows.minutes = np.nan_to_num(minutes)
    elif (np.abs(minutes - options.interval_minutes) > 0.5).any():
        notes.warn("interval_minutes overrules the rows' from and to times, which differ from it")


def _deviations(table: Table, position: int, numbers: dict[int, Numbers], of: Numbers, notes: Notes) -> np.ndarray:
    """As ``Column.std``: only a plain gap stands for the default accuracy."""
    std = np.where(numbers[position].unreadable, 0, numbers[position].values)
    if len(gaps := np.flatnonzero(np.isnan(std) & of.given)):
        cells = labels(table.cells[position].iloc[gaps])
        std[gaps[cells.isin([*filter(is_error, cells.categories)])]] = 0
        if len(gaps := gaps[np.isnan(std[gaps])]):
            notes.say(
                f"{table.names[position]} is empty in {table.where_all(gaps)}, where the default accuracy applies"
            )
    return std


def _columns(table: Table, fields: dict[int, Field], numbers: dict[int, Numbers], notes: Notes) -> list[Column]:
    columns = {position: Column(own, numbers[position], None) for position, own in fields.items() if not own.is_std}
    for position, std in fields.items():
        if not std.is_std:
            continue
        for other, column in columns.items():
            own = fields[other]
            if (own.quantity, own.direction, own.phase) != (std.quantity, std.direction, std.phase):
                continue
            factor = 1.0
            if std.unit not in (None, own.unit):
                if own.unit is None or std.unit is None or std.is_energy != own.is_energy or own.quantity == "vm":
                    raise InputError(f"{table.names[position]} must be in the unit of {table.names[other]}")
                factor = UNITS[std.quantity][std.unit] / UNITS[own.quantity][own.unit]
            column.std = _deviations(table, position, numbers, column.numbers, notes) * factor
    return list(columns.values())


def _melted(rows: Rows, table: Table, meters: dict[int, str], numbers: dict[int, Numbers]) -> Rows:
    """A column for each meter as a row for each value."""
    count, units = len(rows.keys), [bracketed(table.names[position]) for position in meters]
    keys = rows.keys.iloc[np.tile(np.arange(count), len(meters))]
    which = np.repeat(np.arange(len(meters), dtype=np.int32), count)
    unit = keys["unit"].array if "unit" in keys and not any(units) else recoded(which, units)
    keys = keys.assign(meter=recoded(which, list(meters.values())), unit=unit)
    minutes = None if rows.minutes is None else np.tile(rows.minutes, len(meters))
    values = np.concatenate([numbers[position].values for position in meters])
    unreadable = np.concatenate([numbers[position].unreadable for position in meters])
    return replace(rows, keys=keys, columns=[Column(None, Numbers(values, unreadable), None)], minutes=minutes)
