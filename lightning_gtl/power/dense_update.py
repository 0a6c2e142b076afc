"""The solver's one training update in dense torch, so that a step on a GPU never waits for the host.

A twin of ``solver.passes.condition``, tested against it. Its cost is cubic in the nodes, so it suits small grids only.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.batch import Observation, Packed
from lightning_gtl.power.solver.system import COVARIANCE, LOADINGS, MEAN, SLACK_MEAN, SLACK_WEIGHT, VOLTAGE_TRUST


def admittance_entries(packed: Packed, padded: int) -> dict[str, Tensor]:
    """The grids' admittances, as places and values in a flattened [G, padded, padded]."""
    systems, bounds = packed
    sizes = np.diff(bounds[0])
    grid = np.repeat(np.arange(len(sizes)), sizes)
    node = np.arange(len(grid)) - bounds[0][grid]
    links = np.delete(np.diff(systems.start), bounds[1, 1:-1] - 1)
    grids, owner = np.repeat(grid, links), np.repeat(node, links)
    rows, columns = np.r_[node, owner, systems.neighbour], np.r_[node, systems.neighbour, owner]
    places = (np.r_[grid, grids, grids] * padded + rows) * padded + columns
    values = np.r_[systems.diagonal, systems.coupling[:, 0], systems.coupling[:, 1]]
    return {"admittance_places": torch.from_numpy(places), "admittance": torch.from_numpy(values)}


@torch.no_grad()
def _linearised(observation: Observation, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """About ``u`` [G, S, N]: what meters would read [G, S, N, 4], and by source the slopes of those and of ``u``.

    The sources are each node's P and Q, and each slack's complex voltage. Padding is made of slacks.
    """
    physics, (grids, _, nodes) = observation.physics, u.shape
    matrix = u.new_zeros(grids * nodes * nodes).index_copy(0, physics["admittance_places"], physics["admittance"])
    matrix = matrix.view(grids, 1, nodes, nodes)
    current = (matrix @ u[..., None])[..., 0]
    own, others = torch.diag_embed(-current.conj()), -u[..., None] * matrix.conj()
    # [G, S, N, (P, Q), 2N], by the real and imaginary part of each voltage.
    power = torch.view_as_real(torch.stack([own + others, 1j * (own - others)], dim=-1).flatten(-2)).transpose(-1, -2)
    identity = torch.eye(2 * nodes, dtype=power.dtype, device=u.device).view(nodes, 2, -1)
    fixed = (physics["slack"] > 0) | ~observation.node_mask
    response = torch.linalg.inv_ex(identity.where(fixed[:, None, :, None, None], power).flatten(2, 3)).inverse
    moved = torch.complex(*response.unflatten(2, (nodes, 2)).unbind(3))
    polar, drawn = moved / u[..., None], -u * current.conj()
    slopes = torch.stack([polar.real * u.abs()[..., None], polar.imag], dim=3)
    slopes = torch.cat([slopes, (power.flatten(2, 3) @ response).unflatten(2, (nodes, 2))], dim=3)
    return torch.stack([u.abs() - 1, u.angle(), drawn.real, drawn.imag], dim=-1), slopes, response


def dense_update(prior: Tensor, observation: Observation, spread: bool) -> tuple[Tensor, Tensor]:
    """A prior [G, S, N, PRIOR_COLUMNS] to ``u - 1`` and the variances of its magnitude and angle, in float64."""
    physics, prior, live = observation.physics, prior.double(), observation.node_mask[:, None, :, None]
    u = physics["start"].where(live[..., 0], 1)
    fitted, slopes, response = _linearised(observation, u)
    slack, free = (physics["slack"] > 0)[:, None, :, None], live & (physics["slack"] == 0)[:, None, :, None]
    deviation, nothing = torch.view_as_real(u - 1), torch.zeros_like(prior[..., :1])

    at_slack = (torch.cat([prior[..., SLACK_MEAN, None], nothing], dim=-1) - deviation) * slack
    offset = (prior[..., MEAN:COVARIANCE] - fitted[..., 2:]).where(free, at_slack).flatten(2)[..., None]
    at_slack = torch.cat([slack / prior[..., SLACK_WEIGHT, None], nothing, nothing], dim=-1)
    pp, pq, qq = prior[..., COVARIANCE:LOADINGS].where(free, at_slack)[:, :, None].unbind(-1)
    factors = (prior[..., LOADINGS:SLACK_MEAN] * free).unflatten(-1, (-1, 2)).transpose(-1, -2).flatten(2, 3)

    def times_covariance(rows: Tensor) -> Tensor:
        p, q = rows.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack([p * pp + q * pq, p * pq + q * qq], dim=-1).flatten(-2) + rows @ factors @ factors.mT

    trust = torch.cat([prior[..., VOLTAGE_TRUST, None].sqrt(), nothing.expand(-1, -1, -1, 3) + 1], dim=-1)
    root = observation.at_meters(physics["weight"].sqrt() * trust).flatten(2)[..., None]
    rows = root * observation.at_meters(slopes.flatten(3)).unflatten(3, (4, -1)).flatten(2, 3)
    residual = observation.at_meters((observation.readings - fitted).nan_to_num()).flatten(2)[..., None]
    gain = times_covariance(rows)
    lower = torch.linalg.cholesky_ex(gain @ rows.mT + torch.eye(rows.shape[2], device=u.device)).L
    whitened = torch.linalg.solve_triangular(lower, root * residual - rows @ offset, upper=False)
    sources = offset + gain.mT @ torch.linalg.solve_triangular(lower.mT, whitened, upper=True)
    mean = (deviation + (response @ sources).view_as(deviation)) * live
    if not spread:
        return mean, torch.zeros_like(mean)
    with torch.no_grad():
        polar = slopes[:, :, :, :2].flatten(2, 3)
        explained = torch.linalg.solve_triangular(lower, gain @ polar.mT, upper=False).square().sum(2)
        return mean, ((times_covariance(polar) * polar).sum(-1) - explained).view_as(mean) * live
