"""Columns that a net lacks, as nets of other programs and of old versions do.

Such a column gets pandapower's default if there is one, as `in_service`, `scaling`, `df` and `z_ohm` do, and a note. A
gap within a column gets none.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_ZIP = dict.fromkeys((f"const_{kind}_{power}_percent" for kind in "zi" for power in "pq"), 0.0)
_PHASES = dict.fromkeys((name.format(phase) for name in ("p_{}_mw", "q_{}_mvar") for phase in "abc"), 0.0)
# pandapower's own, when it creates an element.
_OF_ANY_TABLE = {"in_service": True, "scaling": 1.0, "parallel": 1, "df": 1.0}
_DEFAULTS: dict[str, dict[str, float]] = {
    "ext_grid": {"vm_pu": 1.0, "va_degree": 0.0, "slack_weight": 1.0},
    "line": {"g_us_per_km": 0.0, "max_i_ka": np.nan},
    "trafo": {"shift_degree": 0.0, "tap_pos": np.nan},
    "trafo3w": {"shift_mv_degree": 0.0, "shift_lv_degree": 0.0, "tap_pos": np.nan, "tap_at_star_point": False},
    "impedance": dict.fromkeys(("gf_pu", "bf_pu", "gt_pu", "bt_pu"), 0.0),
    "switch": {"closed": True, "z_ohm": 0.0},
    "load": {"q_mvar": 0.0, **_ZIP},
    "sgen": {"q_mvar": 0.0},
    "storage": {"q_mvar": 0.0},
    "gen": {"vm_pu": 1.0, "slack": False, "slack_weight": 0.0},
    "motor": {"loading_percent": 100.0, "efficiency_percent": 100.0},
    "shunt": {"p_mw": 0.0, "step": 1.0, "max_step": 1},
    "asymmetric_load": _PHASES,
    "asymmetric_sgen": _PHASES,
    "bus": {},
    "ward": {},
    "xward": {"slack_weight": 0.0},
}
_NEEDED = {
    "bus": "vn_kv",
    "line": "length_km r_ohm_per_km x_ohm_per_km c_nf_per_km",
    "trafo": "sn_mva vn_hv_kv vn_lv_kv vk_percent vkr_percent pfe_kw i0_percent",
    "switch": "element et",
    "motor": "pn_mech_mw cos_phi",
    "shunt": "q_mvar",
    "ward": "ps_mw qs_mvar",
    "xward": "ps_mw qs_mvar",
    **dict.fromkeys(("load", "sgen", "gen", "storage"), "p_mw"),
}
# pandapower takes a net without these for an old one, and reads its older columns.
_OF_NEW_NETS = ("tap_changer_type", "tap_dependency_table")


def fill_columns(net: "pandapowerNet") -> list[str]:
    """Returns a note for each table that got a default. Any other column that may be empty is added empty."""
    from pandapower.network_structure import get_structure_dict

    notes, faults, structure = [], [], get_structure_dict()
    for table, own in _DEFAULTS.items():
        rows, defaults = net.setdefault(table, pd.DataFrame()), _OF_ANY_TABLE | own
        if not isinstance(rows, pd.DataFrame):
            raise InputError(f"the grid's {table} is not a table")
        lacking = {name: kind for name, kind in structure[table].items() if name not in (*rows, *_OF_NEW_NETS)}
        needed = [name for name in lacking if name.endswith("bus") or name in _NEEDED.get(table, "").split()]
        if needed and len(rows):
            faults.append(f"{table} lacks the column {listing(needed)}, which has no default")
            continue
        for name, kind in lacking.items():
            rows[name] = defaults[name] if name in defaults else _empty(kind, rows.index)
        if len(rows) and (taken := [f"{name} = {defaults[name]}" for name in lacking if name in defaults]):
            notes.append(f"the {table} table lacks a column, and gets the default: {', '.join(taken)}")
    if faults:
        raise InputError("the grid cannot be used: " + "; ".join(faults))
    return notes


def _empty(kind: str, index: pd.Index) -> pd.Series:
    letter = pd.api.types.pandas_dtype(kind).kind
    if letter in "OU":
        return pd.Series([None] * len(index), index, object)
    return pd.Series(False if letter == "b" else np.nan, index)
