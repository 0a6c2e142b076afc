"""Settings of a net that look as if they mattered, and do not.

Each gets a note: a tap position without a changer type, side, neutral position or step; a `vector_group` that
contradicts `shift_degree`; a characteristic table or a line temperature that is switched off; controllers; a
generator's voltage; a load's voltage dependence.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.ratings import INJECTING, in_service
from lightning_gtl.errors import listing

if TYPE_CHECKING:
    from pandapower import pandapowerNet

# Of a net's power flow options, those that change the model and not just the solver.
MODEL_OPTIONS = ("trafo_model", "trafo3w_losses", "consider_line_temperature", "switch_rx_ratio")
# And those that would, if they had this value.
_UNUSED_OPTIONS = {"calculate_voltage_angles": False, "distributed_slack": True, "enforce_q_lims": True, "tdpf": True}
_CHANGERS = ("Ratio", "Symmetrical", "Ideal")
# The rows at fault, their setting, and why it has no effect.
Finding = tuple[pd.Series, str, str]


def idle_settings(net: "pandapowerNet") -> list[str]:
    found = [
        *((table, *each) for table in ("trafo", "trafo3w") for each in _of_transformers(net, table)),
        *_of_other_elements(net),
    ]
    notes = [
        f"{setting} of {table} {listing(rows.index[rows])} has no effect: {reason}"
        for table, rows, setting, reason in found
        if rows.any()
    ]
    options = net.get("user_pf_options") or {}
    if unused := [name for name, value in _UNUSED_OPTIONS.items() if options.get(name) == value]:
        notes.append(f"the net's power flow option {listing(unused)} has no effect on an estimate")
    return notes


def idle_taps(net: "pandapowerNet", table: str) -> Iterator[tuple[np.ndarray, str]]:
    """The positions of the transformers whose tap_pos would have no effect if it moved, with each cause."""
    moved = net[table].assign(tap_pos=_numbers(net[table], "tap_neutral").fillna(0) + 1, in_service=True)
    for rows, setting, reason in _of_transformers({table: moved}, table):
        if setting == "tap_pos":
            yield np.flatnonzero(rows), reason


def without_changer(rows: pd.DataFrame) -> np.ndarray:
    """Which of these transformers have no taps in the net."""
    settings = ("tap_step_percent", "tap_dependency_table", "tap2_step_percent")
    has_steps = np.any([_is_set(rows, name) for name in settings], axis=0)
    return ~has_steps | (_numbers(rows, "tap_min") == _numbers(rows, "tap_max")).to_numpy()


def _column(rows: pd.DataFrame, name: str) -> pd.Series:
    """With NaN for any gap."""
    cells = rows[name].astype(object).to_numpy() if name in rows else np.full(len(rows), None)
    return pd.Series(np.where(pd.isna(cells), np.nan, cells), rows.index, object)


def _numbers(rows: pd.DataFrame, name: str) -> pd.Series:
    return pd.to_numeric(_column(rows, name), errors="coerce").astype(float)


def _is_set(rows: pd.DataFrame, name: str) -> pd.Series:
    return _numbers(rows, name).fillna(0) != 0


def _of_transformers(net: "pandapowerNet", table: str) -> Iterator[Finding]:
    if not len(rows := in_service(net, table)):
        return
    sides = ("hv", "lv") if table == "trafo" else ("hv", "mv", "lv")
    for tap in ("tap", "tap2") if "tap2_pos" in rows else ("tap",):
        position, neutral, kind = _numbers(rows, f"{tap}_pos"), _numbers(rows, f"{tap}_neutral"), f"{tap}_changer_type"
        moved, by_table = position.notna() & (position != neutral.fillna(0)), _is_set(rows, f"{tap}_dependency_table")
        # Old nets have no such column, and every tap of theirs works.
        typed = _column(rows, kind).isin(_CHANGERS) | (kind not in rows and f"{tap}_phase_shifter" in rows)
        shifts = (_column(rows, kind) == "Ideal") | _is_set(rows, f"{tap}_phase_shifter")
        steps = _is_set(rows, f"{tap}_step_percent") | (shifts & _is_set(rows, f"{tap}_step_degree"))
        for works, reason in (
            (typed | by_table, f"its {kind} is none of {', '.join(_CHANGERS)}"),
            (_column(rows, f"{tap}_side").isin(sides), f"its {tap}_side is none of {', '.join(sides)}"),
            (neutral.notna() | by_table, f"it has no {tap}_neutral"),
            (steps | by_table, f"it has no {tap}_step_percent"),
        ):
            yield moved & ~works, f"{tap}_pos", reason
    unused = _column(rows, "id_characteristic_table").notna() & ~_is_set(rows, "tap_dependency_table")
    yield unused, "id_characteristic_table", "its tap_dependency_table is off"
    if table == "trafo":
        clock = _column(rows, "vector_group").astype(str).str.extract(r"([0-9]{1,2})$")[0].astype(float)
        gap = (30 * clock - _numbers(rows, "shift_degree") + 180) % 360 - 180
        yield gap.abs() > 15, "vector_group", "the phase shift is shift_degree, which differs from it"


def _of_other_elements(net: "pandapowerNet") -> Iterator[tuple[str, pd.Series, str, str]]:
    for table in INJECTING:
        if len(rows := in_service(net, table)) and "scaling" in rows:
            yield table, ~_is_set(rows, "scaling"), "scaling", "it is 0 or missing, so the rating is the unscaled power"
    if len(loads := in_service(net, "load")):
        dependent = (loads.filter(like="const_").apply(pd.to_numeric, errors="coerce").abs() > 0).any(axis=1)
        yield "load", dependent, "the voltage dependence", "a load's power is estimated from the readings"
    if len(gens := in_service(net, "gen")):
        yield "gen", ~_is_set(gens, "slack"), "vm_pu", "only a slack holds its voltage in an estimate"
    if len(shunts := in_service(net, "shunt")):
        unused = _column(shunts, "id_characteristic_table").notna() & ~_is_set(shunts, "step_dependency_table")
        yield "shunt", unused, "id_characteristic_table", "its step_dependency_table is off"
    if not (net.get("user_pf_options") or {}).get("consider_line_temperature"):
        warm = _numbers(in_service(net, "line"), "temperature_degree_celsius").fillna(20) != 20
        yield "line", warm, "temperature_degree_celsius", "the net's option consider_line_temperature is off"
    if len(switches := net.switch):
        kind, closed, ohms = switches.et, switches.closed.astype(bool), _numbers(switches, "z_ohm")
        yield "switch", ~kind.isin(("b", "l", "t", "t3")), "the state", "its et is none of b, l, t, t3"
        yield "switch", (kind != "b") & (ohms > 0), "z_ohm", "it is not between two buses"
        yield "switch", (kind == "b") & closed & ohms.isna(), "closed", "without a z_ohm, pandapower takes it for open"
    if isinstance(controllers := net.get("controller"), pd.DataFrame):
        yield "controller", _is_set(controllers, "in_service"), "the action", "the net is taken as it stands"
