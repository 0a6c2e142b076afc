"""Which columns of a table of readings hold the times, the sensors and the values."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import FINISHES, STARTS, Reading, is_numeric, without_unit
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import folded, is_missing, labels, text
from lightning_gtl.tables.columns import id_text, name_key
from lightning_gtl.tables.spans import are_clock_times
from lightning_gtl.tables.table import Table
from lightning_gtl.tables.times import are_dates
from lightning_gtl.tables.totals import is_total

READING_ROLES = ("time", "date", "sensor", "value", "ignore")
Match = Callable[[str], int | None]


@dataclass
class Layout:
    """Wide without a ``sensor`` column. With one it is long, or if ``dated`` has a column for each time."""

    values: list[int]
    times: list[int] = field(default_factory=list)  # one column, or the day and the time of day
    sensor: int | None = None
    dated: bool = False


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
    names = {at: name for at, name in enumerate(table.names) if match(name) is None or folded(name) in stated}
    roles = reading.roles_in(names, READING_ROLES)
    spans = _span_columns(table, names, roles)
    # A day that is given with its time of day needs no end.
    clock = [at for at in spans if "date" not in roles or are_clock_times(table.cells[at]) or _is_start(names[at])]
    times = roles.get("date", [])[:1] + roles.get("time", clock)[:1]
    left = {*spans, *roles.get("ignore", ())} - {*times}
    if "sensor" in roles and len(names) == len(table.names):
        return _by_row(table, roles, times, left, reading)
    if 0 in names and 0 not in left and not times:
        saved_index = not names[0] or names[0] == "Unnamed: 0"
        times = [0] if saved_index or are_dates(table.cells[0]) else []
    if times == [0] and not names[0] and are_dates(pd.Series(table.names[1:], dtype=object)):
        return _by_row(table, {"sensor": [0]}, [], left, reading)
    if totals := [at for at, name in names.items() if is_total(name) and at not in left]:
        reading.say(f"the column {listing(names[at] for at in totals)} is no sensor, and is left out")
    skipped = {*times, *totals, *left}
    others = [at for at in names if at not in skipped]
    # Without ids, a graph takes a column for each of its nodes, whatever their names.
    by_position = network.ids is None and len(table.names) - len(skipped) == network.nodes
    unused = [] if by_position else [at for at in others if not names[at] or _holds_words(table.cells[at])]
    _warn_of_ignored(table, unused, reading)
    skipped.update(unused)
    return Layout([at for at in range(len(table.names)) if at not in skipped], times)


def _is_start(name: str) -> bool:
    return name_key(without_unit(name)) in STARTS


def _span_columns(table: Table, names: dict[int, str], roles: dict[str, list[int]]) -> list[int]:
    """Those without a role that say from when or to when, with the starts first."""
    taken = {at for places in roles.values() for at in places}
    named = [at for at, name in names.items() if at not in taken and name_key(without_unit(name)) in STARTS + FINISHES]
    timed = [at for at in named if are_clock_times(table.cells[at]) or are_dates(table.cells[at])]
    return sorted(timed, key=lambda at: not _is_start(names[at]))


def _by_row(table: Table, roles: dict[str, list[int]], times: list[int], left: set[int], reading: Reading) -> Layout:
    sensor = roles["sensor"][0]
    others = [at for at in range(len(table.names)) if at != sensor and at not in times and at not in left]
    days = [at for at in others if is_numeric(table.names[at])]
    if not times and "value" not in roles and 2 * len(days) > len(others):
        _warn_of_ignored(table, sorted({*others} - {*days}), reading)
        return Layout(days, sensor=sensor, dated=True)
    if not times:
        times = [at for at in others if are_dates(table.cells[at])][:1]
    others = [at for at in others if at not in times]
    values = roles.get("value") or [at for at in others if table.names[at] and not _holds_words(table.cells[at])]
    if "value" not in roles and len(values) != 1:
        found = f"which of {listing(table.names[at] for at in values)} has" if values else "no column has"
        raise InputError(f"{found} the values: name it value, or give --column value=NAME, once for each channel")
    _warn_of_ignored(table, [at for at in others if at not in values], reading)
    return Layout(values, times, sensor)


def _holds_words(column: pd.Series) -> bool:
    if column.dtype.kind in "iuf":
        return False
    cells = [cell for cell in labels(column.iloc[:1000]).categories if not is_missing(cell)]
    return bool(cells) and not any(map(is_numeric, cells))


def _warn_of_ignored(table: Table, columns: list[int], reading: Reading) -> None:
    # A first column without a name is a saved index.
    filled = (at for at in columns if table.names[at] or (at and any(labels(table.cells[at]).categories)))
    if names := [table.names[at][:40] or f"number {at + 1}" for at in filled if not is_total(table.names[at])]:
        reading.warn(f"ignored the readings' column {listing(names)}")
