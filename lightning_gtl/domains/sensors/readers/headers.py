"""What the columns of a sensor network's tables mean, and what a user may state where they leave it open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median_low

from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import is_missing, is_numeric, text
from lightning_gtl.tables.edge_lists import EDGE_NAMES
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.roles import Roles
from lightning_gtl.tables.table import Header, Vocabulary
from lightning_gtl.tables.time_columns import TIME_NAMES
from lightning_gtl.tables.times import Clock

_THINGS = ("sensor", "station", "node", "site", "detector", "device", "gauge", "meter", "stop", "location")
_IDS = [thing + word for word in ("id", "code", "no", "number") for thing in _THINGS]
# Each role's names, in order of preference.
ROLES = {
    **EDGE_NAMES,
    "distance": tuple(name + unit for name in ("distance", "dist", "length", "cost") for unit in ("", "km", "m")),
    "sensor": (*_IDS, *_THINGS, "id", "name", "sensorname", "stationname", "code"),
    "x": ("x", "xkm", "xm", "xcoord", "easting"),
    "y": ("y", "ykm", "ym", "ycoord", "northing"),
    "z": (),
    "latitude": ("latitude", "lat", "latdeg"),
    "longitude": ("longitude", "lon", "lng", "long", "londeg"),
    **TIME_NAMES,
    "date": (*TIME_NAMES["date"], "month", "year"),
    "value": ("value", "values", "reading", "measurement", "wert", "messwert"),
    "instrument": ("instrument", "instrumentid", "monitor", "monitorid", "poc", "serial", "serialnumber", "replicate"),
    "ignore": (),
}


@dataclass
class Reading(Notes):
    """The settings with which a network's tables are read, and the remarks on how they were understood.

    Args:
        columns: (role, name) pairs. A role may have several names, for several tables or channels.
        missing: Numbers that stand for a gap.
        undirected: Whether each edge of an edge list goes both ways.
        covariates: Columns of the table of coordinates.
        angles: Whether the values are angles, for all channels or for each.
        step: The length of time to average over, if any.
    """

    columns: Sequence[tuple[str, str]] = ()
    clock: Clock = field(default_factory=Clock)
    decimal: str | None = None
    missing: Sequence[float] = ()
    undirected: bool = False
    covariates: Sequence[str] = ()
    angles: bool | Sequence[bool] = False
    step: object = None

    def __post_init__(self) -> None:
        self.roles = Roles(ROLES, self.columns)

    def refuse_unused_columns(self) -> None:
        if unused := [f"{role}={name}" for role, name in self.columns if (role, name) not in self.roles.used]:
            raise InputError(f"no table has a column for {listing(unused)}")


@dataclass
class ReadingsVocabulary(Vocabulary):
    """Sensors' ids may be numbers, and readings may look like them. So no header is sought below the first numbers."""

    is_sensor: Callable[[str], bool]

    def find_names(self, rows: Sequence[Sequence[object]]) -> Header:
        sizes = [len(row) - row.count("") - row.count(None) for row in rows]
        usual = median_low([*filter(None, sizes)] or [1])
        best, best_score = Header([], 0, 0), -1
        for number, row in enumerate(rows, 1):
            # A title has fewer cells than the table. A saved index has no name.
            if sizes[number - 1] + (bool(row) and not row[0]) < usual:
                continue
            names = [text(cell) for cell in row]
            given = [name for name in names if not is_missing(name)]
            score = sum(1 if self.is_sensor(name) else 2 * self.knows(name) for name in set(given))
            numeric = 2 * sum(map(is_numeric, given)) > len(given)
            # A row of numbers is the header only if nothing as wide is above it.
            is_data = numeric and sum(map(bool, best.names[1:])) + 1 >= max(len(given), 2)
            if given and score > best_score and not is_data:
                best, best_score = Header(names, max(score, len(given) > 1), number), score
            if numeric:
                break
        return best
