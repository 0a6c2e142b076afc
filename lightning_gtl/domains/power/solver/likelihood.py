"""The marginal likelihood of readings under the fixed prior, by which rival accounts of a net are ranked."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.solver.assembly import assemble
from lightning_gtl.domains.power.solver.blocks import factorise, log_determinant
from lightning_gtl.domains.power.solver.jit import compiled
from lightning_gtl.domains.power.solver.passes import FIXED_FACTORS, screen_prior
from lightning_gtl.domains.power.solver.regimes import TAP_VARIANCE, moved_odds, shift_variance
from lightning_gtl.domains.power.solver.steps import FINAL_STEP, converge, cost
from lightning_gtl.domains.power.solver.system import COVARIANCE, LOADINGS, System
from lightning_gtl.domains.power.solver.taps import tap_estimate
from lightning_gtl.domains.power.solver.update import left_out, variances
from lightning_gtl.domains.power.solver.work import (
    BORDER,
    DATA,
    INFORMATION,
    PRIOR_VARIANCE,
    SHIFT,
    Work,
    common_variance,
    new_work,
)


class Fit(NamedTuple):
    """By snapshot. Without ``in_full``, the last three are zero."""

    evidence: np.ndarray  # the log likelihood, up to what the weights and the nodes' own meters add
    voltage: np.ndarray  # [nodes]
    taps: np.ndarray  # [transformers, (the shift's mean, its variance, the log odds that it has moved)]
    left_out: np.ndarray  # [rows, 4, (a reading less what the others predict, its standard deviation)]
    power: np.ndarray  # [nodes, (P, the log likelihood's slope by its prior mean, and minus its curvature)]


@compiled
def _describe(system: System, work: Work, values: np.ndarray, found: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
    taps, deviations, power = found
    variances(system, work)
    for trafo in range(len(taps)):
        taps[trafo, 0], taps[trafo, 1] = tap_estimate(system, work, trafo, TAP_VARIANCE)
        taps[trafo, 2] = moved_odds(system, work, trafo)
    for row in range(len(values)):
        for kind in range(4):
            if work.weight[row, kind]:
                deviations[row, kind, 0], deviations[row, kind, 1] = left_out(work, values, row, kind)
    for node in range(len(power)):
        for f in range(len(work.pull)):
            work.pull[f] = work.sides[node, BORDER + f, 2]
        power[node, 0], power[node, 1] = work.fitted[node, 2], work.sides[node, DATA, 2]
        power[node, 2] = -work.pivot[node, 2, 2] - common_variance(work.corner, work.pull)


@compiled
def fit(
    system: System, values: np.ndarray, weight: np.ndarray, free: np.ndarray, loose: np.ndarray, in_full: bool
) -> Fit:
    """``free`` [snapshots, transformers] frees ratios, and ``loose`` [snapshots, nodes] adds to the variance of P."""
    count, nodes, nothing = len(values), len(system.order), np.zeros(values.shape[1:])
    work, prior = new_work(system, np.int64(FIXED_FACTORS)), np.zeros((nodes, LOADINGS + 2 * FIXED_FACTORS))
    evidence, voltage, taps = np.empty(count), np.ones((count, nodes), np.complex128), np.zeros((*free.shape, 3))
    deviations, power, tap = np.zeros((*values.shape, 2)), np.zeros((count, nodes, 3)), work.tap
    for t in range(count):
        for trafo in range(len(tap)):
            tap[trafo, SHIFT], tap[trafo, PRIOR_VARIANCE] = 0, shift_variance(system, trafo, free[t, trafo])
        screen_prior(system, values[t], weight[t], tap, prior)
        for node in range(nodes):
            prior[node, COVARIANCE] += loose[t, node]
        converge(system, work, prior, values[t], weight[t], voltage[t], FINAL_STEP, np.bool_(True))
        # The readings' covariance has the determinant of this system over that of the system without them.
        total = cost(system, work, prior, values[t], voltage[t]) - log_determinant(work.pivot)
        corner = np.eye(4).reshape(1, 4, 4)
        for f in range(FIXED_FACTORS):
            for g in range(FIXED_FACTORS):
                corner[0, f, g] = work.corner[f, g]
        total -= log_determinant(corner)
        for trafo in range(len(tap)):
            total += np.log(1 + tap[trafo, PRIOR_VARIANCE] * tap[trafo, INFORMATION])
        if in_full:
            _describe(system, work, values[t], (taps[t], deviations[t], power[t]))
        assemble(system, work, prior, values[t], nothing, voltage[t], np.bool_(False))
        factorise(system, work.pivot, work.link, work.lower)
        total += log_determinant(work.pivot)
        evidence[t] = -total / 2 if np.isfinite(total) else -1e12
    return Fit(evidence, voltage, taps, deviations, power)
