"""Known tap positions, shunts' steps and switch states over time, and the net in one of those states."""

import copy
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.idle_settings import idle_taps
from lightning_gtl.domains.power.readings.places import Elements
from lightning_gtl.domains.power.regulators import TAPPED
from lightning_gtl.domains.power.shunts import has_step
from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.tables.cells import folded, labels
from lightning_gtl.tables.files import read_table
from lightning_gtl.tables.notes import Notes
from lightning_gtl.tables.table import Table, Vocabulary
from lightning_gtl.tables.times import Clock, snapshots, time_labels

if TYPE_CHECKING:
    from pandapower import pandapowerNet

MOST_STATES = 1000
_COLUMNS = ("time", "element", "index", "value")
_POSITIONS = {"trafo": "tap_pos", "trafo3w": "tap_pos", "shunt": "step"}
_SETTINGS = _POSITIONS | {"switch": "closed", "line": "in_service", "bus": "in_service"}
_STATED = ("trafo", "switch", "line", "trafo3w", "shunt")
_ALIASES = {"transformer": "trafo", "regulator": "trafo", "capacitor": "shunt"}
_FLAGS = {"true": 1, "closed": 1, "on": 1, "false": 0, "open": 0, "off": 0}
# The table, position and value of each setting that differs from the net, and of each known tap or step.
State = tuple[tuple[str, int, float], ...]


def net_in(net: "pandapowerNet", state: State) -> "pandapowerNet":
    """A shallow copy."""
    changed = copy.copy(net)
    for table, column in _SETTINGS.items():
        if own := {position: value for name, position, value in state if name == table}:
            cells = net[table][column].to_numpy(float, copy=True)
            cells[list(own)] = list(own.values())
            changed[table] = net[table].assign(**{column: cells if table in _POSITIONS else cells > 0})
    return changed


def _refuse(table: Table, faulty: np.ndarray, cells: np.ndarray, cause: str) -> None:
    if faulty.any():
        first = int(np.argmax(faulty))
        raise InputError(f"{table.where(first)} of the states has {str(cells[first])[:40]!r}: {cause}")


def _settings(table: Table, cells: dict[str, np.ndarray], net: "pandapowerNet", notes: Notes) -> pd.DataFrame:
    """element, position and value of each row."""
    element = pd.Series(cells["element"]).map(folded).replace(_ALIASES).to_numpy()
    _refuse(table, ~np.isin(element, _STATED), cells["element"], f"the element must be one of {listing(_STATED)}")
    words, position = pd.Series(cells["value"]).map(folded), np.full(len(element), -1)
    value = pd.to_numeric(words.str.replace(",", ".").str.replace("\u2212", "-"), errors="coerce").astype(float)
    tap, is_shunt = np.isin(element, TAPPED), element == "shunt"
    value = value.where(~words.isin(_FLAGS) | tap, words.map(_FLAGS)).to_numpy(float)
    for name in _STATED:
        own, rows = element == name, net[name]
        known = Elements(name, rows.index, rows.reindex(columns=["name"])["name"].to_numpy(object))
        found = known.find(name, list(dict.fromkeys(cells["index"][own])), notes)
        position[own] = [found[label] if label else -1 for label in cells["index"][own]]
        _refuse(table, own & (position < 0), cells["index"], f"that is not the index or name of one {name} of the grid")
    not_a_state = ~tap & ~is_shunt & ~np.isin(value, (0, 1))
    _refuse(table, not_a_state, cells["value"], "a state is 1 or 0, true or false, closed or open")
    _refuse(table, ~np.isfinite(value), cells["value"], "a tap position is a number, and so is a shunt's step")
    rows = pd.DataFrame({"element": element, "position": position, "value": value})
    for name in np.intersect1d(element, TAPPED):
        _check_taps(table, cells, net, rows, name)
    for shunt in np.unique(position[is_shunt]).tolist():
        _check_steps(table, cells, net, rows, shunt)
    return rows


def _check_taps(
    table: Table, cells: dict[str, np.ndarray], net: "pandapowerNet", rows: pd.DataFrame, name: str
) -> None:
    own, position, value = (rows["element"] == name).to_numpy(), rows["position"].to_numpy(), rows["value"].to_numpy()
    limits = np.full((len(rows), 2), np.nan)
    limits[own] = net[name].reindex(columns=["tap_min", "tap_max"]).to_numpy(float, na_value=np.nan)[position[own]]
    beyond = (value < limits.min(1)) | (value > limits.max(1))
    _refuse(table, beyond, cells["value"], "that is beyond the transformer's tap_min and tap_max")
    for idle, cause in idle_taps(net, name):
        _refuse(table, own & np.isin(position, idle), cells["index"], f"its tap would have no effect, since {cause}")


def _check_steps(
    table: Table, cells: dict[str, np.ndarray], net: "pandapowerNet", rows: pd.DataFrame, shunt: int
) -> None:
    own, value = ((rows["element"] == "shunt") & (rows["position"] == shunt)).to_numpy(), rows["value"].to_numpy()
    _refuse(
        table, own & ~has_step(net, shunt, value), cells["value"], "that is none of the shunt's steps: see its max_step"
    )
    words = pd.Series(cells["value"]).map(folded).map(_FLAGS).to_numpy() == 1
    if has_step(net, shunt, np.array([2.0])).all():
        _refuse(
            table, own & words, cells["value"], "the shunt has several steps, so give the number of those that are on"
        )


def _first_snapshots(stated: pd.Index, times: pd.Index) -> np.ndarray:
    """For each stated time, the first of the readings' that is not earlier."""
    if times.dtype.kind not in "iufMm":
        if len(unknown := stated[times.get_indexer(stated) < 0]):
            raise InputError(f"the states' time {listing(unknown, 3)} is none of the readings': {listing(times, 3)}")
        return times.get_indexer(stated)
    unlike = (
        f"the states' times ({stated[0]}) are not of the readings' kind ({times[0]}): "
        "write them alike, and for times without a UTC offset give timezone (--timezone)"
    )
    if isinstance(stated, pd.DatetimeIndex) != isinstance(times, pd.DatetimeIndex) or stated.dtype.kind == "O":
        raise InputError(unlike)
    with refusing(unlike, TypeError, ValueError):
        return np.array([times.searchsorted(time) for time in stated])


def read_states(
    source: object, net: "pandapowerNet", times: pd.Index, clock: Clock, notes: Notes
) -> dict[State, np.ndarray]:
    """The snapshots of each state. A row holds from its time until the element's next, or without a time always."""
    table = read_table(source, "states", Vocabulary(lambda name: folded(name) in _COLUMNS), notes.warn)
    names = [folded(name) for name in table.names]
    if any(names.count(name) != 1 for name in _COLUMNS[1:]) or names.count("time") > 1:
        raise InputError(f"the states need one column each of {listing(_COLUMNS)}: they have {listing(table.names)}")
    cells = {name: np.asarray(labels(table.cells[names.index(name)])) for name in _COLUMNS if name in names}
    filled = np.any([each != "" for each in cells.values()], axis=0)
    table.cells, cells = table.cells[filled], {name: each[filled] for name, each in cells.items()}
    if not filled.any():
        return {(): np.arange(len(times))}
    rows = _settings(table, cells, net, notes).assign(time=0, snapshot=0)
    setting = rows.groupby(["element", "position"]).ngroup().to_numpy()
    if "time" in cells:
        # As one series, so that no time is rounded to another element's.
        time, stated = snapshots(time_labels(table.cells[names.index("time")]), 0 * setting, clock, notes.say)
        _refuse(
            table, time < 0, cells["time"], "that is not a time, or the clock shows it twice and needs a UTC offset"
        )
        rows = rows.assign(time=time, snapshot=_first_snapshots(stated, times)[time])
    clash = rows.groupby([setting, "time"])["value"].transform("nunique").to_numpy() > 1
    _refuse(table, clash, cells["value"], "another row gives this element another value at the same time")
    if (late := rows["snapshot"] >= len(times)).all():
        notes.warn(f"the states have no effect: all are later than the last reading, at {times[-1]}")
    return _by_state(rows[~late].sort_values(["snapshot", "time"], kind="stable"), net, len(times))


def _by_state(rows: pd.DataFrame, net: "pandapowerNet", count: int) -> dict[State, np.ndarray]:
    rows = rows.drop_duplicates(["snapshot", "element", "position"], keep="last")
    rows = rows[rows.groupby(["element", "position"])["value"].diff() != 0]
    stated = {name: net[name][_SETTINGS[name]].to_numpy(float, na_value=np.nan) for name in ("switch", "line")}
    changed, starts = dict[tuple[str, int], float](), dict[int, State]({0: ()})
    for snapshot, element, position, value in rows[["snapshot", "element", "position", "value"]].to_numpy().tolist():
        changed[element, position] = value
        if element not in _POSITIONS and value == stated[element][position]:
            del changed[element, position]
        starts[snapshot] = tuple(sorted((*key, each) for key, each in changed.items()))
    spans: dict[State, list[np.ndarray]] = {}
    for (start, state), stop in zip(starts.items(), [*starts, count][1:], strict=True):
        spans.setdefault(state, []).append(np.arange(start, stop))
    if len(spans) > MOST_STATES:
        raise InputError(
            f"the states make {len(spans):,} different nets, and the limit is {MOST_STATES:,}: split the series"
        )
    return {state: np.concatenate(own) for state, own in spans.items()}
