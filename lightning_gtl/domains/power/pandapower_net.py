"""A pandapower network as a ``Grid``. The only file that reads pandapower's private tables."""

import copy
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from lightning_gtl.domains.power.buses import Buses, separate, with_links
from lightning_gtl.domains.power.flows import Branches
from lightning_gtl.domains.power.grid import Grid, Transformers
from lightning_gtl.domains.power.grid_checks import BUS_COLUMNS, CONNECTED, check_net
from lightning_gtl.domains.power.idle_settings import MODEL_OPTIONS, idle_settings, without_changer
from lightning_gtl.domains.power.mesh import check_mesh
from lightning_gtl.domains.power.net_defaults import fill_columns
from lightning_gtl.domains.power.ratings import INJECTING, UNBALANCED, in_service, raised_ratings, ratings
from lightning_gtl.domains.power.regulators import TAPPED, regulating_variance
from lightning_gtl.domains.power.shunts import Shunts, read_shunts
from lightning_gtl.domains.power.tree import FeederTree
from lightning_gtl.errors import InputError, blaming, listing, refusing
from lightning_gtl.io.numba_cache import check_caches_of
from lightning_gtl.io.silence import silenced

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_DEFAULT_LIMITS = (0.9, 1.1)
# In pu at the ratings, by the linear model. No margin in the ratings explains more.
_ABSURD_DROP = 100
_NEXT_TO_NOTHING = 1e-3
# Many nets leave out taps that exist, so this many voltmeters may move the ratio of a transformer that has none.
_WITNESSES = 2
# No-load voltages this far above or below 1 pu are refused, or doubted.
_IDLE_FACTORS = (2.0, 1.3)


class UnpoweredError(InputError):
    """Nothing but a slack is energised."""


class Changers(NamedTuple):
    """The windings whose ratio may move: of each two-winding, and then of each three-winding transformer."""

    elements: list[tuple[str, int]]  # table and position
    live: np.ndarray  # those that are among the grid's transformers
    tapped: np.ndarray  # 1 if the taps are at the lower end


@dataclass
class PandapowerGrid:
    """The electrical model, and the ways back to the user's own elements."""

    grid: Grid
    buses: Buses
    line: Branches
    trafo: Branches
    places: np.ndarray | None  # [buses, 2] for drawing, if every bus has coordinates
    measurement: pd.DataFrame
    notes: list[str]
    source: "pandapowerNet"  # as it was given
    ratings: np.ndarray  # [buses, (load, generation, flexible)] in MVA, of dead buses too
    changers: Changers
    usual_steps: np.ndarray  # of the shunts, as the user's own net has them
    logged: tuple[tuple[str, int], ...] = ()  # the table and position of each setting that ``states`` gives

    @cached_property
    def tree(self) -> FeederTree:
        return FeederTree(self.grid, self.line)

    @cached_property
    def witnesses(self) -> np.ndarray:
        """By changer: how many voltmeters must stand behind it for its ratio to be estimated."""
        needed = _WITNESSES * np.concatenate([without_changer(self.source[table]) for table in TAPPED])
        return np.where([each in self.logged for each in self.changers.elements], np.inf, needed)

    @cached_property
    def regulating(self) -> np.ndarray:
        """By changer, as in ``System``."""
        return np.where(self.witnesses > 0, 0.0, regulating_variance(self.source))

    @cached_property
    def shunts(self) -> Shunts | None:
        logged = tuple(position for table, position in self.logged if table == "shunt")
        return read_shunts(self.source, self.buses, self.grid.idle_voltage, logged, self.usual_steps)

    @property
    def labels(self) -> dict[str, pd.Index]:
        """By sort of element."""
        branches = {each.name: each.index for each in (self.line, self.trafo)}
        others = {table: self.source[table].index for table in ("switch", "trafo3w", "shunt")}
        return {"bus": self.buses.labels, **branches, **others}


def read_network(source: object, check_size: Callable[[int, str], None] | None = None) -> PandapowerGrid:
    """From a pandapower network, which is left unchanged, or the path of a grid file.

    ``check_size`` may refuse the number of nodes, before the grid's physics is judged.
    """
    from lightning_gtl.domains.power.grid_files import load_net  # late, since pandapower is slow to import

    remarks = fill_columns(net := load_net(source))
    check_net(net)
    remarks += idle_settings(net) + raised_ratings(net)
    # SimBench's nets carry a year of profiles.
    net.pop("profiles", None)
    given = copy.deepcopy(net)
    labels = _renumber(net)
    load, generation, flexible, has_load = ratings(net)
    internal = _solve_unloaded(net)

    fused = net["_pd2ppc_lookups"]["bus"][net.bus.index]
    # Dead buses map past the matrix.
    fused = np.where(net.res_bus.vm_pu.reindex(net.bus.index).notna() & (fused < len(internal["V"])), fused, -1)
    feeds = net.bus.index.isin(np.concatenate([in_service(net, "ext_grid").bus, in_service(net, "gen").bus]))
    node, live = separate(fused, feeds, len(internal["V"])), fused >= 0
    shares_slack = feeds & live & (np.bincount(fused[feeds & live], minlength=len(internal["V"]))[fused] > 1)
    admittance = sp.csr_array(internal["Ybus"]) * internal["baseMVA"]
    admittance = with_links(admittance, node, fused, np.abs(load) + np.abs(generation) + flexible)
    if check_size is not None:
        check_size(admittance.shape[0], "the grid")
    _check_idle_voltage(np.abs(internal["V"][fused[live]]), labels[live])

    def at_nodes(values: np.ndarray) -> np.ndarray:
        placed = np.zeros(admittance.shape[0], values.dtype)
        placed[node[live]] = values[live]
        return placed

    idle_voltage = at_nodes(internal["V"][fused])
    idle_voltage[: len(internal["V"])] = internal["V"]
    slack = np.isin(np.arange(admittance.shape[0]), internal["ref"])
    line, trafo = _lines_and_transformers(net, labels)
    is_cut_off = load[~live].any()
    powers = map(at_nodes, (load, generation, flexible))
    changers, transformers = _changers(net, trafo)
    grid = Grid(admittance, slack, idle_voltage, *powers, "the grid", transformers=transformers)  # type: ignore
    if is_cut_off and not grid.rating.any():
        # Every customer is cut off. The solver still needs a scale for powers.
        grid = grid.with_guessed_loads(~slack)
        grid = replace(grid, load=_NEXT_TO_NOTHING * grid.load)
    elif not (grid.load.any() or is_cut_off):
        # With no load anywhere, any bus may have one.
        listed = at_nodes(has_load) & ~slack
        grid = grid.with_guessed_loads(listed if listed.any() else at_nodes(live))
    if (drop := np.abs(grid.respond(grid.load.conj())).max()) > _ABSURD_DROP:
        raise InputError(
            f"the grid's loads would drop the voltage by {drop:.3g} pu: are they in kW, or its impedances in the wrong "
            "unit? pandapower's from_mpc misreads MATPOWER's radial cases so: give the .m file itself"
        )
    notes = []
    if not live.all():
        notes.append(f"bus {listing(labels[~live])} is out of service or cut off from every slack, and so is NaN")
    names, kilovolts = _names(net.bus), net.bus.vn_kv.to_numpy(float)
    buses = Buses(labels, names, kilovolts, node, fused, shares_slack, _voltage_limits(net))
    rated = np.abs([load, generation, flexible]).T
    notes, steps = notes + remarks, net.shunt.step.to_numpy(float)
    return PandapowerGrid(grid, buses, line, trafo, _places(net), net.measurement, notes, given, rated, changers, steps)


def _changers(net: "pandapowerNet", trafo: Branches) -> tuple[Changers, Transformers]:
    """pandapower models three windings as a star: first all branches from hv, then those to mv, then those to lv."""
    rows, count = net.trafo3w.reindex(columns=["tap_side", "tap_at_star_point"]), len(net.trafo3w)
    winding = (rows["tap_side"].isin(["mv"]) + 2 * rows["tap_side"].isin(["lv"])).to_numpy(int)
    first = net["_pd2ppc_lookups"]["branch"].get("trafo3w", (0, 0))[0]
    node, admittance = _two_ports(net, first + count * winding + np.arange(count))
    node, admittance = np.concatenate([trafo.node, node], -1), np.concatenate([trafo.admittance, admittance], -1)
    tapped = np.r_[trafo.tapped, (winding > 0) ^ rows["tap_at_star_point"].isin([True]).to_numpy(bool)]
    live = admittance.any(axis=(0, 1)) & (node[0] != node[1])
    ends, own = np.c_[tapped, 1 - tapped][live], np.flatnonzero(live)[:, None]
    elements = [(table, position) for table in TAPPED for position in range(len(net[table]))]
    transformers = Transformers(node[ends, own], admittance[ends[..., None], ends[:, None], own[..., None]])
    return Changers(elements, live, tapped), transformers


def _lines_and_transformers(net: "pandapowerNet", labels: pd.Index) -> tuple[Branches, Branches]:
    line, trafo = net.line, net.trafo
    line_ka = (line.max_i_ka * line.df * line.parallel).to_numpy(float)
    trafo_mva = (trafo.sn_mva * trafo.df * trafo.parallel).to_numpy(float)
    trafo_ka = trafo_mva / (np.sqrt(3) * trafo[["vn_hv_kv", "vn_lv_kv"]].to_numpy(float).T)
    return (
        _branches(net, labels, "line", ("from", "to"), np.stack([line_ka, line_ka])),
        _branches(net, labels, "trafo", ("hv", "lv"), trafo_ka),
    )


def _renumber(net: "pandapowerNet") -> pd.Index:
    """Number the buses from 0, and return their labels. pandapower makes arrays as long as the largest label."""
    labels = net.bus.index
    for table in CONNECTED:
        for column in net[table].filter(regex=BUS_COLUMNS):
            net[table][column] = labels.get_indexer(net[table][column])
    between_buses = (net.switch.et == "b").to_numpy()
    elements = np.where(between_buses, labels.get_indexer(net.switch.element), net.switch.element)
    net.switch["element"] = elements.astype(np.int64)
    for table in ("bus", "ext_grid", *INJECTING):
        net[table].index = np.arange(len(net[table]))
    return labels


def _names(table: pd.DataFrame) -> np.ndarray:
    return table.reindex(columns=["name"])["name"].to_numpy(object)


def _voltage_limits(net: "pandapowerNet") -> np.ndarray:
    limits = net.bus.reindex(columns=["min_vm_pu", "max_vm_pu"]).to_numpy(float)
    # pandapower fills in 0 and 2 for "no limit", and a slack's set point for both.
    return np.where((np.abs(limits - 1) < 0.5) & ~(limits[:, :1] >= limits[:, 1:]), limits, _DEFAULT_LIMITS)


def _places(net: "pandapowerNet") -> np.ndarray | None:
    try:
        places = np.array([json.loads(point)["coordinates"][:2] for point in net.bus.geo], dtype=float)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return places if np.isfinite(places).all() and np.ptp(places, axis=0).any() else None


def _solve_unloaded(net: "pandapowerNet") -> dict[str, np.ndarray]:
    """pandapower's matrices, with the voltages when nothing is connected. That case is linear, and cannot diverge."""
    import pandapower as pp

    # An extended ward keeps its shunt. Its voltage source is one more injection.
    for xward in in_service(net, "xward").itertuples():
        pp.create_ward(net, xward.bus, 0, 0, xward.pz_mw, xward.qz_mvar)
    net.xward = net.xward.iloc[:0]
    for table in ("load", "motor", "sgen", "storage", *UNBALANCED):
        net[table]["in_service"] = False
    net.ward[["ps_mw", "qs_mvar"]] = 0.0
    net.gen["in_service"] = net.gen.in_service.astype(bool) & net.gen.slack.astype(bool)
    net.gen["p_mw"] = 0.0
    net.user_pf_options = {key: value for key, value in net.get("user_pf_options", {}).items() if key in MODEL_OPTIONS}
    # With this tolerance pandapower builds its model, and takes no step.
    settings = {"tolerance_mva": np.inf, "init": "flat", "numba": False, "lightsim2grid": False}
    # It runs compiled functions even so, and a damaged cache of theirs would be blamed on the grid.
    check_caches_of("pandapower.auxiliary")
    # pandapower raises many types on a faulty network.
    with blaming("pandapower cannot model the grid", Exception), silenced():
        pp.runpp(net, calculate_voltage_angles=True, **settings)
    internal = net["_ppc"]["internal"]
    if "V" not in internal:
        raise UnpoweredError("the grid has no energised bus but its slack")
    check_mesh(sp.csr_array(internal["Ybus"]))
    voltage, free = internal["V"], np.delete(np.arange(len(internal["V"])), internal["ref"])
    rows = sp.csr_array(internal["Ybus"])[free]
    with refusing("the grid has no voltages even at no load: its impedances cancel each other", RuntimeError):
        voltage[free] = splu(rows[:, free].tocsc()).solve(-(rows[:, internal["ref"]] @ voltage[internal["ref"]]))
    return internal


def _check_idle_voltage(magnitude: np.ndarray, labels: pd.Index) -> None:
    """Every estimate is a deviation from it."""
    factor = np.maximum(magnitude, 1 / magnitude)
    for limit in _IDLE_FACTORS:
        if (far := ~(factor < limit)).any():
            doubt = (
                f"with no load or generator, bus {listing(labels[far], 3)} is at {magnitude[far][0]:.2g} pu: check the "
                "rated voltages. A transmission grid that needs its generators to hold the voltage is out of scope"
            )
            if limit == _IDLE_FACTORS[0]:
                raise InputError(doubt)
            warnings.warn(doubt, stacklevel=2)


def _two_ports(net: "pandapowerNet", rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and admittances of these of pandapower's branches, as ``Branches`` has them."""
    from pandapower.pypower.idx_brch import F_BUS, T_BUS

    internal = net["_ppc"]["internal"]
    live = internal["branch_is"][rows]
    # The matrices have rows for live branches only. A dead one gets zeros.
    place = (internal["branch_is"].cumsum() - 1)[rows] * live
    node = internal["branch"][place][:, [F_BUS, T_BUS]].real.astype(int).T
    admittance = np.zeros((2, 2, len(rows)), dtype=complex)
    for end, other in np.ndindex(2, 2):
        if len(rows):
            admittance[end, other] = sp.csr_array(internal[("Yf", "Yt")[end]])[place, node[other]]
    # A branch between fused buses has both entries in one column, and must not count them twice.
    return node, admittance * (internal["baseMVA"] * live / (1 + (node[0] == node[1])))


def _branches(
    net: "pandapowerNet", labels: pd.Index, table: str, ends: tuple[str, str], rated_ka: np.ndarray
) -> Branches:
    from pandapower.pypower.idx_brch import TAP

    rows = np.arange(*net["_pd2ppc_lookups"]["branch"].get(table, (0, 0)))
    node, admittance = _two_ports(net, rows)
    bus = net[table][[f"{end}_bus" for end in ends]].to_numpy(int).T
    kilovolts, ratio = net.bus.vn_kv.to_numpy(float)[bus], net["_ppc"]["branch"][rows, TAP].real
    if table == "trafo":
        ratio = ratio * kilovolts[0] / kilovolts[1] * (net.trafo.vn_lv_kv / net.trafo.vn_hv_kv).to_numpy(float)
    return Branches(
        name=table,
        ends=ends,
        index=net[table].index,
        names=_names(net[table]),
        buses=labels.to_numpy()[bus],
        node=node,
        admittance=admittance,
        kilovolts=kilovolts,
        rated_ka=rated_ka,
        ratio=ratio,
        tapped=net[table].reindex(columns=["tap_side"])["tap_side"].isin(["lv"]).to_numpy(int),
    )
