"""The passes over a whole batch of grids, each in one compiled call.

Arrays have a row per snapshot and node, grid after grid. Those of readings also have a row per terminal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.solver.gross_errors import weigh
from lightning_gtl.domains.power.solver.jit import compiled
from lightning_gtl.domains.power.solver.passes import CLUES, condition, screen
from lightning_gtl.domains.power.solver.regimes import rival_variance
from lightning_gtl.domains.power.solver.system import COVARIANCE, LOADINGS, System
from lightning_gtl.domains.power.solver.unlisted import loosen
from lightning_gtl.domains.power.solver.update import prior_gradient
from lightning_gtl.domains.power.solver.work import TAP_COLUMNS, fill

_NODES, _READINGS, TRAFOS = map(System._fields.index, ("order", "unit", "trafo"))


class Grids(NamedTuple):
    systems: System  # each field's arrays end to end
    bounds: np.ndarray  # [fields, G + 1]: where each grid's part of each lies

    def row_mask(self) -> np.ndarray:
        """[G, N + T]: each grid's own among the padded nodes, and then among the padded terminals."""
        nodes, rows = np.diff(self.bounds[[_NODES, _READINGS]])
        return np.concatenate([np.arange(each.max()) < each[:, None] for each in (nodes, rows - nodes)], axis=1)


class Problem(NamedTuple):
    grids: Grids
    values: np.ndarray
    weight: np.ndarray
    start: np.ndarray
    taps: np.ndarray  # a row per snapshot and transformer


def pack(systems: Sequence[System]) -> Grids:
    columns = [each if np.ndim(each[0]) else np.array(each)[:, None] for each in zip(*systems, strict=True)]
    bounds = np.cumsum([[0, *map(len, column)] for column in columns], axis=1)
    return Grids(System._make(map(np.concatenate, columns)), bounds)


@compiled
def _member(systems: System, bounds: np.ndarray, grid: int) -> System:
    a, b = bounds[:, grid], bounds[:, grid + 1]
    return System(
        systems.order[a[0] : b[0]],
        systems.start[a[1] : b[1]],
        systems.neighbour[a[2] : b[2]],
        systems.diagonal[a[3] : b[3]],
        systems.coupling[a[4] : b[4]],
        systems.slack[a[5] : b[5]],
        systems.rating[a[6] : b[6]],
        systems.unit[a[7] : b[7]],
        systems.usual[a[8] : b[8]],
        systems.rated[grid],  # type: ignore[index]
        systems.terminal[a[10] : b[10]],
        systems.terminal_admittance[a[11] : b[11]],
        systems.outward[a[12] : b[12]],
        systems.trafo[a[13] : b[13]],
        systems.trafo_admittance[a[14] : b[14]],
        systems.regulating[a[15] : b[15]],
        systems.off_load[a[16] : b[16]],
    )


@compiled
def _own(rows: np.ndarray, bounds: np.ndarray, grid: int, snapshots: int) -> np.ndarray:
    """A grid's rows, as a view [snapshots, its own, ...]. ``bounds`` are those of one field."""
    first, last, snapshots = bounds[grid], bounds[grid + 1], snapshots if len(rows) or not bounds[-1] else 0
    return rows[snapshots * first : snapshots * last].reshape((snapshots, last - first) + rows.shape[1:])  # noqa: RUF005


@compiled
def screen_all(
    systems: System, bounds: np.ndarray, values: np.ndarray, std: np.ndarray, accuracy: np.ndarray
) -> tuple[tuple[np.ndarray, ...], ...]:
    """``weigh`` and ``screen``. By row: weights, reasons and residuals. By node: voltages, clues, what ``loosen`` adds
    to a prior's covariance, and the rivals' variances. Then the taps, and the variances and misfits [G, S].
    """
    nodes, rows, trafos = bounds[_NODES], bounds[_READINGS], bounds[TRAFOS]
    grids, count = len(nodes) - 1, len(values) // rows[-1]
    weights, reasons = np.empty(values.shape), np.empty(values.shape, np.int8)
    residuals, voltage = np.empty(values.shape, np.float32), np.empty(count * nodes[-1], np.complex128)
    clues, loose = np.empty((len(voltage), CLUES), np.float32), np.zeros((len(voltage), LOADINGS))
    doubt, taps = np.empty((len(voltage), 2)), np.empty((count * trafos[-1], TAP_COLUMNS))
    variance, misfit = np.empty((grids, count)), np.empty((grids, count))
    for grid in range(grids):
        system, own = _member(systems, bounds, grid), _own(values, rows, grid, count)
        weight, reason = weigh(system, own, _own(std, rows, grid, count), accuracy)
        found = screen(system, own, weight, reason, np.bool_(True))
        for snapshot in range(count):
            loosen(system, own[snapshot], weight[snapshot], _own(loose, nodes, grid, count)[snapshot])
        fill(_own(weights, rows, grid, count), weight)
        fill(_own(reasons, rows, grid, count), reason)
        fill(_own(residuals, rows, grid, count), found.residuals)
        fill(_own(voltage, nodes, grid, count), found.voltage)
        fill(_own(clues, nodes, grid, count), found.clues)
        fill(_own(doubt, nodes, grid, count), rival_variance(found.rivals, found.voltage))
        fill(_own(taps, trafos, grid, count), found.taps)
        fill(variance[grid], found.variance)
        fill(misfit[grid], found.misfit)
    by_node = voltage, clues, loose[:, COVARIANCE : COVARIANCE + 3], doubt
    return (weights, reasons, residuals), by_node, (taps, variance, misfit)


@compiled
def condition_all(problem: Problem, prior: np.ndarray, repeat: bool, with_std: bool) -> tuple[np.ndarray, np.ndarray]:
    (systems, bounds), values, weight, start, taps = problem
    voltage, variance = np.empty_like(start), np.empty((len(start), 2))
    nodes, rows, count = bounds[_NODES], bounds[_READINGS], len(start) // bounds[_NODES, -1]
    no_branches = systems.terminal[:0], systems.terminal_admittance[:0]
    for grid in range(len(nodes) - 1):
        system, own = _member(systems, bounds, grid), _own(prior, nodes, grid, count)
        y, w = _own(values, rows, grid, count), _own(weight, rows, grid, count)
        about = _own(start, nodes, grid, count), _own(taps, bounds[TRAFOS], grid, count)
        found = condition(system, own, y, w, about, repeat, with_std, no_branches)
        fill(_own(voltage, nodes, grid, count), found[0])
        fill(_own(variance, nodes, grid, count), found[2])
    return voltage, variance


@compiled
def gradient_all(problem: Problem, prior: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    (systems, bounds), values, weight, start, taps = problem
    gradient = np.empty_like(prior)
    nodes, rows, count = bounds[_NODES], bounds[_READINGS], len(start) // bounds[_NODES, -1]
    for grid in range(len(nodes) - 1):
        system, own = _member(systems, bounds, grid), _own(prior, nodes, grid, count)
        y, w = _own(values, rows, grid, count), _own(weight, rows, grid, count)
        u, ratios = _own(start, nodes, grid, count), _own(taps, bounds[TRAFOS], grid, count)
        found = prior_gradient(system, own, y, w, u, ratios, _own(upstream, nodes, grid, count))
        fill(_own(gradient, nodes, grid, count), found)
    return gradient
