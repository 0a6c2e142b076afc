"""What a Gaussian cannot hold: whether a ratio is as stated, and which way a current flows.

Each is settled by its odds. What was not chosen stays as a rival: a change of the voltages, scaled so that its square
is what it adds to their variance.
"""

import numpy as np

from lightning_gtl.domains.power.solver.directions import push_other_ways, turn_unlisted
from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.steps import SCREEN_STEP, converge, cost
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.solver.taps import tap_estimate, tap_score
from lightning_gtl.domains.power.solver.update import respond
from lightning_gtl.domains.power.solver.work import (
    ADJOINT,
    INFORMATION,
    PRIOR_VARIANCE,
    SHIFT,
    VARIANCE,
    Work,
    clear_adjoint,
    copy_taps,
    fill,
)

OTHER_RATIOS, OTHER_DIRECTIONS, OTHER_FEEDERS, RIVALS = range(4)
# The odds that a ratio is not as stated, and then the variance of its shift.
_MOVED, TAP_VARIANCE = 0.11, 0.03**2
# Less than any changer's step.
_STEP = 0.008
_SEEN = 0.003  # a shift's standard deviation between two voltmeters


@lean
def shift_variance(system: System, trafo: int, free: bool) -> float:
    """The prior's. A regulator's ratio is never held."""
    if len(system.regulating) and system.regulating[trafo]:
        return system.regulating[trafo]
    return TAP_VARIANCE if free else 0.0


@lean
def _odds(mean: float, variance: float) -> float:
    return np.log(_MOVED) + (np.log(variance / TAP_VARIANCE) + mean**2 / variance) / 2


@lean
def moved_odds(system: System, work: Work, trafo: int) -> float:
    """After ``variances``: the log odds that the ratio is not as stated."""
    return _odds(*tap_estimate(system, work, trafo, TAP_VARIANCE))


@lean
def feeding_end(system: System, trafo: int) -> int:
    return system.trafo[trafo, 1] if system.slack[system.trafo[trafo, 1]] else system.trafo[trafo, 0]


@compiled
def _joint_odds(system: System, work: Work, inverse_pivot: np.ndarray) -> np.ndarray:
    """The same for each held ratio, if all that share its feeding end had moved alike: they follow one voltage."""
    ends, tap, sides, factor = system.trafo, work.tap, work.sides, work.factor.copy()
    held, sums, odds = (
        [t for t in range(len(tap)) if not tap[t, PRIOR_VARIANCE]],
        np.zeros((len(sides), 2)),
        0 * tap[:, 0],
    )
    clear_adjoint(work)
    for trafo in held:
        _push_ratio(system, work, trafo, 1.0)
    respond(system, work, inverse_pivot)
    fill(work.factor, factor)
    for trafo in held:
        sums[feeding_end(system, trafo), 0] += tap_score(system, work, trafo)
        sums[feeding_end(system, trafo), 1] += tap[trafo, INFORMATION]
        for side in range(2):
            for i in range(4):
                sums[feeding_end(system, trafo), 1] -= (
                    work.tap_slope[trafo, side, i] * sides[ends[trafo, side], ADJOINT, i]
                )
    for trafo in held:
        variance = 1 / (1 / TAP_VARIANCE + max(sums[feeding_end(system, trafo), 1], 0))
        odds[trafo] = _odds(variance * sums[feeding_end(system, trafo), 0], variance)
    return odds


@compiled
def free_taps(system: System, work: Work, inverse_pivot: np.ndarray, to_beat: float, jointly: bool) -> bool:
    """Free the ratios that seem to have moved, if together they beat the log odds of another explanation."""
    tap, total = work.tap, 0.0
    for trafo in range(len(tap)):
        if not tap[trafo, PRIOR_VARIANCE]:
            total += max(moved_odds(system, work, trafo), 0)
    joint = _joint_odds(system, work, inverse_pivot) if jointly and len(tap) > 1 else np.zeros(1)
    if not max(total, joint.max()) > max(to_beat, 0):
        return False
    for trafo in range(len(tap)):
        if (joint[trafo] if joint.max() > total else moved_odds(system, work, trafo)) > 0:
            tap[trafo, PRIOR_VARIANCE] = shift_variance(system, trafo, np.bool_(True))
    return True


@compiled
def try_ratios_for_directions(
    system: System, work: Work, prior: np.ndarray, values: np.ndarray, weight: np.ndarray, u: np.ndarray
) -> bool:
    """A raised tap can pass for feeders that feed in. If any does so unlisted, try it turned, with the ratios free.

    Leaves the better in ``u`` and the taps. Returns whether anything was tried.
    """
    odds = turn_unlisted(system, work, weight)
    if not odds:
        return False
    odds += cost(system, work, prior, values, u) / 2 + _odds(0.0, _SEEN**2)
    other, taps = u.copy(), work.tap.copy()
    for trafo in range(len(taps)):
        work.tap[trafo, PRIOR_VARIANCE] = shift_variance(system, trafo, np.bool_(True))
    converge(system, work, prior, values, weight, other, SCREEN_STEP, np.bool_(False))
    if odds > cost(system, work, prior, values, other) / 2:
        fill(u, other)
    else:
        copy_taps(work.tap, taps)
    return True


@lean
def hold_taps(system: System, work: Work) -> bool:
    """Hold again those that only a gross error, or their neighbours, had freed."""
    tap, held = work.tap, False
    for trafo in range(len(tap)):
        freed = tap[trafo, PRIOR_VARIANCE] > shift_variance(system, trafo, np.bool_(False))
        if freed and abs(tap[trafo, SHIFT]) < _STEP and not moved_odds(system, work, trafo) > 0:
            tap[trafo, PRIOR_VARIANCE], tap[trafo, SHIFT], held = 0, 0, True
    return held


@lean
def _respond(system: System, work: Work, inverse_pivot: np.ndarray, rival: np.ndarray) -> None:
    respond(system, work, inverse_pivot)
    for node in range(len(rival)):
        rival[node] = complex(work.sides[node, ADJOINT, 0], work.sides[node, ADJOINT, 1])


@lean
def _push_ratio(system: System, work: Work, trafo: int, shift: float) -> None:
    for side in range(2):
        for i in range(4):
            work.sides[system.trafo[trafo, side], ADJOINT, i] += shift * work.tap_slope[trafo, side, i]


@lean
def find_rivals(system: System, work: Work, values: np.ndarray, inverse_pivot: np.ndarray, rivals: np.ndarray) -> None:
    """After ``variances``. Different transformers and feeders move different nodes, so one solve serves them all."""
    pushed = False
    clear_adjoint(work)
    for trafo in range(len(system.trafo)):
        mean, variance = tap_estimate(system, work, trafo, TAP_VARIANCE)
        if not work.tap[trafo, PRIOR_VARIANCE]:
            chance = 1 / (1 + np.exp(-max(moved_odds(system, work, trafo), -700)))
            variance, pushed = chance * (variance + mean**2), True
            _push_ratio(system, work, trafo, np.sqrt(variance))
        work.tap[trafo, VARIANCE] = variance
    if pushed:
        _respond(system, work, inverse_pivot, rivals[OTHER_RATIOS])
    if push_other_ways(system, work, values, inverse_pivot):
        _respond(system, work, inverse_pivot, rivals[OTHER_FEEDERS])


@compiled
def rival_variance(rivals: np.ndarray, voltage: np.ndarray) -> np.ndarray:
    """[snapshots, nodes, (magnitude, angle)], from ``rivals`` [snapshots, RIVALS, nodes]."""
    variance = np.zeros((*voltage.shape, 2))
    for snapshot in range(len(voltage)):
        for node in range(voltage.shape[1]):
            u = voltage[snapshot, node]
            square = u.real**2 + u.imag**2
            for rival in range(RIVALS):
                turned = rivals[snapshot, rival, node] * u.conjugate()
                variance[snapshot, node, 0] += turned.real**2 / square
                variance[snapshot, node, 1] += (turned.imag / square) ** 2
    return variance


@compiled
def rival_flow_variance(rivals: np.ndarray, voltage: np.ndarray, branches: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """[snapshots, branches]: what the other directions add to the variance of P. Another ratio moves no flow."""
    ends, admittance = branches
    variance = np.zeros((len(voltage), len(ends)))
    for snapshot in range(len(voltage)):
        for branch in range(len(ends)):
            for rival in (OTHER_DIRECTIONS, OTHER_FEEDERS):
                near, far = rivals[snapshot, rival, ends[branch, 0]], rivals[snapshot, rival, ends[branch, 1]]
                current = admittance[branch, 0] * near + admittance[branch, 1] * far
                variance[snapshot, branch] += (voltage[snapshot, ends[branch, 0]] * current.conjugate()).real ** 2
    return variance
