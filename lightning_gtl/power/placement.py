"""What one more meter is worth, from the posterior covariance."""

import numpy as np

from lightning_gtl.power.solver.assembly import ADJOINT, BORDER, assemble, new_work
from lightning_gtl.power.solver.system import FACTORS, System
from lightning_gtl.power.solver.update import respond, solve, variances

# Up to this many nodes every voltage is followed. Past it an even sample is, which keeps the cost linear.
_MOST_PROBES = 200


def meter_gains(
    system: System,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    accuracy: np.ndarray,
    nodes: np.ndarray,
) -> tuple[np.ndarray, float]:
    """For one snapshot: the fall in the summed variance of the voltages at ``nodes`` if each node alone had a meter of
    |V|, P and Q, and that sum itself."""
    work, count = new_work(system), len(start)
    assemble(system, work, prior, FACTORS, values, weight, start, True)
    solve(system, work, FACTORS)

    # Each node's |V|, P and Q as linear functions of its four unknowns and of the factors.
    local, common = np.zeros((count, 3, 4)), np.zeros((count, 3, FACTORS))
    local[:, 0, 0], local[:, 0, 1] = work.slope[:count, 0, 0].real, work.slope[:count, 0, 0].imag
    local[:, 1:, 2:], common[:, 1:] = work.covariance[:, [[0, 1], [1, 2]]], work.loading.swapaxes(1, 2)

    reach, total = np.zeros((count, 3, 3)), 0.0
    for node in nodes[:: -(-len(nodes) // _MOST_PROBES)]:
        for part in range(2):
            work.sides[:, ADJOINT] = 0
            work.sides[node, ADJOINT, part] = 1
            respond(system, work, FACTORS)
            total += work.sides[node, ADJOINT, part]
            covariance = np.einsum("nmi,ni->nm", local, work.sides[:, ADJOINT]) + common @ work.factor
            reach += covariance[:, :, None] * covariance[:, None]

    variances(system, work, FACTORS)
    exposure = common + np.einsum("nmi,nfi->nmf", local, work.sides[:, BORDER:ADJOINT])
    own = local @ work.pivot @ local.swapaxes(1, 2) + exposure @ work.corner @ exposure.swapaxes(1, 2)
    own[:, 1:, 1:] += local[:, 1:, 2:]
    power_noise = accuracy[2] ** 2 * (work.fitted[:count, 2:] ** 2).sum(1) + (accuracy[3] * system.unit[:count]) ** 2
    noise = np.c_[np.full(count, accuracy[0] ** 2), power_noise, power_noise].clip(min=1e-20)
    # Whitened, with 0 for what is read already.
    scale = (weight[:count, [0, 2, 3]] == 0) / np.sqrt(noise)
    scale = scale[:, :, None] * scale[:, None]
    return np.linalg.solve(np.eye(3) + scale * own, scale * reach).trace(axis1=1, axis2=2), total
