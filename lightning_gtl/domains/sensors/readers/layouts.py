"""Which columns of a table of readings hold the times, the sensors and the values."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, is_missing, is_numeric, labels, text
from lightning_gtl.tables.cleaning import is_total, is_unnamed, warn_of_ignored
from lightning_gtl.tables.ids import id_text
from lightning_gtl.tables.roles import without_unit
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.time_columns import TIME_NAMES, find_unnamed_times, holds_times, is_misnamed
from lightning_gtl.tables.times import are_dates

READING_ROLES = (*TIME_NAMES, "sensor", "value", "ignore")
# Of the columns without a known name, so many are searched for times.
_SEARCHED = 10
Match = Callable[[str], int | None]


@dataclass
class Layout:
    """Wide without a ``sensor`` column. With one it is long, or if ``dated`` has a column for each time."""

    values: list[int]
    times: dict[str, int] = field(default_factory=dict)  # by role
    sensor: int | None = None
    dated: bool = False
    others: list[int] = field(default_factory=list)  # of a long table


def matcher(network: Network) -> Match:
    """A label's node: as it is written, else without its unit, else whatever its letter case."""
    exact = {id_text(text(each)): node for node, each in enumerate(network.sensors)}
    keys = pd.Series(list(exact.values()), [*map(folded, exact)])
    loose = keys[~keys.index.duplicated(keep=False)].to_dict()

    def match(label: str) -> int | None:
        if (node := exact.get(label)) is not None:
            return node
        plain = id_text(without_unit(label))
        return exact.get(plain, loose.get(folded(plain)))

    return match


def layout_of(table: Table, network: Network, match: Match, reading: Reading) -> Layout:
    stated = {folded(name) for _, name in reading.columns}
    free = [at for at, name in enumerate(table.names) if match(name) is None or folded(name) in stated]
    # A sensor's column plays no role, whatever its id.
    names = pd.Series(table.names).where(pd.RangeIndex(len(table.names)).isin(free), "").tolist()
    roles = reading.roles.find(names, READING_ROLES)
    times = {role: roles[role] for role in TIME_NAMES if role in roles and not is_misnamed(table, roles[role])}
    if reading.roles.is_stated("start") and not reading.roles.is_stated("time"):
        times.pop("time", None)
    is_time_name = reading.roles.knows(TIME_NAMES)
    spare_times = [at for at in free if is_time_name(names[at]) and holds_times(table.cells[at])]
    skipped = {*times.values(), *spare_times, *reading.roles.stated_columns(names, "ignore")}
    others = [at for at in free if at not in skipped]
    if "sensor" in roles and len(free) == len(names):
        return _by_row(table, roles, times, others, reading)
    times = find_unnamed_times(table, times, others[:_SEARCHED], [], reading)
    if not times and 0 in others and is_unnamed(names[0]):
        times = {"time": 0}
    if times == {"time": 0} and not names[0] and are_dates(pd.Series(table.names[1:], dtype=object)):
        return _by_row(table, {"sensor": 0}, {}, others, reading)
    if totals := [at for at in others if is_total(names[at])]:
        reading.say(f"the column {listing(names[at] for at in totals)} is no sensor, and is left out")
    skipped.update(times.values(), totals)
    # Without ids, a graph takes a column for each of its nodes, whatever their names.
    if network.ids is not None or len(names) - len(skipped) != network.nodes:
        unused = [at for at in others if at not in skipped and (not names[at] or _holds_words(table.cells[at]))]
        warn_of_ignored(table, unused, "readings'", reading.warn)
        skipped.update(unused)
    return Layout([at for at in range(len(names)) if at not in skipped], times)


def _by_row(table: Table, roles: dict[str, int], times: dict[str, int], others: list[int], reading: Reading) -> Layout:
    sensor = roles["sensor"]
    others = [at for at in others if at != sensor]
    days = [at for at in others if is_numeric(table.names[at])]
    if not times and "value" not in roles and 2 * len(days) > len(others):
        warn_of_ignored(table, sorted({*others} - {*days}), "readings'", reading.warn)
        return Layout(days, sensor=sensor, dated=True)
    if not times and (dates := [at for at in others if are_dates(table.cells[at])]):
        times = {"date": dates[0]}
    times = find_unnamed_times(table, times, others, [sensor], reading)
    others = [at for at in others if at not in times.values()]
    instrument = reading.roles.find(table.names, ["instrument"]).get("instrument")
    measured = [at for at in others if at != instrument and not is_unnamed(table.names[at])]
    if "value" in roles:
        values = reading.roles.stated_columns(table.names, "value") or [roles["value"]]
    elif len(values := [at for at in measured if not _holds_words(table.cells[at])]) != 1:
        found = f"which of {listing(table.names[at] for at in values)} has" if values else "no column has"
        raise InputError(f"{found} the values: name it value, or give --column value=NAME, once for each channel")
    others = [at for at in others if at not in values and not is_total(table.names[at])]
    ignored = [at for at in others if at != instrument]
    warn_of_ignored(table, ignored, "readings'", reading.warn)
    return Layout(values, times, sensor, others=others)


def _holds_words(column: pd.Series) -> bool:
    if column.dtype.kind in "iuf":
        return False
    cells = [cell for cell in labels(column.iloc[:1000]).categories if not is_missing(cell)]
    return bool(cells) and not any(map(is_numeric, cells))
