"""The passes over a whole batch of grids, each in one compiled call.

Arrays have a row per snapshot and node, grid after grid. Those of readings also have a row per terminal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_gtl.power.solver.gross_errors import weigh
from lightning_gtl.power.solver.jit import compiled
from lightning_gtl.power.solver.passes import CLUES, condition, screen
from lightning_gtl.power.solver.system import System
from lightning_gtl.power.solver.update import prior_gradient

_NODES, _READINGS = System._fields.index("order"), System._fields.index("unit")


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
    )


@compiled
def _own(rows: np.ndarray, bounds: np.ndarray, grid: int) -> np.ndarray:
    """A grid's rows, as a view [snapshots, its own, ...]. ``bounds`` are those of one field."""
    snapshots, first, last = len(rows) // bounds[-1], bounds[grid], bounds[grid + 1]
    return rows[snapshots * first : snapshots * last].reshape((snapshots, last - first) + rows.shape[1:])  # noqa: RUF005


@compiled
def _fill(place: np.ndarray, values: np.ndarray) -> None:
    """Slice assignment would take seconds to compile for each type."""
    target, source = place.reshape(-1), values.reshape(-1)
    for index in range(len(target)):
        target[index] = source[index]


@compiled
def screen_all(
    systems: System, bounds: np.ndarray, values: np.ndarray, std: np.ndarray, accuracy: np.ndarray
) -> tuple[np.ndarray, ...]:
    """``weigh`` and ``screen``: weights, reasons, residuals, voltages and clues, then variances and misfits [G, S]."""
    nodes, rows = bounds[_NODES], bounds[_READINGS]
    grids, snapshots = len(nodes) - 1, len(values) // rows[-1]
    weights, reasons = np.empty(values.shape), np.empty(values.shape, np.int8)
    residuals, voltage = np.empty(values.shape, np.float32), np.empty(snapshots * nodes[-1], np.complex128)
    clues = np.empty((len(voltage), CLUES), np.float32)
    variance, misfit = np.empty((grids, snapshots)), np.empty((grids, snapshots))
    for grid in range(grids):
        system, own = _member(systems, bounds, grid), _own(values, rows, grid)
        weight, reason = weigh(system, own, _own(std, rows, grid), accuracy)
        found = screen(system, own, weight, reason)
        _fill(_own(weights, rows, grid), weight)
        _fill(_own(reasons, rows, grid), reason)
        _fill(_own(voltage, nodes, grid), found[0])
        _fill(_own(clues, nodes, grid), found[1])
        _fill(_own(residuals, rows, grid), found[2])
        _fill(variance[grid], found[3])
        _fill(misfit[grid], found[4])
    return weights, reasons, residuals, voltage, clues, variance, misfit


@compiled
def condition_all(problem: Problem, prior: np.ndarray, converge: bool, with_std: bool) -> tuple[np.ndarray, np.ndarray]:
    (systems, bounds), values, weight, start = problem
    voltage, variance = np.empty_like(start), np.empty((len(start), 2))
    nodes, rows = bounds[_NODES], bounds[_READINGS]
    for grid in range(len(nodes) - 1):
        y, w, u = _own(values, rows, grid), _own(weight, rows, grid), _own(start, nodes, grid)
        found = condition(_member(systems, bounds, grid), _own(prior, nodes, grid), y, w, u, converge, with_std)
        _fill(_own(voltage, nodes, grid), found[0])
        _fill(_own(variance, nodes, grid), found[1])
    return voltage, variance


@compiled
def gradient_all(problem: Problem, prior: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    (systems, bounds), values, weight, start = problem
    gradient = np.empty_like(prior)
    nodes, rows = bounds[_NODES], bounds[_READINGS]
    for grid in range(len(nodes) - 1):
        y, w, u = _own(values, rows, grid), _own(weight, rows, grid), _own(start, nodes, grid)
        system, push = _member(systems, bounds, grid), _own(upstream, nodes, grid)
        _fill(_own(gradient, nodes, grid), prior_gradient(system, _own(prior, nodes, grid), y, w, u, push))
    return gradient
