"""What each column of a table is, by its name or by the user's word."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lightning_gtl.domains.power.readings.headers import Field, field_of, phase_of, role_of
from lightning_gtl.domains.power.readings.naming import IGNORE
from lightning_gtl.domains.power.readings.settings import Notes
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, is_missing, labels, sample
from lightning_gtl.tables.spans import are_clock_times
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.times import are_dates

# These are also said of lines and of months.
_BARE_WORDS = ("from", "to", "von", "bis", "start", "end", "begin", "beginn", "ende")


@dataclass
class Meanings:
    """Positions of a table's columns."""

    roles: dict[str, int] = field(default_factory=dict)
    fields: dict[int, Field] = field(default_factory=dict)
    meters: dict[int, str] = field(default_factory=dict)
    ignored: list[int] = field(default_factory=list)


def meanings_of(table: Table, stated: dict[int, str], meter_of: Callable[[str], str | None]) -> Meanings:
    """What is ``stated`` by position overrules the names, and the other columns that would play the same part."""
    meanings, seen = Meanings(), set()
    taken = {role for name in stated.values() if not meter_of(name) and (role := role_of(name))}
    if taken & {"time", "start"}:
        taken |= {"time", "start", "end", "end_date"}
    for position, written in enumerate(table.names):
        name = stated.get(position, written)
        role, overruled = role_of(name), position not in stated and (role_of(name) or "value") in taken
        if stated.get(position) == IGNORE:
            continue
        if meter := meter_of(name):
            meanings.meters[position] = meter
        elif overruled or (role and position not in stated and not _looks_the_part(table, position, role)):
            meanings.ignored.append(position)
            continue
        elif role and meanings.roles.setdefault(role, position) == position:
            pass
        elif not role and (own := field_of(name)):
            meanings.fields[position] = own
        else:
            meanings.ignored.append(position)
        if folded(name) in seen and (role or position not in meanings.ignored):
            raise InputError(
                f"the column {name} is there twice: leave one out by its number, as in "
                f"columns={{'{IGNORE}': '#{position + 1}'}} (--column '{IGNORE}=#{position + 1}')"
            )
        seen.add(folded(name))
    _ignore_lone_phases(meanings, stated)
    return meanings


def _looks_the_part(table: Table, position: int, role: str) -> bool:
    column = table.cells[position]
    if role == "phase":
        cells = sample(column)
        return 2 * sum(phase_of(cell) is not None for cell in cells) >= len(cells)
    return folded(table.names[position]) not in _BARE_WORDS or are_dates(column) or are_clock_times(column)


def _ignore_lone_phases(meanings: Meanings, stated: dict[int, str]) -> None:
    """One or two phases are not the whole."""
    sets = {
        at: (replace(own, phase=None, unit=None), own.is_energy, len(own.phase))
        for at, own in meanings.fields.items()
        if own.phase
    }
    sizes = Counter(sets.values())
    for position, key in sets.items():
        if sizes[key] < 3 and position not in stated:
            del meanings.fields[position]
            meanings.ignored.append(position)


def warn_of_ignored(table: Table, positions: list[int], whose: str, notes: Notes) -> None:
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
