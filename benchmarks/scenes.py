"""Grids with known truth and noisy readings, and the table printing that the benchmarks share."""

import copy
import platform
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd

from lightning_gtl.domains.power.feeders import Feeder
from lightning_gtl.domains.power.grid import QUANTITIES
from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.synthetic.family import simulate_on


@dataclass
class Scene:
    """Arrays are [snapshots, buses]. Power is load-positive, in MVA."""

    net: Any
    voltage: np.ndarray
    power: np.ndarray

    @classmethod
    def of_feeder(cls, feeder: Feeder) -> "Scene":
        return cls(feeder.to_pandapower(), feeder.voltage, feeder.grid.power(feeder.voltage))

    @classmethod
    def of_net(cls, net: Any, snapshots: int, rng: np.random.Generator) -> "Scene":
        """The synthetic family's customers, on a network's own ratings."""
        network = read_network(net)
        simulation = simulate_on(network.grid, snapshots, rng)
        return cls(net, network.buses.at_buses(simulation.voltage), network.buses.at_buses(simulation.power))

    @classmethod
    def by_pandapower(cls, rated: Any, snapshots: int, rng: np.random.Generator) -> "Scene":
        """A common load level with scatter, solved by pandapower. Generators that hold a voltage follow the level."""
        net, states = copy.deepcopy(rated), []
        for _ in range(snapshots):
            level = net.gen["scaling"] = rng.uniform(0.2, 0.9)
            net.load["scaling"] = level * rng.lognormal(-0.06, 0.35, len(net.load))
            net.sgen["scaling"] = max(0.0, rng.uniform(-0.7, 1))
            net.ext_grid["vm_pu"] = rated.ext_grid.vm_pu + rng.uniform(-0.02, 0.02)
            pp.runpp(net, numba=False)
            shunts = net.res_shunt.groupby(net.shunt.bus).sum().reindex(net.bus.index, fill_value=0)
            drawn = net.res_bus[["p_mw", "q_mvar"]] - shunts[["p_mw", "q_mvar"]]
            states.append([phasors(net.res_bus), drawn.p_mw + 1j * drawn.q_mvar])
        return cls(rated, *np.array(states).swapaxes(0, 1))

    @property
    def exact(self) -> np.ndarray:
        """[snapshots, buses, QUANTITIES]."""
        return np.stack([abs(self.voltage), np.angle(self.voltage, deg=True), self.power.real, self.power.imag], -1)

    def std(self, accuracy: tuple[float, ...] = ACCURACY) -> np.ndarray:
        """Of each possible reading, for an ``accuracy`` as in ``lightning_gtl.domains.power.meters``."""
        elements = pd.concat([self.net.load, self.net.sgen])
        rating = (np.hypot(elements.p_mw, elements.q_mvar) * elements.in_service).groupby(elements.bus).sum()
        power = np.hypot(
            accuracy[2] * abs(self.power), accuracy[3] * rating.reindex(self.net.bus.index).fillna(0).values
        )
        return np.stack(np.broadcast_arrays(accuracy[0], np.rad2deg(accuracy[1]), power, power), axis=-1)

    def noisy(self, rng: np.random.Generator, accuracy: tuple[float, ...] = ACCURACY) -> np.ndarray:
        return rng.normal(self.exact, self.std(accuracy))

    def meters(self, rate: float, rng: np.random.Generator, substation: bool = True) -> np.ndarray:
        """A mask over the buses. The slacks are always metered, or never."""
        priority = rng.random(len(self.net.bus)) + self.net.bus.index.isin(self.net.ext_grid.bus) * (
            -1 if substation else 1
        )
        return priority.argsort().argsort() < max(1, round(rate * len(priority)))

    def readings(self, rate: float, rng: np.random.Generator) -> np.ndarray:
        """|V|, P and Q at the slacks and a random share of the buses."""
        return masked(self.noisy(rng), self.meters(rate, rng))

    def table(self, values: np.ndarray) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([range(len(values)), self.net.bus.index], names=["time", "bus"])
        return pd.DataFrame(values.reshape(-1, 4), index, QUANTITIES).dropna(how="all").dropna(how="all", axis=1)

    def rmse(self, voltage: np.ndarray) -> float:
        return float(np.sqrt(np.mean(abs(voltage.reshape(self.voltage.shape) - self.voltage) ** 2)))


def masked(values: np.ndarray, meters: np.ndarray, angles: bool = False) -> np.ndarray:
    return np.where(meters[..., None] & [True, angles, True, True], values, np.nan)


def phasors(table: pd.DataFrame) -> np.ndarray:
    return (table["vm_pu"] * np.exp(1j * np.deg2rad(table["va_degree"]))).to_numpy()


def published_networks() -> dict[str, Any]:
    """From pandapower, with every load and generator at its rating. They are for evaluation only."""
    nets = {
        "CIGRE MV": pandapower.networks.create_cigre_network_mv("pv_wind"),
        "case33bw": pandapower.networks.case33bw(),
        "Kerber village": pandapower.networks.create_kerber_dorfnetz(),
        "MV Oberrhein": pandapower.networks.mv_oberrhein(),
    }
    for net in nets.values():
        net.load["scaling"] = net.sgen["scaling"] = 1.0
    return nets


def show(title: str, rows: Any) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.3g}'.format)}", flush=True)


def show_machine() -> None:
    print(f"{platform.machine()}, Python {platform.python_version()}, pandapower {pp.__version__}")
