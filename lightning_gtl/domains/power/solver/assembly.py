"""The linear system of one Gaussian update, about given voltages.

Each node has four unknowns: the step of its voltage, and two multipliers for its power balance. With H the voltage and
branch meters' information, J the power flow's Jacobian, and E, G the prior after the node's own power meters::

    [ H   J^T    0  ] [ step       ]
    [ J   -E   -G F ] [ multiplier ]
    [ 0 -(G F)^T  C ] [ factors    ]

No variance is inverted, so a zero-injection bus is exact, and J is never squared.
"""

import numpy as np

from lightning_gtl.domains.power.solver.blocks import link_between
from lightning_gtl.domains.power.solver.jit import lean
from lightning_gtl.domains.power.solver.system import (
    COVARIANCE,
    FACTORS,
    LOADINGS,
    MEAN,
    SLACK_MEAN,
    SLACK_WEIGHT,
    VOLTAGE_TRUST,
    System,
)
from lightning_gtl.domains.power.solver.taps import eliminate_taps, set_ratios
from lightning_gtl.domains.power.solver.work import BORDER, DATA, Work, magnitude

# A slack's power is free, and its angle is fixed.
_FREE_POWER, _FIXED_ANGLE = 1e4, 1e14


@lean
def _add_outer(blocks: np.ndarray, block: int, weight: float, left: complex, right: complex) -> None:
    blocks[block, 0, 0] += weight * left.real * right.real
    blocks[block, 0, 1] += weight * left.real * right.imag
    blocks[block, 1, 0] += weight * left.imag * right.real
    blocks[block, 1, 1] += weight * left.imag * right.imag


@lean
def _add_meter(pivot: np.ndarray, sides: np.ndarray, node: int, weight: float, slope: complex, residual: float) -> None:
    _add_outer(pivot, node, weight, slope, slope)
    sides[node, DATA, 0] += weight * residual * slope.real
    sides[node, DATA, 1] += weight * residual * slope.imag


@lean
def _power_flow(system: System, work: Work, u: np.ndarray) -> None:
    """Start every block afresh, with J of ``s = -u conj(Y u)``."""
    start, neighbour, coupling, diagonal = system.start, system.neighbour, work.coupling, work.diagonal
    pivot, link, current = work.pivot, work.link, work.current
    for node in range(len(u)):
        current[node] = diagonal[node] * u[node]
    for node in range(len(u)):
        for e in range(start[node], start[node + 1]):
            other = neighbour[e]
            current[node] += coupling[e, 0] * u[other]
            current[other] += coupling[e, 1] * u[node]
            own, theirs = -u[node] * coupling[e, 0].conjugate(), -u[other] * coupling[e, 1].conjugate()
            for i in range(2):
                for j in range(2):
                    link[e, i, j] = link[e, 2 + i, 2 + j] = 0
            link[e, 0, 2], link[e, 0, 3], link[e, 1, 2], link[e, 1, 3] = own.real, own.imag, own.imag, -own.real
            link[e, 2, 0], link[e, 2, 1] = theirs.real, theirs.imag
            link[e, 3, 0], link[e, 3, 1] = theirs.imag, -theirs.real
    for node in range(len(u)):
        a, b = -u[node] * diagonal[node].conjugate(), -current[node].conjugate()
        pivot[node, 0, 0] = pivot[node, 0, 1] = pivot[node, 1, 0] = pivot[node, 1, 1] = 0
        pivot[node, 2, 0] = pivot[node, 0, 2] = a.real + b.real
        pivot[node, 2, 1] = pivot[node, 1, 2] = a.imag - b.imag
        pivot[node, 3, 0] = pivot[node, 0, 3] = a.imag + b.imag
        pivot[node, 3, 1] = pivot[node, 1, 3] = b.real - a.real


@lean
def _powers(system: System, work: Work, prior: np.ndarray, values: np.ndarray, u: np.ndarray) -> None:
    """The prior over each node's power, merged with its own P and Q readings."""
    pivot, sides, loading, corner, pull = work.pivot, work.sides, work.loading, work.corner, work.pull
    weight, covariance, centre, current = work.weight, work.covariance, work.centre, work.current
    slack, unit, factors = system.slack, system.unit, len(pull)
    for f in range(factors):
        pull[f] = 0
        for g in range(factors):
            corner[f, g] = f == g
    for node in range(len(u)):
        pp, pq, qq = prior[node, COVARIANCE], prior[node, COVARIANCE + 1], prior[node, COVARIANCE + 2]
        if slack[node]:
            pp = qq = _FREE_POWER * unit[node] ** 2
        wp, wq, determinant = weight[node, 2], weight[node, 3], pp * qq - pq * pq
        scale = 1 / (1 + pp * wp + qq * wq + determinant * wp * wq)
        g00, g01, g10, g11 = (1 + qq * wq) * scale, -pq * wq * scale, -pq * wp * scale, (1 + pp * wp) * scale
        e00, e01, e11 = (pp + determinant * wq) * scale, pq * scale, (qq + determinant * wp) * scale
        covariance[node, 0], covariance[node, 1], covariance[node, 2] = e00, e01, e11
        pivot[node, 2, 2], pivot[node, 2, 3], pivot[node, 3, 2], pivot[node, 3, 3] = -e00, -e01, -e01, -e11
        rp = wp * (values[node, 2] - prior[node, MEAN]) if wp else 0.0
        rq = wq * (values[node, 3] - prior[node, MEAN + 1]) if wq else 0.0
        centre[node, 0] = prior[node, MEAN] + e00 * rp + e01 * rq
        centre[node, 1] = prior[node, MEAN + 1] + e01 * rp + e11 * rq
        power = -u[node] * current[node].conjugate()
        sides[node, DATA, 0] = sides[node, DATA, 1] = 0
        sides[node, DATA, 2], sides[node, DATA, 3] = centre[node, 0] - power.real, centre[node, 1] - power.imag
        for f in range(factors):
            fp, fq = prior[node, LOADINGS + 2 * f], prior[node, LOADINGS + 2 * f + 1]
            lp, lq = g00 * fp + g01 * fq, g10 * fp + g11 * fq
            loading[node, f, 0], loading[node, f, 1] = lp, lq
            sides[node, BORDER + f, 0] = sides[node, BORDER + f, 1] = 0
            sides[node, BORDER + f, 2], sides[node, BORDER + f, 3] = lp, lq
            if wp or wq:
                pull[f] += lp * rp + lq * rq
                for g in range(factors):
                    corner[f, g] += (
                        wp * lp * prior[node, LOADINGS + 2 * g] + wq * lq * prior[node, LOADINGS + 2 * g + 1]
                    )


@lean
def _voltages(system: System, work: Work, prior: np.ndarray, values: np.ndarray, u: np.ndarray) -> None:
    pivot, sides, weight, slope = work.pivot, work.sides, work.weight, work.slope
    fitted, slack = work.fitted, system.slack
    for node in range(len(u)):
        size = magnitude(u[node])
        slope[node, 0, 0], slope[node, 1, 0] = u[node] * (1 / size), u[node] * (1j * size**-2)
        fitted[node, 0] = size - 1
        fitted[node, 1] = np.arctan2(u[node].imag, u[node].real) if weight[node, 1] else 0.0
        weight[node, 0] *= prior[node, VOLTAGE_TRUST]
        for kind in range(2):
            if weight[node, kind]:
                residual = values[node, kind] - fitted[node, kind]
                _add_meter(pivot, sides, node, weight[node, kind], slope[node, kind, 0], residual)
        if slack[node]:
            residual = 1 + prior[node, SLACK_MEAN] - u[node].real
            _add_meter(pivot, sides, node, prior[node, SLACK_WEIGHT], 1 + 0j, residual)
            _add_meter(pivot, sides, node, _FIXED_ANGLE, 1j, -u[node].imag)
            for f in range(FACTORS, len(work.pull)):
                weighed = prior[node, SLACK_WEIGHT] * prior[node, LOADINGS + 2 * f]
                work.loading[node, f, 2] = sides[node, BORDER + f, 0] = weighed
                work.pull[f] -= weighed * residual
                for g in range(FACTORS, len(work.pull)):
                    work.corner[f, g] += weighed * prior[node, LOADINGS + 2 * g]


@lean
def _terminals(system: System, work: Work, values: np.ndarray, u: np.ndarray, with_currents: bool) -> None:
    weight, slope, fitted = work.weight, work.slope, work.fitted
    for terminal in range(len(system.terminal)):
        row, near, far = len(u) + terminal, system.terminal[terminal, 0], system.terminal[terminal, 1]
        y_near, y_far = work.terminal_admittance[terminal, 0], work.terminal_admittance[terminal, 1]
        current = y_near * u[near] + y_far * u[far]
        size, power = magnitude(current), u[near] * current.conjugate()
        direction = current * (1 / max(size, 1e-300))
        if work.turn[terminal]:
            direction = work.turn[terminal] * u[near] * (1 / magnitude(u[near]))
            size = (direction.conjugate() * current).real
        # A magnitude has no slope at zero, and says nothing of the direction until the other readings have.
        elif not with_currents or size < 1e-9 * system.unit[row]:
            weight[row, 0] = 0
        through_near, through_far = u[near] * y_near.conjugate(), u[near] * y_far.conjugate()
        fitted[row, 0], fitted[row, 2], fitted[row, 3] = size, power.real, power.imag
        slope[row, 0, 0], slope[row, 0, 1] = direction * y_near.conjugate(), direction * y_far.conjugate()
        slope[row, 2, 0], slope[row, 2, 1] = current + through_near, through_far
        slope[row, 3, 0], slope[row, 3, 1] = 1j * (current - through_near), -1j * through_far
        for kind in range(4):
            if weight[row, kind]:
                w, residual = weight[row, kind], values[row, kind] - fitted[row, kind]
                _add_meter(work.pivot, work.sides, near, w, slope[row, kind, 0], residual)
                _add_meter(work.pivot, work.sides, far, w, slope[row, kind, 1], residual)
                link, owner = link_between(system.start, system.neighbour, near, far)
                _add_outer(work.link, link, w, slope[row, kind, 1 - owner], slope[row, kind, owner])


@lean
def assemble(
    system: System,
    work: Work,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    u: np.ndarray,
    with_currents: bool,
) -> None:
    """``work`` must have as many factors as the ``prior``. A reading of ``weight`` 0 is not looked at."""
    used = work.weight
    for row in range(len(weight)):
        for kind in range(4):
            used[row, kind] = weight[row, kind]
    set_ratios(system, work)
    _power_flow(system, work, u)
    _powers(system, work, prior, values, u)
    _voltages(system, work, prior, values, u)
    _terminals(system, work, values, u, with_currents)
    eliminate_taps(system, work, values, u)
