"""Estimates from a site's dense past. Each is also tried on parts of that past, with today's sensors."""

from dataclasses import dataclass
from itertools import pairwise

import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.corrections import by_analogues, by_own_course
from lightning_gtl.domains.sensors.geometry import walk
from lightning_gtl.domains.sensors.priors import Priors
from lightning_gtl.inference.kriging import Gaps, Kriging

ESTIMATES = (
    "anomaly kriging",
    "shrunk covariance",
    "ridged covariance",
    "own course",
    "recent offset",
    "last offset",
    "analogues",
)
NODE_STATISTICS = 22
FEWEST_SNAPSHOTS = 8
_FOLDS = 4
# Shares of the fitted kernel in the covariance, and ridges in units of the mean variance.
_SHRINKAGES, _RIDGES = (0.025, 0.15, 0.65), (0.01, 0.15, 1.5)
# Settings are averaged, with weights that fall as this power of their errors.
_SHARPNESS = 35


@dataclass
class Norms:
    """Each node's mean and standard deviation. A node with little past takes its neighbours'."""

    centre: Tensor
    scale: Tensor

    @classmethod
    def of(cls, history: Tensor, links: sp.csr_array) -> "Norms":
        count, centre = (~history.isnan()).float().sum(0), timelines.mean(history)
        variance = timelines.mean((history - centre).square())
        typical = variance[count > 1].mean().nan_to_num() + 1e-6
        own = torch.stack([centre, (variance + 1e-3 * typical).log() / 2], dim=1)
        trust = torch.stack([count / (count + 0.1), (count - 1).clamp(min=0) / (count + 3)], dim=1)
        overall = (trust * own).sum(0) / (trust.sum(0) + 1e-9)
        found, step = trust * (own - overall), walk(links)
        for _ in range(4):
            found = trust * (own - overall) + (1 - trust) * torch.from_numpy(step @ found.numpy()).float()
        return cls(found[:, 0] + overall[0], (found[:, 1] + overall[1]).exp())


@dataclass
class Past:
    """All in each node's own standard deviations about its mean."""

    estimates: Tensor  # [ESTIMATES, T, N]
    variance: Tensor  # [T, N], as the tries on the past found it
    tried: Tensor  # [ESTIMATES]: the mean squared errors of those tries, in the readings' units
    covariance: Tensor  # [B, r, r + n]: the empirical part of the shrunk covariance
    prior_variance: Tensor  # [N]: its diagonal
    weights: Tensor  # of the kernel in the shrunk covariance
    node_statistics: Tensor  # [N, NODE_STATISTICS]: what the teacher reads


def read_past(priors: Priors, history: Tensor, values: Tensor, gaps: Gaps, norms: Norms) -> Past:
    """``history`` [H, N] and ``values`` [T, N] are in the units of ``norms``, with NaN for gaps."""
    past, now, tiles = (history - norms.centre) / norms.scale, (values - norms.centre) / norms.scale, priors.tiles
    known, count, worth = ~past.isnan(), len(past), norms.scale.square() / norms.scale.square().mean()
    is_sensor, weights = ~now.isnan().all(0), priors.fit(past, min(30, count / 4))
    kernel, whole = priors.covariance(weights), gaps.filled(count)
    # Nodes that are read now matter less, but they are all there is if every node has a sensor.
    stakes = worth * (1 - 0.9 * is_sensor.float()) * known.float().mean(0)

    def moments(rows: Tensor) -> Tensor:
        # A few wild snapshots would otherwise decide the covariance.
        size = rows.square().mean(1, keepdim=True)
        spread = (size - rows.mean(1, keepdim=True).square()).relu()
        damping = (1 + spread / (spread.mean() + 1e-9)) ** -0.35
        rows = rows * (damping * (size.sum() / ((size * damping.square()).sum() + 1e-9)).sqrt())
        return tiles.at(rows, tiles.sensors).mT @ tiles.at(rows, tiles.columns) / len(rows)

    def shrunk(empirical: Tensor, share: float | Tensor, lacking: Gaps) -> Kriging:
        return Kriging(
            (1 - share) * empirical + share * kernel, (share * weights[-1] + 1e-4).expand(priors.nodes), tiles, lacking
        )

    def ridged(empirical: Tensor, ridge: float | Tensor, lacking: Gaps) -> Kriging:
        return Kriging(empirical, ridge / worth.clamp(max=30), tiles, lacking)

    filled, by_kernel = past.where(known, priors.nearby_mean(past)), priors.kriging(weights, whole)
    if not known.all():
        filled = past.where(known, by_kernel.mean(filled))
        for _ in range(2):
            guess = shrunk(moments(filled), 0.2, whole).mean(filled)
            filled = past.where(known, guess + timelines.bridged(past - guess, 0.6))
    folds = [slice(*ends) for ends in pairwise(count * index // _FOLDS for index in range(_FOLDS + 1))]
    tries = torch.empty(len(_SHRINKAGES) + len(_RIDGES), *past.shape, dtype=torch.float32)
    for fold in folds:
        rest = torch.cat([filled[: fold.start], filled[fold.stop :]])
        centre, lacking = rest.mean(0), gaps.filled(fold.stop - fold.start)
        empirical = moments(rest - centre)
        candidates = [(shrunk, share) for share in _SHRINKAGES] + [(ridged, ridge) for ridge in _RIDGES]
        for index, (kind, setting) in enumerate(candidates):
            tries[index, fold] = centre + kind(empirical, setting, lacking).mean(filled[fold] - centre)

    def errors(estimate: Tensor) -> Tensor:
        return timelines.mean((estimate - past).square(), -2, otherwise=1.0, pull=1.0)

    logits, split = -_SHARPNESS * (errors(tries) @ stakes + 1e-9).log(), len(_SHRINKAGES)
    groups = [(logits[part].softmax(0), tries[part]) for part in (slice(split), slice(split, None))]
    share, ridge = (
        (mix @ torch.tensor(each, dtype=torch.float32).log()).exp()
        for (mix, _), each in zip(groups, (_SHRINKAGES, _RIDGES), strict=True)
    )
    then = [by_kernel.mean(filled), *(torch.tensordot(mix, each, 1) for mix, each in groups)]
    empirical = moments(filled)
    main, prior_variance = shrunk(empirical, share, gaps), (1 - share) * filled.square().mean(0)
    found = [each.mean(now) for each in (priors.kriging(weights, gaps), main, ridged(empirical, ridge, gaps))]
    blend = (-_SHARPNESS * (errors(torch.stack(then)) @ stakes + 1e-9).log()).softmax(0)
    linear_then, linear = (torch.tensordot(blend, torch.stack(each), 1) for each in (then, found))
    course_then, course = by_own_course(linear_then, linear, past - linear_then, stakes, folds)
    left, drivers = past - course_then, (filled[:, is_sensor], now.where(~now.isnan(), course)[:, is_sensor])
    extra_then, extra = by_analogues(*drivers, worth[is_sensor], left, stakes, folds)
    lasting = timelines.autocorrelation(left).clamp(0, 0.99)
    recent = timelines.mean(left[-max(4, count // 6) :], pull=2.0)
    last = timelines.mean(left[-2:], pull=0.1) * lasting ** (
        1 + torch.arange(len(now), dtype=torch.float32)[:, None] ** 0.7
    )
    then += [course_then, course_then, course_then, course_then + extra_then]
    found += [course, course + 0.7 * recent, course + last, course + extra]
    tried = errors(torch.stack(then))
    total = prior_variance + share * weights[:-1].sum()
    # Gaps raise the tried error as they raise the posterior's variance.
    complete = shrunk(empirical, share, gaps.filled(1)).variance(total)
    variance = (tried[3] + 1e-4) * main.variance(total) / complete
    overall = tried @ stakes / stakes.sum().clamp(min=1e-9) + 1e-9
    node_statistics = [
        known.float().mean(0),
        norms.centre.asinh(),
        norms.scale.log() / 2,
        worth.log() / 4,
        timelines.mean(past**3).asinh() / 2,
        (timelines.mean(past**4) + 1).log() / 3,
        past.nan_to_num().amin(0).asinh() / 2,
        past.nan_to_num().amax(0).asinh() / 2,
        timelines.autocorrelation(past),
        lasting,
        (recent / tried[3].sqrt()).asinh(),
        (timelines.mean(left**3) / tried[3] ** 1.5).asinh() / 2,
        (timelines.mean(left.square() * course_then) / tried[3]).asinh(),
        tried[3].log() / 2,
        *(4 * (tried[[0, 1, 2, 6]] / tried[3]).log()).asinh(),
        *(
            each.expand(priors.nodes)
            for each in (
                torch.tensor(count / 200, dtype=torch.float32).log(),
                share.log() / 3,
                ridge.log() / 3,
                overall[3].log() / 2,
            )
        ),
    ]
    return Past(
        torch.stack(found),
        variance,
        overall,
        (1 - share) * empirical,
        prior_variance,
        share * weights,
        torch.stack(node_statistics, dim=1),
    )
