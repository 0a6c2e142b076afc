"""The covariance under which sensors are placed: a Matérn prior's, blended with that of snapshots if there are any."""

import math
from itertools import product

import numpy as np
import torch
from scipy.linalg import cho_factor, cho_solve

from lightning_gtl.inference.low_rank import LowRank, low_rank_prior, modes_of
from lightning_gtl.inference.matern import Matern
from lightning_gtl.inference.placement import Covariance, pivoted_cholesky

# A reading's variance about the truth, in units of its channel's variance.
_NOISE = 1e-4
# Tried for the Matérn prior: lengths in halves of the graph's diagonal, and the smoothness.
_LENGTHS, _SMOOTHNESSES = (0.03, 0.1, 0.3, 0.9, 2.7), (0.0, 1.0, 2.0)
# Tried for its share of the blend.
_SHRINKAGES = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
_FOLDS, _VALIDATED_NODES, _VALIDATED_SNAPSHOTS = 4, 200, 2000


def matern_covariance(matern: Matern, axes: np.ndarray, rank: int) -> Covariance:
    """Of one channel with unit variance, on the points [N, axes]. What the rank leaves out joins the diagonal."""
    points, total = torch.from_numpy(axes).double(), float(matern.variance + matern.nugget)
    factor = pivoted_cholesky(
        lambda node: matern.covariance(points, points[node, None])[:, 0].numpy() / total,
        np.full(len(axes), float(matern.variance) / total),
        min(rank, len(axes)),
    )
    diagonal = (1 - np.square(factor).sum(1, keepdims=True)).clip(min=0)
    return Covariance(factor[:, None], diagonal, np.full(1, _NOISE))


def standardised(prior: LowRank, counted: np.ndarray, noise: np.ndarray | float = 0.0) -> Covariance:
    """Each channel in its own deviations, over the ``counted`` entries [N, X]. ``noise`` [X] is a variance."""
    variance = (np.square(prior.factor).sum(axis=2) + prior.diagonal) * counted
    unit = np.sqrt(variance.sum(axis=0) / counted.sum(axis=0).clip(min=1))
    unit[unit == 0] = 1
    scale = counted / unit
    return Covariance(prior.factor * scale[..., None], prior.diagonal * scale**2, np.maximum(noise / unit**2, _NOISE))


def snapshot_covariance(snapshots: np.ndarray, axes: np.ndarray, rank: int) -> Covariance:
    """Of ``snapshots`` [T, N, X] with NaN for gaps, each channel in its own deviations.

    It is shrunk towards a Matérn prior on the ``axes``, as far as held-out snapshots bear out. That prior also carries
    it to the nodes that no snapshot has.
    """
    has_history = np.count_nonzero(~np.isnan(snapshots), axis=0) > 1
    own = standardised(low_rank_prior(snapshots, rank), has_history)
    deviation = np.where(has_history, np.sqrt(np.square(own.factor).sum(axis=2) + own.diagonal), 1)
    matern, shrinkage = _cross_validated(snapshots, axes)
    spatial = matern_covariance(matern, axes, rank)
    missed = [] if has_history.all() else [_extend(own.factor, deviation, has_history, spatial)]
    by_channel = np.einsum("nx,xy,nr->nxyr", deviation, np.eye(len(own.noise)), spatial.factor[:, 0])
    factors = [each * (1 - shrinkage) ** 0.5 for each in (own.factor, *missed)]
    factors.append(by_channel.reshape(*deviation.shape, -1) * shrinkage**0.5)
    diagonal = (1 - shrinkage) * own.diagonal + np.where(has_history, shrinkage, 1) * spatial.diagonal * deviation**2
    return Covariance(np.concatenate(factors, axis=2), diagonal, own.noise)


def _extend(empirical: np.ndarray, deviation: np.ndarray, has_history: np.ndarray, spatial: Covariance) -> np.ndarray:
    """Kriges the ``empirical`` factor into the nodes without a history, and returns the factor of what that misses."""
    nodes, channels = deviation.shape
    factor = spatial.factor[:, 0]
    missed = np.zeros((nodes, channels, channels, factor.shape[1]))
    for channel, known in enumerate(has_history.T):
        weighted = factor[known] / (spatial.diagonal[known] + _NOISE)
        root = np.linalg.inv(np.linalg.cholesky(np.eye(factor.shape[1]) + factor[known].T @ weighted)).T
        correlated = empirical[known, channel] / deviation[known, channel, None].clip(min=_NOISE)
        missed[~known, channel, channel] = factor[~known] @ root
        empirical[~known, channel] = missed[~known, channel, channel] @ (root.T @ (weighted.T @ correlated))
    return missed.reshape(nodes, channels, -1)


def _cross_validated(snapshots: np.ndarray, axes: np.ndarray) -> tuple[Matern, float]:
    """The prior and then its share, by the likelihood of blocks of held-out snapshots at a sample of the nodes."""
    rng, samples = np.random.default_rng(0), []
    for values in snapshots[:: math.ceil(len(snapshots) / _VALIDATED_SNAPSHOTS)].transpose(2, 0, 1):
        varying = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
        if len(nodes := rng.permutation(varying)[:_VALIDATED_NODES]):
            # The modes fill the gaps, which as zeros would pass for noise.
            modes = modes_of(values[:, nodes, None])
            anomalies = modes.scores @ modes.basis.T
            samples.append((torch.from_numpy(axes[nodes]).double(), anomalies / anomalies.std(axis=0)))

    def misfit(matern: Matern, shrinkage: float) -> float:
        total = 0.0
        for points, rows in samples:
            kernel = matern.covariance(points, points) + matern.nugget * torch.eye(len(points))
            total += _held_out_misfit(rows, (kernel / (matern.variance + matern.nugget)).numpy(), shrinkage)
        return total

    priors = [Matern(axes.shape[1]) for _ in product(_LENGTHS, _SMOOTHNESSES)]
    for prior, (length, smoothness) in zip(priors, product(_LENGTHS, _SMOOTHNESSES), strict=True):
        prior.settings[: axes.shape[1]], prior.settings[-1] = math.log(length), smoothness
    best = min(priors, key=lambda prior: misfit(prior, 1.0))
    return best, min(_SHRINKAGES, key=lambda shrinkage: misfit(best, shrinkage))


def _held_out_misfit(rows: np.ndarray, kernel: np.ndarray, shrinkage: float) -> float:
    """Twice the negative log likelihood, up to a constant."""
    total = 0.0
    for fold in np.array_split(np.arange(len(rows)), min(_FOLDS, len(rows))):
        rest = np.delete(rows, fold, axis=0)
        mean = rest.mean(axis=0)
        empirical = (rest - mean).T @ (rest - mean) / len(rest)
        factor = cho_factor((1 - shrinkage) * empirical + shrinkage * kernel)
        held_out = (rows[fold] - mean).T
        total += np.sum(held_out * cho_solve(factor, held_out)) + 2 * len(fold) * np.log(factor[0].diagonal()).sum()
    return float(total)
