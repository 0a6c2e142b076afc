"""Every fault of a pandapower network that rules out an estimate, in one error."""

from collections.abc import Iterator
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.ratings import INJECTING, in_service
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.limits import check_limit

if TYPE_CHECKING:
    from pandapower import pandapowerNet

BUS_COLUMNS = "^(|from_|to_|hv_|mv_|lv_)bus$"
_UNMODELLED = ("dcline", "svc", "tcsc", "ssc", "vsc", "vsc_stacked", "vsc_bipolar")
_WINDINGS = ("hv", "mv", "lv")
# By table: the columns that must be above 0, and those that may be any number.
_PARAMETERS = {
    "bus": (["vn_kv"], []),
    "ext_grid": (["vm_pu"], ["va_degree"]),
    "line": (["parallel"], ["length_km", "r_ohm_per_km", "x_ohm_per_km", "c_nf_per_km", "g_us_per_km"]),
    "trafo": (
        ["sn_mva", "vn_hv_kv", "vn_lv_kv", "parallel"],
        ["vk_percent", "vkr_percent", "pfe_kw", "i0_percent", "shift_degree"],
    ),
    "trafo3w": (
        [name.format(side) for name in ("sn_{}_mva", "vn_{}_kv", "vk_{}_percent") for side in _WINDINGS],
        [*(f"vkr_{side}_percent" for side in _WINDINGS), "pfe_kw", "i0_percent", "shift_mv_degree", "shift_lv_degree"],
    ),
    "impedance": (["sn_mva"], ["rft_pu", "xft_pu", "rtf_pu", "xtf_pu"]),
    "shunt": ([], ["p_mw", "q_mvar", "step"]),
    "ward": ([], ["pz_mw", "qz_mvar"]),
    "xward": ([], ["pz_mw", "qz_mvar", "r_ohm", "x_ohm"]),
}
CONNECTED = tuple(dict.fromkeys((*INJECTING, *_PARAMETERS, "switch")))
_NUMBERS = "^(scaling|df|max_i_ka|z_ohm|tap_(pos|neutral|step_percent)|(min|max)_vm_pu|[pq]s?(_[abc])?_(mw|mvar))$"
_MOST_LISTED = 200


def check_net(net: "pandapowerNet") -> None:
    check_limit("the grid", len(net.bus), "buses")
    with blaming("the grid lacks a table or column that pandapower needs", AttributeError, KeyError, NameError):
        faults = [
            f"{table} {listing(faulty.index[faulty], _MOST_LISTED)} {cause}"
            for table, faulty, cause in _faults(net)
            if faulty.any()
        ]
        live = in_service(net, "bus").index
        slacks = [in_service(net, "ext_grid").bus, in_service(net, "gen").query("slack == True").bus]
    for name in ("sn_mva", "f_hz"):
        if not (isinstance(net[name], Real) and 0 < net[name] < np.inf):
            faults.append(f"the net's {name} is {net[name]!r}, not a number above 0")
    if not any(buses.isin(live).any() for buses in slacks):
        faults.append("there is no slack: no ext_grid or slack gen is in service at a bus in service")
    if faults:
        raise InputError("the grid cannot be used: " + "; ".join(faults))


def _faults(net: "pandapowerNet") -> Iterator[tuple[str, pd.Series, str]]:
    for table in _UNMODELLED:
        if table in net and len(net[table]):
            yield table, net[table].in_service.astype(bool), "cannot be modelled"
    numbers = {}
    for table, (positive, free) in _PARAMETERS.items():
        rows = in_service(net, table)
        numbers[table] = own = {
            name: pd.to_numeric(rows[name], errors="coerce").astype(float) for name in positive + free
        }
        for column, values in own.items() if len(rows) else ():
            yield table, ~np.isfinite(values), f"has no {column}"
            if column in positive:
                yield table, values <= 0, f"needs a {column} above 0"
    line, trafo, impedance = (numbers[table] for table in ("line", "trafo", "impedance"))
    yield "line", line["length_km"] * np.hypot(line["r_ohm_per_km"], line["x_ohm_per_km"]) == 0, "has zero impedance"
    yield "line", line["length_km"] < 0, "has a negative length"
    yield "trafo", trafo["vk_percent"] == 0, "has zero impedance"
    yield "trafo", trafo["vkr_percent"].abs() > trafo["vk_percent"].abs().replace(0, np.inf), "has vkr above vk"
    yield "impedance", np.hypot(impedance["rft_pu"], impedance["xft_pu"]) == 0, "has zero impedance"
    for table in CONNECTED:
        if len(rows := net[table]):
            if table in ("bus", "line", "trafo", "trafo3w"):
                yield table, pd.Series(rows.index.duplicated(), rows.index), "is there twice"
            stray = ~rows.filter(regex=BUS_COLUMNS).isin(net.bus.index.tolist()).all(axis=1)
            yield table, stray, "is on a bus that does not exist"
            # Any text counts as true, even "false".
            for column, flags in rows.filter(["in_service", "closed"]).select_dtypes(exclude=bool).items():
                yield table, ~flags.isin([True, False]), f"has neither True nor False for {column}"
            for column, cells in rows.filter(regex=_NUMBERS).select_dtypes(object).items():
                yield table, cells.notna() & pd.to_numeric(cells, errors="coerce").isna(), f"has text for {column}"
    if "annual_kwh" in net.load:
        kwh = pd.to_numeric(net.load.annual_kwh, errors="coerce").astype(float)
        yield "load", (kwh < 0) | np.isinf(kwh), "needs an annual_kwh of 0 or more"
        yield "load", kwh.isna() & net.load.annual_kwh.notna(), "has text for annual_kwh"
    for kind, table in (("b", "bus"), ("l", "line"), ("t", "trafo"), ("t3", "trafo3w")):
        stray = (net.switch.et == kind) & ~net.switch.element.isin(net[table].index)
        yield "switch", stray, f"is on a {table} that does not exist"
