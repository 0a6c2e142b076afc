"""Switched capacitors and reactors: the step that the readings favour, and what the other steps add to the variance.

A shunt is at the net's step, or with odds of 0.11 at each other one. The log likelihood of any change of steps is a
quadratic form, so every change of one or two shunts is tried at once.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from lightning_gtl.domains.power.buses import Buses
from lightning_gtl.domains.power.solver.passes import Screen
from lightning_gtl.domains.power.solver.shunt_evidence import Evidence, shunt_evidence
from lightning_gtl.domains.power.solver.system import System

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_SWITCHED = np.log(0.11)
# A shunt with more steps is tried at this many.
_MOST_STEPS = 33
# From a chance of 8% on, another step adds the variance of a change anywhere within its distance.
_RIVAL_GAIN, _UNIFORM = 4.0, 1 / 3


class Shunts(NamedTuple):
    """Those that can switch, with a row for each step that one can take. A choice is one row for each shunt."""

    position: np.ndarray  # [shunts]: in net.shunt
    node: np.ndarray  # [shunts]
    present: np.ndarray  # [shunts]: the choice that the grid's admittance holds
    owner: np.ndarray  # [rows]: the shunt
    step: np.ndarray  # [rows]
    change: np.ndarray  # [rows]: complex MVA drawn at the no-load voltage, beyond the present step's
    log_prior: np.ndarray  # [rows]

    def switched(self, system: System, choice: np.ndarray) -> System:
        diagonal = system.diagonal.copy()
        np.add.at(diagonal, self.node, self.change[choice].conj())
        return system._replace(diagonal=diagonal)

    def evidence(self, system: System, values: np.ndarray, weight: np.ndarray, found: Screen) -> Evidence:
        """Without the currents: one that falls with the first Mvar rises again with the next."""
        heard = weight.copy()
        heard[:, len(system.order) :, 0] = 0
        return shunt_evidence(system, values, heard, (found.voltage, found.taps), self.node)

    def _gains(self, score: np.ndarray, information: np.ndarray, choice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By row: the log odds of its best change from ``choice``, and the row that changes with it, or itself."""
        owner, rows = self.owner, np.arange(len(self.owner))
        move = (self.change - self.change[choice][owner]).imag
        alone = move * score[owner] - move**2 * information[owner, owner] / 2
        alone += self.log_prior - self.log_prior[choice][owner]
        alone[choice] = -np.inf
        pairs = alone[:, None] + alone - move[:, None] * move * information[np.ix_(owner, owner)]
        pairs[owner[:, None] == owner] = -np.inf
        pairs[rows, rows] = alone
        return pairs.max(axis=1), pairs.argmax(axis=1)

    def likeliest(self, score: np.ndarray, information: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one snapshot's evidence about ``start``: the best choice, and by row the log odds of a change to it."""
        choice = start.copy()
        for remaining in range(len(self.owner), -1, -1):
            moved = (self.change[choice] - self.change[start]).imag
            odds, partner = self._gains(score - information @ moved, information, choice)
            if not (remaining and odds[best := odds.argmax()] > 0):
                break
            choice[self.owner[[best, partner[best]]]] = best, partner[best]
        return choice, odds

    def rival_moves(self, evidence: Evidence) -> np.ndarray:
        """[snapshots, (more drawn, less), shunts]: the Mvar by which each may be off, as a standard deviation."""
        pairs = zip(evidence.score, evidence.information, strict=True)
        odds = np.array([self._gains(score, information, self.present)[0] for score, information in pairs])
        moves = np.sqrt(np.minimum(_RIVAL_GAIN * expit(odds), _UNIFORM)) * self.change.imag
        first = np.searchsorted(self.owner, np.arange(len(self.node)))
        return np.stack([np.maximum.reduceat(way * moves, first, axis=1) for way in (1, -1)], axis=1)


def rival_spread(moves: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """[snapshots, ...] from ``effects`` [snapshots, shunts, ...] per Mvar. Shunts may all switch together."""
    return np.einsum("tws,ts...->tw...", moves, np.abs(effects)).max(axis=1)


def _by_table(shunt: pd.Series) -> bool:
    return bool(pd.notna(flag := shunt.get("step_dependency_table")) and flag)


def has_step(net: "pandapowerNet", position: int, steps: np.ndarray) -> np.ndarray:
    shunt, tried = net.shunt.iloc[position], _drawn(net, position).index
    return np.isin(steps, tried) | (not _by_table(shunt)) & (steps % 1 == 0) & (steps >= 0) & (steps <= tried.max())


def _drawn(net: "pandapowerNet", position: int) -> pd.Series:
    """By step: the complex MVA that a shunt draws at its rated voltage."""
    shunt = net.shunt.iloc[position]
    if _by_table(shunt):
        table = net.shunt_characteristic_table
        rows = table[table.id_characteristic == shunt.id_characteristic_table].drop_duplicates("step").astype(float)
        return pd.Series((rows.p_mw.fillna(0) + 1j * rows.q_mvar.fillna(0)).to_numpy(), rows.step.to_numpy())
    step, last = float(shunt.step), float(pd.to_numeric(shunt.max_step, errors="coerce"))
    others = np.linspace(0, last, _MOST_STEPS).round() if step <= last < np.inf else np.zeros(0)
    steps = np.union1d(others, [step])
    return pd.Series(steps * complex(float(shunt.p_mw), float(shunt.q_mvar)), steps)


def _switchable(
    net: "pandapowerNet", buses: Buses, idle_voltage: np.ndarray, logged: tuple[int, ...]
) -> Iterator[tuple[int, int, pd.Series]]:
    """Each one's position and node, and by step what it draws beyond the present one."""
    rated = pd.to_numeric(net.shunt.reindex(columns=["vn_kv"])["vn_kv"]).to_numpy(float, na_value=np.nan)
    for position, bus in enumerate(buses.labels.get_indexer(net.shunt.bus).tolist()):
        if position in logged or buses.fused[bus] < 0 or not net.shunt.in_service.iloc[position]:
            continue
        drawn, step = _drawn(net, position), float(net.shunt.step.iloc[position])
        if step in drawn.index and np.ptp(np.imag(drawn.to_numpy())):
            voltage = abs(idle_voltage[buses.fused[bus]]) * np.nan_to_num(buses.kilovolts[bus] / rated[position], nan=1)
            yield position, buses.fused[bus], (drawn - drawn.loc[step]) * voltage**2


def read_shunts(
    net: "pandapowerNet", buses: Buses, idle_voltage: np.ndarray, logged: tuple[int, ...], usual: np.ndarray
) -> Shunts | None:
    """None if no shunt can switch. ``usual`` are the steps that the user's net has, and ``logged`` those held."""
    if not (found := [*_switchable(net, buses, idle_voltage, logged)]):
        return None
    positions, nodes, changes = zip(*found, strict=True)
    position, rows = np.array(positions), pd.concat(changes)
    owner, step = np.repeat(np.arange(len(found)), [len(each) for each in changes]), rows.index.to_numpy(float)
    present = np.flatnonzero(step == net.shunt.step.to_numpy(float)[position][owner])
    log_prior = _SWITCHED * (step != usual[position][owner])
    return Shunts(position, np.array(nodes, np.int64), present, owner, step, rows.to_numpy(complex), log_prior)
