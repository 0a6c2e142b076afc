"""The two passes over a grid's snapshots: a screen under a fixed prior, then the update under the learned one."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.solver.directions import try_both_ways, turn_currents
from lightning_gtl.domains.power.solver.flow_spread import flow_variances
from lightning_gtl.domains.power.solver.gross_errors import SLACK_STD, find_suspects, misfit_of
from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.regimes import (
    OTHER_DIRECTIONS,
    RIVALS,
    TAP_VARIANCE,
    find_rivals,
    free_taps,
    hold_taps,
    shift_variance,
    try_ratios_for_directions,
)
from lightning_gtl.domains.power.solver.steps import FINAL_STEP, SCREEN_STEP, converge
from lightning_gtl.domains.power.solver.system import (
    COVARIANCE,
    FLEXIBLE,
    GENERATION_P,
    GENERATION_Q,
    LOAD_P,
    LOAD_Q,
    LOADINGS,
    MEAN,
    RATING,
    SLACK_WEIGHT,
    VOLTAGE_TRUST,
    System,
)
from lightning_gtl.domains.power.solver.taps import tap_estimate
from lightning_gtl.domains.power.solver.unlisted import loosen
from lightning_gtl.domains.power.solver.update import variances
from lightning_gtl.domains.power.solver.work import (
    PRIOR_VARIANCE,
    TAP_COLUMNS,
    VARIANCE,
    Work,
    copy_taps,
    fill,
    new_work,
)

CLUES, FIXED_FACTORS = 13, 3
_MOST_ROUNDS, _MOST_TURNS = 30, 2
# Of a slack's voltage in pu, where a tap changer seems to be following it.
_REGULATED_STD = 0.02
NO_BRANCHES = np.zeros((0, 2), np.int64), np.zeros((0, 2), np.complex128)


class Screen(NamedTuple):
    """By snapshot. Without ``in_full``, the last three are empty."""

    voltage: np.ndarray  # [nodes]
    taps: np.ndarray  # [transformers, TAP_COLUMNS]
    clues: np.ndarray  # [nodes, CLUES], for the student: filled at slacks and metered nodes
    variance: np.ndarray  # the voltages' mean
    misfit: np.ndarray
    residuals: np.ndarray  # [rows, 4]: leave-one-out, in standard deviations; of a reading set aside, as it was then
    fitted: np.ndarray  # [rows, 4]
    rivals: np.ndarray  # [RIVALS, nodes]


@lean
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
        prior[node, SLACK_WEIGHT], prior[node, VOLTAGE_TRUST] = SLACK_STD**-2, 1


@lean
def _typical_level(system: System, values: np.ndarray, weight: np.ndarray) -> float:
    """Mean share of the rating among the power readings, shrunk towards 0.4."""
    total, count = 0.4, 1
    for node in range(len(system.order)):
        if weight[node, 2] and not system.slack[node]:
            total, count = total + min(abs(values[node, 2]) / system.unit[node], 1.5), count + 1
    return total / count


@lean
def screen_prior(system: System, values: np.ndarray, weight: np.ndarray, tap: np.ndarray, prior: np.ndarray) -> None:
    fixed_prior(system, _typical_level(system, values, weight), prior)
    loosen(system, values, weight, prior)
    for trafo in range(len(tap)):
        if tap[trafo, PRIOR_VARIANCE]:
            for end in range(2):
                prior[system.trafo[trafo, end], SLACK_WEIGHT] = _REGULATED_STD**-2


@lean
def _soft_log(value: float) -> float:
    """Linear near 0 and slow beyond, as asinh is, for the price of a square root."""
    return 2 * value / (1 + np.sqrt(1 + abs(value)))


@compiled
def _settle(
    system: System,
    work: Work,
    prior: np.ndarray,
    readings: tuple[np.ndarray, np.ndarray, np.ndarray],
    found: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """One snapshot: change one kind of belief in a round, until none has to be changed."""
    (values, weight, reason), (u, _, inverse_pivot, surprise, residuals) = readings, found
    tap, used, worst, turns, held = work.tap, work.weight, np.inf, 0, False
    for trafo in range(len(tap)):
        tap[trafo, PRIOR_VARIANCE] = shift_variance(system, trafo, np.bool_(False))
    for remaining in range(_MOST_ROUNDS - 1, -1, -1):
        screen_prior(system, values, weight, tap, prior)
        converge(system, work, prior, values, weight, u, SCREEN_STEP, worst > 30)
        if worst > 30 and len(tap) and not held and try_ratios_for_directions(system, work, prior, values, weight, u):
            converge(system, work, prior, values, weight, u, SCREEN_STEP, np.bool_(False))
        if worst > 30 and len(work.turn) and try_both_ways(system, work, prior, values, weight, found[:3]):
            converge(system, work, prior, values, weight, u, SCREEN_STEP, np.bool_(False))
        if len(residuals) or len(tap) > 1 or len(work.turn):
            fill(inverse_pivot, work.pivot)
        variances(system, work)
        suspects, worst, fault_odds = find_suspects(system, work, prior, values, surprise)
        for row in range(len(residuals)):
            for kind in range(4):
                if used[row, kind]:
                    residuals[row, kind] = surprise[row, kind]
        if remaining and not held and free_taps(system, work, inverse_pivot, fault_odds, len(suspects) > 0):
            continue
        if remaining and turns < _MOST_TURNS and turn_currents(system, work, values, inverse_pivot):
            turns, worst = turns + 1, 0.0
        elif len(suspects):
            for row, kind, fault in suspects:
                weight[row, kind], reason[row, kind] = 0, fault
        elif remaining and hold_taps(system, work):
            held, worst = True, np.inf
        else:
            break


@compiled
def screen(system: System, values: np.ndarray, weight: np.ndarray, reason: np.ndarray, in_full: bool) -> Screen:
    """Settle the regimes and set gross errors aside, in ``weight`` and ``reason``, under a fixed prior."""
    snapshots, nodes, rows = len(values), len(system.order), len(system.unit) * in_full
    work, prior = new_work(system, np.int64(FIXED_FACTORS)), np.zeros((nodes, LOADINGS + 2 * FIXED_FACTORS))
    voltage, clues = np.ones((snapshots, nodes), np.complex128), np.zeros((snapshots, nodes, CLUES), np.float32)
    mean_variance, misfit, surprise = np.zeros(snapshots), np.zeros(snapshots), np.zeros(values.shape[1:])
    residuals, fits = np.full((snapshots, rows, 4), np.nan, np.float32), np.empty((snapshots, rows, 4), np.float32)
    taps, inverse_pivot = np.empty((snapshots, len(work.tap), TAP_COLUMNS)), np.empty((nodes, 4, 4))
    rivals, unwanted = np.zeros((snapshots, RIVALS, nodes * in_full), np.complex128), np.empty(nodes, np.complex128)
    slack, unit, fitted, variance = system.slack, system.unit, work.fitted, work.variance
    for snapshot in range(snapshots):
        u, y, w = voltage[snapshot], values[snapshot], weight[snapshot]
        rival = rivals[snapshot, OTHER_DIRECTIONS] if in_full else unwanted
        _settle(system, work, prior, (y, w, reason[snapshot]), (u, rival, inverse_pivot, surprise, residuals[snapshot]))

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
        if in_full:
            fill(fits[snapshot], fitted)
            find_rivals(system, work, y, inverse_pivot, rivals[snapshot])
        copy_taps(taps[snapshot], work.tap)
    return Screen(voltage, taps, clues, mean_variance, misfit, residuals, fits, rivals)


@compiled
def condition(
    system: System,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: tuple[np.ndarray, np.ndarray],
    repeat: bool,
    with_std: bool,
    branches: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Voltages [snapshots, nodes] and taps under ``prior``, from the screen's. If asked, also the variances of the
    voltages' magnitudes and angles, and ``flow_variances`` of the ``branches``.

    Without ``repeat`` this is one update about ``start``, which is what ``prior_gradient`` differentiates.
    """
    work, voltage, taps = new_work(system, (prior.shape[2] - LOADINGS) // 2), start[0].copy(), start[1].copy()
    (snapshots, nodes), tolerance = voltage.shape, FINAL_STEP if repeat else np.inf
    variance, flows = np.zeros((snapshots, nodes, 2)), np.zeros((snapshots, len(branches[0]), 2))
    for snapshot in range(snapshots):
        u = voltage[snapshot]
        copy_taps(work.tap, taps[snapshot])
        converge(system, work, prior[snapshot], values[snapshot], weight[snapshot], u, tolerance, np.bool_(False))
        if with_std:
            variances(system, work)
            for node in range(nodes):
                for kind in range(2):
                    variance[snapshot, node, kind] = work.variance[node, kind]
            for trafo in range(len(work.tap)):
                if work.tap[trafo, PRIOR_VARIANCE]:
                    work.tap[trafo, VARIANCE] = tap_estimate(system, work, trafo, TAP_VARIANCE)[1]
            flow_variances(system, work, u, branches, flows[snapshot])
        copy_taps(taps[snapshot], work.tap)
    return voltage, taps, variance, flows


@compiled
def condition_loosely(
    system: System,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    start: tuple[np.ndarray, np.ndarray],
    with_std: bool,
    branches: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """``loosen`` the prior in place, and ``condition`` until it has converged."""
    for snapshot in range(len(prior)):
        loosen(system, values[snapshot], weight[snapshot], prior[snapshot])
    return condition(system, prior, values, weight, start, np.bool_(True), with_std, branches)


@compiled
def driving_point(system: System) -> np.ndarray:
    """Each node's impedance to the slacks: the change of its voltage per MW that it feeds in."""
    nodes, work = len(system.order), new_work(system, np.int64(0))
    prior, nothing = np.zeros((nodes, LOADINGS)), np.zeros((len(system.unit), 4))
    prior[:, SLACK_WEIGHT] = 1e14
    converge(system, work, prior, nothing, nothing, np.ones(nodes, np.complex128), np.inf, np.bool_(True))
    variances(system, work)
    impedance = np.zeros(nodes, np.complex128)
    for node in range(nodes):
        if not system.slack[node]:
            impedance[node] = -complex(work.pivot[node, 0, 2], work.pivot[node, 1, 2])
    return impedance
