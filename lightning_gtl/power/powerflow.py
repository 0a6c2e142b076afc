"""AC power flow for many grids and snapshots at once."""

from collections.abc import Sequence

import numpy as np

from lightning_gtl.power.grid import Grid

_TOLERANCE = 1e-10
_MAX_ITERATIONS = 100


def power_flow(grids: Sequence[Grid], demands: Sequence[np.ndarray], slacks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Complex voltages [snapshots, nodes] for each grid, by the Z-bus fixed point; NaN where a snapshot diverges.

    Args:
        grids: The grids, of any sizes.
        demands: For each grid, load-positive complex MVA [snapshots, nodes]. All have equally many snapshots.
        slacks: For each grid, the slack voltage relative to its set point [snapshots].
    """
    size = max(len(grid.slack) for grid in grids)
    response = np.zeros((len(grids), size, size), dtype=complex)
    injection = np.zeros((len(grids), len(slacks[0]), size), dtype=complex)
    for index, (grid, demand) in enumerate(zip(grids, demands, strict=True)):
        nodes = len(grid.slack)
        response[index, :nodes, :nodes] = grid.physics["response"].T
        injection[index, :, :nodes] = -demand * ~grid.slack
    unloaded = np.asarray(slacks)[:, :, None] * np.ones(size, dtype=complex)

    voltage, step = unloaded.copy(), np.full(injection.shape[:2], np.inf)
    active = np.arange(len(grids))
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ITERATIONS):
            updated = unloaded[active] + (injection[active] / voltage[active]).conj() @ response[active]
            step[active] = np.abs(updated - voltage[active]).max(axis=2)
            voltage[active] = updated
            active = active[(step[active] > _TOLERANCE).any(axis=1)]
            if not len(active):
                break
    voltage[~(step <= _TOLERANCE)] = np.nan
    return [solved[:, : len(grid.slack)] * grid.idle_voltage for solved, grid in zip(voltage, grids, strict=True)]
