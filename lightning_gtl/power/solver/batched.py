"""The passes over a whole batch of grids, each in one compiled call.

Arrays have a row per node and snapshot, grid after grid. ``systems`` holds the grids' fields end to end, and
``bounds`` [fields, grids + 1] says where each grid's part of each lies.
"""

import numpy as np

from lightning_gtl.power.solver.gross_errors import weigh
from lightning_gtl.power.solver.jit import compiled
from lightning_gtl.power.solver.passes import CLUES, condition, screen
from lightning_gtl.power.solver.system import System
from lightning_gtl.power.solver.update import prior_gradient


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
    """A grid's rows, as a view [snapshots, nodes, ...]."""
    snapshots, first, last = len(rows) // bounds[0, -1], bounds[0, grid], bounds[0, grid + 1]
    return rows[snapshots * first : snapshots * last].reshape((snapshots, last - first) + rows.shape[1:])  # noqa: RUF005


@compiled
def _fill(place: np.ndarray, values: np.ndarray) -> None:
    """Slice assignment would take seconds to compile for each type."""
    target, source = place.reshape(-1), values.reshape(-1)
    for index in range(len(target)):
        target[index] = source[index]


@compiled
def screen_all(systems: System, bounds: np.ndarray, values: np.ndarray, accuracy: np.ndarray) -> tuple[np.ndarray, ...]:
    """By row: the weights, the voltages and the clues. Then the doubt and the misfit, both [grids, snapshots]."""
    grids, rows = bounds.shape[1] - 1, len(values)
    weight, voltage, clues = np.empty((rows, 4)), np.empty(rows, np.complex128), np.empty((rows, CLUES), np.float32)
    doubt, misfit = np.empty((grids, rows // bounds[0, -1])), np.empty((grids, rows // bounds[0, -1]))
    for grid in range(grids):
        system, own = _member(systems, bounds, grid), _own(values, bounds, grid)
        kept, reason = weigh(system, own, np.empty((0, 0, 4)), accuracy)
        found = screen(system, own, kept, reason)
        _fill(_own(weight, bounds, grid), kept)
        _fill(_own(voltage, bounds, grid), found[0])
        _fill(_own(clues, bounds, grid), found[1])
        _fill(doubt[grid], found[2])
        _fill(misfit[grid], found[3])
    return weight, voltage, clues, doubt, misfit


@compiled
def condition_all(
    systems: System,
    bounds: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    prior: np.ndarray,
    converge: bool,
    spread: bool,
) -> tuple[np.ndarray, np.ndarray]:
    voltage, variance = np.empty_like(start), np.empty((len(start), 2))
    for grid in range(bounds.shape[1] - 1):
        y, w, u = _own(values, bounds, grid), _own(weight, bounds, grid), _own(start, bounds, grid)
        found = condition(_member(systems, bounds, grid), _own(prior, bounds, grid), y, w, u, converge, spread)
        _fill(_own(voltage, bounds, grid), found[0])
        _fill(_own(variance, bounds, grid), found[1])
    return voltage, variance


@compiled
def gradient_all(
    systems: System,
    bounds: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    prior: np.ndarray,
    upstream: np.ndarray,
) -> np.ndarray:
    gradient = np.empty_like(prior)
    for grid in range(bounds.shape[1] - 1):
        y, w, u = _own(values, bounds, grid), _own(weight, bounds, grid), _own(start, bounds, grid)
        system, push = _member(systems, bounds, grid), _own(upstream, bounds, grid)
        _fill(_own(gradient, bounds, grid), prior_gradient(system, _own(prior, bounds, grid), y, w, u, push))
    return gradient
