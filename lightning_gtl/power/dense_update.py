"""The Gaussian update through the power flow, in dense float64: the reference for the compiled solver.

A training step on a GPU uses it, and so never waits for the host. Its one inverse is cubic in the nodes, so it suits
small grids only.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.observation import first_true, padded
from lightning_gtl.inference.gaussian import GaussianUpdate
from lightning_gtl.power.solver.batched import Grids
from lightning_gtl.power.solver.system import COVARIANCE, LOADINGS, MEAN, SLACK_MEAN, SLACK_WEIGHT, VOLTAGE_TRUST

MOST_NODES = 512
_MAGNITUDE, _ANGLE, _P, _Q, _CURRENT = range(5)


class DenseProblem(NamedTuple):
    """A meter stands at a node, and sees a current that is linear in ``u``: one of N nodes' or of T terminals'."""

    places: Tensor  # of those currents' admittances, in a flattened [G, N + T, N]
    admittances: Tensor
    near: Tensor  # [G, N + T]: the meters' nodes
    start: Tensor  # [G, S, N]: the voltages to linearise about
    reading: Tensor  # [G, S, R]: the readings that were kept, in a flattened [N + T, 4]
    value: Tensor  # [G, S, R]
    weight: Tensor  # [G, S, R], 0 on padding


def dense_problem(grids: Grids, values: Tensor, weight: Tensor, start: Tensor) -> DenseProblem:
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
    return DenseProblem(torch.from_numpy(places), torch.from_numpy(admittances), near, start, reading, values, weight)


def _linearised(u: Tensor, admittance: Tensor, near: Tensor, kind: Tensor) -> tuple[Tensor, Tensor]:
    """What R meters would read at ``u`` [G, S, N], and its slopes [G, S, R, 2N] by the voltages' real pairs."""
    own, current = u.gather(2, near), (admittance * u[:, :, None]).sum(-1)
    power, zero = own * current.conj(), torch.zeros_like(own)

    def chosen(*by_kind: Tensor) -> Tensor:
        return torch.stack(by_kind, dim=-1).gather(3, kind[..., None])

    through_current = chosen(zero, zero, own, -1j * own, current.sgn()) * admittance.conj()
    through_voltage = chosen(own.sgn(), 1j / own.conj(), current, 1j * current, zero)
    slopes = torch.view_as_real(through_current.scatter_add(3, near[..., None], through_voltage)).flatten(3)
    return chosen(own.abs() - 1, own.angle(), power.real, power.imag, current.abs())[..., 0], slopes


def dense_update(
    priors: Tensor, problem: DenseProblem, slack: Tensor, live: Tensor, with_std: bool
) -> tuple[Tensor, Tensor]:
    """Priors [P, G, S, N, PRIOR_COLUMNS] to ``u - 1`` under each, and the first's variances of magnitude and angle.

    The sources are each node's P and Q, and each slack's complex voltage. Padding is made of slacks.
    """
    u, (graphs, snapshots, nodes) = problem.start, problem.start.shape
    table = u.new_zeros(problem.near.numel() * nodes).index_add(0, problem.places, problem.admittances)
    table, grid = table.view(graphs, -1, nodes), torch.arange(graphs, device=u.device)[:, None, None]
    row, kind = problem.reading // 4, problem.reading % 4
    kind, near = kind.where((row < nodes) | (kind > 0), _CURRENT), problem.near[grid, row]
    fitted, slopes = _linearised(u, table[grid, row], near, kind)

    pairs = torch.arange(2 * nodes, device=u.device).expand(graphs, snapshots, -1)
    drawn, jacobian = _linearised(u, table[:, None, :nodes].repeat_interleave(2, dim=2), pairs // 2, _P + pairs % 2)
    free, slack = (live & ~slack)[:, None, :, None], slack[:, None, :, None]
    identity = torch.eye(2 * nodes, dtype=jacobian.dtype, device=u.device)
    response = torch.linalg.inv_ex(jacobian.where(free.repeat_interleave(2, dim=2), identity)).inverse
    slopes, deviation, means, variance = slopes @ response, torch.view_as_real(u - 1), [], None

    for prior in priors.double():
        nothing = torch.zeros_like(prior[..., :1])
        at_slack = (torch.cat([prior[..., SLACK_MEAN, None], nothing], dim=-1) - deviation) * slack
        offset = (prior[..., MEAN:COVARIANCE] - drawn.view_as(deviation)).where(free, at_slack).flatten(2)
        at_slack = torch.cat([slack / prior[..., SLACK_WEIGHT, None], nothing, nothing], dim=-1)
        own = prior[..., COVARIANCE:LOADINGS].where(free, at_slack)
        factors = (prior[..., LOADINGS:SLACK_MEAN] * free).unflatten(-1, (-1, 2)).transpose(-1, -2).flatten(2, 3)
        root = problem.weight.sqrt() * prior[..., VOLTAGE_TRUST].gather(2, near).where(kind == _MAGNITUDE, 1).sqrt()
        rows = root[..., None] * slopes
        cross = _times_covariance(rows, own, factors)
        innovation = root * (problem.value - fitted) - (rows * offset[:, :, None]).sum(-1)
        update = GaussianUpdate(cross @ rows.mT + torch.eye(rows.shape[2], device=u.device), innovation)
        step = response @ (offset + update.shift(cross))[..., None]
        means.append((deviation + step.view_as(deviation)) * live[:, None, :, None])
        if with_std and variance is None:
            with torch.no_grad():
                moved = torch.complex(*response.unflatten(2, (nodes, 2)).unbind(3)) / u[..., None]
                polar = torch.stack([moved.real * u.abs()[..., None], moved.imag], dim=3).flatten(2, 3)
                variance = (_times_covariance(polar, own, factors) * polar).sum(-1) - update.explained(cross @ polar.mT)
    variance = torch.zeros_like(deviation) if variance is None else variance.view_as(deviation)
    return torch.stack(means).to(priors.dtype), (variance * live[:, None, :, None]).to(priors.dtype)


def _times_covariance(rows: Tensor, own: Tensor, factors: Tensor) -> Tensor:
    """The sources' covariance is each node's ``own`` (PP, PQ, QQ) and the common ``factors``."""
    (p, q), (pp, pq, qq) = rows.unflatten(-1, (-1, 2)).unbind(-1), own[:, :, None].unbind(-1)
    return torch.stack([p * pp + q * pq, p * pq + q * qq], dim=-1).flatten(-2) + rows @ factors @ factors.mT
