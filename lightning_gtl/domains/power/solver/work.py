"""Scratch arrays for one snapshot at a time, and the small sums that every part of the solver takes over them."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.system import System

# Right-hand sides: an adjoint, the data, and one per factor.
ADJOINT, DATA, BORDER = range(3)
# Columns of a snapshot's taps [transformers, TAP_COLUMNS]. The winding sees ``1 + shift`` times the high side's
# voltage. With a prior variance of 0 the ratio is as the net states it.
SHIFT, PRIOR_VARIANCE, VARIANCE, TAP_COLUMNS = range(4)
# Further columns of ``Work.tap``: what the transformer's own meters say of the shift, and the update's step.
PULL, INFORMATION, STEP, _TAP_WORK = range(TAP_COLUMNS, TAP_COLUMNS + 4)


class Work(NamedTuple):
    pivot: np.ndarray
    link: np.ndarray
    lower: np.ndarray
    sides: np.ndarray  # [nodes, right-hand sides, 4]
    current: np.ndarray
    covariance: np.ndarray  # E: [nodes, (PP, PQ, QQ)]
    centre: np.ndarray  # the powers' mean after their own meters: [nodes, 2]
    loading: np.ndarray  # [nodes, factors, 3]: G F, and a slack's voltage's loading times its weight
    corner: np.ndarray  # C, and after the solve the factors' covariance
    pull: np.ndarray  # the factors' right-hand side
    factor: np.ndarray
    weight: np.ndarray  # as used: [rows, 4]
    slope: np.ndarray  # [rows, 4, (near, far)] complex: a reading changes by Re(conj(slope) step)
    fitted: np.ndarray  # [rows, 4]
    variance: np.ndarray  # [rows, 4]
    diagonal: np.ndarray  # these three are the system's, at the present ratios
    coupling: np.ndarray
    terminal_admittance: np.ndarray
    tap: np.ndarray
    # [transformers, 4, 4]: a shift's column in the system at the high and the low side, then its slopes on the
    # readings of those sides' terminals.
    tap_slope: np.ndarray
    turn: np.ndarray  # [terminals]: if not 0, the next step takes the current for active power of this sign


@compiled
def new_work(system: System, factors: int) -> Work:
    nodes, links, rows = len(system.order), len(system.neighbour), len(system.unit)
    return Work(
        np.empty((nodes, 4, 4)),
        np.empty((links, 4, 4)),
        np.empty((links, 4, 4)),
        np.empty((nodes, BORDER + factors, 4)),
        np.empty(nodes, np.complex128),
        np.empty((nodes, 3)),
        np.empty((nodes, 2)),
        np.zeros((nodes, factors, 3)),
        np.empty((factors, factors)),
        np.empty(factors),
        np.empty(factors),
        np.empty((rows, 4)),
        np.empty((rows, 4, 2), np.complex128),
        np.empty((rows, 4)),
        np.empty((rows, 4)),
        system.diagonal.copy(),
        system.coupling.copy(),
        system.terminal_admittance.copy(),
        np.zeros((len(system.trafo), _TAP_WORK)),
        np.empty((len(system.trafo), 4, 4)),
        np.zeros(rows - nodes),
    )


@compiled
def fill(place: np.ndarray, values: np.ndarray) -> None:
    """Slice assignment would take seconds to compile for each type."""
    target, source = place.reshape(-1), values.reshape(-1)
    for index in range(len(target)):
        target[index] = source[index]


@lean
def copy_taps(place: np.ndarray, taps: np.ndarray) -> None:
    for trafo in range(len(taps)):
        for column in range(TAP_COLUMNS):
            place[trafo, column] = taps[trafo, column]


@lean
def clear_adjoint(work: Work) -> None:
    sides = work.sides
    for node in range(len(sides)):
        for i in range(4):
            sides[node, ADJOINT, i] = 0


@lean
def magnitude(value: complex) -> float:
    """``abs`` guards against overflow, at ten times the cost."""
    return np.sqrt(value.real**2 + value.imag**2)


@lean
def common_variance(covariance: np.ndarray, exposure: np.ndarray) -> float:
    total = 0.0
    for f in range(len(exposure)):
        for g in range(len(exposure)):
            total += exposure[f] * covariance[f, g] * exposure[g]
    return total
