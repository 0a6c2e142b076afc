"""The three layouts as one: rows that say when and where, with columns of values beside them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.cells import folded, is_missing, labels, recoded, text
from lightning_gtl.io.numerals import Numbers, read_numbers
from lightning_gtl.io.table_files import read_table
from lightning_gtl.io.tables import Table
from lightning_gtl.io.times import are_dates, joined, time_labels
from lightning_gtl.power.readings.headers import UNITS, Field, MeterVocabulary, bracketed, field_of, is_known, role_of
from lightning_gtl.power.readings.places import PLACE_ROLES
from lightning_gtl.power.readings.settings import Notes, Options

_WHAT = ("quantity", "measurement_type")
_DESCRIBING = (*PLACE_ROLES, "element_type", "side", *_WHAT, "unit")


@dataclass
class Column:
    field: Field | None  # None if each row says what its value is
    numbers: Numbers
    std: np.ndarray | None


@dataclass
class Rows:
    keys: pd.DataFrame  # categorical columns by role, indexed as the table's cells
    columns: list[Column]
    row: str
    is_utc: bool = False


@dataclass
class _Meanings:
    """Positions of a table's columns."""

    roles: dict[str, int] = field(default_factory=dict)
    fields: dict[int, Field] = field(default_factory=dict)
    meters: dict[int, str] = field(default_factory=dict)
    ignored: list[int] = field(default_factory=list)


def read_rows(source: object, options: Options, notes: Notes) -> Rows:
    mapping = None if options.mapping is None else _read_mapping(options, notes)
    meters = set() if mapping is None else set(mapping.index)

    def meter_of(name: str) -> str | None:
        # A row of units has added brackets to the name.
        return next((each for each in (folded(name), folded(name.rpartition(" [")[0])) if each in meters), None)

    vocabulary = MeterVocabulary(lambda name: bool(meter_of(name)) or is_known(name))
    table = read_table(source, "readings", vocabulary, notes.warn)
    meanings = _meanings(table, meter_of)
    roles = meanings.roles
    if "time" not in roles and "date" not in roles and 0 in meanings.ignored and are_dates(table.cells[0]):
        roles["time"] = meanings.ignored.pop(0)
    if "name" in roles and not roles.keys() & {*PLACE_ROLES, "meter"}:
        roles["bus_name" if mapping is None else "meter"] = roles.pop("name")
    _check_layout(table, meanings, mapping is not None)
    table = _without_repeated_headers(table, roles)
    if not len(table.cells):
        raise InputError("the readings have no rows")
    if "factor" in roles:
        raise InputError(f"the readings have a column {table.names[roles['factor']]}: multiply the values by it first")
    long = "value" in roles and (mapping is not None or bool(roles.keys() & _WHAT))
    if not long:
        meanings.ignored += [roles.pop(role) for role in ("value", "std", *_WHAT) if role in roles]
        if "unit" in roles and not meanings.meters and all(own.unit for own in meanings.fields.values()):
            meanings.ignored.append(roles.pop("unit"))
    _warn_of_ignored(table, meanings.ignored, "readings'", notes)

    keys = {role: labels(table.cells[roles[role]]) for role in (*_DESCRIBING, "meter", "quality") if role in roles}
    keys["time"] = _times(table, roles)
    is_utc = options.timezone is not None and "utc" in table.names[roles.get("time", 0)].lower()
    rows = Rows(pd.DataFrame(keys, table.cells.index), [], table.row, is_utc)
    wanted = {position: own.unit == "pu" for position, own in meanings.fields.items()}
    wanted |= dict.fromkeys([*meanings.meters, *(roles[role] for role in ("value", "std") if role in roles)], False)
    numbers = read_numbers(table, wanted, options.decimal)
    for position, own in numbers.items():
        _report_unreadable(table, position, own, notes)

    if meanings.meters:
        _warn_of_ignored(table, list(meanings.fields), "readings'", notes)
        rows = _melted(rows, table, meanings.meters, numbers)
    else:
        rows.columns = _columns(table, meanings.fields, numbers)
        if long:
            std = numbers[roles["std"]].values if "std" in roles else None
            rows.columns.append(Column(None, numbers[roles["value"]], std))
            if (unit := bracketed(table.names[roles["value"]])) and "unit" not in keys:
                rows.keys["unit"] = recoded(np.zeros(len(rows.keys), dtype=int), [unit])
    return rows if mapping is None else _mapped(rows, mapping)


def _meanings(table: Table, meter_of: Callable[[str], str | None]) -> _Meanings:
    meanings, seen = _Meanings(), set()
    for position, name in enumerate(table.names):
        role = role_of(name)
        if meter := meter_of(name):
            meanings.meters[position] = meter
        elif role and meanings.roles.setdefault(role, position) == position:
            pass
        elif not role and (own := field_of(name)):
            meanings.fields[position] = own
        else:
            meanings.ignored.append(position)
        if folded(name) in seen and (role or position not in meanings.ignored):
            raise InputError(f"the column {name} is there twice")
        seen.add(folded(name))
    return meanings


def _check_layout(table: Table, meanings: _Meanings, has_mapping: bool) -> None:
    roles, found = meanings.roles.keys(), listing(name[:40] for name in table.names if name) or "none"
    has_values = any(not own.is_std for own in meanings.fields.values())
    if has_mapping and not meanings.meters and not ("meter" in roles and (has_values or "value" in roles)):
        raise InputError(f"the readings have no column meter, and none that the mapping lists: they have {found}")
    if not has_mapping and not roles & {*PLACE_ROLES}:
        raise InputError(
            f"the readings have no column bus, only {found}: for columns or rows by meter, give a mapping (--mapping)"
        )
    if not has_mapping and not has_values and not ("value" in roles and roles & {*_WHAT}):
        raise InputError(
            f"the readings need values, such as vm_pu, U [V] or P [kW], or quantity and value: they have {found}"
        )


def _without_repeated_headers(table: Table, roles: dict[str, int]) -> Table:
    """Files that were joined end to end have several."""
    repeated = np.ones(len(table.cells), dtype=bool)
    for position in list(roles.values())[:2]:
        column = table.cells[position]
        repeated &= column.dtype.kind in "OU" and repeated.any() and labels(column) == table.names[position]
    if not roles or not repeated.any():
        return table
    names = [{folded(name), folded(name.rpartition(" [")[0] or name)} for name in table.names]
    for position in np.flatnonzero(repeated).tolist():
        if any(folded(text(cell)) not in own for cell, own in zip(table.cells.iloc[position], names, strict=True)):
            raise InputError(f"{table.where(position)} is a header with other columns than the first: split the file")
    return replace(table, cells=table.cells[~repeated])


def _warn_of_ignored(table: Table, positions: list[int], whose: str, notes: Notes) -> None:
    names = []
    for position in positions:
        name = table.names[position]
        if name and not re.fullmatch(r"Unnamed: \d+", name):
            names.append(name[:40])
        # A first column without a name is a saved index.
        elif position and not all(map(is_missing, labels(table.cells[position]).categories)):
            names.append(f"number {position + 1}")
    if names:
        notes.warn(f"ignored the {whose} column {listing(names)}")


def _times(table: Table, roles: dict[str, int]) -> pd.Categorical:
    given = [table.cells[roles[role]] for role in ("date", "time") if role in roles]
    if not given:
        return recoded(np.zeros(len(table.cells), dtype=int), ["0"])
    return joined(*given) if len(given) == 2 and not are_dates(given[1]) else time_labels(given[-1])


def _report_unreadable(table: Table, position: int, numbers: Numbers, notes: Notes) -> None:
    if count := int(numbers.unreadable.sum()):
        first = int(numbers.unreadable.argmax())
        cause = f"{table.names[position]} in {table.where(first)} is {text(table.cells[position].iloc[first])[:40]!r}"
        if count > max(int((~np.isnan(numbers.values)).sum()), 1):
            raise InputError(f"{cause}: write plain numbers, with the unit in the header")
        notes.warn(f"{cause}, which is not a number" + (f", nor are {count - 1} more" if count > 1 else ""))


def _columns(table: Table, fields: dict[int, Field], numbers: dict[int, Numbers]) -> list[Column]:
    columns = {position: Column(own, numbers[position], None) for position, own in fields.items() if not own.is_std}
    for position, std in fields.items():
        if not std.is_std:
            continue
        for other, column in columns.items():
            own = fields[other]
            if (own.quantity, own.direction) != (std.quantity, std.direction):
                continue
            factor = 1.0
            if std.unit not in (None, own.unit):
                if own.unit is None or std.unit is None or std.is_energy != own.is_energy or own.quantity == "vm":
                    raise InputError(f"{table.names[position]} must be in the unit of {table.names[other]}")
                factor = UNITS[std.quantity][std.unit] / UNITS[own.quantity][own.unit]
            column.std = numbers[position].values * factor
    return list(columns.values())


def _melted(rows: Rows, table: Table, meters: dict[int, str], numbers: dict[int, Numbers]) -> Rows:
    """A column for each meter as a row for each value."""
    count, units = len(rows.keys), [bracketed(table.names[position]) for position in meters]
    keys = rows.keys.iloc[np.tile(np.arange(count), len(meters))]
    which = np.repeat(np.arange(len(meters), dtype=np.int32), count)
    keys = keys.assign(meter=recoded(which, list(meters.values())), unit=recoded(which, units))
    values = np.concatenate([numbers[position].values for position in meters])
    unreadable = np.concatenate([numbers[position].unreadable for position in meters])
    return replace(rows, keys=keys, columns=[Column(None, Numbers(values, unreadable), None)])


def _read_mapping(options: Options, notes: Notes) -> pd.DataFrame:
    """By meter: text columns by role, and the numbers std and factor."""
    table = read_table(options.mapping, "mapping", MeterVocabulary(lambda name: bool(role_of(name))), notes.warn)
    meanings = _meanings(table, lambda name: None)
    roles = meanings.roles
    if "name" in roles:
        roles.setdefault("meter", roles["name"])
    if "meter" not in roles or not roles.keys() & {*PLACE_ROLES}:
        raise InputError(f"the mapping needs the columns meter and bus: it has {listing(table.names) or 'none'}")
    used = {role: roles[role] for role in ("meter", *_DESCRIBING) if role in roles}
    mapping = pd.DataFrame({role: np.asarray(labels(table.cells[position])) for role, position in used.items()})
    numeric = {roles[role]: role for role in ("std", "factor") if role in roles}
    for position, numbers in read_numbers(table, dict.fromkeys(numeric, False), options.decimal).items():
        if numbers.unreadable.any():
            where = table.where(int(numbers.unreadable.argmax()))
            raise InputError(f"the mapping's {table.names[position]} in {where} is not a number")
        mapping[numeric[position]] = numbers.values
    _warn_of_ignored(table, sorted({*range(len(table.names))} - {*used.values(), *numeric}), "mapping's", notes)
    mapping = mapping[mapping["meter"] != ""].drop_duplicates()
    mapping.index = pd.Index([folded(meter) for meter in mapping["meter"]], dtype=object)
    if mapping.index.has_duplicates:
        raise InputError(f"the mapping lists the meter {listing(mapping['meter'][mapping.index.duplicated()])} twice")
    return mapping


def _mapped(rows: Rows, mapping: pd.DataFrame) -> Rows:
    """The rows with what the mapping says of their meters, which overrules the file."""
    meter = rows.keys["meter"].array
    entry = mapping.index.get_indexer([folded(name) for name in meter.categories])
    keys = rows.keys.drop(columns=[role for role in rows.keys if role in (*PLACE_ROLES, "element_type", "side")])
    keys["unmapped"] = recoded(meter.codes, np.where(entry < 0, meter.categories, ""))
    for role in mapping.columns.intersection(_DESCRIBING):
        stated = recoded(meter.codes, np.r_[mapping[role], [""]][entry])
        if role in keys:
            own = keys[role].array
            codes = np.where(stated == "", own.codes.astype(int) + len(stated.categories), stated.codes)
            stated = recoded(codes, [*stated.categories, *own.categories])
        keys[role] = stated
    if any(column.field is None for column in rows.columns) and not keys.columns.isin(_WHAT).any():
        raise InputError("the mapping needs a column quantity, such as P, Q or U, and a column unit")

    def by_row(name: str) -> np.ndarray:
        return np.r_[mapping[name], np.nan][entry][meter.codes]

    for column in rows.columns:
        if column.field is not None and mapping.columns.isin(["std", "factor"]).any():
            raise InputError("the mapping's std and factor need meters of one quantity each")
        if "std" in mapping:
            column.std = by_row("std") if column.std is None else np.where(column.std > 0, column.std, by_row("std"))
        if "factor" in mapping:
            factor = np.nan_to_num(by_row("factor"), nan=1)
            column.numbers.values = column.numbers.values * factor
            column.std = None if column.std is None else column.std * np.abs(factor)
    return replace(rows, keys=keys)
