"""How far one phase's voltage may lie from the balanced one.

Each customer hangs on a random phase. With Z the grid's impedances and s a customer's power, the departure at bus i is
`sum_j Z_ij s_j x_j` for independent x, so it grows along a feeder, and neighbours on one phase share it.
"""

import numpy as np

from lightning_gtl.domains.power.grid import Grid

# With a zero-sequence impedance of 4 Z, a load moves its own phase by 6 Z s and the others by -1.5 Z s, about a mean of
# Z s. That is a standard deviation of 3.5 Z s, where s is usually 0.4 of the rating.
_SCATTER = 3.5 * 0.4
# In MVA. A larger rating is that of several customers, or of one with three phases.
_LARGEST_ON_ONE_PHASE = 0.02
_POWER_FACTOR = 0.95 + 0.31j
_METERS_AT_ONCE = 64


def _drops(grid: Grid, nodes: np.ndarray) -> np.ndarray:
    """[all nodes, these]: the drop at these nodes per MVA drawn at each."""
    drive = np.zeros((len(grid.slack), len(nodes)))
    drive[nodes, np.arange(len(nodes))] = ~grid.slack[nodes]
    return (grid.respond(drive) * np.conj(_POWER_FACTOR)).real


def unbalance_std(grid: Grid, nodes: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """In pu, for single-phase voltmeters at ``nodes``.

    The solver takes readings for independent. So each variance is at least the sum of the meter's covariances with all
    the meters: many on one phase then count as few, while those on different phases cancel.
    """
    variance = _SCATTER**2 * grid.rating * grid.rating.clip(max=_LARGEST_ON_ONE_PHASE)
    names, phase = np.unique(phases, return_inverse=True)
    chunks = [slice(start, start + _METERS_AT_ONCE) for start in range(0, len(nodes), _METERS_AT_ONCE)]
    by_phase = sum(_drops(grid, nodes[chunk]) @ np.eye(len(names))[phase[chunk]] for chunk in chunks)
    # The three departures add up to 0, so two phases have a correlation of -1/2.
    shared = by_phase @ (1.5 * np.eye(len(names)) - 0.5)
    found = np.empty(len(nodes))
    for chunk in chunks:
        drops = _drops(grid, nodes[chunk])
        found[chunk] = np.maximum(variance @ drops**2, variance @ (drops * shared[:, phase[chunk]]))
    return np.sqrt(found)
