"""The two passes over a grid's snapshots: a screen under a fixed prior, then the update under the learned one."""

import numpy as np

from lightning_gtl.power.solver.assembly import DATA, Work, assemble, magnitude, new_work
from lightning_gtl.power.solver.gross_errors import misfit_of, reject_worst
from lightning_gtl.power.solver.jit import compiled
from lightning_gtl.power.solver.system import (
    COVARIANCE,
    FACTORS,
    FLEXIBLE,
    GENERATION_P,
    GENERATION_Q,
    LOAD_P,
    LOAD_Q,
    LOADINGS,
    MEAN,
    PRIOR_COLUMNS,
    RATING,
    SLACK_WEIGHT,
    VOLTAGE_TRUST,
    System,
)
from lightning_gtl.power.solver.update import solve, variances

CLUES = 13
# A step this small leaves a linearisation error of about its square.
_SCREEN_STEP, _FINAL_STEP = 0.02, 0.004
_MOST_STEPS, _MOST_ROUNDS = 5, 25
# A meter finer than this, in pu or as a share of its rating, would take that error for a fault, so steps get finer too.
_FINE_METER, _FINER = 9e-4, 0.02


@compiled
def fixed_prior(system: System, level: float, prior: np.ndarray) -> None:
    """A wide prior with three factors: load, generation and reactive power. Scatter grows with the ``level``."""
    rating = system.rating
    scatter = min(0.04 + 0.7 * level, 0.45) * (1 if system.rated else 3)
    for node in range(len(prior)):
        lp, lq = rating[node, LOAD_P], rating[node, LOAD_Q]
        gp, gq = rating[node, GENERATION_P], rating[node, GENERATION_Q]
        flexible, reactive = (0.5 * rating[node, FLEXIBLE]) ** 2, (0.3 * scatter * rating[node, RATING]) ** 2
        prior[node, MEAN], prior[node, MEAN + 1] = 0.4 * lp - 0.3 * gp, 0.4 * lq - 0.3 * gq
        prior[node, COVARIANCE] = (scatter * lp) ** 2 + (0.25 * gp) ** 2 + flexible + 0.01 * reactive
        prior[node, COVARIANCE + 1] = scatter**2 * lp * lq + 0.25**2 * gp * gq
        prior[node, COVARIANCE + 2] = (scatter * lq) ** 2 + (0.25 * gq) ** 2 + flexible + reactive
        prior[node, LOADINGS], prior[node, LOADINGS + 1] = 0.35 * lp, 0.35 * lq
        prior[node, LOADINGS + 2], prior[node, LOADINGS + 3] = -0.3 * gp, -0.3 * gq
        prior[node, LOADINGS + 5] = 0.1 * np.sqrt(lp**2 + lq**2)
        prior[node, SLACK_WEIGHT], prior[node, VOLTAGE_TRUST] = 0.015**-2, 1


@compiled
def _step(work: Work, u: np.ndarray) -> float:
    """Apply the solved step, and return its largest entry."""
    sides, largest = work.sides, 0.0
    for node in range(len(u)):
        step = complex(sides[node, DATA, 0], sides[node, DATA, 1])
        u[node] += step
        largest = max(largest, step.real**2 + step.imag**2)
    return np.sqrt(largest)


@compiled
def _has_fine_meter(system: System, weight: np.ndarray) -> bool:
    unit, finest = system.unit, 0.0
    for node in range(len(system.order)):
        finest = max(finest, weight[node, 0], weight[node, 1], max(weight[node, 2], weight[node, 3]) * unit[node] ** 2)
    return finest > _FINE_METER**-2


@compiled
def _converge(
    system: System,
    work: Work,
    prior: np.ndarray,
    factors: int,
    values: np.ndarray,
    weight: np.ndarray,
    u: np.ndarray,
    tolerance: float,
    from_flat: bool,
) -> None:
    """Gauss-Newton steps until one is within ``tolerance``."""
    if _has_fine_meter(system, weight):
        tolerance *= _FINER
    # A branch's flow can be far off while every voltage is close.
    fewest = 1 if not len(system.terminal) or tolerance == np.inf else 3 if from_flat else 2
    for count in range(1, _MOST_STEPS + 1):
        # A gross error can throw the state far out, where the next linearisation would be singular.
        restart = from_flat and count == 1
        for node in range(len(u)):
            restart = restart or not magnitude(u[node] - 1) < 0.7
        if restart:
            u[:] = 1
        assemble(system, work, prior, factors, values, weight, u, count > 1 or not from_flat)
        solve(system, work, factors)
        if _step(work, u) <= tolerance and count >= fewest:
            break


@compiled
def _typical_level(system: System, values: np.ndarray, weight: np.ndarray) -> float:
    """Mean share of the rating among the power readings, shrunk towards 0.4."""
    total, count = 0.4, 1
    for node in range(len(system.order)):
        if weight[node, 2] and not system.slack[node]:
            total, count = total + min(abs(values[node, 2]) / system.unit[node], 1.5), count + 1
    return total / count


@compiled
def _soft_log(value: float) -> float:
    """Linear near 0 and slow beyond, as asinh is, for the price of a square root."""
    return 2 * value / (1 + np.sqrt(1 + abs(value)))


@compiled
def screen(system: System, values: np.ndarray, weight: np.ndarray, reason: np.ndarray) -> tuple[np.ndarray, ...]:
    """Set gross errors aside, in ``weight`` and ``reason``, under a prior that no reading can talk round.

    Returns, by snapshot: the voltages [nodes]; clues for the student [nodes, CLUES], filled at slacks and metered
    nodes; the leave-one-out residuals [rows, 4], of a reading set aside as it was then; the mean variance of the
    voltages; and the misfit.
    """
    snapshots, nodes, factors = len(values), len(system.order), np.int64(3)
    work, prior, surprise = new_work(system), np.zeros((nodes, PRIOR_COLUMNS)), np.zeros(values.shape[1:])
    voltage, clues = np.ones((snapshots, nodes), np.complex128), np.zeros((snapshots, nodes, CLUES), np.float32)
    mean_variance, misfit = np.zeros(snapshots), np.zeros(snapshots)
    residuals = np.full(values.shape, np.nan, np.float32)
    slack, unit, fitted, variance, used = system.slack, system.unit, work.fitted, work.variance, work.weight
    for snapshot in range(snapshots):
        u, y, w, worst = voltage[snapshot], values[snapshot], weight[snapshot], np.inf
        for _ in range(_MOST_ROUNDS):
            fixed_prior(system, _typical_level(system, y, w), prior)
            _converge(system, work, prior, factors, y, w, u, _SCREEN_STEP, worst > 30)
            variances(system, work, factors)
            worst = reject_worst(system, work, y, w, reason[snapshot], surprise)
            for row in range(len(used)):
                for kind in range(4):
                    if used[row, kind]:
                        residuals[snapshot, row, kind] = surprise[row, kind]
            if not worst:
                break

        metered, slacks, slack_voltage = 0, 0, 0.0
        misfit[snapshot] = misfit_of(system, w, reason[snapshot], surprise)
        for node in range(nodes):
            mean_variance[snapshot] += (variance[node, 0] + variance[node, 1]) / nodes
            metered += w[node, 0] + w[node, 1] + w[node, 2] + w[node, 3] > 0
            if slack[node]:
                slacks, slack_voltage = slacks + 1, slack_voltage + u[node].real - 1
        shared = (
            work.factor[0],
            work.factor[1],
            np.log(work.corner[0, 0]) / 4,
            np.log(work.corner[1, 1]) / 4,
            _soft_log(slack_voltage / slacks / 0.005),
            np.log((metered + 1) / nodes) + 1.5,
        )
        for node in range(nodes):
            if slack[node] or w[node, 0] or w[node, 1] or w[node, 2] or w[node, 3]:
                for kind in range(4):
                    clues[snapshot, node, kind] = _soft_log(surprise[node, kind])
                for part in range(2):
                    clues[snapshot, node, 4 + part] = _soft_log(fitted[node, 2 + part] / unit[node] / 0.02) / 3
                clues[snapshot, node, 6] = _soft_log(fitted[node, 0] / 0.01)
                for index in range(6):
                    clues[snapshot, node, 7 + index] = shared[index]
    return voltage, clues, residuals, mean_variance, misfit


@compiled
def condition(
    system: System,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: np.ndarray,
    converge: bool,
    with_std: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Voltages [snapshots, nodes] under ``prior``, and if asked the variances of their magnitudes and angles.

    Without ``converge`` this is one update about ``start``, which is what ``prior_gradient`` differentiates.
    """
    work, voltage, factors = new_work(system), start.copy(), np.int64(FACTORS)
    variance, tolerance = np.zeros((len(start), start.shape[1], 2)), _FINAL_STEP if converge else np.inf
    for snapshot in range(len(start)):
        y, w = values[snapshot], weight[snapshot]
        _converge(system, work, prior[snapshot], factors, y, w, voltage[snapshot], tolerance, np.bool_(False))
        if with_std:
            variances(system, work, factors)
            for node in range(start.shape[1]):
                for kind in range(2):
                    variance[snapshot, node, kind] = work.variance[node, kind]
    return voltage, variance


@compiled
def driving_point(system: System) -> np.ndarray:
    """Each node's impedance to the slacks: the change of its voltage per MW that it feeds in."""
    nodes, work, factors = len(system.order), new_work(system), np.int64(0)
    prior, nothing = np.zeros((nodes, PRIOR_COLUMNS)), np.zeros((len(system.unit), 4))
    prior[:, SLACK_WEIGHT] = 1e14
    _converge(system, work, prior, factors, nothing, nothing, np.ones(nodes, np.complex128), np.inf, np.bool_(True))
    variances(system, work, factors)
    impedance = np.zeros(nodes, np.complex128)
    for node in range(nodes):
        if not system.slack[node]:
            impedance[node] = -complex(work.pivot[node, 0, 2], work.pivot[node, 1, 2])
    return impedance
