"""Phasor meters whose angles count from their own reference, such as a satellite's clock, and not from the net's slack.

In each snapshot all angles are as the net counts them, or with odds of 0.11 share an offset. That may be anything, and
is often small, as when the reference is a meter behind the transformer: it has Cauchy's law with a scale of 2 degrees.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lightning_gtl.domains.power.known_ratios import Screening
from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.passes import FIXED_FACTORS, Screen, screen_prior
from lightning_gtl.domains.power.solver.steps import converge
from lightning_gtl.domains.power.solver.system import LOADINGS, System
from lightning_gtl.domains.power.solver.update import respond
from lightning_gtl.domains.power.solver.work import ADJOINT, clear_adjoint, copy_taps, new_work

_OWN_REFERENCE, _SCALE = 0.11, np.deg2rad(2)


class Offset(NamedTuple):
    """By snapshot, in radians."""

    mean: np.ndarray
    variance: np.ndarray
    odds: np.ndarray  # as ``offset_odds`` gives them
    response: np.ndarray  # [nodes]: how the estimated voltages move with all the angles


@lean
def offset_odds(mean: float, variance: float) -> float:
    """The log odds that there is an offset, if the readings put it at ``mean``."""
    density = 1 / (np.pi * _SCALE * (1 + (mean / _SCALE) ** 2))
    return np.log(_OWN_REFERENCE * density * np.sqrt(2 * np.pi * variance)) + mean**2 / variance / 2


@compiled
def _offset(
    system: System, values: np.ndarray, weight: np.ndarray, start: tuple[np.ndarray, np.ndarray], taken: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """An ``Offset``'s fields under the fixed prior, from the screen's voltages and taps.

    It includes what was already ``taken`` out of the ``values``. A named tuple would be slow to return.
    """
    snapshots, nodes = start[0].shape
    work, prior = new_work(system, np.int64(FIXED_FACTORS)), np.zeros((nodes, LOADINGS + 2 * FIXED_FACTORS))
    mean, variance, response = np.zeros(snapshots), np.ones(snapshots), np.zeros((snapshots, nodes), np.complex128)
    odds, sides, slope = np.empty(snapshots), work.sides, work.slope
    for t in range(snapshots):
        copy_taps(work.tap, start[1][t])
        screen_prior(system, values[t], weight[t], work.tap, prior)
        converge(system, work, prior, values[t], weight[t], start[0][t].copy(), np.inf, np.bool_(False))
        clear_adjoint(work)
        for node in range(nodes):
            push = weight[t, node, 1] * slope[node, 1, 0]
            sides[node, ADJOINT, 0], sides[node, ADJOINT, 1] = push.real, push.imag
        respond(system, work, work.pivot)
        score, information = 0.0, 0.0
        for node in range(nodes):
            response[t, node] = complex(sides[node, ADJOINT, 0], sides[node, ADJOINT, 1])
            if weight[t, node, 1]:
                score += weight[t, node, 1] * (values[t, node, 1] - work.fitted[node, 1])
                information += weight[t, node, 1] * (1 - (slope[node, 1, 0].conjugate() * response[t, node]).real)
        if information > 0:
            mean[t], variance[t] = score / information, 1 / information
        mean[t] = (taken[t] + mean[t] + np.pi) % (2 * np.pi) - np.pi
        odds[t] = offset_odds(mean[t], variance[t])
    return mean, variance, odds, response


@compiled
def _doubted(given_weight: np.ndarray, weight: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """The snapshots whose angles seem to share an offset, or of which the screen has set one aside."""
    found, count = np.empty(len(odds), np.int64), 0
    for snapshot in range(len(odds)):
        for row in range(weight.shape[1]):
            if given_weight[snapshot, row, 1] and not (weight[snapshot, row, 1] and odds[snapshot] <= 0):
                found[count], count = snapshot, count + 1
                break
    return found[:count]


@compiled
def has_angles(weight: np.ndarray) -> bool:
    """Compiled, since every snapshot asks."""
    for snapshot in range(len(weight)):
        for row in range(weight.shape[1]):
            if weight[snapshot, row, 1]:
                return True
    return False


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _less(values: np.ndarray, offset: np.ndarray) -> np.ndarray:
    turned = values.copy()
    turned[..., 1] = np.where(np.isfinite(values[..., 1]), values[..., 1], np.nan)
    turned[..., 1] = _wrapped(turned[..., 1] - offset[:, None])
    return turned


def _rough_offset(system: System, screen: Screening, *readings: np.ndarray) -> np.ndarray:
    """The median on the circle of the angles less what the other readings predict."""
    values, weight, reason = readings
    predicted = np.angle(screen(system, values, weight * [1, 0, 1, 1], reason.copy(), False).voltage)
    nodes = len(system.order)
    gaps = np.where(weight[:, :nodes, 1] > 0, values[:, :nodes, 1], np.nan) - predicted
    centre = np.angle(np.nansum(np.exp(1j * gaps), axis=1))
    return centre + np.nanmedian(_wrapped(gaps - centre[:, None]), axis=1)


def screen_phasors(
    system: System, screen: Screening, values: np.ndarray, weight: np.ndarray, reason: np.ndarray, in_full: bool
) -> tuple[Screen, np.ndarray, np.ndarray]:
    """``screen``, with each offset taken out of ``values``. Also the offsets and, ``in_full``, their doubt."""
    given_weight, given_reason = weight.copy(), reason.copy()
    found = screen(system, values, weight, reason, in_full)
    offset = np.zeros(len(values))
    stated = Offset(*_offset(system, values, weight, (found.voltage, found.taps), offset))
    rival = stated.response
    if in_full:
        rival *= np.sqrt(expit(stated.odds) * (stated.variance + stated.mean**2))[:, None]
    if not len(doubted := _doubted(given_weight, weight, stated.odds)):
        return found, offset, rival

    rough = _rough_offset(system, screen, values[doubted], given_weight[doubted], given_reason[doubted])
    turned, heard = _less(values[doubted], rough), given_weight[doubted]
    trial = screen(system, turned, heard, given_reason[doubted], False)
    other = Offset(*_offset(system, turned, heard, (trial.voltage, trial.taps), rough))
    # One faulty meter is likelier than an offset that leaves another faulty.
    regained = np.count_nonzero(heard[..., 1], axis=1) > np.count_nonzero(weight[doubted, :, 1], axis=1)
    accepted = (regained | ~(stated.odds[doubted] <= 0)) & (other.odds > 0) & heard[..., 1].any(axis=1)
    if not len(own := doubted[accepted]):
        return found, offset, rival
    offset[own], rival[own] = other.mean[accepted], (np.sqrt(other.variance)[:, None] * other.response)[accepted]
    values[own], own_weight, own_reason = _less(values[own], offset[own]), given_weight[own], given_reason[own]
    again = screen(system, values[own], own_weight, own_reason, in_full)
    for whole, part in zip((*found, weight, reason), (*again, own_weight, own_reason), strict=True):
        whole[own] = part
    return found, offset, rival


def for_any_reference(screen: Screening) -> Screening:
    """The ``screen`` as ``screen_phasors`` runs it, for those who need no more than its result."""

    def screened(system: System, values: np.ndarray, weight: np.ndarray, reason: np.ndarray, in_full: bool) -> Screen:
        if has_angles(weight):
            return screen_phasors(system, screen, values, weight, reason, in_full)[0]
        return screen(system, values, weight, reason, in_full)

    return screened
