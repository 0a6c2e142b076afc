"""What one more meter is worth, from the posterior covariance.

A meter y lowers the summed variance of the voltages u by ``trace(cov(y, u) cov(u, y) / var(y))``. That product is how
fast var(y) falls under a faint reading of every voltage, so three factorisations give it for all nodes at once.
"""

import numpy as np

from lightning_gtl.domains.power.solver.assembly import assemble
from lightning_gtl.domains.power.solver.system import LOADINGS, System
from lightning_gtl.domains.power.solver.update import solve, variances
from lightning_gtl.domains.power.solver.work import BORDER, Work, copy_taps, new_work

# The faint reading's weight times the summed variance. The central difference errs by its square.
# A smaller one loses more to rounding.
_FAINT = 5e-3


def _meter_covariance(system: System, work: Work) -> np.ndarray:
    """[nodes, 3, 3] of each node's |V|, P and Q, in an assembled system."""
    solve(system, work)
    variances(system, work)
    count = len(work.sides)
    # As linear functions of the node's four unknowns, and of the factors.
    local = np.zeros((count, 3, 4))
    local[:, 0, 0], local[:, 0, 1] = work.slope[:count, 0, 0].real, work.slope[:count, 0, 0].imag
    local[:, 1:, 2:] = work.covariance[:, [[0, 1], [1, 2]]]
    exposure = local @ work.sides[:, BORDER:].swapaxes(1, 2)
    exposure[:, 1:] += work.loading[..., :2].swapaxes(1, 2)
    own = local @ work.pivot @ local.swapaxes(1, 2) + exposure @ work.corner @ exposure.swapaxes(1, 2)
    own[:, 1:, 1:] += local[:, 1:, 2:]
    return own


def meter_gains(
    system: System,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    taps: np.ndarray,
    accuracy: np.ndarray,
    nodes: np.ndarray,
) -> tuple[np.ndarray, float]:
    """For one snapshot: the fall in the summed variance of the voltages at ``nodes`` if each node alone had a meter of
    |V|, P and Q, and that sum itself."""
    work, count = new_work(system, (prior.shape[1] - LOADINGS) // 2), len(start)
    copy_taps(work.tap, taps)
    assemble(system, work, prior, values, weight, start, True)
    own = _meter_covariance(system, work)
    total = float((work.variance[nodes, 0] + work.variance[nodes, 1] * np.abs(start[nodes]) ** 2).sum())
    power_noise = accuracy[2] ** 2 * (work.fitted[:count, 2:] ** 2).sum(1) + (accuracy[3] * system.unit[:count]) ** 2

    def with_faint_readings(faint: float) -> np.ndarray:
        assemble(system, work, prior, values, weight, start, True)
        work.pivot[:, [0, 1], [0, 1]] += faint * np.bincount(nodes, minlength=count)[:, None]
        return _meter_covariance(system, work)

    faint = _FAINT / total
    reach = (with_faint_readings(-faint) - with_faint_readings(faint)) / (2 * faint)

    noise = np.c_[np.full(count, accuracy[0] ** 2), power_noise, power_noise].clip(min=1e-20)
    # Whitened, with 0 for what is read already.
    scale = (weight[:count, [0, 2, 3]] == 0) / np.sqrt(noise)
    scale = scale[:, :, None] * scale[:, None]
    return np.linalg.solve(np.eye(3) + scale * own, scale * reach).trace(axis1=1, axis2=2), total
