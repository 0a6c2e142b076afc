"""What the decoder's outputs mean on a grid: a Gaussian prior over the nodes' powers and the slacks' voltages."""

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.domains.power.solver.system import COVARIANCE, FACTORS, LOADINGS, MEAN, RATING, SLACK_MEAN

# An output x gives ``base + slope * x``, or with a range r, ``base * (soft(x) + sqrt(1 + soft(x)^2))^2``, where
# ``soft(x) = x / (1 + |x| / r)``. That is a bounded exponential which costs one square root.
#                    base, slope, range
OUTPUTS = {
    "load_level": (0.35, 0.3, 0),
    "generation_level": (0.25, 0.3, 0),
    "reactive_offset": (0.0, 0.1, 0),
    "load_scatter": (0.15, 0, 4),
    "generation_scatter": (0.12, 0, 4),
    "reactive_scatter": (0.04, 0, 4),
    "load_factor": (0.12, 0, 2),
    "generation_factor": (0.15, 0, 2),
    "reactive_factor": (0.04, 0, 2),
    "load_contrast": (0.02, 0.1, 0),
    "generation_contrast": (0.02, 0.1, 0),
    "slack_mean": (0.0, 0.01, 0),
    "slack_std": (0.008, 0, 2),
    "voltage_trust": (1.0, 0, 1),
    "magnitude_std": (1.0, 0, 2),
    "angle_std": (1.0, 0, 2),
}
SHAPING = np.array(list(OUTPUTS.values()), dtype=np.float32).T.copy()
FLEXIBLE_SCATTER, LEAST_SCATTER = 0.5, 0.003
STD_FLOOR = 2e-5  # under the posterior's, in pu


def shaped(decoded: Tensor, shaping: Tensor | None = None) -> Tensor:
    """Decoder outputs [..., OUTPUTS] in their own units. ``shaping`` is SHAPING, already on their device."""
    base, slope, reach = torch.from_numpy(SHAPING).to(decoded) if shaping is None else shaping
    soft = decoded * reach / (reach + decoded.abs() + (reach == 0))
    return base * (soft + (1 + soft.square()).sqrt()).square() + slope * decoded


def prior_columns(outputs: Tensor, rating: Tensor) -> Tensor:
    """The solver's prior [..., PRIOR_COLUMNS] from ``shaped`` outputs and ``System.rating``."""
    level, sun, offset, by_load, by_generation, by_reactive, *common, slack, slack_std, trust, _, _ = outputs.unbind(-1)
    lp, lq, gp, gq, flexible, total = rating.unbind(-1)
    by_load, by_generation = by_load.square(), by_generation.square()
    even = (FLEXIBLE_SCATTER * flexible).square() + (LEAST_SCATTER * total).square()
    columns = [level * lp - sun * gp, level * lq - sun * gq + offset * total]
    columns.append(by_load * lp**2 + by_generation * gp**2 + even)
    columns.append(by_load * (lp * lq) + by_generation * (gp * gq))
    columns.append(by_load * lq**2 + by_generation * gq**2 + (by_reactive * total).square() + even)
    columns += [slack, slack_std**-2, trust]
    for strength, (p, q) in zip(common, [(lp, lq), (gp, gq), (0 * total, total), (lp, lq), (gp, gq)], strict=True):
        columns += [strength * p, strength * q]
    return torch.stack(columns, dim=-1)


def negative_log_density(prior: Tensor, rating: Tensor, power: Tensor) -> Tensor:
    """Of true powers [G, S, N, 2] under the prior, per rated node and up to a constant: [G, S]."""
    rated = rating[..., RATING] > 0
    unit = rating[..., RATING].where(rated, 1)[..., None]
    pp, pq, qq = (prior[..., COVARIANCE:SLACK_MEAN] / unit.square()).unbind(-1)
    pp, qq = pp.where(rated, 1), qq.where(rated, 1)
    residual = (power - prior[..., MEAN:COVARIANCE]) * rated[..., None]
    p, q = (torch.cat([prior[..., LOADINGS:], residual], dim=-1) / unit).unflatten(-1, (-1, 2)).unbind(-1)
    # Whiten each node's pair, then take the factors out by Woodbury's identity.
    slope = pq / pp
    rest = qq - slope * pq
    white = torch.cat([p * pp.rsqrt()[..., None], (q - slope[..., None] * p) * rest.rsqrt()[..., None]], dim=2).double()
    gram = white.mT @ white + torch.eye(FACTORS + 1, device=prior.device)
    diagonal = torch.linalg.cholesky_ex(gram).L.diagonal(dim1=-2, dim2=-1).to(prior.dtype)
    log_determinant = (pp * rest).log().sum(-1) + 2 * diagonal[..., :FACTORS].log().sum(-1)
    return (diagonal[..., FACTORS].square() - 1 + log_determinant) / (2 * rated.sum(-1))
