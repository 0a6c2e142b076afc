"""One Gaussian update of an assembled system: its mean, its variances, and its gradient."""

import numpy as np

from lightning_gtl.domains.power.solver.assembly import assemble
from lightning_gtl.domains.power.solver.blocks import factorise, invert_on_pattern, link_between, substitute
from lightning_gtl.domains.power.solver.jit import compiled, lean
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
from lightning_gtl.domains.power.solver.taps import solve_taps, tapped_variances
from lightning_gtl.domains.power.solver.work import ADJOINT, BORDER, DATA, Work, common_variance, copy_taps, new_work


@lean
def _invert_in_place(matrix: np.ndarray, size: int) -> None:
    """Gauss-Jordan on the leading, positive definite corner."""
    for k in range(size):
        scale = 1 / matrix[k, k]
        matrix[k, k] = 1
        for j in range(size):
            matrix[k, j] *= scale
        for i in range(size):
            if i != k:
                multiple, matrix[i, k] = matrix[i, k], 0
                for j in range(size):
                    matrix[i, j] -= multiple * matrix[k, j]


@lean
def _through_loadings(loading: np.ndarray, sides: np.ndarray, factor: int, side: int) -> float:
    total = 0.0
    for node in range(len(sides)):
        total += loading[node, factor, 0] * sides[node, side, 2] + loading[node, factor, 1] * sides[node, side, 3]
    if factor >= FACTORS:
        for node in range(len(sides)):
            total += loading[node, factor, 2] * sides[node, side, 0]
    return total


@lean
def _add_factors(work: Work, side: int) -> None:
    """Complete ``side``, which was solved with the factors at zero."""
    sides, factor, factors = work.sides, work.factor, len(work.factor)
    for f in range(factors):
        work.pull[f] += _through_loadings(work.loading, sides, f, side)
    for f in range(factors):
        factor[f] = 0
        for g in range(factors):
            factor[f] += work.corner[f, g] * work.pull[g]
    for node in range(len(sides)):
        for f in range(factors):
            for i in range(4):
                sides[node, side, i] += sides[node, BORDER + f, i] * factor[f]


@lean
def _power_change(
    covariance: np.ndarray,
    loading: np.ndarray,
    factor: np.ndarray,
    factors: int,
    sides: np.ndarray,
    side: int,
    node: int,
    part: int,
) -> float:
    """How far the solution ``side`` takes P (``part`` 0) or Q from its centre."""
    change = covariance[node, part] * sides[node, side, 2] + covariance[node, part + 1] * sides[node, side, 3]
    for f in range(factors):
        change += loading[node, f, part] * factor[f]
    return change


@lean
def _along(sides: np.ndarray, node: int, side: int, slope: complex) -> float:
    return slope.real * sides[node, side, 0] + slope.imag * sides[node, side, 1]


@lean
def solve(system: System, work: Work) -> None:
    """Leave the step in ``sides[:, DATA]``, and in ``fitted`` what each meter would then read."""
    sides, fitted, slope, nodes = work.sides, work.fitted, work.slope, len(work.sides)
    factors = len(work.factor)
    factorise(system, work.pivot, work.link, work.lower)
    substitute(system, work.pivot, work.lower, sides, DATA, BORDER + factors)
    for f in range(factors):
        for g in range(f + 1):
            work.corner[f, g] -= _through_loadings(work.loading, sides, f, BORDER + g)
            work.corner[g, f] = work.corner[f, g]
    _invert_in_place(work.corner, factors)
    _add_factors(work, DATA)
    covariance, loading, centre, factor = work.covariance, work.loading, work.centre, work.factor
    for node in range(nodes):
        for kind in range(2):
            fitted[node, kind] += _along(sides, node, DATA, slope[node, kind, 0])
            change = _power_change(covariance, loading, factor, factors, sides, DATA, node, kind)
            fitted[node, 2 + kind] = centre[node, kind] + change
    for row in range(nodes, len(fitted)):
        for kind in (0, 2, 3):
            for end in range(2):
                fitted[row, kind] += _along(sides, system.terminal[row - nodes, end], DATA, slope[row, kind, end])
    solve_taps(system, work)


@lean
def _form(blocks: np.ndarray, block: int, offset: int, left: complex, right: complex) -> float:
    """``left^T B right`` for the 2 by 2 corner of a block at ``offset``."""
    top = blocks[block, offset, offset] * right.real + blocks[block, offset, offset + 1] * right.imag
    bottom = blocks[block, offset + 1, offset] * right.real + blocks[block, offset + 1, offset + 1] * right.imag
    return left.real * top + left.imag * bottom


@lean
def branch_variance(work: Work, near: int, far: int, link: int, owner: int, slopes: tuple[complex, complex]) -> float:
    """After ``variances``: that of a linear function of two linked voltages."""
    exposure = work.pull
    for f in range(len(exposure)):
        exposure[f] = _along(work.sides, near, BORDER + f, slopes[0]) + _along(work.sides, far, BORDER + f, slopes[1])
    own = _form(work.pivot, near, 0, slopes[0], slopes[0]) + _form(work.pivot, far, 0, slopes[1], slopes[1])
    own += 2 * _form(work.link, link, 0, slopes[1 - owner], slopes[owner])
    return own + common_variance(work.corner, exposure)


@lean
def variances(system: System, work: Work) -> None:
    """After ``solve``: fill ``variance`` for every voltage, and for every other value that is read."""
    pivot, sides, slope, variance, weight = work.pivot, work.sides, work.slope, work.variance, work.weight
    covariance, loading, corner, exposure = work.covariance, work.loading, work.corner, work.pull
    nodes, factors = len(sides), len(exposure)
    invert_on_pattern(system, pivot, work.link, work.lower)
    for node in range(nodes):
        for kind in range(2):
            h = slope[node, kind, 0]
            for f in range(factors):
                exposure[f] = _along(sides, node, BORDER + f, h)
            variance[node, kind] = _form(pivot, node, 0, h, h) + common_variance(corner, exposure)
            if weight[node, 2 + kind]:
                h = complex(covariance[node, kind], covariance[node, kind + 1])
                for f in range(factors):
                    exposure[f] = loading[node, f, kind]
                    exposure[f] += h.real * sides[node, BORDER + f, 2] + h.imag * sides[node, BORDER + f, 3]
                own = covariance[node, 2 * kind] + _form(pivot, node, 2, h, h)
                variance[node, 2 + kind] = own + common_variance(corner, exposure)
    for row in range(nodes, len(variance)):
        near, far = system.terminal[row - nodes, 0], system.terminal[row - nodes, 1]
        link, owner = link_between(system.start, system.neighbour, near, far)
        for kind in (0, 2, 3):
            if weight[row, kind]:
                slopes = slope[row, kind, 0], slope[row, kind, 1]
                variance[row, kind] = branch_variance(work, near, far, link, owner, slopes)
    tapped_variances(system, work)


@lean
def left_out(work: Work, values: np.ndarray, row: int, kind: int) -> tuple[float, float]:
    """After ``variances``: a reading less what all others predict for it, and the standard deviation of that."""
    unexplained = max(1 - work.weight[row, kind] * work.variance[row, kind], 1e-10)
    return (values[row, kind] - work.fitted[row, kind]) / unexplained, 1 / np.sqrt(work.weight[row, kind] * unexplained)


@lean
def respond(system: System, work: Work, inverse_pivot: np.ndarray) -> None:
    """Multiply ``sides[:, ADJOINT]`` by the inverse, given ``pivot`` as ``solve`` left it."""
    substitute(system, inverse_pivot, work.lower, work.sides, ADJOINT, ADJOINT + 1)
    for f in range(len(work.pull)):
        work.pull[f] = 0
    _add_factors(work, ADJOINT)


@compiled
def prior_gradient(
    system: System,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    u: np.ndarray,
    taps: np.ndarray,
    upstream: np.ndarray,
) -> np.ndarray:
    """For one update about ``u`` [snapshots, nodes], take a loss's gradient by the voltages back to the prior."""
    factors = (prior.shape[2] - LOADINGS) // 2
    work, gradient = new_work(system, factors), np.zeros_like(prior)
    sides, fitted, used, covariance, loading = work.sides, work.fitted, work.weight, work.covariance, work.loading
    for snapshot in range(len(u)):
        own, y, out = prior[snapshot], values[snapshot], gradient[snapshot]
        copy_taps(work.tap, taps[snapshot])
        assemble(system, work, own, y, weight[snapshot], u[snapshot], np.bool_(True))
        solve(system, work)
        found = work.factor.copy()
        for node in range(len(sides)):
            push = upstream[snapshot, node]
            sides[node, ADJOINT, 0], sides[node, ADJOINT, 1] = push.real, push.imag
            sides[node, ADJOINT, 2] = sides[node, ADJOINT, 3] = 0
        respond(system, work, work.pivot)
        for node in range(len(sides)):
            if used[node, 0]:
                moved = _along(sides, node, ADJOINT, work.slope[node, 0, 0])
                out[node, VOLTAGE_TRUST] = weight[snapshot, node, 0] * moved * (y[node, 0] - fitted[node, 0])
            if system.slack[node]:
                deviation = u[snapshot, node].real + sides[node, DATA, 0] - 1
                out[node, SLACK_MEAN] = own[node, SLACK_WEIGHT] * sides[node, ADJOINT, 0]
                out[node, SLACK_WEIGHT] = sides[node, ADJOINT, 0] * (own[node, SLACK_MEAN] - deviation)
                continue
            for part in range(2):
                # The prior's multiplier, in the solution and in the adjoint.
                w, force = used[node, 2 + part], sides[node, DATA, 2 + part]
                if w:
                    force += w * (y[node, 2 + part] - fitted[node, 2 + part])
                change = _power_change(covariance, loading, work.factor, factors, sides, ADJOINT, node, part)
                adjoint = sides[node, ADJOINT, 2 + part] - w * change
                out[node, MEAN + part], out[node, COVARIANCE + 2 * part] = adjoint, force
                for f in range(factors):
                    out[node, LOADINGS + 2 * f + part] = adjoint * found[f] + force * work.factor[f]
            ap, aq, fp, fq = out[node, MEAN], out[node, MEAN + 1], out[node, COVARIANCE], out[node, COVARIANCE + 2]
            out[node, COVARIANCE], out[node, COVARIANCE + 2] = ap * fp, aq * fq
            out[node, COVARIANCE + 1] = ap * fq + aq * fp
    return gradient
