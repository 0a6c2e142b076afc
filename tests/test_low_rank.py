"""The closed-form estimators of one graph, against dense algebra in double precision."""

import numpy as np

from lightning_gtl.inference import low_rank
from lightning_gtl.inference.low_rank import low_rank_prior


def smooth(count, nodes=30, rank=5, seed=0):
    """Two channels in far different units, the first about a large level."""
    rng = np.random.default_rng(seed)
    fields = rng.standard_normal((count, rank)) @ rng.standard_normal((rank, 2 * nodes))
    return fields.reshape(count, nodes, 2) * [100, 1e-3] + [1e6, 0]


def covariance_of(prior):
    factor = prior.factor.reshape(prior.mean.size, -1)
    return factor @ factor.T + np.diag(prior.diagonal.ravel())


def test_the_prior_is_the_snapshots_mean_and_covariance_from_any_chunks(monkeypatch):
    monkeypatch.setattr(low_rank, "_CHUNK", 7 * 60)
    snapshots = smooth(40, rank=60)
    rows, prior = snapshots.reshape(40, -1), low_rank_prior(snapshots)
    units = np.outer(rows.std(0), rows.std(0))
    np.testing.assert_allclose(prior.mean, snapshots.mean(0))
    np.testing.assert_allclose(covariance_of(prior) / units, np.corrcoef(rows.T), atol=1e-8)
    np.testing.assert_allclose(covariance_of(low_rank_prior(snapshots, 3)).trace(), rows.var(0).sum(), rtol=0.05)


def test_gaps_hardly_change_the_prior():
    snapshots = smooth(200)
    gappy = np.where(np.random.default_rng(1).random(snapshots.shape) < 0.2, np.nan, snapshots)
    gappy[:, 0] = np.nan
    prior, rows = low_rank_prior(gappy), snapshots[:, 1:].reshape(200, -1)
    units = np.outer(rows.std(0), rows.std(0))
    np.testing.assert_allclose(covariance_of(prior)[2:, 2:] / units, np.corrcoef(rows.T), atol=0.03)
    np.testing.assert_allclose(prior.diagonal[0], np.nanvar(gappy, axis=(0, 1)), rtol=0.05)
