"""A pandapower network as a ``Grid``. The only file that reads pandapower's private tables."""

import copy
import json
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lightning_gtl.errors import InputError, listing
from lightning_gtl.files import existing_file
from lightning_gtl.power.buses import Buses, separate, with_links
from lightning_gtl.power.flows import Branches
from lightning_gtl.power.grid import Grid
from lightning_gtl.power.ratings import INJECTING, in_service, ratings

_UNMODELLED = ("xward", "dcline", "svc", "tcsc", "ssc", "vsc", "asymmetric_load", "asymmetric_sgen")
_BUS_COLUMNS = "^(|from_|to_|hv_|lv_)bus$"
# Of a net's power flow options, those that change the model and not just the solver.
_MODEL_OPTIONS = ("trafo_model", "trafo3w_losses", "consider_line_temperature", "switch_rx_ratio")
_DEFAULT_LIMITS = (0.9, 1.1)
_PARAMETERS = {
    "bus": ("vn_kv",),
    "ext_grid": ("vm_pu", "va_degree"),
    "line": ("length_km", "r_ohm_per_km", "x_ohm_per_km", "c_nf_per_km"),
    "trafo": ("sn_mva", "vn_hv_kv", "vn_lv_kv", "vk_percent", "vkr_percent"),
}


@dataclass
class Network:
    """The electrical model, and the ways back to the user's own elements."""

    grid: Grid
    buses: Buses
    line: Branches
    trafo: Branches
    places: np.ndarray | None  # [buses, 2] for drawing, if every bus has coordinates


def read_network(source: Any) -> Network:
    """From a pandapower network, which is left unchanged, or the path of its JSON file."""
    import pandapower as pp

    net = copy.deepcopy(source) if isinstance(source, pp.pandapowerNet) else _from_file(source)
    _check(net)
    load, generation, flexible, has_load = ratings(net)
    internal = _solve_unloaded(net)

    fused = net._pd2ppc_lookups["bus"][net.bus.index]
    # Dead buses map past the matrix.
    fused = np.where(net.res_bus.vm_pu.reindex(net.bus.index).notna() & (fused < len(internal["V"])), fused, -1)
    feeds = net.bus.index.isin(np.concatenate([in_service(net, "ext_grid").bus, in_service(net, "gen").bus]))
    node, live = separate(fused, feeds, len(internal["V"])), fused >= 0
    shares_slack = feeds & live & (np.bincount(fused[feeds & live], minlength=len(internal["V"]))[fused] > 1)
    admittance = sp.csr_array(internal["Ybus"]) * internal["baseMVA"]
    admittance = with_links(admittance, node, fused, np.abs(load) + np.abs(generation) + flexible)

    def at_nodes(values: np.ndarray) -> np.ndarray:
        placed = np.zeros(admittance.shape[0], values.dtype)
        placed[node[live]] = values[live]
        return placed

    idle_voltage = at_nodes(internal["V"][fused])
    idle_voltage[: len(internal["V"])] = internal["V"]
    slack = np.isin(np.arange(admittance.shape[0]), internal["ref"])
    grid = Grid(admittance, slack, idle_voltage, at_nodes(load), at_nodes(generation), at_nodes(flexible), "the grid")
    if not grid.load.any():
        # With no load anywhere, any bus may have one.
        listed = at_nodes(has_load) & ~slack
        grid = grid.with_guessed_loads(listed if listed.any() else at_nodes(live))
    buses = Buses(net.bus.index, node, fused, shares_slack, _voltage_limits(net))
    line, trafo = net.line, net.trafo
    line_ka = (line.max_i_ka * line.df * line.parallel).to_numpy(float)
    trafo_mva = (trafo.sn_mva * trafo.df * trafo.parallel).to_numpy(float)
    trafo_ka = trafo_mva / (np.sqrt(3) * trafo[["vn_hv_kv", "vn_lv_kv"]].to_numpy(float).T)
    return Network(
        grid,
        buses,
        line=_branches(net, "line", ("from", "to"), np.stack([line_ka, line_ka])),
        trafo=_branches(net, "trafo", ("hv", "lv"), trafo_ka),
        places=_places(net),
    )


def _from_file(source: Any) -> Any:
    import pandapower as pp

    try:
        path = existing_file(source, "the grid file")
    except TypeError:
        raise InputError(f"a grid is a pandapower network or a path, not a {type(source).__name__}") from None
    try:
        net = pp.from_json_string(path.read_text(encoding="utf-8-sig"), convert=True)
    except Exception as error:  # pandapower's decoder raises many types
        raise InputError(f"the grid file {path} is not pandapower JSON: {str(error)[:200]}") from error
    if not isinstance(net, pp.pandapowerNet):
        raise InputError(f"the grid file {path} is JSON, but holds no pandapower network")
    return net


def _check(net: Any) -> None:
    faults = []
    for table in _UNMODELLED:
        if table in net and len(present := in_service(net, table)):
            faults.append(f"{table} {listing(present.index)} cannot be modelled")
    for table, columns in _PARAMETERS.items():
        for column, missing in in_service(net, table)[list(columns)].isna().items():
            if missing.any():
                faults.append(f"{table} {listing(missing.index[missing])} has no {column}")
    for table in (*INJECTING, "ext_grid", "line", "trafo"):
        stray = ~net[table].filter(regex=_BUS_COLUMNS).isin(net.bus.index.tolist()).all(axis=1)
        if stray.any():
            faults.append(f"{table} {listing(stray.index[stray])} is on a bus that does not exist")
    lines = in_service(net, "line")
    if (short := lines.length_km * (lines.r_ohm_per_km.abs() + lines.x_ohm_per_km.abs()) == 0).any():
        faults.append(f"line {listing(lines.index[short])} has zero impedance")
    if not len(in_service(net, "ext_grid")) and not in_service(net, "gen").slack.any():
        faults.append("there is no slack: no ext_grid or slack gen is in service")
    if faults:
        raise InputError("the grid cannot be used: " + "; ".join(faults))


def _voltage_limits(net: Any) -> np.ndarray:
    limits = net.bus.reindex(columns=["min_vm_pu", "max_vm_pu"]).to_numpy(float)
    # pandapower fills in 0 and 2 for "no limit", and a slack's set point for both.
    return np.where((np.abs(limits - 1) < 0.5) & ~(limits[:, :1] >= limits[:, 1:]), limits, _DEFAULT_LIMITS)


def _places(net: Any) -> np.ndarray | None:
    try:
        places = np.array([json.loads(point)["coordinates"][:2] for point in net.bus.geo], dtype=float)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return places if np.isfinite(places).all() and np.ptp(places, axis=0).any() else None


def _solve_unloaded(net: Any) -> dict[str, Any]:
    """Run the power flow with nothing connected, which converges even where the rated one does not."""
    import pandapower as pp

    for table in ("load", "motor", "sgen", "storage"):
        net[table]["in_service"] = False
    net.ward[["ps_mw", "qs_mvar"]] = 0.0
    net.gen["in_service"] = net.gen.in_service.astype(bool) & net.gen.slack.astype(bool)
    net.gen["p_mw"] = 0.0
    net.user_pf_options = {key: value for key, value in net.get("user_pf_options", {}).items() if key in _MODEL_OPTIONS}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pp.runpp(net, calculate_voltage_angles=True, init="dc", max_iteration=50, numba=False, lightsim2grid=False)
    except Exception as error:  # pandapower raises many types on a faulty network
        raise InputError(f"the grid's power flow fails even at no load: {str(error)[:200]}") from error
    if "V" not in net._ppc["internal"]:
        raise InputError("the grid has no energised bus but its slack")
    return net._ppc["internal"]


def _branches(net: Any, table: str, ends: tuple[str, str], rated_ka: np.ndarray) -> Branches:
    from pandapower.pypower.idx_brch import F_BUS, T_BUS

    internal = net._ppc["internal"]
    rows = np.arange(*net._pd2ppc_lookups["branch"].get(table, (0, 0)))
    live = internal["branch_is"][rows]
    # The matrices have rows for live branches only. A dead one gets zeros.
    place = (internal["branch_is"].cumsum() - 1)[rows] * live
    node = internal["branch"][place][:, [F_BUS, T_BUS]].real.astype(int).T
    admittance = np.zeros((2, 2, len(rows)), dtype=complex)
    for end, other in np.ndindex(2, 2):
        if len(rows):
            admittance[end, other] = sp.csr_array(internal[("Yf", "Yt")[end]])[place, node[other]]
    # A branch between fused buses has both entries in one column, and must not count them twice.
    admittance *= internal["baseMVA"] * live / (1 + (node[0] == node[1]))
    return Branches(
        name=table,
        ends=ends,
        index=net[table].index,
        node=node,
        admittance=admittance,
        kilovolts=np.stack([net.bus.vn_kv.loc[net[table][f"{end}_bus"]].to_numpy(float) for end in ends]),
        rated_ka=rated_ka,
    )
