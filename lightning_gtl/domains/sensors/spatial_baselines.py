"""Estimates from the readings alone. Each leaves a node's own readings out, so its errors there are honest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.geometry import LONG_ON_GRAPH, LONG_ON_PLANE, SMOOTH_ON_GRAPH
from lightning_gtl.domains.sensors.priors import Priors, with_unknown_mean
from lightning_gtl.inference.kriging import Gaps

ESTIMATES = ("kriging", "kriging in two parts", "harmonic", "long-range kriging", "nearest sensors", "mean")


@dataclass
class Present:
    estimates: Tensor  # [ESTIMATES, T, N]
    variance: Tensor  # [T, N], of the first
    weights: Tensor  # of the first's prior
    level: Tensor  # [N]: a sensor's mean over time, and elsewhere that kriged


def read_present(priors: Priors, values: Tensor, gaps: Gaps) -> Present:
    """``values`` [T, N] are standardised, and NaN where unread."""
    steps, read = len(values), ~values.isnan()
    level = timelines.mean(values)
    for _ in range(2):
        level = timelines.mean(values - timelines.mean(values - level, 1, pull=0.1)[:, None])
    level = level.where(read.any(0), torch.nan)[None]
    swings = values - level
    lasting = float(timelines.autocorrelation(swings, (0, 1)).clamp(0, 0.95))
    independent = 1 + min(12.0, (steps - 1) * (1 - lasting) / 2)
    weights = with_unknown_mean(priors.fit(values, min(independent, 2.0)))
    joint = priors.kriging(weights, gaps)
    estimates = [joint.mean(values)]
    if steps > 1:
        of_swings = priors.fit(swings, independent)
        shares = of_swings.clone()
        shares[-2] = 0
        of_level = priors.fit(level, 1.0, 0.6 * priors.shares + 0.4 * shares / shares.sum())
        kriged = priors.kriging(with_unknown_mean(of_level), priors.gaps(level)).mean(level)
        estimates.append(kriged + priors.kriging(of_swings, gaps).mean(swings))
    else:
        estimates.append(kriged := estimates[0])
    for basis, noise in ((LONG_ON_GRAPH, 0.003), (LONG_ON_PLANE if priors.placed else SMOOTH_ON_GRAPH, 0.05)):
        fixed = torch.zeros_like(weights)
        fixed[basis], fixed[-1] = 1, noise
        estimates.append(priors.kriging(with_unknown_mean(fixed), gaps).mean(values))
    others = (values.nansum(1, keepdim=True) - values.nan_to_num()) / (read.sum(1, keepdim=True) - read.float()).clamp(
        min=1
    )
    estimates += [priors.nearby_mean(values), others]
    variance = joint.variance(weights[:-1].sum().expand(priors.nodes))
    return Present(torch.stack(estimates), variance, weights, level.where(~level.isnan(), kriged)[0])
