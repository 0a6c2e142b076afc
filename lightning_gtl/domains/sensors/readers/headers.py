"""What the columns of a sensor network's tables mean, and what a user may state where they leave it open."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median_low

import numpy as np

from lightning_gtl.errors import InputError, listing, printable
from lightning_gtl.tables.cells import is_missing, text
from lightning_gtl.tables.columns import name_key
from lightning_gtl.tables.edge_lists import ENDS
from lightning_gtl.tables.table import Header, Table, Vocabulary
from lightning_gtl.tables.times import Clock

_THINGS = ("sensor", "station", "node", "site", "detector", "device", "gauge", "meter", "stop", "location")
_IDS = [thing + word for word in ("id", "code", "no", "number") for thing in _THINGS]
_TIMES = "time timestamp datetime dateandtime timeutc timestamputc datetimeutc utc localtime ts t snapshot step"
# Each role's names, in order of preference.
ROLES = {
    "source": (*ENDS[0], "fromid", "fromsensor", "fromstation", "origin", "upstream"),
    "target": (*ENDS[1], "toid", "tosensor", "tostation", "downstream"),
    "weight": ("weight", "weights", "edgeweight", "w"),
    "distance": tuple(name + unit for name in ("distance", "dist", "length", "cost") for unit in ("", "km", "m")),
    "sensor": (*_IDS, *_THINGS, "id", "name", "sensorname", "stationname", "code"),
    "x": ("x", "xkm", "xm", "xcoord", "easting"),
    "y": ("y", "ykm", "ym", "ycoord", "northing"),
    "z": (),
    "latitude": ("latitude", "lat", "latdeg"),
    "longitude": ("longitude", "lon", "lng", "long", "londeg"),
    "time": (*_TIMES.split(), "timestep", "hour", "period", "zeit", "zeitstempel", "uhrzeit"),
    "date": ("date", "day", "datum", "month", "year", "startdate", "startdatum"),
    "value": ("value", "values", "reading", "measurement", "wert", "messwert"),
    "ignore": (),
}
# An interval's columns. These words name other things too, so their cells must be times.
STARTS = ("start", "from", "begin", "starttime", "fromtime", "timefrom", "datefrom", "von", "zeitvon", "datumvon")
FINISHES = ("end", "to", "until", "endtime", "totime", "timeto", "enddate", "dateto", "bis", "zeitbis", "datumbis")
_UNIT = re.compile(r"\s*[\[(][^\[\]()]*[\])]$")
_NUMERIC = re.compile(r"[-+.,]?\d")


def is_numeric(label: str) -> bool:
    """Begins as a number or a date does."""
    return bool(_NUMERIC.match(label))


def without_unit(name: str) -> str:
    return _UNIT.sub("", name)


@dataclass
class Reading:
    """The settings with which a network's tables are read, and the remarks on how they were understood.

    Args:
        columns: (role, name) pairs. A role may have several names, for several tables or channels.
        missing: Numbers that stand for a gap.
        undirected: Whether each edge of an edge list goes both ways.
    """

    columns: Sequence[tuple[str, str]] = ()
    clock: Clock = field(default_factory=Clock)
    decimal: str | None = None
    missing: Sequence[float] = ()
    undirected: bool = False
    remarks: list[str] = field(default_factory=list)
    found: set[tuple[str, str]] = field(default_factory=set)  # of ``columns``

    def __post_init__(self) -> None:
        if unknown := [role for role, _ in self.columns if role not in ROLES]:
            raise InputError(f"a column's role must be one of {', '.join(ROLES)}, not {unknown[0]!r}")

    def say(self, remark: str) -> None:
        if remark not in self.remarks:
            self.remarks.append(remark)

    def warn(self, remark: str) -> None:
        if remark not in self.remarks:
            warnings.warn(printable(remark), stacklevel=2)
        self.say(remark)

    def knows(self, roles: Iterable[str]) -> Callable[[str], bool]:
        stated = {name_key(name) for role, name in self.columns if role in roles}
        known = stated.union(*(ROLES[role] for role in roles))
        return lambda name: name_key(without_unit(name)) in known or (bool(stated) and name_key(name) in stated)

    def roles_in(self, names: dict[int, str], roles: Sequence[str]) -> dict[str, list[int]]:
        """The positions by role: of all the columns that were stated, or else of the one with the best name."""
        found: dict[str, list[int]] = {}
        for role, name in self.columns:
            stated = [at for at, own in names.items() if name_key(name) in (name_key(own), name_key(without_unit(own)))]
            if role in roles and stated:
                found.setdefault(role, []).extend(stated if role == "ignore" else [_only(stated, name)])
                self.found.add((role, name))
        taken = {at for places in found.values() for at in places}
        keys: dict[str, list[int]] = {}
        for at in names.keys() - taken:
            keys.setdefault(name_key(without_unit(names[at])), []).append(at)
        for role in roles:
            if role not in found and (key := next((key for key in ROLES[role] if key in keys), None)):
                found[role] = [_only(keys[key], key)]
        return found

    def refuse_unused_columns(self) -> None:
        if unused := [f"{role}={name}" for role, name in self.columns if (role, name) not in self.found]:
            raise InputError(f"no table has a column for {listing(unused)}")


def _only(places: list[int], name: str) -> int:
    if len(places) > 1:
        raise InputError(f"there are two columns named {name}")
    return places[0]


def refuse_cells(table: Table, column: int, bad: np.ndarray, wanted: str) -> None:
    if bad.any():
        cell, name = text(table.cells[column].iloc[bad.argmax()])[:40], table.names[column] or f"column {column + 1}"
        raise InputError(
            f"{name} in {table.where(int(bad.argmax()))} is {repr(cell) if cell else 'empty'}, not {wanted}"
        )


@dataclass
class ReadingsVocabulary(Vocabulary):
    """Sensors' ids may be numbers, and readings may look like them. So no header is sought below the first numbers."""

    is_sensor: Callable[[str], bool]

    def find_header(self, rows: Sequence[Sequence[object]]) -> Header:
        sizes = [len(row) - row.count("") - row.count(None) for row in rows]
        usual, best, most = median_low([*filter(None, sizes)] or [1]), Header([], 0, 0), -1
        for number, row in enumerate(rows, 1):
            # A title has fewer cells than the table. A saved index has no name.
            if sizes[number - 1] + (bool(row) and not row[0]) < usual:
                continue
            names = [text(cell) for cell in row]
            given = [name for name in names if not is_missing(name)]
            worth = sum(1 if self.is_sensor(name) else 2 * self.knows(name) for name in set(given))
            numeric = 2 * sum(map(is_numeric, given)) > len(given)
            # A row of numbers is the header only if nothing as wide is above it.
            if given and worth > most and not (numeric and sum(map(bool, best.names[1:])) + 1 >= max(len(given), 2)):
                best, most = Header(names, max(worth, len(given) > 1), number), worth
            if numeric:
                break
        return best
