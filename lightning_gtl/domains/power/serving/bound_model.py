"""A model bound to a grid in one state: what it makes of readings."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np

from lightning_gtl.deploy.model_file import Model
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.domain import ConditionedGrid
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.placement import meter_gains
from lightning_gtl.domains.power.reading_rows import ReadingRows
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.serving.snapshots import ByNetwork, ByTwin, Solution, Unconditioned, Update
from lightning_gtl.domains.power.site import SitePrior
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD, weigh
from lightning_gtl.domains.power.solver.passes import screen
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE

# Nodes times snapshots solved at once: few enough to stay in the cache.
_CHUNK = 2**12
# Snapshots looked at to rank meters and to check signs.
_SAMPLED = 24
_CLEARLY_WORSE, _GOOD_FIT = 1.3, 0.8
_ABSURD = 1e12  # a reading past this is kept as this, so that its square is finite


class Run(NamedTuple):
    rows: ReadingRows
    solution: Solution
    record: Record | None  # of the snapshots that could be solved, if the model conditions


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
        # By bus. Fused buses report one voltage.
        self.node = net.buses.fused
        self.idle_voltage = np.where(self.node >= 0, net.grid.idle_voltage[self.node], np.nan)

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """Complex [snapshots, buses] in pu, for readings at buses alone."""
        voltage, rows = np.empty(values.shape[:2], dtype=complex), self.buses_only
        for chunk in self.chunks(len(values)):
            solution, _ = self.solver.solve(rows.system, rows.signal(values[chunk]), DEFAULT_STD, False)
            np.multiply(solution.voltage.take(self.node, axis=1), self.idle_voltage, out=voltage[chunk])
        return voltage

    def run(self, table: Readings, snapshots: np.ndarray, advance: Callable[[int], object]) -> Run:
        rows, whole = self.rows(table), list[np.ndarray]()
        place, kind = (each[rows.is_usable[table.meters]] for each in table.meters)
        cells = slice(None), rows.row[place], kind
        for chunk in self.chunks(len(snapshots)):
            values, std = rows.of(table, snapshots[chunk])
            solution, update = self.solver.solve(rows.system, values, std, True, rows.branches)
            parts = list(solution)
            if update is not None:
                weight = weigh(rows.system, values, std, self.solver.accuracy)[0][cells]
                noise = np.where(weight > 0, weight, np.nan).astype(np.float32) ** -0.5
                parts += [
                    values[cells].clip(-_ABSURD, _ABSURD),
                    noise,
                    update.screen.residuals[cells],
                    update.screen.fitted[cells],
                ]
            whole = whole or [np.empty((len(snapshots), *each.shape[1:]), each.dtype) for each in parts]
            for target, each in zip(whole, parts, strict=True):
                target[chunk] = each
            advance(len(values))
        solution, record = Solution(*whole[: len(Solution._fields)]), None
        if self.conditioned and (solved := ~np.isnan(solution.voltage[:, 0])).any():
            values, noise, residual, fitted = whole[len(Solution._fields) :]
            freed = solution.taps[..., PRIOR_VARIANCE] > 0
            arrays = values, noise, solution.reason[cells], residual, fitted, solution.voltage, freed
            kept = (each if solved.all() else each[solved] for each in arrays)
            record = Record(self.net, rows, table, snapshots[solved], place, kind, *kept)
        return Run(rows, solution, record)

    def error_cuts(self, table: Readings, snapshots: np.ndarray) -> np.ndarray:
        """By bus: the share of the voltages' RMSE that one more meter there is expected to remove."""
        rows, node = self.rows(table), self.net.buses.node
        values, std = self._sample(table, rows, snapshots)
        prior, weight, found = cast(Update, self.solver.solve(rows.system, values, std, False)[1])
        gains = [
            meter_gains(rows.system, *each, self.solver.accuracy, node[node >= 0])
            for each in zip(prior, values, weight, found.voltage, found.taps, strict=True)
        ]
        gain, total = (np.sum(each, axis=0) for each in zip(*gains, strict=True))
        return 1 - np.sqrt(1 - np.clip(gain[node] / total, 0, 1))

    def signs_seem_reversed(self, table: Readings, rows: ReadingRows, snapshots: np.ndarray) -> bool:
        """Whether the readings would fit clearly better with every P and Q negated."""

        def misfit(values: np.ndarray) -> float:
            weight, reason = weigh(rows.system, values, std, self.solver.accuracy)
            return screen(rows.system, values, weight, reason, False).misfit.mean()

        values, std = self._sample(table, rows, snapshots)
        return bool((given := misfit(values)) > _GOOD_FIT and given > _CLEARLY_WORSE * misfit(values * [1, 1, -1, -1]))

    def rows(self, table: Readings) -> ReadingRows:
        terminals = table.places.terminals
        return ReadingRows(self.net, terminals, self.conditioned) if len(terminals) else self.buses_only

    def chunks(self, snapshots: int) -> Iterator[slice]:
        size = max(1, _CHUNK // len(self.node))
        return (slice(start, start + size) for start in range(0, snapshots, size))

    def _sample(self, table: Readings, rows: ReadingRows, snapshots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.of(table, snapshots[np.unique(np.linspace(0, len(snapshots) - 1, _SAMPLED).astype(int))])
