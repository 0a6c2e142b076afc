"""A small substation, and what its meters read while pandapower solves a field that may differ from the net."""

from typing import NamedTuple

import numpy as np
import pandapower as pp
import pandas as pd

from tests.support import phasors

HEADS, TIE = (0, 6, 12), 18
START = pd.Timestamp("2026-03-02")


def substation(transformers=1):
    """Three feeders: buses 2-7, 8-13 and 14-19. Line k ends at bus k + 2 with switch k + 100. A tie joins 7, 13."""
    net = pp.create_empty_network()
    pp.create_buses(net, 20, [110] + [20] * 19)
    pp.create_ext_grid(net, 0, vm_pu=1.02)
    for _ in range(transformers):
        pp.create_transformer(net, 0, 1, "25 MVA 110/20 kV")
    tails, heads = [1 if line in HEADS else line + 1 for line in range(18)] + [7], [*range(2, 20), 13]
    lines = pp.create_lines(net, tails, heads, 2.5, "NA2XS2Y 1x95 RM/25 12/20 kV")
    pp.create_switches(net, heads, lines, "l", closed=lines != TIE, index=lines + 100)
    pp.create_loads(net, range(2, 20), 0.7, 0.2)
    return net


class Field(NamedTuple):
    readings: pd.DataFrame
    voltage: np.ndarray  # [snapshots, buses]
    results: dict  # by table, with a row per snapshot and element

    def rmse(self, result):
        return np.sqrt(np.nanmean(np.abs(phasors(result.bus) - self.voltage.ravel()) ** 2))


def times(count):
    return pd.date_range(START, periods=count, freq="15min")


def operated(net, change=None, count=32, stations=(4, 7, 10, 13, 19), amperes=False, seed=0):
    """``change(net, t)`` alters the field after its loads are drawn. Dead buses read 0."""
    rng, rows, results = np.random.default_rng(seed), [], {"bus": [], "line": [], "trafo": []}
    set_point = net.ext_grid.vm_pu.iloc[0]
    for t, time in enumerate(times(count)):
        net.load["scaling"] = (0.5 + 0.2 * np.sin(t / 6)) * rng.uniform(0.8, 1.2, len(net.load))
        net.ext_grid["vm_pu"] = set_point + 0.008 * np.sin(t / 3.7)
        if change:
            change(net, t)
        pp.runpp(net, numba=False, calculate_voltage_angles=True, init="dc")
        for name, own in results.items():
            own.append(net[f"res_{name}"].copy())
        bus, line = net.res_bus.fillna(0), net.res_line.fillna(0)
        if len(net.shunt):
            # A station's meter does not read its shunts.
            bus["q_mvar"] -= net.res_shunt.q_mvar.groupby(net.shunt.bus).sum().reindex(bus.index, fill_value=0)
        rows += [{"time": time, "bus": k, "vm_pu": bus.vm_pu[k] + 0.001 * rng.normal()} for k in (0, 1, *stations)]
        for row in rows[-len(stations) :] if stations else ():
            row |= bus.loc[row["bus"], ["p_mw", "q_mvar"]].to_dict()
        for k in HEADS:
            read = (
                {"i_ka": line.i_from_ka[k]} if amperes else {"p_mw": line.p_from_mw[k], "q_mvar": line.q_from_mvar[k]}
            )
            rows.append({"time": time, "line": k, "side": "from"} | read)
    results = {name: pd.concat(own, ignore_index=True) for name, own in results.items()}
    return Field(pd.DataFrame(rows), phasors(results["bus"]).reshape(count, -1), results)


def setting(table, column, at_time):
    def change(net, t):
        net[table][column] = at_time(t)

    return change


def named(result):
    return [tuple(row) for row in result.findings[["kind", "element", "index"]].to_numpy().tolist()]
