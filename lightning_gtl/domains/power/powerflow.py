"""AC power flow for many snapshots at once."""

import numpy as np

from lightning_gtl.domains.power.grid import Grid

_TOLERANCE = 1e-10
_MAX_ITERATIONS = 100


def power_flow(grid: Grid, demand: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Complex voltages [snapshots, nodes] by the Z-bus fixed point; NaN where a snapshot diverges.

    Args:
        grid: The grid. One sparse factorisation serves every snapshot and iteration.
        demand: Load-positive complex MVA [snapshots, nodes].
        slack: Each slack's voltage relative to its set point [snapshots, slacks].
    """
    u = np.ones(demand.T.shape, dtype=complex)
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ITERATIONS):
            drive = -(demand.T / u).conj()
            drive[grid.slack] = slack.T
            u, previous = grid.respond(drive), u
            step = np.abs(u - previous).max(axis=0)
            if not (step > _TOLERANCE).any():
                break
    return np.where((step <= _TOLERANCE)[:, None], u.T * grid.idle_voltage, np.nan)
