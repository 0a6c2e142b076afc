"""Random radial feeders derived from Baran and Wu's case33bw, with solved snapshots."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.operators import edge_list_key
from lightning_gtl.domains.power.grid import Grid
from lightning_gtl.domains.power.powerflow import power_flow
from lightning_gtl.errors import InputError

if TYPE_CHECKING:
    from pandapower import pandapowerNet

# Standard deviations: pu, radians, and for P and Q shares of the rating.
METER_NOISE = (0.002, 0.002, 0.02, 0.02)
_KILOVOLTS = 12.66
_MAX_FAILURES = 1000


@dataclass(frozen=True)
class FeederFamily:
    """The law of the feeders and their snapshots. Pairs are ranges of uniform draws.

    Args:
        buses: Bus count, reached by pruning leaves from case33bw or grafting new ones.
        moves: The most branches that are moved to another bus.
        spread: Factor on each resistance, reactance and load rating.
        pv_share: Share of the buses with PV.
        pv_size: PV rating as a multiple of the bus's load.
        empty_share: Share of the buses with nothing connected, drawn per feeder.
        load_level: Load as a share of the rating, drawn per snapshot.
        scatter: Sigma of the lognormal factor (of mean 1) on each bus's load, drawn per snapshot.
        sun: PV output as a share of the rating, drawn per snapshot; below 0 is night.
        slack: Slack voltage in pu, drawn per snapshot. The middle of the range is the set point.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.FeederDataModule(gtl.FeederFamily(buses=(30, 38), pv_share=0.6))
    """

    buses: tuple[int, int] = (14, 38)
    moves: int = 3
    spread: tuple[float, float] = (0.6, 1.4)
    pv_share: float = 0.25
    pv_size: tuple[float, float] = (0.5, 3.0)
    empty_share: tuple[float, float] = (0.0, 0.0)
    load_level: tuple[float, float] = (0.3, 1.1)
    scatter: float = 0.35
    sun: tuple[float, float] = (-0.7, 1.0)
    slack: tuple[float, float] = (1.0, 1.04)

    def __post_init__(self) -> None:
        limits = {"buses": (3, 1000), "spread": (0.01, 100), "pv_share": (0, 1), "empty_share": (0, 0.9)}
        limits |= {"sun": (-np.inf, np.inf), "slack": (0.5, 1.5)}
        for name, value in vars(self).items():
            lowest, highest = limits.get(name, (0, np.inf))
            low, high = np.broadcast_to(value, 2)
            if low > high:
                raise InputError(f"the feeder family's {name} must be (low, high), not {value}")
            if not lowest <= low <= high <= highest:
                raise InputError(f"the feeder family's {name} must lie between {lowest} and {highest}, not {value}")


@dataclass
class Feeder:
    """Bus 0 is the slack. Line k joins bus k + 1 to ``parents[k]``."""

    parents: np.ndarray
    ohms: np.ndarray
    grid: Grid
    demand: np.ndarray  # [snapshots, buses], load-positive complex MVA
    slack: np.ndarray  # [snapshots], pu
    voltage: np.ndarray  # [snapshots, buses], complex pu

    def to_pandapower(self) -> "pandapowerNet":
        """The feeder at its ratings. Each bus but the slack has one load and one static generator."""
        import pandapower as pp

        grid, buses = self.grid, np.arange(1, len(self.parents) + 1)
        net = pp.create_empty_network(name=grid.name)
        pp.create_buses(net, len(buses) + 1, vn_kv=_KILOVOLTS)
        pp.create_ext_grid(net, 0, vm_pu=grid.idle_voltage[0].real)
        pp.create_lines_from_parameters(net, self.parents, buses, 1.0, self.ohms.real, self.ohms.imag, 0.0, 0.4)
        pp.create_loads(net, buses, grid.load[1:].real, grid.load[1:].imag, in_service=grid.load[1:] != 0)
        pp.create_sgens(net, buses, grid.generation[1:].real, in_service=grid.generation[1:] != 0)
        return net


@cache
def _case33bw() -> tuple[dict[int, int], np.ndarray, np.ndarray]:
    """Each bus's parent, and by bus the impedance in ohms of the line to it and its load in MVA."""
    from pandapower.networks import case33bw

    net = case33bw()
    lines = net.line[net.line.in_service]
    ohms, load = np.zeros((2, len(net.bus)), dtype=complex)
    ohms[lines.to_bus] = (lines.r_ohm_per_km + 1j * lines.x_ohm_per_km) * lines.length_km
    load[net.load.bus] = net.load.p_mw + 1j * net.load.q_mvar
    return dict(zip(lines.to_bus.tolist(), lines.from_bus.tolist(), strict=True)), ohms, load


def _draw_tree(family: FeederFamily, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The parents of buses 1 and up, and the case33bw bus that each takes its line and load from."""

    def pick(buses: Collection[int]) -> int:
        return sorted(buses)[rng.integers(len(buses))]

    parent = dict(_case33bw()[0])
    originals, size = len(parent), rng.integers(family.buses[0], family.buses[1] + 1)
    while len(parent) + 1 > size:
        del parent[pick(parent.keys() - parent.values())]
    while len(parent) + 1 < size:
        parent[len(parent) + 1] = pick(parent)
    for _ in range(rng.integers(family.moves + 1)):
        moved = pick(parent.keys() - {1})
        branch = {moved}
        while children := {bus for bus, above in parent.items() if above in branch} - branch:
            branch |= children
        parent[moved] = pick(parent.keys() - branch)
    buses = np.array(sorted(parent))
    models = np.where(buses <= originals, buses, rng.integers(1, originals + 1, len(buses)))
    return np.searchsorted([0, *buses], [parent[bus] for bus in buses]), models


def _draw_feeder(
    family: FeederFamily, parents: np.ndarray, models: np.ndarray, snapshots: int, name: str, rng: np.random.Generator
) -> Feeder:
    _, model_ohms, model_load = _case33bw()
    lines, size = len(parents), len(parents) + 1
    resistance, reactance, rating = rng.uniform(*family.spread, (3, lines))
    ohms = model_ohms[models].real * resistance + 1j * model_ohms[models].imag * reactance
    connected = rng.permutation(lines) >= int(rng.uniform(*family.empty_share) * lines)
    load = np.r_[0, model_load[models] * rating * connected]
    pv = load.real * rng.uniform(*family.pv_size, size) * (rng.random(size) < family.pv_share)

    buses, series = np.arange(1, size), _KILOVOLTS**2 / ohms
    places = np.r_[parents, buses, parents, buses], np.r_[parents, buses, buses, parents]
    admittance = sp.csr_array((np.r_[series, series, -series, -series], places), shape=(size, size))
    idle = np.full(size, np.mean(family.slack), dtype=complex)
    grid = Grid(admittance, np.arange(size) == 0, idle, load, pv.astype(complex), np.zeros(size), name)

    level = rng.uniform(*family.load_level, (snapshots, 1))
    scatter = rng.lognormal(-(family.scatter**2) / 2, family.scatter, (snapshots, size))
    sun = rng.uniform(*family.sun, (snapshots, 1)).clip(min=0)
    demand = level * scatter * load - sun * pv
    slack = rng.uniform(*family.slack, snapshots)
    return Feeder(parents, ohms, grid, demand, slack, power_flow(grid, demand, slack[:, None] / idle[0]))


def generate_feeders(
    count: int, snapshots: int, family: FeederFamily, seed: int | list[int], exclude: Collection[str] = ()
) -> Iterator[Feeder]:
    """Solved feeders, no two of one topology and none of the ``exclude`` topologies."""
    rng, seen = np.random.default_rng(seed), set(exclude)
    for made in range(count):
        for _ in range(_MAX_FAILURES):
            parents, models = _draw_tree(family, rng)
            topology = edge_list_key(parents, np.arange(1, len(parents) + 1), len(parents) + 1)
            if topology not in seen:
                feeder = _draw_feeder(family, parents, models, snapshots, f"feeder-{topology}", rng)
                if np.isfinite(feeder.voltage).all():
                    break
        else:
            raise InputError(
                f"this feeder family gave only {made} of {count} distinct, solvable feeders: "
                "widen buses or moves, or lower load_level"
            )
        seen.add(topology)
        yield feeder
