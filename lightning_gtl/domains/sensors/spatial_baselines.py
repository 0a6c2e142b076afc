"""Estimates from the readings alone. Each leaves a node's own readings out, so its errors there are honest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.geometry import LONG_ON_GRAPH, LONG_ON_PLANE, SMOOTH_ON_GRAPH
from lightning_gtl.domains.sensors.priors import CONSTANT, NOISE, Priors, with_unknown_mean
from lightning_gtl.inference.kriging import Gaps

SPATIAL_ESTIMATES = ("kriging", "kriging in two parts", "harmonic", "long-range kriging", "nearest sensors", "mean")


@dataclass
class SpatialBaselines:
    estimates: Tensor  # [SPATIAL_ESTIMATES, T, N]
    variance: Tensor  # [T, N], of "kriging"
    weights: Tensor  # of its prior
    level: Tensor  # [N]: a sensor's mean over time, and elsewhere that kriged


def spatial_baselines(priors: Priors, values: Tensor, gaps: Gaps) -> SpatialBaselines:
    """``values`` [T, N] are standardised, and NaN where unread."""
    level = _sensor_levels(values)
    anomalies = values - level
    autocorrelation = float(timelines.autocorrelation(anomalies, timelines.ALL).clamp(0, 0.95))
    effective_snapshots = 1 + min(12.0, (len(values) - 1) * (1 - autocorrelation) / 2)
    weights = with_unknown_mean(priors.fit(values, min(effective_snapshots, 2.0)))
    prior_variance = weights[:NOISE].sum().expand(priors.nodes)
    kriged, variance = priors.kriging(weights, gaps).mean_and_variance(values, prior_variance)
    kriged_level = in_two_parts = kriged
    if len(values) > 1:
        of_anomalies = priors.fit(anomalies, effective_snapshots)
        kriged_level = _kriged_levels(priors, level, of_anomalies)
        in_two_parts = kriged_level + priors.kriging(of_anomalies, gaps).mean(anomalies)

    def by_one_basis(basis: int, noise: float) -> Tensor:
        fixed = torch.zeros_like(weights)
        fixed[basis], fixed[NOISE] = 1, noise
        return priors.kriging(with_unknown_mean(fixed), gaps).mean(values)

    read = (~values.isnan()).float()
    others = (read.sum(1, keepdim=True) - read).clamp(min=1)
    found = {
        "kriging": kriged,
        "kriging in two parts": in_two_parts,
        "harmonic": by_one_basis(LONG_ON_GRAPH, 0.003),
        "long-range kriging": by_one_basis(LONG_ON_PLANE if priors.has_positions else SMOOTH_ON_GRAPH, 0.05),
        "nearest sensors": priors.nearby_mean(values),
        "mean": (values.nansum(1, keepdim=True) - values.nan_to_num()) / others,
    }
    estimates = torch.stack([found[name] for name in SPATIAL_ESTIMATES])
    return SpatialBaselines(estimates, variance, weights, level.where(~level.isnan(), kriged_level).squeeze(0))


def _sensor_levels(values: Tensor) -> Tensor:
    """[1, N]: each sensor's mean, net of each snapshot's, so that its gaps do not bias it. NaN elsewhere."""
    level = timelines.mean(values)
    for _ in range(2):
        level = timelines.mean(values - timelines.mean(values - level, 1, pull=0.1)[:, None])
    return level.where(~values.isnan().all(0), torch.nan)[None]


def _kriged_levels(priors: Priors, level: Tensor, of_anomalies: Tensor) -> Tensor:
    """The levels are a single sample, so their fit leans on the anomalies' kernel."""
    shares = of_anomalies.clone()
    shares[CONSTANT] = 0
    weights = priors.fit(level, 1.0, 0.6 * priors.shares + 0.4 * shares / shares.sum())
    return priors.kriging(with_unknown_mean(weights), priors.gaps(level)).mean(level)
