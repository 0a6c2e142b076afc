"""The Gaussian update through the power flow, in dense float64: the reference for the compiled solver.

A training step on a GPU uses it, and so never waits for the host. Its one inverse is cubic in the nodes, so it suits
small grids only.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.observation import first_true
from lightning_gtl.data.padding import padded
from lightning_gtl.domains.power.solver.batched import TRAFOS, Grids
from lightning_gtl.domains.power.solver.system import (
    COVARIANCE,
    LOADINGS,
    MEAN,
    SLACK_MEAN,
    SLACK_WEIGHT,
    VOLTAGE_TRUST,
)
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE, SHIFT
from lightning_gtl.inference.gaussian import GaussianUpdate

MOST_NODES = 512
_MAGNITUDE, _ANGLE, _P, _Q, _CURRENT = range(5)


class DenseProblem(NamedTuple):
    """A meter stands at a node, and sees a current that is linear in ``u``: one of N nodes' or of T terminals'."""

    places: Tensor  # of those currents' admittances, in a flattened [G, N + T, N]
    admittances: Tensor  # [places, S], at each snapshot's ratios
    taps: Tensor  # [G, S, transformers, (shift, its prior variance)]
    tap_slopes: Tensor  # [G, S, N + T, transformers]: of the currents, by each shift
    near: Tensor  # [G, N + T]: the meters' nodes
    start: Tensor  # [G, S, N]: the voltages to linearise about
    reading: Tensor  # [G, S, R]: the readings that were kept, in a flattened [N + T, 4]
    value: Tensor  # [G, S, R]
    weight: Tensor  # [G, S, R], 0 on padding


def _tapped(grids: Grids, taps: np.ndarray, start: np.ndarray, rows: int) -> tuple[np.ndarray, ...]:
    """Places and what the shifts add there, then ``taps`` and ``tap_slopes``, as a ``DenseProblem`` has them."""
    (systems, bounds), (graphs, snapshots, nodes) = grids, start.shape
    counts = np.diff(bounds[TRAFOS])
    mask = np.arange(counts.max()) < counts[:, None]
    own = np.zeros((graphs, snapshots, counts.max(), 2))
    own[mask[:, None].repeat(snapshots, axis=1)] = taps[:, [SHIFT, PRIOR_VARIANCE]]
    slopes, places, added = np.zeros((graphs, snapshots, rows, counts.max()), complex), [], []
    for grid, trafo, ends, admittance in zip(*mask.nonzero(), systems.trafo, systems.trafo_admittance, strict=True):
        ratio = 1 + own[grid, :, trafo, 0]
        for side, other in ((0, 0), (0, 1), (1, 0)):
            power, entry = 2 - side - other, admittance[2 * side + other]
            for row, sign in [(ends[side], -1), (nodes + ends[2 + side], 1)][: 1 + (ends[2 + side] >= 0)]:
                places.append((grid * rows + row) * nodes + ends[other])
                added.append(sign * entry * (ratio**power - 1))
                slopes[grid, :, row, trafo] += sign * entry * power * ratio ** (power - 1) * start[grid, :, ends[other]]
    return np.array(places, np.int64), np.reshape(added, (-1, snapshots)), own, slopes


def dense_problem(grids: Grids, values: Tensor, weight: Tensor, start: Tensor, taps: np.ndarray) -> DenseProblem:
    """From the screen's values and weights [G, S, N + T, 4]."""
    (systems, bounds), rows, nodes = grids, values.shape[2], start.shape[2]
    (grid, node), (end_grid, end) = (np.nonzero(mask) for mask in np.split(grids.row_mask(), [nodes], axis=1))
    links = np.delete(np.diff(systems.start), bounds[1, 1:-1] - 1)
    linked, owner, other = np.repeat(grid, links), np.repeat(node, links), systems.neighbour
    first = np.r_[grid, linked, linked, end_grid, end_grid] * rows + np.r_[node, owner, other, nodes + end, nodes + end]
    places = first * nodes + np.r_[node, other, owner, systems.terminal.T.ravel()]
    admittances = np.r_[-systems.diagonal, -systems.coupling.T.ravel(), systems.terminal_admittance.T.ravel()]
    ends = np.split(systems.terminal[:, 0], np.bincount(end_grid, minlength=len(start)).cumsum()[:-1])
    near = padded([np.r_[:nodes, each] for each in ends], torch.int64)
    reading = first_true(weight.flatten(2) > 0)[0]
    values, weight = (each.flatten(2).gather(2, reading) for each in (values.where(weight > 0, 0), weight))
    moved, added, *shifts = _tapped(grids, taps, start.numpy(), rows)
    arrays = np.r_[places, moved], np.r_[admittances[:, None].repeat(start.shape[1], axis=1), added], *shifts
    return DenseProblem(*map(torch.from_numpy, arrays), near, start, reading, values, weight)  # type: ignore[call-arg]


def _linearised(u: Tensor, admittance: Tensor, by_shift: Tensor, near: Tensor, kind: Tensor) -> tuple[Tensor, ...]:
    """What R meters would read at ``u`` [G, S, N], and its slopes by the voltages' 2N real parts and by the shifts."""
    own, current = u.gather(2, near), (admittance * u[:, :, None]).sum(-1)
    power, zero = own * current.conj(), torch.zeros_like(own)

    def chosen(*by_kind: Tensor) -> Tensor:
        return torch.stack(by_kind, dim=-1).gather(3, kind[..., None])

    by_current = chosen(zero, zero, own, -1j * own, current.sgn())
    through_voltage = chosen(own.sgn(), 1j / own.conj(), current, 1j * current, zero)
    slopes = torch.view_as_real((by_current * admittance.conj()).scatter_add(3, near[..., None], through_voltage))
    fitted = chosen(own.abs() - 1, own.angle(), power.real, power.imag, current.abs())[..., 0]
    return fitted, slopes.flatten(3), (by_current.conj() * by_shift).real


def dense_update(
    priors: Tensor, problem: DenseProblem, slack: Tensor, live: Tensor, with_std: bool
) -> tuple[Tensor, Tensor]:
    """Priors [P, G, S, N, PRIOR_COLUMNS] to ``u - 1`` under each, and the first's variances of magnitude and angle.

    The sources are each node's P and Q, each slack's complex voltage, and each ratio's shift. Slacks pad a grid.
    """
    u, (graphs, snapshots, nodes) = problem.start, problem.start.shape
    table = u.new_zeros(problem.near.numel() * nodes, snapshots).index_add(0, problem.places, problem.admittances)
    table, grid = table.view(graphs, -1, nodes, snapshots).movedim(3, 1), torch.arange(graphs, device=u.device)
    row, kind = problem.reading // 4, problem.reading % 4
    kind, near = kind.where((row < nodes) | (kind > 0), _CURRENT), problem.near[grid[:, None, None], row]
    at = grid[:, None, None], torch.arange(snapshots, device=u.device)[:, None], row
    fitted, slopes, direct = _linearised(u, table[at], problem.tap_slopes[at], near, kind)

    pairs = torch.arange(2 * nodes, device=u.device).expand(graphs, snapshots, -1)
    currents = (each[:, :, :nodes].repeat_interleave(2, dim=2) for each in (table, problem.tap_slopes))
    drawn, jacobian, diverted = _linearised(u, next(currents), next(currents), pairs // 2, _P + pairs % 2)
    free, slack = (live & ~slack)[:, None, :, None], slack[:, None, :, None]
    balanced, identity = free.repeat_interleave(2, dim=2), torch.eye(2 * nodes, dtype=jacobian.dtype, device=u.device)
    response = torch.linalg.inv_ex(jacobian.where(balanced, identity)).inverse
    response = torch.cat([response, -response @ (diverted * balanced)], dim=-1)
    slopes = slopes @ response + torch.nn.functional.pad(direct, (2 * nodes, 0))
    (shift, give), deviation, means, variance = problem.taps.unbind(-1), torch.view_as_real(u - 1), [], None

    for prior in priors.double():
        nothing = torch.zeros_like(prior[..., :1])
        at_slack = (torch.cat([prior[..., SLACK_MEAN, None], nothing], dim=-1) - deviation) * slack
        offset = (prior[..., MEAN:COVARIANCE] - drawn.view_as(deviation)).where(free, at_slack).flatten(2)
        offset = torch.cat([offset, -shift], dim=-1)
        at_slack = torch.cat([slack / prior[..., SLACK_WEIGHT, None], nothing, nothing], dim=-1)
        own = prior[..., COVARIANCE:SLACK_MEAN].where(free, at_slack)
        factors = (prior[..., LOADINGS:] * free).unflatten(-1, (-1, 2)).transpose(-1, -2).flatten(2, 3)
        root = problem.weight.sqrt() * prior[..., VOLTAGE_TRUST].gather(2, near).where(kind == _MAGNITUDE, 1).sqrt()
        rows = root[..., None] * slopes
        cross = _times_covariance(rows, own, factors, give)
        innovation = root * (problem.value - fitted) - (rows * offset[:, :, None]).sum(-1)
        update = GaussianUpdate(cross @ rows.mT + torch.eye(rows.shape[2], device=u.device), innovation)
        step = response @ (offset + update.shift(cross))[..., None]
        means.append((deviation + step.view_as(deviation)) * live[:, None, :, None])
        if with_std and variance is None:
            with torch.no_grad():
                moved = torch.complex(*response.unflatten(2, (nodes, 2)).unbind(3)) / u[..., None]
                polar = torch.stack([moved.real * u.abs()[..., None], moved.imag], dim=3).flatten(2, 3)
                variance = (_times_covariance(polar, own, factors, give) * polar).sum(-1)
                variance = variance - update.explained(cross @ polar.mT)
    variance = torch.zeros_like(deviation) if variance is None else variance.view_as(deviation)
    return torch.stack(means).to(priors.dtype), (variance * live[:, None, :, None]).to(priors.dtype)


def _times_covariance(rows: Tensor, own: Tensor, factors: Tensor, give: Tensor) -> Tensor:
    """The sources' covariance is each node's ``own`` (PP, PQ, QQ), the common ``factors``, and the shifts' ``give``."""
    rows, shifts = rows.split([2 * own.shape[2], give.shape[2]], dim=-1)
    (p, q), (pp, pq, qq) = rows.unflatten(-1, (-1, 2)).unbind(-1), own[:, :, None].unbind(-1)
    powers = torch.stack([p * pp + q * pq, p * pq + q * qq], dim=-1).flatten(-2) + rows @ factors @ factors.mT
    return torch.cat([powers, shifts * give[:, :, None]], dim=-1)
