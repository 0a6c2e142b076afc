"""A user's readings as the solver's rows, and the solver's verdicts on them as a table."""

import numpy as np
import pandas as pd

from lightning_gtl.power.grid import QUANTITIES
from lightning_gtl.power.pandapower_net import PandapowerGrid
from lightning_gtl.power.readings import Readings
from lightning_gtl.power.solver import gross_errors
from lightning_gtl.power.solver.jit import compiled

# The columns of a branch's row. Its second stays empty, so that P and Q stand where a bus has them.
_BRANCH_QUANTITIES = ("i_ka", None, "p_mw", "q_mvar")
DEAD, SHARED_SLACK, NOT_USED = range(100, 103)
REASONS = gross_errors.REASONS | {
    DEAD: "the element is out of service, cut off from every slack, or bridged by a switch",
    SHARED_SLACK: "another slack is fused with this one, so its power cannot be told apart",
    NOT_USED: "this model reads buses only",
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


class ReadingRows:
    """The places where a grid can be read: its buses, then the given ``Places.terminals``."""

    def __init__(self, network: PandapowerGrid, terminals: np.ndarray, with_branches: bool = True) -> None:
        grid, buses, branches = network.grid, network.buses, (network.line, network.trafo)
        idle, count = grid.idle_voltage, len(buses.labels)
        self.row = np.r_[buses.node, np.full(len(terminals), -1)]
        self._scale, self._offset = np.ones((len(self.row), 4)), np.zeros((len(self.row), 4))
        self._scale[:count, 0], self._scale[:count, 1] = 1 / np.abs(idle[buses.node]), np.pi / 180
        self._offset[:count, 0], self._offset[:count, 1] = 1, np.angle(idle[buses.node])
        self._unusable = np.zeros((len(self.row), 4), dtype=np.int8)
        self._unusable[:count, 2:][buses.shares_slack] = SHARED_SLACK
        # Past these, a reading shows that an element is live although the net has it dead.
        self._life, flow = np.full((len(self.row), 4), np.inf), _LIVE_FLOW * grid.rating.sum()
        self._life[:count][buses.node < 0] = 0.5, np.inf, flow, flow

        ends: list[tuple[int, int]] = []
        admittances, units = [], []
        for place, (kind, position, side) in enumerate(terminals.tolist(), start=count):
            own = branches[kind]
            near, far = own.node[[side, 1 - side], position]
            admittance = own.admittance[side, [side, 1 - side], position]
            if not admittance.any():
                self._life[place] = flow / (np.sqrt(3) * own.kilovolts[side, position]), np.inf, flow, flow
            elif with_branches and near != far:
                self.row[place] = len(idle) + len(ends)
                # From kA to MVA per unit of u.
                self._scale[place, 0] = np.sqrt(3) * own.kilovolts[side, position] * abs(idle[near])
                ends.append((near, far))
                admittances.append(idle[near].conjugate() * admittance * idle[[near, far]])
                units.append(np.fmin(self._scale[place, 0] * own.rated_ka[side, position], grid.rating.sum()))
        self._unusable[self.row < 0] = DEAD
        if not with_branches:
            self._unusable[count:] = NOT_USED
        self._scale[self._unusable > 0] = np.nan

        self.system = grid.system
        if ends:
            # A rating of 0 or none at all says nothing of the flow.
            unit = np.r_[grid.power_unit, np.where(np.array(units) > 0, units, grid.rating.sum())]
            terminal = np.array(ends, dtype=np.int64)
            self.system = grid.system._replace(unit=unit, terminal=terminal, terminal_admittance=np.array(admittances))

    def signal(self, values: np.ndarray) -> np.ndarray:
        """Readings [snapshots, places, 4] in the user's units, as the solver's."""
        return _to_rows(values, self.row, self._scale, self._offset, len(self.system.unit))

    def of(self, readings: Readings, times: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The solver's values and standard deviations at some of the times."""
        values = self.signal(readings.values[times])
        if readings.std is None:
            return values, gross_errors.DEFAULT_STD
        std = np.full_like(values, np.nan)
        std[:, self.row[self.row >= 0]] = (readings.std[times] * self._scale)[:, self.row >= 0]
        return values, std

    def live_but_dead(self, readings: Readings) -> list[str]:
        """The elements that the net has dead, and whose meters keep saying otherwise."""
        places = np.flatnonzero(np.isfinite(self._life).any(axis=1))
        alive = (np.abs(readings.values[:, places]) > self._life[places]).any(axis=2).mean(axis=0) > _LIVE_SHARE
        names = readings.places.names(places[alive]).drop(columns="side", errors="ignore")
        return [f"{kind} {label}" for kind, column in names.items() for label in column.dropna().unique()]

    def mostly_rejected(self, readings: Readings, reason: np.ndarray) -> list[str]:
        """A remark on each quantity of which the solver kept less than half, as it would of a wrong unit or sign."""
        buses = len(readings.places.buses)
        read = np.count_nonzero(~np.isnan(readings.values[:, :buses]), axis=(0, 1))
        lost = np.count_nonzero(reason[:, self.row[:buses][self.row[:buses] >= 0]], axis=(0, 1))
        return [
            f"set aside {count} of {total} readings of {name}: check its unit and sign, and the buses"
            for name, count, total in zip(QUANTITIES, lost, read, strict=True)
            if count > max(total / 2, 2)
        ]

    def rejected(self, readings: Readings, reason: np.ndarray) -> pd.DataFrame:
        """``result.rejected``, given the solver's ``reason`` [times, rows, 4]."""
        reason = np.where(self._unusable > 0, self._unusable, reason[:, self.row]) * ~np.isnan(readings.values)
        time, place, kind = cells = reason.nonzero()
        on_branch = (place >= len(readings.places.buses)).astype(int)
        quantity = np.array([QUANTITIES, _BRANCH_QUANTITIES], dtype=object)[on_branch, kind]
        rejected = readings.rejected.copy()
        rejected.add(time, place, quantity, readings.values[cells], pd.Series(reason[cells]).map(REASONS).to_numpy())
        return rejected.table()
