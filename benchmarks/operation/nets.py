"""Random substations with switched feeders and open ties, and what their customers draw over time."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandapower as pp
from scipy.signal import lfilter
from scipy.special import expit

from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.synthetic.draws import log_uniform, scatter

DAY = 96
_CABLES = {False: "NA2XS2Y 1x150 RM/25 12/20 kV", True: "NAYY 4x150 SE"}


def draw_net(buses: int, low_voltage: bool, rng: np.random.Generator) -> Any:
    """Each line has a switch. Ties join neighbouring feeders near their ends."""
    net, (high, low) = pp.create_empty_network(), (20, 0.4) if low_voltage else (110, 20)
    pp.create_buses(net, buses, np.r_[high, np.full(buses - 1, low)])
    pp.create_ext_grid(net, 0, vm_pu=1.02)
    # One transformer, two in parallel, or two with a busbar each.
    busbars = [[1], [1, 1], [1, 2]][0 if low_voltage else rng.integers(3)]
    first, parents = max(busbars) + 1, []
    feeders = [[busbars[k % len(busbars)]] for k in range(rng.integers(2, 3 + min(6, buses // 15)))]
    for bus in range(first, buses):
        feeder = feeders[bus % len(feeders) if bus < first + 2 * len(feeders) else rng.integers(len(feeders))]
        parents.append(feeder[-1] if len(feeder) < 3 or rng.random() < 0.8 else rng.choice(feeder[1:]))
        feeder.append(bus)
    ties = np.array([[rng.choice(own[-2:]) for own in pair] for pair in pairwise(feeders)])
    tails, heads = np.r_[parents, ties[:, 0]], np.r_[first:buses, ties[:, 1]]
    lines = pp.create_lines(
        net, tails, heads, scatter(rng, 0.6, len(tails)) * (0.03 if low_voltage else 0.5), _CABLES[low_voltage]
    )
    pp.create_switches(net, heads, lines, "l", closed=lines < buses - first)

    loaded = np.flatnonzero(rng.random(buses - first) < 0.85) + first
    rating = (0.006 if low_voltage else 0.3) * scatter(rng, 0.5, len(loaded))
    pp.create_loads(net, loaded, rating, 0.33 * rating)
    if len(sunny := loaded[rng.random(len(loaded)) < rng.uniform(0, 0.5)]):
        pp.create_sgens(
            net, sunny, rating.mean() * (2 if low_voltage else 0.7) * scatter(rng, 0.5, len(sunny)), type="PV"
        )
    if not low_voltage and rng.random() < 0.5:
        pp.create_sgens(net, rng.choice(loaded, 2), rating.sum() * rng.uniform(0.05, 0.25, 2), type="WP")
    if not low_voltage and rng.random() < 0.4:
        # Feeders that the net leaves out.
        lumped = rating.sum() * log_uniform(rng, 0.3, 3) * scatter(rng, 0.2, first - 1)
        pp.create_loads(net, np.arange(1, first), lumped, 0.25 * lumped)
    size = net.load.p_mw.sum() / rng.uniform(0.4, 0.9) / len(busbars)
    for busbar in busbars:
        short_circuit = (1.2, 4) if low_voltage else (0.3, 12)
        changer = {
            "tap_side": "hv",
            "tap_neutral": 0,
            "tap_pos": 0,
            "tap_step_percent": 1.5,
            "tap_changer_type": "Ratio",
        }
        pp.create_transformer_from_parameters(net, 0, busbar, size, high, low, *short_circuit, 0, 0, 150, **changer)
    grid = read_network(net).grid
    drop = grid.respond(grid.load.conj())
    drop = max(abs(drop[bus] - drop[feeder[0]]) for feeder in feeders for bus in feeder)
    net.line["length_km"] *= log_uniform(rng, 0.02, 0.08) / drop
    return net


def wandering(rng: np.random.Generator, memory: float, snapshots: int, count: int) -> np.ndarray:
    """Standard normal series [snapshots, count] that remember for about ``memory`` snapshots."""
    kept = np.exp(-1 / memory)
    return lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.standard_normal((snapshots + 300, count)), axis=0)[300:]


def sunshine(rng: np.random.Generator, snapshots: int, count: int) -> np.ndarray:
    hour = np.arange(snapshots)[:, None] % DAY / 4 + rng.normal(0, 0.6, count)
    sky = expit(1 + 1.5 * wandering(rng, 60, snapshots, 1) + 0.5 * wandering(rng, 4, snapshots, count))
    return np.sin(np.pi * ((hour - 6) / 13).clip(0, 1)) ** 1.5 * sky


def draw_demand(net: Any, snapshots: int, rng: np.random.Generator) -> np.ndarray:
    """Load-positive complex MVA [snapshots, buses]."""
    count, households = len(net.load), net.bus.vn_kv.iloc[-1] < 1
    hour, kinds = np.arange(snapshots)[:, None, None] % DAY / 4, rng.integers(0, 4, count)
    apart = (hour - rng.uniform([7, 11, 17], [10, 15, 21], (4, 3)) + 12) % 24 - 12
    daily = 0.35 + (rng.random((4, 3)) * np.exp(-((apart / rng.uniform(1.5, 4, (4, 3))) ** 2))).sum(-1)
    level = (daily / daily.mean(0) * np.exp(0.12 * wandering(rng, 100, snapshots, 4)))[:, kinds]
    own = 0.75 if households else 0.15
    level *= np.exp(own * wandering(rng, 3, snapshots, count) - own**2 / 2) * scatter(rng, 0.3, count)
    active = (level * (rng.uniform(0.12, 0.25) if households else rng.uniform(0.25, 0.5))).clip(max=1.3)
    reactive = active * scatter(rng, 0.2, count) * scatter(rng, 0.15, active.shape)
    demand = np.zeros((len(net.bus), snapshots), complex)
    np.add.at(
        demand,
        net.load.bus.to_numpy(int),
        (active * net.load.p_mw.to_numpy() + 1j * reactive * net.load.q_mvar.to_numpy()).T,
    )
    plants = len(net.sgen)
    wind = expit(2 * wandering(rng, 50, snapshots, 1) + 0.5 * wandering(rng, 10, snapshots, plants) - 1)
    output = np.where(net.sgen.type.to_numpy() == "WP", wind, sunshine(rng, snapshots, plants))
    np.add.at(demand, net.sgen.bus.to_numpy(int), -(output * net.sgen.p_mw.to_numpy()).T)
    return demand.T
