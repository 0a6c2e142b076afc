"""Synthetic grids in operation, where the field differs from the net: taps move, and records are out of date."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.domains.power.grid import Transformers
from lightning_gtl.domains.power.powerflow import power_flow
from lightning_gtl.domains.power.synthetic.customers import draw_weather
from lightning_gtl.domains.power.synthetic.draws import log_uniform
from lightning_gtl.domains.power.synthetic.family import (
    Plant,
    Simulation,
    distinct,
    draw_plant,
    draw_slack,
    is_operable,
)
from lightning_gtl.domains.power.synthetic.wiring import Tree, Wiring

# The share of the grids that have each fault.
FAULTS = {"tap": 0.15, "switch": 0.04, "impedance": 0.04, "generation": 0.04, "load": 0.04}
_HIGHEST_STEP = 3
# The findings catch most faults, and refuse or widen for them. The calibration holds this share of them.
UNDETECTED = 0.5


@dataclass
class Operation(Simulation):
    heads: tuple[np.ndarray, np.ndarray, np.ndarray]  # the feeders' first lines, as ``Grid.metered`` takes them
    unlisted: np.ndarray  # the part of ``power`` that the net has no rating for

    def graph(self) -> Graph:
        graph = self.grid.graph(self.voltage, self.power, unlisted=self.unlisted)
        graph.physics = self.grid.metered(*self.heads)
        return graph


def _feeder_heads(tree: Tree, wiring: Wiring) -> np.ndarray:
    return wiring.is_line & (tree.behind_transformer | tree.slack)[wiring.ends[:, 0]]


def _move_open_point(tree: Tree, wiring: Wiring, rng: np.random.Generator) -> Wiring:
    """Open one line, and feed what lies behind it through a tie from anywhere else."""
    on_feeder = ~tree.slack & ~tree.behind_transformer
    lines = np.flatnonzero((wiring.is_line & ~_feeder_heads(tree, wiring))[: np.count_nonzero(~tree.slack)])
    if not len(lines):
        return wiring
    line, ends = rng.choice(lines), wiring.ends.copy()
    behind = tree.upstream(1 * (np.arange(len(on_feeder)) == ends[line, 1])) > 0
    ends[line] = rng.choice(np.flatnonzero(on_feeder & ~behind)), rng.choice(np.flatnonzero(behind))
    return replace(wiring, ends=ends)


def _unlisted(plant: Plant, feeds: bool, rng: np.random.Generator) -> np.ndarray:
    """MW [snapshots, nodes] of PV, or of a large load that is on now and then, at up to three customers."""
    power, load = np.zeros(plant.demand.shape), plant.load.real
    nodes = rng.choice(np.flatnonzero((load > 0) & ~plant.tree.behind_transformer), rng.integers(1, 4))
    if feeds:
        share = -draw_weather(np.zeros(len(nodes), int), len(power), rng)
    else:
        share = 1.0 * (rng.random((len(power), len(nodes))) < rng.uniform(0.1, 0.5))
    power[:, nodes] = share * load[nodes] * log_uniform(rng, 1, 5)
    return power


def _tap_shifts(snapshots: int, rng: np.random.Generator) -> np.ndarray:
    """A position that is wrong for good, or one that moves."""
    centre, steps = rng.choice([-2, -1, -1, 0, 1, 1, 2]), rng.integers(-1, 2, snapshots)
    steps = centre + steps * (not centre or rng.random() < 0.6)
    return steps.clip(-_HIGHEST_STEP, _HIGHEST_STEP) * rng.choice([0.01, 0.0125, 0.015, 0.025])


def _operate(faults: float, buses: tuple[int, int], snapshots: int, rng: np.random.Generator) -> Operation | None:
    plant = draw_plant(buses, snapshots, rng)
    tree = plant.tree
    stated = plant.stated
    has = {name: rng.random() < faults * share for name, share in FAULTS.items()}
    heads = _feeder_heads(tree, stated)
    # A head's meter is simulated from the true voltages and the stated line, so that line must be as stated.
    factor = np.where(stated.is_line & has["impedance"], log_uniform(rng, 0.5, 2), 1)
    true = replace(stated, impedance=np.where(heads, stated.impedance, plant.true.impedance * factor))
    true = _move_open_point(tree, true, rng) if has["switch"] else true
    unlisted = np.zeros(plant.demand.shape)
    for name in filter(has.get, ("generation", "load")):
        unlisted += _unlisted(plant, name == "generation", rng)
    grid = replace(
        plant.grid(stated), transformers=Transformers(stated.ends[~stated.is_line], stated.blocks()[~stated.is_line])
    )
    slack, shifts = draw_slack(grid, snapshots, rng), np.zeros(snapshots)
    if has["tap"] and not stated.is_line.all():
        shifts = _tap_shifts(snapshots, rng)
        if rng.random() < 0.5:
            # The changer follows the high side, and holds the low side still.
            slack = (1 + (slack - 1) / 3) / (1 + shifts[:, None])
    voltage, power = np.empty((2, *unlisted.shape), complex)
    for shift in np.unique(shifts):
        field, then = plant.grid(replace(true, ratio=true.ratio / (1 + shift * ~true.is_line))), shifts == shift
        voltage[then] = power_flow(field, (plant.demand + unlisted)[then], slack[then])
        power[then] = field.power(voltage[then]) * (field.slack | (field.rating > 0))
    if not is_operable(voltage, grid):
        return None
    grid, ends = plant.maybe_unrated(grid, rng), stated.ends[heads]
    admittance = grid.idle_voltage[ends[:, :1]].conj() * stated.blocks()[heads, 0] * grid.idle_voltage[ends]
    # Cables are rated well above what they carry, and those of one substation are alike.
    carried = tree.downstream(grid.rating)[ends[:, 1]]
    unit = np.full(len(ends), (log_uniform(rng, 1, 4) * carried.max(initial=0)).clip(1e-6, grid.rating.sum()))
    return Operation(grid, voltage, power, (ends, admittance, unit), unlisted)


def operate_grid(snapshots: int, buses: tuple[int, int], seed: int | list[int], faults: float = 1.0) -> Operation:
    """One grid of the family. ``faults`` is a factor on their rates."""
    return next(distinct(partial(_operate, faults), 1, snapshots, buses, seed))
