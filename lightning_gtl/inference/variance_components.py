"""Fits a covariance as a positive mix of fixed ones, by marginal likelihood."""

import torch
from torch import Tensor

from lightning_gtl.inference.kriging import Gaps, Precision

_ROUNDS, _PRIOR_WEIGHT = 5, 0.3
MOST_TILES, _MOST_SNAPSHOTS, _MOST_WITH_GAPS = 48, 256, 32
LEAST_NOISE = 1e-4


def spread(count: int, most: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, most)).long()


def fit_components(bases: Tensor, values: Tensor, shares: Tensor, independent: float) -> Tensor:
    """The weights [K + 1] of ``bases`` [B, K, r, r] and of white noise, by MacKay's fixed point.

    Args:
        values: [B, T, r] with mean 0, NaN where unread.
        shares: [K + 1]. The weights start from these, and where the values say little they stay near them.
        independent: How many independent snapshots the values are worth.
    """
    tiles, gappy = spread(len(bases), MOST_TILES), (values.isnan().any(1) & ~values.isnan().all(1)).any()
    values = values[tiles][:, spread(values.shape[1], _MOST_WITH_GAPS if gappy else _MOST_SNAPSHOTS)].double()
    gaps, size, total = Gaps.of(~values.isnan()), values.shape[2], values.square().nanmean().nan_to_num() + 1e-10
    identity = torch.eye(size, dtype=torch.float64).expand(len(tiles), 1, -1, -1)
    flat = torch.cat([bases[tiles].double(), identity], dim=1).transpose(0, 1).flatten(1)
    weights, shares = total * shares.double(), shares.double()
    for _ in range(_ROUNDS):
        precision = Precision((weights @ flat).view(-1, size, size), gaps)
        solved = precision.times(values)
        seen = flat @ (solved.mT @ solved).flatten() / values.shape[1]
        expected = flat @ precision.mean().flatten()
        # The prior's scale follows the fit, so that a smooth field is not pulled towards a rough one's noise.
        freedom, energy = (independent * (weights * each).clamp(min=0) for each in (expected, weights * seen))
        scale = (
            freedom @ (weights / shares.clamp(min=1e-9)).clamp(min=1e-30).log() / freedom.sum().clamp(min=1e-9)
        ).exp()
        weights = (energy + _PRIOR_WEIGHT * scale.minimum(total) * shares) / (freedom + _PRIOR_WEIGHT)
        weights[-1] = weights[-1].maximum(LEAST_NOISE * weights.sum())
    return weights.float()
