"""What the user says that columns are.

A named column overrules others that would play the same part, and keeps the unit in its brackets. Roles that the
mapping lacks are sought in it too. A pair may be written either way round. A file whose columns are all given by number
needs no header, and may be separated by spaces.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low

from lightning_gtl.domains.power.readings.headers import (
    MeterVocabulary,
    bracketed,
    field_of,
    is_known,
    is_unit,
    role_of,
)
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, text
from lightning_gtl.tables.roles import column_number, columns_called, written_forms
from lightning_gtl.tables.table import Header

IGNORE = "ignore"
_NUMERAL = re.compile(r"[-+]?\d[-+\d.,:/ TZ]*")


class Naming:
    """Pairs of a meaning and a column's name or number. One that is written the other way round is understood too."""

    def __init__(self, columns: object) -> None:
        given = columns.items() if isinstance(columns, Mapping) else () if columns is None else columns
        if not isinstance(given, Iterable) or not all(isinstance(p, tuple | list) and len(p) == 2 for p in given):
            raise InputError(f"columns must be a dict such as {{'meter': 'MPRN'}}, not {columns!r}")
        self.pairs = [
            (text(meaning), text(name) or IGNORE)
            for meaning, names in given
            for name in (names if isinstance(names, list | tuple) else [names])
        ]
        self._words = {folded(word) for pair in self.pairs for word in pair}
        self._in_mapping: set[tuple[str, str]] = set()

    def mentions(self, name: str) -> bool:
        return bool(self._words and self._words & written_forms(name))

    def vocabulary(self, knows: Callable[[str], bool]) -> MeterVocabulary:
        numbers = [number for pair in self.pairs for word in pair if (number := column_number(word)) is not None]
        if numbers and len(numbers) >= len(self.pairs):
            return _ByNumber(knows, numbers)
        return MeterVocabulary(lambda name: self.mentions(name) or knows(name))

    def in_mapping(self, names: list[str]) -> dict[int, str]:
        """Meanings by position, for the unknown columns of a mapping that lacks those roles."""
        stated, present = {}, {role_of(name) for name in names} | {None, "time", "value"}
        for pair in self.pairs:
            for meaning, name in (pair, pair[::-1]):
                if role_of(meaning) not in present and not role_of(name) and column_number(name) is None:
                    for at in columns_called(name, names):
                        stated[at] = meaning
                        self._in_mapping.add(pair)
        return stated

    def in_readings(self, names: list[str], is_meter: Callable[[str], bool]) -> dict[int, str]:
        """Meanings by position. A quantity keeps the unit in its column's name, unless it has its own."""
        stated: dict[int, str] = {}
        for pair in self.pairs:
            found = [(a, at) for a, b in (pair, pair[::-1]) if (at := columns_called(b, names))]
            meant = [(_with_unit(meaning, names[at[0]], is_meter), at) for meaning, at in found]
            known = [(a, at) for a, at in meant if a == IGNORE or is_meter(a) or is_known(a)]
            if not known and pair in self._in_mapping:
                continue
            if not known:
                raise InputError(_unusable(pair, bool(columns_called(pair[1], names)), names))
            meaning, places = known[0]
            if len(places) > 1 and meaning != IGNORE:
                numbers = " or ".join(f"#{at + 1}" for at in places[:4])
                raise InputError(f"several columns are called {names[places[0]]}: give its number, {numbers}")
            for place in places:
                if stated.setdefault(place, meaning) != meaning:
                    raise InputError(f"columns (--column) calls {names[place]} both {stated[place]} and {meaning}")
        return stated


def _with_unit(meaning: str, name: str, is_meter: Callable[[str], bool]) -> str:
    unit = re.sub(r"^in ", "", bracketed(name))
    if meaning == IGNORE or is_meter(meaning) or role_of(meaning) or not is_unit(unit):
        return meaning
    try:
        own = field_of(meaning)
    except InputError:
        own = None
    return meaning if own and own.unit else f"{meaning} [{unit}]"


def _unusable(pair: tuple[str, str], is_there: bool, names: list[str]) -> str:
    if is_there:
        return (
            f"columns (--column) calls {pair[1]} {pair[0]!r}, which means nothing here: give a role such as time, "
            "meter or value, a quantity such as 'Import [kWh]', a meter of the mapping, or ignore"
        )
    found = listing(name[:40] for name in names if name) or "none"
    return f"columns (--column) has {pair[0]}={pair[1]}, but the readings have no such column, only {found}"


@dataclass
class _ByNumber(MeterVocabulary):
    """For a table whose columns are all given by number. It needs no header."""

    numbers: list[int]
    separators = ",;\t| "

    def find_names(self, rows: Sequence[Sequence[object]]) -> Header:
        header = super().find_names(rows)
        texts = [[text(cell) for cell in row] for row in rows]
        # Spaces split a header into words, some of them known, and may leave the rows below it whole.
        reached = any(len(row) > max(self.numbers) for row in texts[header.rows :])
        if header.known > 1 and reached and not any(map(_NUMERAL.fullmatch, header.names)):
            return header
        width = max(median_low([len(row) for row in texts if any(row)] or [0]), max(self.numbers) + 1)
        for first, row in enumerate(texts):
            if len(row) >= width and any(_NUMERAL.fullmatch(row[at]) for at in self.numbers):
                above = next((each for each in texts[:first][::-1] if any(each)), [])
                numbered = [f"#{at + 1}" for at in range(len(row))]
                is_header = len(above) >= width and 2 * sum(map(bool, above)) > sum(map(bool, row))
                return Header(above if is_header else numbered, sum(bool(_NUMERAL.fullmatch(c)) for c in row), first)
        return Header(header.names, 0, header.rows)
