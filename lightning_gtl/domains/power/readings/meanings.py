"""What each column of a table is, by its name or by the user's word."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from lightning_gtl.domains.power.readings.headers import Field, field_of, phase_of, role_of
from lightning_gtl.domains.power.readings.naming import IGNORE
from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import folded, sample
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.time_columns import is_misnamed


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
    if role == "phase":
        cells = sample(table.cells[position])
        return 2 * sum(phase_of(cell) is not None for cell in cells) >= len(cells)
    return not is_misnamed(table, position)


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
