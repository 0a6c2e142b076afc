"""A site's own prior over its customers' powers, learnt from its past readings without any truth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.slack_law import LAW_COLUMNS
from lightning_gtl.domains.power.solver.system import COVARIANCE, LOADINGS, MEAN, SLACK_MEAN, SLACK_WEIGHT

FACTORS, _SPARE, ROUNDS = 20, 8, 12
# The network's prior keeps this share, for what the past did not show, and counts as this many snapshots of it.
_KEPT, _WORTH = 0.01, 24
# Steps of factor analysis in a round, and the least share of a customer's variance that counts as its own in them.
_STEPS, _LEAST_OWN = 12, 1e-3


class SitePrior(NamedTuple):
    """A factor model. Arrays run over the nodes or, as stored, over the buses."""

    mean: np.ndarray  # (P, Q) in MVA
    covariance: np.ndarray  # (PP, PQ, QQ) of what the factors leave
    loadings: np.ndarray  # [FACTORS, 2]
    share: np.ndarray  # its weight against the network's prior; 0 for a bus that was dead
    slack_law: np.ndarray

    def moved(self, source: np.ndarray, target: np.ndarray, size: int) -> "SitePrior":
        """With the rows ``source`` at ``target``, among ``size``."""
        arrays = [np.zeros((size, *each.shape[1:])) for each in self]
        for array, each in zip(arrays, self, strict=True):
            array[target] = each[source]
        return SitePrior(*arrays)

    def blended(self, prior: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """With the network's ``prior`` [snapshots, nodes, columns], whose factors stay beside the site's."""
        share, width = self.share[:, None], prior.shape[2]
        both = np.empty((*prior.shape[:2], width + self.loadings[0].size))
        both[..., MEAN:SLACK_MEAN] = (1 - share) * prior[..., MEAN:SLACK_MEAN] + share * np.c_[
            self.mean, self.covariance
        ]
        both[..., SLACK_MEAN:LOADINGS] = prior[..., SLACK_MEAN:LOADINGS]
        both[..., LOADINGS:width] = np.sqrt(1 - share) * prior[..., LOADINGS:]
        both[..., width:] = np.sqrt(share) * self.loadings.reshape(len(share), -1) * ~slack[:, None]
        return both


def perturbation(prior: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Moves the prior's mean to a draw from it. With readings perturbed alike, the estimate is a posterior draw."""
    drawn, (snapshots, nodes, _) = np.zeros_like(prior), prior.shape
    pp, pq, qq = np.moveaxis(prior[..., COVARIANCE:SLACK_MEAN], -1, 0)
    a, b = rng.standard_normal((2, snapshots, nodes))
    slope, loadings = pq / np.sqrt(pp).clip(min=1e-150), prior[..., LOADINGS:].reshape(snapshots, nodes, -1, 2)
    drawn[..., MEAN:COVARIANCE] += np.einsum(
        "snfc,sf->snc", loadings, rng.standard_normal((snapshots, loadings.shape[2]))
    )
    drawn[..., MEAN] += np.sqrt(pp) * a
    drawn[..., MEAN + 1] += slope * a + np.sqrt((qq - slope**2).clip(min=0)) * b
    drawn[..., SLACK_MEAN] += rng.standard_normal((snapshots, nodes)) / np.sqrt(prior[..., SLACK_WEIGHT])
    return drawn


def _blocks(pairs: np.ndarray) -> np.ndarray:
    """(PP, PQ, QQ) by bus, summed over the first axis of [..., buses, 2]."""
    p, q = np.moveaxis(pairs, -1, 0)
    return np.stack([(p * p).sum(0), (p * q).sum(0), (q * q).sum(0)], axis=1)


def _principal_loadings(centred: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[FACTORS, buses, 2], by probabilistic principal components."""
    # Halfway to correlations: large customers matter more to the voltages, but must not take every factor.
    white = (centred / (centred**2).sum(axis=(0, 2))[:, None].clip(min=1e-60) ** 0.25).reshape(len(centred), -1)
    basis = rng.standard_normal((len(centred), FACTORS + _SPARE))
    for _ in range(3):
        basis = np.linalg.qr(white @ (white.T @ basis))[0]
    projected = basis.T @ white
    strength, turned = np.linalg.eigh(projected @ projected.T)
    # What is no stronger than the first component left out is each customer's own.
    common = np.sqrt(1 - strength[_SPARE - 1].clip(min=0) / strength[_SPARE:].clip(min=1e-12 * strength[-1] + 1e-300))
    return np.tensordot((basis @ turned[:, _SPARE:] * common).T, centred, 1)


def _own_covariance(total: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """(PP, PQ, QQ) by bus: what the ``loadings`` leave of the ``total``."""
    pp, pq, qq = (total - _blocks(loadings)).T
    pp, qq = pp.clip(min=0), qq.clip(min=0)
    return np.c_[pp, pq.clip(-np.sqrt(pp * qq), np.sqrt(pp * qq)), qq]


def _likelier(centred: np.ndarray, total: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """The loadings after one parameter-expanded EM step of factor analysis."""
    floor = _LEAST_OWN * total[:, [0, 2]].sum(axis=1) + 1e-100
    pp, pq, qq = (_own_covariance(total, loadings) + floor[:, None] * [1, 0, 1]).T
    p, q = np.moveaxis(loadings, -1, 0)
    weighed = (np.stack([qq * p - pq * q, pp * q - pq * p], axis=-1) / (pp * qq - pq**2)[:, None]).reshape(FACTORS, -1)
    flat = centred.reshape(len(centred), -1)
    doubt = np.linalg.inv(np.eye(FACTORS) + weighed @ loadings.reshape(FACTORS, -1).T)
    scores = flat @ (doubt @ weighed).T
    root = np.linalg.cholesky(doubt + scores.T @ scores)
    return np.linalg.solve(root, scores.T @ flat).reshape(loadings.shape)


def factor_model(powers: np.ndarray, rng: np.random.Generator) -> SitePrior:
    """Of ``powers`` [draws, buses, 2] with gaps, two draws a snapshot, by factor analysis."""
    known = np.count_nonzero(~np.isnan(powers[..., :1]), axis=0)
    mean = np.nansum(powers, axis=0) / known.clip(min=1)
    centred = np.nan_to_num(powers - mean) / np.sqrt(known.clip(min=1))
    total, loadings = _blocks(centred), _principal_loadings(centred, rng)
    # Principal components alone would let an unmetered customer's loadings drift further with each round.
    for _ in range(_STEPS):
        loadings = _likelier(centred, total, loadings)
    share = (1 - _KEPT) * (known / (known + 2 * _WORTH))[:, 0]
    law = np.zeros((len(share), LAW_COLUMNS))
    return SitePrior(mean, _own_covariance(total, loadings), loadings.swapaxes(0, 1), share, law)


def learn_site(draw: Callable[[SitePrior | None], np.ndarray], rng: np.random.Generator) -> SitePrior:
    """By stochastic EM. ``draw`` gives the past's powers, as drawn from their posterior under a site's prior."""
    site = factor_model(draw(None), rng)
    for _ in range(ROUNDS - 1):
        site = factor_model(draw(site), rng)
    return site
