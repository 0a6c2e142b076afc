"""The table that says where each meter is, and what it reads.

Only an empty cell stands for a default. An error such as `#N/A`, a word for a gap, or a factor of 0 is refused with its
line. pandas reads `#N/A` as empty, so an empty `factor` or `std` gives a warning if another meter of that quantity has
one. A quantity of `P` leaves it to the readings' rows which are import, export or a phase.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.headers import MeterVocabulary, field_of, role_of
from lightning_gtl.domains.power.readings.meanings import meanings_of
from lightning_gtl.domains.power.readings.naming import Naming
from lightning_gtl.domains.power.readings.places import PLACE_ROLES
from lightning_gtl.domains.power.readings.rows import DESCRIBING, WHAT, Rows
from lightning_gtl.domains.power.readings.settings import Options
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, is_missing, labels, recoded
from lightning_gtl.tables.cleaning import warn_of_ignored
from lightning_gtl.tables.files import read_table
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.numerals import read_numbers
from lightning_gtl.tables.roles import how_to_name

EVERY_QUANTITY = "*"
_YES, _NO = ("yes", "y", "true", "1", "x", "ja", "wahr"), ("no", "n", "false", "0", "", "nein", "falsch")
_NUMERIC = {"factor": "a number other than 0", "std": "a number", "interval_minutes": "a number above 0"}


def read_mapping(options: Options, naming: Naming, notes: Notes) -> pd.DataFrame:
    """By meter: text columns by role, the flag add, and the numbers, which are NaN only where the cell is empty."""
    vocabulary = MeterVocabulary(lambda name: bool(role_of(name)) or naming.mentions(name))
    table = read_table(options.mapping, "mapping", vocabulary, notes.warn)
    roles = meanings_of(table, naming.in_mapping(table.names), lambda name: None).roles
    if "name" in roles:
        roles.setdefault("meter", roles["name"])
    if "meter" not in roles or not roles.keys() & {*PLACE_ROLES}:
        raise InputError(
            f"the mapping needs the columns meter and bus: it has {listing(table.names) or 'none'}; for another name, "
            f"give {how_to_name('bus' if 'meter' in roles else 'meter')}"
        )
    used = {role: roles[role] for role in ("meter", *DESCRIBING, *_NUMERIC, "add") if role in roles}
    table = table.without(labels(table.cells[roles["meter"]]) == "")
    if not len(table.cells):
        raise InputError("the mapping lists no meter below its header")
    warn_of_ignored(table, sorted({*range(len(table.names))} - {*used.values()}), "mapping's", notes.warn)
    table.names = [f"the mapping's {name}" for name in table.names]
    mapping = pd.DataFrame({role: np.asarray(labels(table.cells[position])) for role, position in used.items()})
    numeric = {used[role]: role for role in _NUMERIC if role in used}
    for position, numbers in read_numbers(table, dict.fromkeys(numeric, False), options.decimal).items():
        role, values = numeric[position], numbers.values
        fits = np.isfinite(values) & {"factor": values != 0, "std": True, "interval_minutes": values > 0}[role]
        table.refuse(position, ~fits & (mapping[role] != ""), _NUMERIC[role])
        mapping[role] = values
    for role in mapping.columns.intersection([*WHAT, "unit"]):
        # A dash is how a value in per unit has none.
        gaps = mapping[role].map(is_missing).astype(bool) & ~mapping[role].isin(["", "-" * (role == "unit")])
        table.refuse(used[role], gaps, f"a {role}")
    if "add" in used:
        words = mapping["add"].map(folded)
        table.refuse(used["add"], ~words.isin(_YES + _NO), "yes or no")
        mapping["add"], places = words.isin(_YES), mapping.columns.intersection(PLACE_ROLES)
        # The sum that it belongs to would be short.
        table.refuse(used[places[0]], mapping["add"] & mapping[places].map(is_missing).all(axis=1), "a place")
    mapping = mapping.drop_duplicates()
    mapping.index = pd.Index([folded(meter) for meter in mapping["meter"]], dtype=object)
    if mapping.index.has_duplicates:
        raise InputError(f"the mapping lists the meter {listing(mapping['meter'][mapping.index.duplicated()])} twice")
    _report_empty_cells(mapping, notes)
    return mapping


def _report_empty_cells(mapping: pd.DataFrame, notes: Notes) -> None:
    """An empty cell may be a failed lookup too: pandas reads #N/A as one."""
    quantity = mapping["quantity"].map(folded) if "quantity" in mapping else np.zeros(len(mapping))
    for role, default in (("factor", "so it is 1"), ("std", "so the default accuracy applies")):
        if role in mapping:
            odd = mapping[role].isna() & mapping[role].notna().groupby(quantity).transform("any")
            if odd.any():
                meters = listing(mapping["meter"][odd])
                notes.warn(f"the mapping's {role} is empty for meter {meters}, {default}, though others have one")


def mapped(rows: Rows, mapping: pd.DataFrame) -> Rows:
    """The rows with what the mapping says of their meters, which overrules the file."""
    if "add" in mapping:
        rows = _with_silent_meters(rows, mapping.index[mapping["add"]])
    meter = rows.keys["meter"].array
    entry = mapping.index.get_indexer([folded(name) for name in meter.categories])
    keys = rows.keys.drop(columns=[role for role in rows.keys if role in (*PLACE_ROLES, "element_type", "side")])
    keys["unmapped"] = recoded(meter.codes, np.where(entry < 0, meter.categories, ""))
    keys["meter"] = recoded(meter.codes, [folded(name) for name in meter.categories])
    if "quantity" in keys and "quantity" in mapping:
        keys["written_quantity"] = keys["quantity"].array
    for role in mapping.columns.intersection(DESCRIBING):
        stated = recoded(meter.codes, np.r_[mapping[role], [""]][entry])
        if role in keys:
            own = keys[role].array
            codes = np.where(stated == "", own.codes.astype(int) + len(stated.categories), stated.codes)
            stated = recoded(codes, [*stated.categories, *own.categories])
        keys[role] = stated
    by_quantity = all(column.field is None for column in rows.columns)
    if any(column.field is None for column in rows.columns) and not keys.columns.isin(WHAT).any():
        raise InputError(
            "the mapping needs a column quantity, such as P, Q or U, and a column unit; for another name, give "
            + how_to_name("quantity")
        )
    if "add" in mapping:
        owed = [_owed(each, by_quantity) if each["add"] else "" for each in mapping.to_dict("records")]
        keys["adds"] = recoded(meter.codes, np.array([*owed, ""], dtype=object)[entry])

    def by_row(name: str) -> np.ndarray:
        return np.r_[mapping[name], np.nan][entry][meter.codes]

    quantities = {column.field and column.field.quantity for column in rows.columns}
    if len(quantities) > 1 and mapping.columns.isin(["std", "factor"]).any():
        raise InputError("the mapping's std and factor need meters of one quantity each")
    for column in rows.columns:
        if "std" in mapping:
            column.std = by_row("std") if column.std is None else np.where(column.std > 0, column.std, by_row("std"))
        if "factor" in mapping:
            factor = np.nan_to_num(by_row("factor"), nan=1)
            column.numbers.values = column.numbers.values * factor
            column.std = None if column.std is None else column.std * np.abs(factor)
    minutes = rows.minutes
    if "interval_minutes" in mapping:
        stated_minutes = by_row("interval_minutes")
        minutes = np.where(np.isnan(stated_minutes), np.nan if minutes is None else minutes, stated_minutes)
    return replace(rows, keys=keys, minutes=minutes)


def _with_silent_meters(rows: Rows, added: pd.Index) -> Rows:
    """A meter with no row at all is still missing from its sum."""
    meter = rows.keys["meter"].array.remove_unused_categories()
    if not len(silent := added.difference([folded(name) for name in meter.categories])):
        return rows
    rows, codes = rows.with_empty(len(silent)), np.r_[meter.codes, len(meter.categories) + np.arange(len(silent))]
    return replace(rows, keys=rows.keys.assign(meter=recoded(codes, [*meter.categories, *silent])))


def _owed(entry: dict[str, str], by_quantity: bool) -> str:
    """The quantity whose sum needs this meter."""
    with suppress(InputError):
        if by_quantity and (own := field_of(entry.get("quantity", ""), entry.get("unit", ""))):
            return own.quantity
    return EVERY_QUANTITY
