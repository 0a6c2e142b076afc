"""A user's readings as the solver's rows, and the solver's verdicts on them as a table."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.grid import QUANTITIES
from lightning_gtl.domains.power.known_ratios import KnownRatios
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.regulators import is_off_load
from lightning_gtl.domains.power.solver import gross_errors
from lightning_gtl.domains.power.solver.jit import compiled
from lightning_gtl.domains.power.solver.system import System

# The columns of a branch's row. Its second stays empty, so that P and Q stand where a bus has them.
_BRANCH_QUANTITIES = ("i_ka", None, "p_mw", "q_mvar")
DEAD, SHARED_SLACK, NOT_USED, UNPOWERED = range(100, 104)
REASONS = gross_errors.REASONS | {
    DEAD: "the element is out of service, cut off from every slack, or bridged by a switch",
    SHARED_SLACK: "another slack is fused with this one, so its power cannot be told apart",
    NOT_USED: "this model reads buses only",
    UNPOWERED: "no bus but a slack is energised",
}
# As shares of the grid's rating, and of the snapshots.
_LIVE_FLOW, _LIVE_SHARE = 0.002, 0.1


@compiled
def _to_rows(values: np.ndarray, row: np.ndarray, scale: np.ndarray, offset: np.ndarray, rows: int) -> np.ndarray:
    signal = np.full((len(values), rows, 4), np.nan)
    for snapshot in range(len(values)):
        for place in range(len(row)):
            for kind in range(4):
                value = values[snapshot, place, kind] * scale[place, kind] - offset[place, kind]
                if not np.isnan(value):
                    wraps = kind == 1 and abs(value) < 1e6
                    signal[snapshot, row[place], kind] = (value + np.pi) % (2 * np.pi) - np.pi if wraps else value
    return signal


def _in_banks(system: System, terminals: np.ndarray) -> tuple[System, np.ndarray]:
    """Parallel transformers step together, and share one ratio. One that is metered keeps its own."""
    ends, bank = np.unique(np.c_[system.trafo[:, :2], terminals], axis=0, return_inverse=True)
    admittance = np.zeros((len(ends), 4), complex)
    np.add.at(admittance, bank.ravel(), system.trafo_admittance)
    return system._replace(trafo=np.ascontiguousarray(ends), trafo_admittance=admittance), bank.ravel()


class ReadingRows:
    """The places where a grid can be read: its buses, then the given ``Places.terminals``."""

    def __init__(self, network: PandapowerGrid, terminals: np.ndarray, with_branches: bool = True) -> None:
        grid, buses, branches = network.grid, network.buses, (network.line, network.trafo)
        idle, count = grid.idle_voltage, len(buses.labels)
        self.row = np.r_[buses.node, np.full(len(terminals), -1)]
        self.scale, self._offset = np.ones((len(self.row), 4)), np.zeros((len(self.row), 4))
        self.scale[:count, 0], self.scale[:count, 1] = 1 / np.abs(idle[buses.node]), np.pi / 180
        self._offset[:count, 0], self._offset[:count, 1] = 1, np.angle(idle[buses.node])
        self._unusable = np.zeros((len(self.row), 4), dtype=np.int8)
        self._unusable[:count, 2:][buses.shares_slack] = SHARED_SLACK
        # Past these, a reading shows that an element is live although the net has it dead.
        self._life, flow = np.full((len(self.row), 4), np.inf), _LIVE_FLOW * grid.rating.sum()
        self._life[:count][buses.node < 0] = 0.5, np.inf, flow, flow

        ends: list[tuple[int, int]] = []
        admittances, units, at_trafos = [], [], np.full((len(network.changers.live), 2), -1)
        for place, (kind, position, side) in enumerate(terminals.tolist(), start=count):
            own = branches[kind]
            near, far = own.node[[side, 1 - side], position]
            admittance = own.admittance[side, [side, 1 - side], position]
            if not admittance.any():
                self._life[place] = flow / (np.sqrt(3) * own.kilovolts[side, position]), np.inf, flow, flow
            elif with_branches and near != far:
                self.row[place] = len(idle) + len(ends)
                # From kA to MVA per unit of u.
                self.scale[place, 0] = np.sqrt(3) * own.kilovolts[side, position] * abs(idle[near])
                if own is network.trafo:
                    at_trafos[position, side ^ own.tapped[position]] = len(ends)
                ends.append((near, far))
                admittances.append(idle[near].conjugate() * admittance * idle[[near, far]])
                units.append(np.fmin(self.scale[place, 0] * own.rated_ka[side, position], grid.rating.sum()))
        self._unusable[self.row < 0] = DEAD
        if not with_branches:
            self._unusable[count:] = NOT_USED
        self.scale[self._unusable > 0] = np.nan

        self.is_usable, self._network, self._every_terminal = self._unusable == 0, network, terminals
        self.system, self.terminals = grid.system, terminals[self.row[count:] >= 0]  # those that have a row
        if ends:
            # A rating of 0 or none at all says nothing of the flow.
            unit = np.where(np.array(units) > 0, units, grid.rating.sum())
            self.system = grid.metered(np.array(ends), np.array(admittances), unit)
        # By changer: its row in the solver's taps, or -1.
        self.bank, live = np.full(len(at_trafos), -1), network.changers.live
        self.system, self.bank[live] = _in_banks(self.system, at_trafos[live])
        self.witnesses = np.zeros(len(self.system.trafo))
        np.maximum.at(self.witnesses, self.bank[live], network.witnesses[live])
        if network.regulating[live].any():
            regulating = np.zeros(len(self.witnesses))
            np.maximum.at(regulating, self.bank[live], network.regulating[live])
            self.system = self.system._replace(regulating=regulating * (self.witnesses == 0))
        off_load = np.zeros(len(self.witnesses), bool)
        off_load[self.bank[live]] = is_off_load(network.source)[live]
        self.system = self.system._replace(off_load=off_load)
        self.screen = KnownRatios(grid, self.system, self.witnesses).screen

    def signal(self, values: np.ndarray) -> np.ndarray:
        """Readings [snapshots, places, 4] in the user's units, as the solver's."""
        signal = _to_rows(values, self.row, self.scale, self._offset, len(self.system.unit))
        # Some meters give a current the sign of its power, and others its own: neither is relied on.
        signal[:, len(self.system.order) :, 0] = np.abs(signal[:, len(self.system.order) :, 0])
        return signal

    def of(self, readings: Readings, times: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The solver's values and standard deviations at some of the times."""
        values = self.signal(readings.values[times])
        if readings.std is None:
            return values, gross_errors.DEFAULT_STD
        std = np.full_like(values, np.nan)
        std[:, self.row[self.row >= 0]] = (readings.std[times] * self.scale)[:, self.row >= 0]
        return values, std

    @cached_property
    def branches(self) -> tuple[np.ndarray, np.ndarray]:
        """Those whose flows get intervals, as ``flow_variances`` takes them: the banks, then the live lines."""
        line, idle = self._network.line, self._network.grid.idle_voltage
        ends = line.node.T[line.live]
        admittance = idle[ends[:, :1]].conj() * line.admittance[0].T[line.live] * idle[ends]
        both = np.r_[self.system.trafo[:, :2], ends], np.r_[self.system.trafo_admittance[:, :2], admittance]
        return np.ascontiguousarray(both[0], np.int64), np.ascontiguousarray(both[1], complex)

    def by_element(self, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sizes [snapshots, ``branches``, (current, P)], by line and by transformer, with currents in MVA per pu."""
        grid, line, trafo = self._network.grid, self._network.line, self._network.trafo
        banks = len(self.system.trafo)
        flows = flows / np.c_[np.abs(grid.idle_voltage[self.branches[0][:, 0]]), np.ones(flows.shape[1])]
        by_line, by_trafo = (np.zeros((len(flows), len(each.index), 2)) for each in (line, trafo))
        bank = self.bank[np.flatnonzero(trafo.live)]
        share = np.abs(grid.system.trafo_admittance[: len(bank), 1] / self.system.trafo_admittance[bank, 1])
        by_line[:, line.live] = flows[:, banks:]
        by_trafo[:, trafo.live] = flows[:, bank] * share[:, None]
        return by_line, by_trafo

    def describe(self, place: int, kind: int) -> tuple[str, int, str]:
        return describe(len(self._network.buses.labels), self._every_terminal, place, kind)

    def live_but_dead(self, readings: Readings, snapshots: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The places that the net has dead and whose meters keep saying otherwise, with those snapshots."""
        for place in np.intersect1d(np.flatnonzero(np.isfinite(self._life).any(axis=1)), readings.meters[0]):
            alive = (np.abs(readings.values[snapshots, place]) > self._life[place]).any(axis=1)
            if alive.mean() > _LIVE_SHARE:
                yield place, snapshots[alive]

    def by_place(self, reason: np.ndarray) -> np.ndarray:
        """The solver's ``reason`` [snapshots, rows, 4], with those of the places that it does not see."""
        return np.where(self.is_usable, reason[:, self.row], self._unusable)


def describe(buses: int, terminals: np.ndarray, place: int, kind: int) -> tuple[str, int, str]:
    """A meter's sort of element, its position among those, and its quantity."""
    if place < buses:
        return "bus", int(place), QUANTITIES[kind]
    is_trafo, position, _ = terminals[place - buses].tolist()
    return "trafo" if is_trafo else "line", position, str(_BRANCH_QUANTITIES[kind])


def mostly_rejected(readings: Readings, reason: np.ndarray) -> list[str]:
    """A remark on each quantity of which the solver kept less than half, as it would of a wrong unit or sign."""
    buses = len(readings.places.buses)
    read = np.count_nonzero(~np.isnan(readings.values[:, :buses]), axis=(0, 1))
    lost = np.count_nonzero((reason[:, :buses] > 0) & (reason[:, :buses] < DEAD), axis=(0, 1))
    return [
        f"set aside {count} of {total} readings of {name}: check its unit and sign, and the buses"
        for name, count, total in zip(QUANTITIES, lost, read, strict=True)
        if count > max(total / 2, 2)
    ]


def rejected_table(readings: Readings, reason: np.ndarray) -> pd.DataFrame:
    """``result.rejected``, given the ``reason`` by place."""
    time, place, kind = cells = np.nonzero((reason > 0) & ~np.isnan(readings.values))
    on_branch = (place >= len(readings.places.buses)).astype(int)
    quantity = np.array([QUANTITIES, _BRANCH_QUANTITIES], dtype=object)[on_branch, kind]
    rejected = readings.rejected.copy()
    rejected.add(time, place, quantity, readings.values[cells], pd.Series(reason[cells]).map(REASONS).to_numpy())
    return rejected.table()
