"""Gauss-Newton steps, and how well their result fits."""

import numpy as np

from lightning_gtl.domains.power.solver.assembly import assemble
from lightning_gtl.domains.power.solver.jit import lean
from lightning_gtl.domains.power.solver.system import COVARIANCE, SLACK_MEAN, SLACK_WEIGHT, System
from lightning_gtl.domains.power.solver.update import solve
from lightning_gtl.domains.power.solver.work import DATA, PRIOR_VARIANCE, SHIFT, STEP, Work, magnitude

# A step this small leaves a linearisation error of about its square.
SCREEN_STEP, FINAL_STEP = 0.02, 0.004
_MOST_STEPS = 5
# A meter finer than this, in pu or as a share of its rating, would take that error for a fault, so steps get finer too.
_FINE_METER, _FINER = 9e-4, 0.02
# A transformer's impedance is a tenth of a pu or less, so a ratio's step moves powers far more than a voltage's does.
_RATIO_LEVER = 5.0


@lean
def _step(work: Work, u: np.ndarray) -> float:
    """Apply the solved step, and return its largest entry."""
    sides, tap, largest = work.sides, work.tap, 0.0
    for node in range(len(u)):
        step = complex(sides[node, DATA, 0], sides[node, DATA, 1])
        u[node] += step
        largest = max(largest, step.real**2 + step.imag**2)
    for trafo in range(len(tap)):
        tap[trafo, SHIFT] += tap[trafo, STEP]
        largest = max(largest, (_RATIO_LEVER * tap[trafo, STEP]) ** 2)
    return np.sqrt(largest)


@lean
def _has_fine_meter(system: System, weight: np.ndarray) -> bool:
    unit, finest = system.unit, 0.0
    for node in range(len(system.order)):
        finest = max(finest, weight[node, 0], weight[node, 1], max(weight[node, 2], weight[node, 3]) * unit[node] ** 2)
    return finest > _FINE_METER**-2


@lean
def converge(
    system: System,
    work: Work,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    u: np.ndarray,
    tolerance: float,
    from_flat: bool,
) -> None:
    """Steps until one is within ``tolerance``."""
    if _has_fine_meter(system, weight):
        tolerance *= _FINER
    # A branch's flow can be far off while every voltage is close.
    turn, fewest = work.turn, 1
    for terminal in range(len(turn) if tolerance < np.inf else 0):
        row = len(u) + terminal
        if weight[row, 0] or weight[row, 2] or weight[row, 3]:
            fewest = max(fewest, 3 if from_flat or turn[terminal] else 2)
    for count in range(1, _MOST_STEPS + 1):
        # A gross error can throw the state far out, where the next linearisation would be singular.
        restart = from_flat and count == 1
        for node in range(len(u)):
            restart = restart or not magnitude(u[node] - 1) < 0.7
        if restart:
            for node in range(len(u)):
                u[node] = 1
            for trafo in range(len(work.tap)):
                work.tap[trafo, SHIFT] = 0
        assemble(system, work, prior, values, weight, u, count > 1 or not from_flat)
        solve(system, work)
        for terminal in range(len(turn)):
            turn[terminal] = 0
        if _step(work, u) <= tolerance and count >= fewest:
            break


@lean
def cost(system: System, work: Work, prior: np.ndarray, values: np.ndarray, u: np.ndarray) -> float:
    """After ``converge``: the sum of squares that it made least, over the readings and the prior."""
    weight, fitted, tap, total = work.weight, work.fitted, work.tap, 0.0
    for row in range(len(weight)):
        for kind in range(4):
            if weight[row, kind]:
                total += weight[row, kind] * (values[row, kind] - fitted[row, kind]) ** 2
    for node in range(len(u)):
        if system.slack[node]:
            total += prior[node, SLACK_WEIGHT] * (1 + prior[node, SLACK_MEAN] - u[node].real) ** 2
            continue
        p, q = work.sides[node, DATA, 2], work.sides[node, DATA, 3]
        if weight[node, 2]:
            p += weight[node, 2] * (values[node, 2] - fitted[node, 2])
        if weight[node, 3]:
            q += weight[node, 3] * (values[node, 3] - fitted[node, 3])
        total += p * (p * prior[node, COVARIANCE] + 2 * q * prior[node, COVARIANCE + 1])
        total += q * q * prior[node, COVARIANCE + 2]
    for f in range(len(work.factor)):
        total += work.factor[f] ** 2
    for trafo in range(len(tap)):
        if tap[trafo, PRIOR_VARIANCE]:
            total += tap[trafo, SHIFT] ** 2 / tap[trafo, PRIOR_VARIANCE]
    return total
