"""The lowest and highest phase's voltage, and the highest phase's loading, with their intervals.

Each draw of the customers' phase powers is moved by a Gaussian update until it agrees with the readings, perturbed by
their noise (Matheron's rule), and is solved in the three sequence networks. Readings of the balanced quantities hold
those at the estimate. The columns are the draws' quantiles.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from scipy.special import expit

from lightning_gtl.certificate.calibration import INTERVAL_LEVEL
from lightning_gtl.domains.power.flows import Columns
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.result import INTERVAL_STDS, LOADING, LOADING_MAX, VM, VM_MAX, VM_MIN
from lightning_gtl.domains.power.sequences import TO_PHASES, Sequences, guessed_lines, in_phases
from lightning_gtl.domains.power.serving.bound_model import BoundModel, Run
from lightning_gtl.domains.power.serving.phase_draws import PowerDraws, as_read, standard_draws
from lightning_gtl.domains.power.serving.phase_meters import ACTIVE, PhaseReadings, placed_meters
from lightning_gtl.domains.power.serving.phase_update import Meters, PhaseUpdate
from lightning_gtl.domains.power.serving.snapshots import Update
from lightning_gtl.domains.power.solver import gross_errors
from lightning_gtl.domains.power.solver.system import LOADINGS
from lightning_gtl.domains.power.solver.work import SHIFT
from lightning_gtl.domains.power.unbalance import DRAWS, Customers

_TAIL = round((DRAWS + 1) * (1 - INTERVAL_LEVEL) / 2)
_RANKS = {"": DRAWS // 2, "_low": _TAIL - 1, "_high": DRAWS - _TAIL}
# Each step of the power flow cuts its error about tenfold.
_STEPS = 3
# In pu: the doubt in the voltage behind a transformer or a slack that voltmeters watch, and in its own unbalance
# if they read phases.
_LEVEL_STD, _SOURCE_UNBALANCE = 0.015, 0.001
# Of the logarithm of a zero-sequence impedance that is guessed.
_GUESS_STD = 0.3
# In pu. Below it a draw's customers no longer hold their power, so that no draw collapses.
_LOWEST_HELD = 0.7
_USABLE = (gross_errors.KEPT, gross_errors.DISAGREES)
# On log odds from a Gaussian likelihood, which is too sure where powers have long tails.
_TEMPERING = 0.5
State = tuple[list[np.ndarray], np.ndarray]  # what the currents add by sequence, and the zones' voltages by phase
Extremes = tuple[np.ndarray, ...]  # draws of the lowest and highest voltage by bus, and the highest loading by branch


class Balanced(NamedTuple):
    """The estimate, by snapshot."""

    at_points: np.ndarray  # complex voltages and currents, at the points of ``Sequences``
    power: np.ndarray  # by node
    voltage_std: np.ndarray  # by bus, as its interval has it
    loading_std: np.ndarray  # by line and then transformer


class Snapshot(NamedTuple):
    time: int
    balanced: Balanced
    prior: np.ndarray  # of the balanced estimate
    weight: np.ndarray  # [rows, 4]: the inverse variances of the readings that it used
    reason: np.ndarray  # [places, 4]: why it set the others aside


class WorstPhases:
    """For one state of the grid."""

    def __init__(self, bound: BoundModel, run: Run, table: Readings, read: PhaseReadings, factors: int) -> None:
        net, rng = bound.net, np.random.default_rng(0)
        self.net, self.read, self.sequences = net, read, Sequences(net)
        lone = read.lone[net.buses.node[read.lone.index] >= 0]
        customers = Customers(net, lone.set_axis(net.buses.node[lone.index]), rng)
        self.draws, self.nodes, self.row = PowerDraws(customers, factors, rng), customers.nodes, run.rows.row
        self._is_guessed = len(guessed_lines(net)) > 0
        self.own_meters, self.table = placed_meters(run.rows.is_usable, net, table, read, self.sequences)
        self.own_meters = self.own_meters[self.own_meters["node"].isin(self.nodes)]
        self.meters = Meters(self.table, self.sequences, self.nodes, rng)

        zones = len(self.meters.zones)
        level, turning = standard_draws(rng, zones), standard_draws(rng, 2, zones)
        self._sources = _LEVEL_STD * level, _SOURCE_UNBALANCE * (turning[0] + 1j * turning[1])
        self._guess, self._common = np.exp(_GUESS_STD * standard_draws(rng)), standard_draws(rng)
        self._lots = (rng.permutation(DRAWS) + 0.5) / DRAWS

        # The far end of a line with no charging carries the same current.
        branches, nodes = self.sequences.ends.shape[1], len(net.grid.slack)
        charged = np.abs(net.line.admittance[0].sum(axis=0)) > 1e-6 * net.grid.rating.sum()
        self._twice = np.flatnonzero(np.r_[charged, np.ones(len(net.trafo.index), bool)])
        self._ends = nodes + np.r_[np.arange(branches), branches + self._twice]
        rated = [np.sqrt(3) * each.kilovolts * each.rated_ka for each in (net.line, net.trafo)]
        with np.errstate(divide="ignore"):
            self._percent = (100 / np.concatenate(rated, axis=1).ravel()[self._ends - nodes, None]).astype(np.float32)
        self._points = {"customers": self.nodes, "meters": self.meters.points, "ends": self._ends}
        self._points["buses"] = net.buses.fused.clip(min=0)
        self._readers = {name: [each[own] for each in self.sequences.readers] for name, own in self._points.items()}

    def _at(self, name: str, balanced: np.ndarray, voltages: list[np.ndarray], sources: np.ndarray) -> np.ndarray:
        """[phases, points, draws]. ``sources`` [phases, zones, draws] shift the voltages, and drive no current."""
        points = self._points[name]
        found = in_phases(self._readers[name], voltages)
        found += balanced[points, None].astype(np.complex64)
        zone = self.meters.zone_at[points]
        if (zone >= 0).all():
            found += sources[:, zone]
        elif (zone >= 0).any():
            found[:, zone >= 0] += sources[:, zone[zone >= 0]]
        return found

    def _powers(self, given: Snapshot, alike: bool) -> tuple[np.ndarray, np.ndarray]:
        time, weight = given.time, given.weight[self.nodes, ACTIVE:]
        drawn, loadings = self.draws.around(given.balanced.power[self.nodes], given.prior[self.nodes], weight, alike)
        if len(own := self.own_meters):
            read = np.full((2, 3, len(self.nodes)), np.nan)
            phase, node = own["phase"].str[1].to_numpy(int) - 1, np.searchsorted(self.nodes, own["node"])
            read[own["kind"].to_numpy() - ACTIVE, phase, node] = self.read.values[time, own["column"]]
            # Only where their sum is in the estimate. A single-phase meter's other phases carry nothing.
            known = ~np.isnan(read[0]).all(axis=0) & (weight[:, 0] > 0)
            read[0] = np.nan_to_num(read[0])
            drawn[:, known], loadings[:, known] = as_read(drawn[:, known], read[..., known]), 0
        return drawn, loadings

    def _readings(self, time: int, weight: np.ndarray, reason: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By meter: the value, NaN for a balanced one, and the standard deviation, NaN if there is no reading."""
        place, kind, column = (self.table[name].to_numpy() for name in ("place", "kind", "column"))
        value, std = (np.r_[each[time], np.nan][column] for each in (self.read.values, self.read.std))
        std[~np.isin(reason[place, kind], _USABLE)] = np.nan
        cell, own = 4 * place + kind, weight[self.row[place], kind]
        balanced = (column < 0) & (own > 0) & ~np.isin(cell, cell[~np.isnan(std)])
        std[balanced] = own[balanced] ** -0.5
        return value, std

    def snapshot(self, given: Snapshot) -> Extremes:
        """Where the net's powers are of one moment, they may or may not tell of this one. The readings weigh both."""
        evidence, as_stated = self._begun(given, alike=False)
        if not self.draws.customers.is_momentary.any():
            return as_stated()
        its_evidence, alike = self._begun(given, alike=True)
        chosen = self._lots < expit(_TEMPERING * (its_evidence - evidence))
        if chosen.all() or not chosen.any():
            return alike() if chosen.all() else as_stated()
        return tuple(np.where(chosen, *pair) for pair in zip(alike(), as_stated(), strict=True))

    def _begun(self, given: Snapshot, alike: bool) -> tuple[float, Callable[[], Extremes]]:
        """The readings' log likelihood, which the first step gives, and the way to take the other steps."""
        balanced, at_points = given.balanced, given.balanced.at_points
        power, loadings = self._powers(given, alike)
        value, std = self._readings(given.time, given.weight, given.reason)
        level, turning = self._sources
        level = level * self.meters.watched(~np.isnan(std))[:, None]
        turning = turning * self.meters.watched(~np.isnan(std + value))[:, None]
        angle = np.exp(1j * np.angle(at_points[self.meters.zones]))[:, None]
        sources = (angle * (level + TO_PHASES[:, 2, None, None] * turning)).astype(np.complex64)
        estimated = (balanced.power[self.nodes] / at_points[self.nodes]).conj()[:, None].astype(np.complex64)

        def flow(unknowns: np.ndarray, voltage: np.ndarray) -> State:
            own, shifts = np.split(unknowns, [len(self.nodes)], axis=1)
            drawn = own.conj() * voltage * (1 / (voltage.real**2 + voltage.imag**2).clip(min=_LOWEST_HELD**2))
            return self.sequences.respond(self.nodes, drawn - estimated), shifts

        unknowns = np.concatenate([power, sources], axis=1)
        state = flow(unknowns, at_points[self.nodes, None].astype(np.complex64))
        fit = PhaseUpdate(self.meters, at_points, value, std, unknowns, loadings, self.draws.factors)
        first = fit.step(self._at("meters", at_points, *state))

        def finished() -> Extremes:
            found = flow(first, self._at("customers", at_points, *state))
            for _ in range(_STEPS - 1):
                found = flow(fit.step(self._at("meters", at_points, *found)), self._at("customers", at_points, *found))
            return self._extremes(balanced, found, fit)

        return fit.evidence, finished

    def _extremes(self, balanced: Balanced, state: State, fit: PhaseUpdate) -> Extremes:
        (voltages, sources), branches = state, len(balanced.loading_std)
        with np.errstate(invalid="ignore"):
            loadings = np.abs(self._at("ends", balanced.at_points, voltages, sources)) * self._percent
            highest = loadings.max(axis=0)
            highest[self._twice] = np.maximum(highest[self._twice], highest[branches:])
            highest = highest[:branches]
            if not fit.by_phase.any():
                highest = (highest + self._lacking(highest, balanced.loading_std)).clip(min=0)

        # Where a phase's voltage is read, the update has settled what the guess and the balanced estimate leave open.
        unread = ~np.append(self.meters.watched(fit.by_phase), False)[self.meters.zone_at[self._points["buses"]]]
        phasors = self._at("buses", balanced.at_points, voltages, sources)
        if self._is_guessed and unread.any():
            zero = (self._readers["buses"][1][unread] @ voltages[1]) * (self._guess - 1)
            phasors[:, unread] += (TO_PHASES[:, 1, None, None] * zero).astype(np.complex64)
        magnitudes = np.abs(phasors)
        lacking = self._lacking(magnitudes.mean(axis=0), balanced.voltage_std * unread)
        return magnitudes.min(axis=0) + lacking, magnitudes.max(axis=0) + lacking, highest

    def _lacking(self, draws: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Noise that widens the draws to the balanced ``std``, which knows of taps, shunts and reversed flows."""
        return np.sqrt(np.fmax(std**2 - draws.var(axis=1), 0)).astype(np.float32)[:, None] * self._common


def _balanced(bound: BoundModel, run: Run, columns: dict[str, Columns], shift: np.ndarray, chunk: slice) -> Balanced:
    net, voltage = bound.net, run.solution.voltage[chunk] * bound.net.grid.idle_voltage
    power = net.grid.power(voltage, shift[chunk])
    flows, nodes = [], []
    for side in range(2):
        for each in (net.line, net.trafo):
            own, end = columns[each.name], each.ends[side]
            flows.append(own[f"p_{end}_mw"][chunk] + 1j * own[f"q_{end}_mvar"][chunk])
            nodes.append(each.node[side])
    slacks = np.flatnonzero(net.grid.slack)
    currents = (np.hstack([*flows, power[:, slacks]]) / voltage[:, np.concatenate([*nodes, slacks])]).conj()

    def std(element: str, column: str) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            margin = columns[element][column.format("_high")][chunk] - columns[element][column.format("")][chunk]
        return margin / INTERVAL_STDS

    loading_std = np.hstack([std(element, LOADING) for element in ("line", "trafo")])
    return Balanced(np.hstack([voltage, currents]), power, std("bus", VM), loading_std)


def worst_phases(
    bound: BoundModel,
    run: Run,
    table: Readings,
    read: PhaseReadings,
    snapshots: np.ndarray,
    columns: dict[str, Columns],
    advance: Callable[[int], object],
) -> dict[str, Columns]:
    """By element, the columns [snapshots, elements] that join the balanced ``columns``."""
    net, rows, solution, model = bound.net, run.rows, run.solution, None
    buses, lines = len(net.buses.labels), len(net.line.index)
    sizes = buses, buses, lines + len(net.trafo.index)
    found = [np.full((len(_RANKS), len(snapshots), size), np.nan) for size in sizes]
    shift = solution.taps[:, rows.bank[net.changers.live], SHIFT]
    for chunk in bound.chunks(len(snapshots)):
        values, std = rows.of(table, snapshots[chunk])
        prior, weight, _ = cast(Update, bound.solver.solve(rows.system, values, std, False, screen=rows.screen)[1])
        model = model or WorstPhases(bound, run, table, read, (prior.shape[2] - LOADINGS) // 2)
        reason = rows.by_place(solution.reason[chunk])
        with np.errstate(invalid="ignore"):
            balanced = _balanced(bound, run, columns, shift, chunk)
        for own in np.flatnonzero(~np.isnan(balanced.at_points[:, 0])):
            estimate, used = Balanced(*(each[own] for each in balanced)), solution.reason[chunk][own] == 0
            draws = model.snapshot(
                Snapshot(snapshots[chunk][own], estimate, prior[own], weight[own] * used, reason[own])
            )
            for quantiles, each in zip(found, draws, strict=True):
                quantiles[:, chunk.start + own] = np.sort(each, axis=1)[:, list(_RANKS.values())].T
        advance(len(values))

    def named(name: str, quantiles: np.ndarray) -> Columns:
        return {name.format(end): each for end, each in zip(_RANKS, quantiles, strict=True)}

    lowest, highest, _ = found
    lowest[..., net.buses.node < 0] = highest[..., net.buses.node < 0] = np.nan
    by_line, by_trafo = (named(LOADING_MAX, each) for each in np.split(found[2], [lines], axis=2))
    return {"bus": named(VM_MIN, lowest) | named(VM_MAX, highest), "line": by_line, "trafo": by_trafo}
