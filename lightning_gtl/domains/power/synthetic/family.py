"""Whole synthetic grids with solved snapshots."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lightning_gtl.data.operators import edge_list_key
from lightning_gtl.domains.power.grid import Grid
from lightning_gtl.domains.power.powerflow import power_flow
from lightning_gtl.domains.power.synthetic.customers import (
    draw_charging,
    draw_demand,
    draw_generators,
    draw_loads,
    draw_storage,
    draw_weather,
)
from lightning_gtl.domains.power.synthetic.draws import correlated, log_uniform
from lightning_gtl.domains.power.synthetic.wiring import Tree, Wiring, draw_tree, draw_wiring
from lightning_gtl.errors import InputError

_MAX_FAILURES = 1000
# In MVA.
_LARGEST_LV_CUSTOMER, _SMALLEST_PLANT = 0.03, 0.3


@dataclass
class Simulation:
    grid: Grid  # as its operator believes it to be
    voltage: np.ndarray  # [snapshots, nodes], on the grid as it truly is
    power: np.ndarray


_Simulation = TypeVar("_Simulation", bound=Simulation)


def draw_slack(grid: Grid, snapshots: int, rng: np.random.Generator) -> np.ndarray:
    return 1 + log_uniform(rng, 0.002, 0.02) * correlated(rng, 0.7, snapshots, grid.slack.sum()).clip(-2.5, 2.5)


def simulate_on(grid: Grid, snapshots: int, rng: np.random.Generator) -> Simulation:
    """The family's customers and weather on a given grid, with its own ratings. A diverging snapshot is scaled down."""
    rated, size = grid.load.real, len(grid.slack)
    typical = np.median(grid.rating[grid.rating > 0])
    tangent = np.divide(grid.load.imag, rated, out=np.zeros(size), where=rated != 0)
    demand = draw_demand(rated, tangent, rated > 3 * typical, typical < _LARGEST_LV_CUSTOMER, snapshots, rng)
    kinds = rng.integers(0, 3, size) * (np.abs(grid.generation) > max(2 * typical, _SMALLEST_PLANT))
    demand += draw_charging(grid.flexible, snapshots, rng) - grid.generation * draw_weather(kinds, snapshots, rng)
    slack = draw_slack(grid, snapshots, rng)
    for _ in range(20):
        voltage = power_flow(grid, demand, slack)
        diverged = np.isnan(voltage).any(axis=1)
        if not diverged.any():
            return Simulation(grid, voltage, grid.power(voltage) * (grid.slack | (grid.rating > 0)))
        demand[diverged] *= 0.7
    raise InputError(f"the power flow of {grid.name} diverges even at a thousandth of its ratings")


@dataclass
class Plant:
    """A grid and what its customers draw, before any power flow."""

    tree: Tree
    stated: Wiring
    true: Wiring
    load: np.ndarray
    generation: np.ndarray
    flexible: np.ndarray
    demand: np.ndarray  # [snapshots, nodes]
    set_point: float

    def grid(self, wiring: Wiring) -> Grid:
        name = "grid-" + edge_list_key(self.stated.ends[:, 0], self.stated.ends[:, 1], len(self.load))
        idle = wiring.idle_voltage(self.set_point)
        return Grid(wiring.admittance(), wiring.slack, idle, self.load, self.generation, self.flexible, name)

    def maybe_unrated(self, grid: Grid, rng: np.random.Generator) -> Grid:
        if rng.random() >= 0.03:
            return grid
        return replace(grid, generation=0 * self.load, flexible=0 * self.flexible).with_guessed_loads(grid.rating > 0)


def draw_plant(buses: tuple[int, int], snapshots: int, rng: np.random.Generator) -> Plant:
    low_voltage = rng.random() < 0.4
    tree = draw_tree(round(log_uniform(rng, *buses)), low_voltage, rng)
    load, demand = draw_loads(tree, low_voltage, snapshots, rng)
    generation, output = draw_generators(tree, load, low_voltage, snapshots, rng)
    flexible, charging = draw_storage(load, snapshots, rng)
    stated = draw_wiring(tree, load, generation, low_voltage, rng)
    error = rng.uniform(0, 0.25) * (rng.random() < 0.4) * rng.uniform(-1, 1, len(stated.impedance))
    true = replace(stated, impedance=stated.impedance * (1 + error * stated.is_line))
    return Plant(tree, stated, true, load, generation, flexible, demand - output + charging, rng.uniform(1, 1.04))


def is_operable(voltage: np.ndarray, grid: Grid) -> bool:
    """Not if a snapshot diverges, or lies where protection would have tripped."""
    return bool((abs(abs(voltage / grid.idle_voltage) - 0.98) < 0.18).all())


def _simulate(buses: tuple[int, int], snapshots: int, rng: np.random.Generator) -> Simulation | None:
    plant = draw_plant(buses, snapshots, rng)
    grid, field = plant.grid(plant.stated), plant.grid(plant.true)
    voltage = power_flow(field, plant.demand, draw_slack(grid, snapshots, rng))
    if not is_operable(voltage, grid):
        return None
    return Simulation(
        plant.maybe_unrated(grid, rng), voltage, field.power(voltage) * (field.slack | (field.rating > 0))
    )


def distinct(
    simulate: Callable[[tuple[int, int], int, np.random.Generator], _Simulation | None],
    count: int,
    snapshots: int,
    buses: tuple[int, int],
    seed: int | list[int],
) -> Iterator[_Simulation]:
    if not 8 <= buses[0] <= buses[1]:
        raise InputError(f"buses must be (low, high) with 8 <= low <= high, not {buses}")
    rng, names, failures = np.random.default_rng(seed), set[str](), 0
    while len(names) < count:
        simulation, failures = simulate(buses, snapshots, rng), failures + 1
        if simulation is not None and simulation.grid.name not in names:
            names.add(simulation.grid.name)
            failures = 0
            yield simulation
        elif failures > _MAX_FAILURES:
            raise InputError(f"buses {buses} gave only {len(names)} of {count} distinct grids: widen the range")


def simulate_grids(count: int, snapshots: int, buses: tuple[int, int], seed: int | list[int]) -> Iterator[Simulation]:
    """``count`` grids, no two of one topology. Bus counts are log-uniform."""
    return distinct(_simulate, count, snapshots, buses, seed)
