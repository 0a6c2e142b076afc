"""Classical estimators that know a net's ratings and nothing of its past, as ours does.

Each takes readings and their deviations [snapshots, buses, 4], and gives complex voltages, NaN where it fails.
"""

import copy
from typing import Any

import numpy as np

from benchmarks.peers import pandapower_wls, with_pseudo_measurements
from benchmarks.scenes import Scene
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.powerflow import power_flow

_FLOWS, _OUTLIER = 4000, 6


def generic_states(net: Any, rng: np.random.Generator) -> Scene:
    """Loads share a level from 5 to 90% of their ratings and scatter about it, and so do generators."""
    network = read_network(net)
    grid, shape = network.grid, (_FLOWS, len(network.grid.slack))
    level, weather = rng.uniform(0.05, 0.9, (_FLOWS, 1)), rng.uniform(-0.5, 1, (_FLOWS, 1)).clip(min=0)
    drawn = level * rng.lognormal(-0.125, 0.5, shape) * grid.load
    drawn = drawn.real + 1j * drawn.imag * rng.normal(1, 0.3, shape)
    fed = (weather * rng.lognormal(-0.125, 0.5, shape)).clip(max=1) * grid.generation
    voltage = power_flow(grid, drawn - fed, np.repeat(rng.normal(1, 0.01, (_FLOWS, 1)), grid.slack.sum(), axis=1))
    voltage = voltage[np.isfinite(voltage).all(axis=1)]
    return Scene(net, network.buses.at_buses(voltage), network.buses.at_buses(grid.power(voltage)))


def linear(generic: Scene, values: np.ndarray, std: np.ndarray, robust: bool) -> np.ndarray:
    """A Gaussian fitted to the states, conditioned on the readings. ``robust`` drops outliers, the worst first."""
    readable = generic.exact.reshape(len(generic.voltage), -1)
    mean, voltage = readable.mean(axis=0), generic.voltage.mean(axis=0)
    centred = (readable - mean) / np.sqrt(len(readable))
    covariance, cross = centred.T @ centred, (generic.voltage - voltage).T @ centred / np.sqrt(len(readable))
    found = []
    for value, noise in zip(values.reshape(len(values), -1), std.reshape(len(values), -1), strict=True):
        read = np.flatnonzero(~np.isnan(value))
        while True:
            precision = np.linalg.inv(covariance[np.ix_(read, read)] + np.diag(noise[read] ** 2 + 1e-12))
            weights = precision @ (value - mean)[read]
            residuals = abs(weights) / np.sqrt(np.diag(precision))
            if not robust or residuals.max(initial=0) <= _OUTLIER:
                break
            read = np.delete(read, residuals.argmax())
        found.append(voltage + cross[:, read] @ weights)
    return np.array(found)


def estimates(generic: Scene, values: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
    """WLS takes the states' mean and deviation as pseudo-measurements at unread buses.

    Allocation-factor WLS instead estimates one share of the ratings for the loads, and one for the generators.
    """
    clustered = copy.deepcopy(generic.net)
    clustered.load["type"], clustered.sgen["type"] = "load", "generator"
    return {
        "WLS": pandapower_wls(generic.net, *with_pseudo_measurements(generic.net, values, std, generic.power))[0],
        "AF-WLS": pandapower_wls(clustered, values, std.clip(min=1e-5), "af-wls")[0],
        "linear": linear(generic, values, std, robust=False),
        "linear, robust": linear(generic, values, std, robust=True),
    }
