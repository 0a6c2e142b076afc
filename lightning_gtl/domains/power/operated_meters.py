"""Meters of a grid in operation: they stay where they are, read feeders too, and go wrong for good."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.domains.power.meters import ACCURACY, GridMeters, with_relative_noise
from lightning_gtl.domains.power.solver.system import System

# Shares of the grids: whose meters stay in place, read the busbars' voltages, and read the feeders' heads.
_FIXED, _BUSBARS, _HEADS = 0.6, 0.5, 0.4
_AMPERES = 0.35  # of those that read the heads
# Of the grids whose meters stay in place.
_BIASED, _STUCK, _LAGGING = 0.06, 0.02, 0.02


def _head_readings(system: System, u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    current = (system.terminal_admittance * u[:, system.terminal]).sum(-1)
    power, size = u[:, system.terminal[:, 0]] * current.conj(), np.abs(current)
    size *= 1 + ACCURACY[2] * rng.standard_normal(size.shape)
    readings = with_relative_noise(np.stack([size, size * np.nan, power.real, power.imag], axis=-1), rng)
    readings += ACCURACY[3] * system.unit[u.shape[1] :, None] * rng.standard_normal(readings.shape)
    readings[..., [2, 3] if rng.random() < _AMPERES else [0]] = np.nan
    return readings


def _go_wrong(readings: np.ndarray, substation: np.ndarray, share: float, rng: np.random.Generator) -> None:
    if len(voltmeters := np.flatnonzero(~np.isnan(readings[0, :, 0]))):
        biased, stuck = rng.choice(voltmeters, 2)
        readings[:, biased, 0] += (rng.random() < share * _BIASED) * rng.choice([-1, 1]) * rng.uniform(0.003, 0.015)
        if rng.random() < share * _STUCK:
            readings[:, stuck, 0] = readings[0, stuck, 0]
    if rng.random() < share * _LAGGING:
        # Snapshots are independent, so a nearby time is a blend with another one.
        customers = readings[:, ~substation]
        readings[:, ~substation] += rng.uniform(0.1, 0.5) * (np.roll(customers, 1, axis=0) - customers)


@dataclass(frozen=True)
class OperatedMeters(GridMeters):
    """Their readings go on past the nodes, with those of the system's terminals."""

    lasting: float = 1.0  # a factor on the rates of lasting faults

    def read_graph(self, graph: Graph, snapshots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        system, signal = cast(System, graph.physics), with_relative_noise(graph.signal[snapshots].astype(float), rng)
        rate, always = np.exp(rng.uniform(*np.log(self.rate))), system.slack & (rng.random() < self.substation)
        readings, busbar = self._read(signal, graph.unit, rate, always, rng), np.zeros(graph.nodes, dtype=bool)
        noisy, fixed = signal + self.noise * graph.unit * rng.standard_normal(signal.shape), rng.random() < _FIXED
        if fixed:
            readings = np.where(np.isnan(readings[:1]), np.nan, noisy)
        busbar[system.trafo[:, 1]] = True
        if rng.random() < _BUSBARS:
            readings[:, busbar, 0] = noisy[:, busbar, 0]
        if fixed:
            _go_wrong(readings, busbar | system.slack, self.lasting, rng)
        readings = self._spoiled(readings, rng)
        if rng.random() >= _HEADS:
            return readings
        heads = _head_readings(system, 1 + graph.state[snapshots, :, 0].astype(complex), rng)
        return np.concatenate([readings, heads], axis=1)
