"""Transformers' ratios as unknowns of the update.

A ratio's shift touches two nodes alone. So it is eliminated beforehand, as one outer product on their blocks, and any
number of transformers costs no more than their nodes do.
"""

import numpy as np

from lightning_gtl.domains.power.solver.blocks import link_between
from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.solver.work import (
    BORDER,
    DATA,
    INFORMATION,
    PRIOR_VARIANCE,
    PULL,
    SHIFT,
    STEP,
    Work,
    common_variance,
)


@lean
def set_ratios(system: System, work: Work) -> None:
    """Bring ``work``'s admittances to its shifts."""
    ends, admittance, diagonal, coupling = system.trafo, system.trafo_admittance, work.diagonal, work.coupling
    for trafo in range(len(ends)):
        link, _ = link_between(system.start, system.neighbour, ends[trafo, 0], ends[trafo, 1])
        diagonal[ends[trafo, 0]] = system.diagonal[ends[trafo, 0]]
        coupling[link, 0], coupling[link, 1] = system.coupling[link, 0], system.coupling[link, 1]
    for trafo in range(len(ends)):
        shift, at_high, at_low = work.tap[trafo, SHIFT], ends[trafo, 2], ends[trafo, 3]
        link, owner = link_between(system.start, system.neighbour, ends[trafo, 0], ends[trafo, 1])
        diagonal[ends[trafo, 0]] += shift * (2 + shift) * admittance[trafo, 0]
        coupling[link, owner] += shift * admittance[trafo, 1]
        coupling[link, 1 - owner] += shift * admittance[trafo, 2]
        if at_high >= 0:
            work.terminal_admittance[at_high, 0] = (1 + shift) ** 2 * admittance[trafo, 0]
            work.terminal_admittance[at_high, 1] = (1 + shift) * admittance[trafo, 1]
        if at_low >= 0:
            work.terminal_admittance[at_low, 1] = (1 + shift) * admittance[trafo, 2]


@lean
def give(tap: np.ndarray, trafo: int) -> float:
    """The shift's variance if all else were known; 0 for a ratio that is held."""
    return tap[trafo, PRIOR_VARIANCE] / (1 + tap[trafo, PRIOR_VARIANCE] * tap[trafo, INFORMATION])


@lean
def eliminate_taps(system: System, work: Work, values: np.ndarray, u: np.ndarray) -> None:
    """Last in the assembly."""
    ends, admittance, tap, column = system.trafo, system.trafo_admittance, work.tap, work.tap_slope
    for trafo in range(len(ends)):
        high, low = ends[trafo, 0], ends[trafo, 1]
        into_high = 2 * (1 + tap[trafo, SHIFT]) * admittance[trafo, 0] * u[high] + admittance[trafo, 1] * u[low]
        tap[trafo, PULL] = tap[trafo, INFORMATION] = 0
        column[trafo, 0, 0] = column[trafo, 0, 1] = column[trafo, 1, 0] = column[trafo, 1, 1] = 0
        for side in range(2):
            current, terminal = admittance[trafo, 2] * u[high] if side else into_high, ends[trafo, 2 + side]
            power, row = u[ends[trafo, side]] * current.conjugate(), len(u) + terminal
            column[trafo, side, 2], column[trafo, side, 3] = -power.real, -power.imag
            if terminal < 0:
                continue
            direction = work.slope[row, 0, 0].conjugate() / work.terminal_admittance[terminal, 0]
            column[trafo, 2 + side, 0] = (direction * current).real
            column[trafo, 2 + side, 2], column[trafo, 2 + side, 3] = power.real, power.imag
            for kind in (0, 2, 3):
                if work.weight[row, kind]:
                    weighed = work.weight[row, kind] * column[trafo, 2 + side, kind]
                    tap[trafo, PULL] += weighed * (values[row, kind] - work.fitted[row, kind])
                    tap[trafo, INFORMATION] += weighed * column[trafo, 2 + side, kind]
                    for end in range(2):
                        column[trafo, side ^ end, 0] += weighed * work.slope[row, kind, end].real
                        column[trafo, side ^ end, 1] += weighed * work.slope[row, kind, end].imag
        if not tap[trafo, PRIOR_VARIANCE]:
            continue
        tap[trafo, PULL] -= tap[trafo, SHIFT] / tap[trafo, PRIOR_VARIANCE]
        share, (link, owner) = give(tap, trafo), link_between(system.start, system.neighbour, high, low)
        for i in range(4):
            for side in range(2):
                node, scaled = ends[trafo, side], share * column[trafo, side, i]
                work.sides[node, DATA, i] -= scaled * tap[trafo, PULL]
                for j in range(4):
                    work.pivot[node, i, j] -= scaled * column[trafo, side, j]
                    if side != owner:
                        work.link[link, i, j] -= scaled * column[trafo, owner, j]


@lean
def tap_score(system: System, work: Work, trafo: int) -> float:
    """After the solve: the slope of the log likelihood by a held shift."""
    score = work.tap[trafo, PULL]
    for side in range(2):
        for i in range(4):
            score -= work.tap_slope[trafo, side, i] * work.sides[system.trafo[trafo, side], DATA, i]
    return score


@lean
def solve_taps(system: System, work: Work) -> None:
    for trafo in range(len(system.trafo)):
        step = work.tap[trafo, STEP] = give(work.tap, trafo) * tap_score(system, work, trafo)
        for side in range(2):
            if system.trafo[trafo, 2 + side] >= 0:
                for kind in (0, 2, 3):
                    row = len(work.sides) + system.trafo[trafo, 2 + side]
                    work.fitted[row, kind] += step * work.tap_slope[trafo, 2 + side, kind]


@lean
def _pair_variance(system: System, work: Work, trafo: int, along: np.ndarray) -> float:
    """The inverse's quadratic form, for a vector ``along`` [2 or more, 4] at the transformer's two nodes."""
    ends, exposure, total = system.trafo, work.pull, 0.0
    link, owner = link_between(system.start, system.neighbour, ends[trafo, 0], ends[trafo, 1])
    for f in range(len(exposure)):
        exposure[f] = 0
    for i in range(4):
        for side in range(2):
            for f in range(len(exposure)):
                exposure[f] += along[side, i] * work.sides[ends[trafo, side], BORDER + f, i]
            for j in range(4):
                total += along[side, i] * work.pivot[ends[trafo, side], i, j] * along[side, j]
        for j in range(4):
            total += 2 * along[1 - owner, i] * work.link[link, i, j] * along[owner, j]
    return total + common_variance(work.corner, exposure)


@lean
def tap_estimate(system: System, work: Work, trafo: int, prior_variance: float) -> tuple[float, float]:
    """After the variances: the shift's mean and variance. If it is held, those that ``prior_variance`` would give."""
    spread, share = _pair_variance(system, work, trafo, work.tap_slope[trafo]), give(work.tap, trafo)
    if share:
        return work.tap[trafo, SHIFT], max(share + share**2 * spread, 1e-14)
    variance = 1 / (1 / prior_variance + max(work.tap[trafo, INFORMATION] - spread, 0))
    return variance * tap_score(system, work, trafo), variance


@compiled
def branch_variance_with_tap(
    system: System, work: Work, trafo: int, slopes: tuple[complex, complex], direct: float
) -> float:
    """That of a function with these ``slopes`` by the high and the low voltage, and ``direct`` by the shift."""
    share, along = give(work.tap, trafo), np.empty((2, 4))
    for side in range(2):
        for i in range(4):
            along[side, i] = -direct * share * work.tap_slope[trafo, side, i]
        along[side, 0] += slopes[side].real
        along[side, 1] += slopes[side].imag
    return _pair_variance(system, work, trafo, along) + direct**2 * share


@lean
def tapped_variances(system: System, work: Work) -> None:
    """Replace the variances at the terminals of transformers whose ratio is free."""
    for trafo in range(len(system.trafo)):
        for side in range(2):
            if work.tap[trafo, PRIOR_VARIANCE] and system.trafo[trafo, 2 + side] >= 0:
                row = len(work.sides) + system.trafo[trafo, 2 + side]
                for kind in (0, 2, 3):
                    slopes = work.slope[row, kind, side], work.slope[row, kind, 1 - side]
                    direct = work.tap_slope[trafo, 2 + side, kind]
                    work.variance[row, kind] = branch_variance_with_tap(system, work, trafo, slopes, direct)
