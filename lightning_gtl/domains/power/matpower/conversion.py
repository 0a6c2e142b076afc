"""A case as a pandapower network with the same admittances.

pandapower's own converter moves the tap of a step-up transformer to the wrong side, turns a transformer's charging into
magnetising current, and puts some open branches into service.
"""

import warnings

import numpy as np
import pandapower as pp
import pandas as pd

from lightning_gtl.domains.power.matpower.columns import BRANCH, BUS, BUS_TYPES, GEN
from lightning_gtl.domains.power.matpower.parsing import Arrays
from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.io.limits import check_limit

# A case's shunts cannot be switched, which a max_step below their step of 1 says.
_FIXED = 0


def _table(case: Arrays, name: str, columns: dict[str, int]) -> pd.DataFrame:
    """Indexed by row number, from 1."""
    lack = f"the MATPOWER case needs a table mpc.{name} of {len(columns)} columns or more"
    with refusing(lack, KeyError, TypeError, ValueError):
        values = np.array(case[name], dtype=float, ndmin=2)[:, : len(columns)]
        return pd.DataFrame(values, range(1, len(values) + 1), list(columns))


def case_to_net(case: Arrays) -> pp.pandapowerNet:
    """Lines and transformers are indexed by their row of mpc.branch."""
    bus, gen, branch = _table(case, "bus", BUS), _table(case, "gen", GEN), _table(case, "branch", BRANCH)
    base = float(_table(case, "baseMVA", {"base": 1}).iloc[0, 0])
    _check(case, bus, gen, branch, base)
    bus.index = bus.BUS_I.to_numpy(int)
    if not (bus.BASE_KV > 0).all():
        warnings.warn("the MATPOWER case lacks a baseKV, so 1 kV is assumed: volts and amperes are void", stacklevel=2)
        bus["BASE_KV"] = bus.BASE_KV.where(bus.BASE_KV > 0, 1.0)

    net = pp.create_empty_network(sn_mva=base)
    names = list(case["bus_name"]) if np.size(case.get("bus_name", [])) == len(bus) > 1 else None
    live = bus["BUS_TYPE"].to_numpy() != BUS_TYPES["NONE"]
    pp.create_buses(net, len(bus), bus.BASE_KV.to_numpy(), index=bus.index, name=names, in_service=live)
    net.bus["min_vm_pu"], net.bus["max_vm_pu"] = bus.VMIN, bus.VMAX
    loaded, shunted = bus[(bus.PD != 0) | (bus.QD != 0)], bus[(bus.GS != 0) | (bus.BS != 0)]
    pp.create_loads(net, loaded.index, loaded.PD.to_numpy(), loaded.QD.to_numpy())
    pp.create_shunts(net, shunted.index, -shunted.BS.to_numpy(), shunted.GS.to_numpy(), max_step=_FIXED)
    _add_generators(net, bus, gen[gen.GEN_STATUS > 0])
    _add_branches(net, bus, branch, base)
    return net


def _check(case: Arrays, bus: pd.DataFrame, gen: pd.DataFrame, branch: pd.DataFrame, base: float) -> None:
    check_limit("the grid", len(bus), "buses")
    rows = {
        "mpc.bus has a repeated or broken bus number": bus.BUS_I.duplicated() | (bus.BUS_I % 1 != 0),
        "mpc.gen names a bus that does not exist": ~gen.GEN_BUS.isin(bus.BUS_I),
        "mpc.branch names a bus that does not exist": ~branch.F_BUS.isin(bus.BUS_I) | ~branch.T_BUS.isin(bus.BUS_I),
    }
    faults = [f"{cause} in row {listing(faulty.index[faulty])}" for cause, faulty in rows.items() if faulty.any()]
    if np.size(case.get("dcline", [])):
        faults.append("mpc.dcline cannot be modelled")
    if not base > 0:
        faults.append("mpc.baseMVA is not above 0")
    if faults:
        raise InputError("the MATPOWER case cannot be used: " + "; ".join(faults))


def _add_generators(net: pp.pandapowerNet, bus: pd.DataFrame, gen: pd.DataFrame) -> None:
    gen = gen.set_axis(gen.GEN_BUS.to_numpy(int))
    kind = bus.BUS_TYPE[gen.index].to_numpy()
    slacks, holding, fixed = (gen[kind == BUS_TYPES[name]] for name in ("REF", "PV", "PQ"))
    for at, voltage in slacks.VG[~slacks.index.duplicated()].items():
        pp.create_ext_grid(net, at, voltage, bus.VA[at])
    voltage = holding.VG.groupby(level=0).transform("first").to_numpy()
    limits = {"min_q_mvar": holding.QMIN.to_numpy(), "max_q_mvar": holding.QMAX.to_numpy()}
    pp.create_gens(net, holding.index, holding.PG.to_numpy(), voltage, **limits)
    pp.create_sgens(net, fixed.index, fixed.PG.to_numpy(), fixed.QG.to_numpy())


def _add_branches(net: pp.pandapowerNet, bus: pd.DataFrame, branch: pd.DataFrame, base: float) -> None:
    ends = branch[["F_BUS", "T_BUS"]].to_numpy(int).T
    kilovolts = np.stack([bus.BASE_KV[end].to_numpy() for end in ends])
    r, x, b, rate, tap, shift = branch[["BR_R", "BR_X", "BR_B", "RATE_A", "TAP", "SHIFT"]].to_numpy().T
    tap, rate, closed = np.where(tap == 0, 1, tap), np.where(rate > 0, rate, np.nan), branch.BR_STATUS.to_numpy() > 0
    is_line = (tap == 1) & (shift == 0) & (kilovolts[0] == kilovolts[1])

    ohms = kilovolts[0] ** 2 / base
    columns = [r * ohms, x * ohms, 1e9 * b / ohms / (2 * np.pi * net.f_hz), rate / (np.sqrt(3) * kilovolts[0])]
    own = is_line
    pp.create_lines_from_parameters(
        net, *ends[:, own], 1.0, *(each[own] for each in columns), index=branch.index[own], in_service=closed[own]
    )

    own, step_up = ~is_line, kilovolts[0] < kilovolts[1]
    if not own.any():
        return
    size, rated = np.nan_to_num(rate, nan=base), kilovolts * [tap, np.ones_like(tap)]
    percent = 100 * size / base
    columns = [size, *np.where(step_up, rated[::-1], rated), r * percent, np.copysign(np.hypot(r, x), x) * percent]
    pp.create_transformers_from_parameters(
        net,
        *np.where(step_up, ends[::-1], ends)[:, own],
        *(each[own] for each in columns),
        pfe_kw=0.0,
        i0_percent=0.0,
        shift_degree=np.where(step_up, -shift, shift)[own],
        index=branch.index[own],
        in_service=closed[own],
    )
    # Without a rating there is no loading.
    net.trafo["df"] = np.where(np.isnan(rate[own]), np.nan, 1.0)
    charged = own & closed & (b != 0)
    pp.create_shunts(
        net,
        ends[:, charged].ravel(),
        (-base * b / 2 / [tap**2, np.ones_like(tap)])[:, charged].ravel(),
        max_step=_FIXED,
    )
