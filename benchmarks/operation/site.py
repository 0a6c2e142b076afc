"""One metered substation, and the ways in which its field can differ from its net."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.operation.nets import DAY, draw_demand, draw_net, sunshine, wandering
from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.powerflow import power_flow

PAST, LIVE = 14 * DAY, 2 * DAY
TIMES = pd.date_range("2026-06-01", periods=PAST + LIVE, freq="15min")
NOW = slice(PAST, None)


class Truth(NamedTuple):
    """Arrays are [snapshots, buses or lines]."""

    voltage: np.ndarray
    power: np.ndarray
    flow: np.ndarray  # into each line, at its from side
    loading: np.ndarray


@dataclass
class Scenario:
    name: str
    net: Any  # as the estimator is given it
    readings: pd.DataFrame
    truth: Truth
    switches: set[int] = field(default_factory=set)  # that have moved


class Site:
    """Meters stand at the slack and at 5 to 20% of the customers; mostly at the busbar and the feeders' heads too."""

    def __init__(self, buses: int, low_voltage: bool, rng: np.random.Generator) -> None:
        self.rng, self.net = rng, draw_net(buses, low_voltage, rng)
        self.demand = draw_demand(self.net, len(TIMES), rng)
        self.slack = 1 + rng.normal(0, 0.004) + rng.uniform(0.003, 0.009) * wandering(rng, 30, len(TIMES), 1)
        self.busbars = self.net.trafo.lv_bus.unique().tolist()
        self.customers = np.setdiff1d(self.net.load.bus.to_numpy(int), self.busbars)
        self.metered = rng.choice(self.customers, max(3, round(rng.uniform(0.05, 0.2) * buses)), replace=False)
        self.heads = np.flatnonzero(self.net.line.from_bus.isin(self.busbars) & (rng.random() < 0.8))
        self.voltmeters = [0, *self.busbars * (rng.random() < 0.9), *self.metered]

    def truth(self, net: Any = None, extra: np.ndarray | float = 0, times: slice = NOW) -> Truth:
        network = read_network(self.net if net is None else net)
        grid, node, demand = network.grid, network.buses.node, self.demand[times] + extra
        at_nodes = np.zeros((len(demand), len(grid.slack)), complex)
        at_nodes[:, node[node >= 0]] = demand[:, node >= 0]
        voltage = power_flow(grid, at_nodes, self.slack[times])
        lines, at_buses = network.line.columns(voltage), network.buses.at_buses
        flow = lines["p_from_mw"] + 1j * lines["q_from_mvar"]
        return Truth(at_buses(voltage), at_buses(grid.power(voltage)), flow, lines["loading_percent"])

    def readings(self, truth: Truth, times: pd.Index = TIMES[NOW], amperes: bool = False) -> pd.DataFrame:
        """A dead bus reads zero."""
        voltage, power, rng = np.nan_to_num(truth.voltage), np.nan_to_num(truth.power), self.rng

        def powers(values: np.ndarray) -> dict[str, np.ndarray]:
            noise = ACCURACY[2] * np.abs(values)
            return {"p_mw": rng.normal(values.real, noise), "q_mvar": rng.normal(values.imag, noise)}

        parts: list[dict[str, Any]] = [
            {"bus": bus, "vm_pu": rng.normal(np.abs(voltage[:, bus]), ACCURACY[0])}
            | ({} if bus in self.busbars else powers(power[:, bus]))
            for bus in self.voltmeters
        ]
        for line in self.heads:
            current = (
                np.abs(truth.flow[:, line] / voltage[:, self.net.line.from_bus[line]])
                / self.net.bus.vn_kv[1]
                / np.sqrt(3)
            )
            read = {"i_ka": rng.normal(current, ACCURACY[2] * current)} if amperes else powers(truth.flow[:, line])
            parts.append({"line": line, "side": "from"} | read)
        return pd.concat([pd.DataFrame({"time": times} | part) for part in parts], ignore_index=True)

    def history(self, days: int = PAST // DAY, smart: float = 0.7) -> pd.DataFrame:
        """The same meters' past, and P from smart meters at a share of the other customers."""
        truth, times = self.truth(times=(past := slice(PAST - days * DAY, PAST))), TIMES[past]
        others = np.setdiff1d(self.customers, self.metered)
        late = [
            pd.DataFrame(
                {"time": times, "bus": bus, "p_mw": truth.power[:, bus].real * self.rng.normal(1, 0.01, len(times))}
            )
            for bus in others[self.rng.random(len(others)) < smart]
        ]
        return pd.concat([self.readings(truth, times), *late], ignore_index=True)

    def _changed(self, table: str, rows: Any, column: str, values: Any) -> Any:
        net = copy.deepcopy(self.net)
        net[table].loc[rows, column] = values
        return net

    def _spliced(self, nets: list[Any]) -> Truth:
        """Each net holds for an equal part of the time."""
        edges = PAST + LIVE * np.arange(len(nets) + 1) // len(nets)
        parts = [self.truth(net, times=slice(*edges[k : k + 2])) for k, net in enumerate(nets)]
        return Truth(*map(np.concatenate, zip(*parts, strict=True)))

    def _in_the_field(self) -> Iterator[tuple[str, Truth, set[int]]]:
        net, rng, every = self.net, self.rng, slice(None)
        steps = rng.choice([-2, -1, 1, 2], 4)
        yield "tap", self._spliced([self._changed("trafo", every, "tap_pos", step) for step in steps]), set()
        network = read_network(net)
        for tie in rng.choice(net.switch.index[~net.switch.closed], 3):
            loop = network.tree.line[network.tree.between(*net.line.loc[tie, ["from_bus", "to_bus"]])]
            pair = [tie, rng.choice(loop[loop >= 0])]
            yield "switch", self.truth(self._changed("switch", pair, "closed", [True, False])), set(pair)
        for factor in (0.5, 2):
            yield "impedance", self.truth(self._changed("line", every, "length_km", factor * net.line.length_km)), set()
        at_meter = np.arange(len(net.bus)) == (bus := self.metered[0])
        size = at_meter * (net.load.p_mw[net.load.bus == bus].sum() + net.sgen.p_mw[net.sgen.bus == bus].sum())
        yield "generation", self.truth(extra=-4 * size * sunshine(rng, LIVE, 1)), set()
        yield "load", self.truth(extra=3 * size * (np.arange(LIVE)[:, None] % DAY > 80)), set()
        head = network.tree.line[network.tree.upwards(bus)[-3]]
        yield "outage", self._spliced([net, self._changed("line", head, "in_service", False), *[net] * 6]), set()

    def scenarios(self) -> Iterator[Scenario]:
        net, sound = self.net, self.truth()
        yield Scenario("sound", net, self.readings(sound), sound)
        yield Scenario("amperes", net, self.readings(sound, amperes=True), sound)
        for name, truth, switches in self._in_the_field():
            # Protection would have tripped.
            if np.isfinite(truth.voltage[:, 0]).all() and np.nanmin(np.abs(truth.voltage)) > 0.85:
                yield Scenario(name, net, self.readings(truth), truth, switches)
        for name in ("stuck", "bias"):
            table = self.readings(sound)
            own = table.bus == self.rng.choice(self.voltmeters[1:])
            offset = self.rng.choice([-1, 1]) * self.rng.uniform(0.008, 0.015)
            table.loc[own, "vm_pu"] = table.vm_pu[own].iloc[0] if name == "stuck" else table.vm_pu[own] + offset
            yield Scenario(name, net, table, sound)
        table, lag = self.readings(sound), self.rng.choice([4, 8])
        own = table.bus.isin(self.metered)
        table[own] = self.readings(self.truth(times=slice(PAST - lag, -lag)))[own]
        yield Scenario("clock", net, table, sound)
