"""A model bound to a grid in one state: what it makes of readings."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np

from lightning_gtl.deploy.model_file import Model
from lightning_gtl.domains.power.angle_reference import for_any_reference
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.reversals import true_reversals
from lightning_gtl.domains.power.domain import ConditionedGrid
from lightning_gtl.domains.power.known_ratios import Screening
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.placement import meter_gains
from lightning_gtl.domains.power.reading_rows import ReadingRows
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.serving.snapshots import ByNetwork, ByTwin, Solution, Unconditioned, Update
from lightning_gtl.domains.power.serving.switching import with_other_steps
from lightning_gtl.domains.power.site import SitePrior
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD, weigh
from lightning_gtl.domains.power.solver.likelihood import fit
from lightning_gtl.domains.power.solver.passes import NO_BRANCHES
from lightning_gtl.domains.power.solver.system import FLEXIBLE
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE

# Nodes times snapshots solved at once: few enough to stay in the cache.
_CHUNK = 2**12
# Snapshots looked at to rank meters and to check signs.
_SAMPLED = 24
_CLEARLY_WORSE, _GOOD_FIT = 1.3, 0.8
# The log odds for reversed signs that over this share of the snapshots must give.
_LIKELIER, _SOME = 1.0, 0.5
_ABSURD = 1e12  # a reading past this is kept as this, so that its square is finite


class Run(NamedTuple):
    rows: ReadingRows
    solution: Solution
    record: Record | None  # of the snapshots that could be solved, if the model conditions


def _usable_meters(table: Readings, rows: ReadingRows) -> tuple[np.ndarray, np.ndarray]:
    place, kind = table.meters
    usable = rows.is_usable[place, kind]
    return place[usable], kind[usable]


def _expecting(record: Record, powers: np.ndarray) -> Screening:
    """A screen whose ratings allow the ``powers`` [snapshots, meters]. Other meters may still contradict them."""
    rating, meters = record.rows.system.rating.copy(), np.flatnonzero(powers.any(axis=0))
    peak = np.abs(np.where(powers, record.values, 0)[:, meters]).max(axis=0)
    rating[record.row[meters], FLEXIBLE] += 2 * peak
    return lambda system, *readings: record.rows.screen(system._replace(rating=rating), *readings)


class BoundModel:
    def __init__(self, model: Model, net: PandapowerGrid, site: SitePrior | None = None) -> None:
        """The ``site``'s prior runs over the buses."""
        domain, node = model.network.domain, net.buses.node
        self.model, self.net, self.conditioned = model, net, isinstance(domain, ConditionedGrid)
        kind = (ByTwin if domain.built_in else ByNetwork) if self.conditioned else Unconditioned
        self.solver = kind(model.network, net.grid.structure())
        if site is not None:
            cast(ByNetwork, self.solver).site = site.moved(node >= 0, node[node >= 0], len(net.grid.slack))
        self.buses_only = ReadingRows(net, np.zeros((0, 3), dtype=int))
        self.shunts = net.shunts if self.conditioned else None
        # By bus. Fused buses report one voltage.
        self.node = net.buses.fused
        self.idle_voltage = np.where(self.node >= 0, net.grid.idle_voltage[self.node], np.nan)

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """Complex [snapshots, buses] in pu, for readings at buses alone."""
        voltage, rows = np.empty(values.shape[:2], dtype=complex), self.buses_only
        for chunk in self.chunks(len(values)):
            signal = rows.signal(values[chunk])
            solution, _ = self.solver.solve(rows.system, signal, DEFAULT_STD, False, NO_BRANCHES, rows.screen)
            np.multiply(solution.voltage.take(self.node, axis=1), self.idle_voltage, out=voltage[chunk])
        return voltage

    def run(self, table: Readings, snapshots: np.ndarray, advance: Callable[[int], object]) -> Run:
        rows, arrays = self.rows(table), list[np.ndarray]()
        for chunk in self.chunks(len(snapshots)):
            parts = self._solve(table, rows, snapshots[chunk], rows.screen)
            arrays = arrays or [np.empty((len(snapshots), *each.shape[1:]), each.dtype) for each in parts]
            for whole, part in zip(arrays, parts, strict=True):
                whole[chunk] = part
            advance(len(parts[0]))
        run = self._gathered(table, rows, snapshots, arrays)
        if run.record is None or not (reversals := true_reversals(run.record)).any():
            return run
        screen = _expecting(run.record, reversals)
        again = np.searchsorted(snapshots, run.record.at[reversals.any(axis=1)])
        for chunk in self.chunks(len(again)):
            for whole, part in zip(arrays, self._solve(table, rows, snapshots[again[chunk]], screen), strict=True):
                whole[again[chunk]] = part
        return self._gathered(table, rows, snapshots, arrays)

    def _solve(self, table: Readings, rows: ReadingRows, snapshots: np.ndarray, screen: Screening) -> list[np.ndarray]:
        """A ``Solution``'s fields, and then by meter those that a ``Record`` adds."""
        values, std = rows.of(table, snapshots)
        solution, update = self.solver.solve(rows.system, values, std, True, rows.branches, screen)
        if update is None:
            return list(solution)
        if self.shunts is not None:
            solution = with_other_steps(self.shunts, rows, values, solution, update)
        place, kind = _usable_meters(table, rows)
        cells = slice(None), rows.row[place], kind
        weight = weigh(rows.system, values, std, self.solver.accuracy)[0][cells]
        noise = np.where(weight > 0, weight, np.nan).astype(np.float32) ** -0.5
        found = update.screen
        return [*solution, values[cells].clip(-_ABSURD, _ABSURD), noise, found.residuals[cells], found.fitted[cells]]

    def _gathered(self, table: Readings, rows: ReadingRows, snapshots: np.ndarray, arrays: list[np.ndarray]) -> Run:
        solution = Solution(*arrays[: len(Solution._fields)])
        if not (self.conditioned and (solved := ~np.isnan(solution.voltage[:, 0])).any()):
            return Run(rows, solution, None)
        place, kind = _usable_meters(table, rows)
        values, noise, residual, fitted = arrays[len(Solution._fields) :]
        freed = solution.taps[..., PRIOR_VARIANCE] > 0
        recorded = values, noise, solution.reason[:, rows.row[place], kind], residual, fitted, solution.voltage, freed
        kept = (each if solved.all() else each[solved] for each in recorded)
        return Run(rows, solution, Record(self.net, rows, table, snapshots[solved], place, kind, *kept))

    def error_cuts(self, table: Readings, snapshots: np.ndarray) -> np.ndarray:
        """By bus: the share of the voltages' RMSE that one more meter there is expected to remove."""
        rows, node = self.rows(table), self.net.buses.node
        values, std = self._sample(table, rows, snapshots)
        prior, weight, found = cast(Update, self.solver.solve(rows.system, values, std, False, screen=rows.screen)[1])
        gains = [
            meter_gains(rows.system, *each, self.solver.accuracy, node[node >= 0])
            for each in zip(prior, values, weight, found.voltage, found.taps, strict=True)
        ]
        gain, total = (np.sum(each, axis=0) for each in zip(*gains, strict=True))
        return 1 - np.sqrt(1 - np.clip(gain[node] / total, 0, 1))

    def signs_seem_reversed(self, table: Readings, rows: ReadingRows, snapshots: np.ndarray) -> bool:
        """Whether the readings would fit clearly better with every P and Q negated, whatever the ratios are."""

        def screened(values: np.ndarray) -> tuple[float, np.ndarray]:
            weight, reason = weigh(rows.system, values, std, self.solver.accuracy)
            return for_any_reference(rows.screen)(rows.system, values, weight, reason, False).misfit.mean(), weight

        values, std = self._sample(table, rows, snapshots)
        misfit, weight = screened(values)
        if not misfit > _GOOD_FIT:
            return False
        negated = values * [1, 1, -1, -1]
        other_misfit, other_weight = screened(negated)
        if not misfit > _CLEARLY_WORSE * other_misfit:
            return False
        regained = np.count_nonzero(other_weight[..., 2:], axis=(1, 2)) > np.count_nonzero(weight[..., 2:], axis=(1, 2))
        if regained.mean() > _SOME:
            return True
        # Only voltages tell, and a ratio that is slightly off moves those just as a reversed flow does.
        free = np.ones((len(values), len(rows.system.trafo)), bool)
        loose, heard = np.zeros((len(values), len(rows.system.order))), np.maximum(weight, other_weight)
        given, other = (fit(rows.system, each, heard, free, loose, False).evidence for each in (values, negated))
        return bool(np.mean(other - given > _LIKELIER) > _SOME)

    def rows(self, table: Readings) -> ReadingRows:
        terminals = table.places.terminals
        return ReadingRows(self.net, terminals, self.conditioned) if len(terminals) else self.buses_only

    def chunks(self, snapshots: int) -> Iterator[slice]:
        size = max(1, _CHUNK // len(self.node))
        return (slice(start, start + size) for start in range(0, snapshots, size))

    def _sample(self, table: Readings, rows: ReadingRows, snapshots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.of(table, snapshots[np.unique(np.linspace(0, len(snapshots) - 1, _SAMPLED).astype(int))])
