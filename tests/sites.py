"""A sensor network whose law is known, and which the synthetic family does not draw."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist


class Site(NamedTuple):
    graph: sp.csr_array
    positions: np.ndarray
    history: np.ndarray
    truth: np.ndarray
    read: np.ndarray  # by node
    covariance: np.ndarray  # of a snapshot about the levels
    levels: np.ndarray

    @property
    def readings(self):
        return np.where(self.read, self.truth, np.nan)

    def error(self, values):
        return np.sqrt(np.mean((values - self.truth)[:, ~self.read] ** 2))


def site(seed=0, nodes=50, past=300, now=64):
    """A Gaussian process on the plane with a level at each node, drawn afresh in each snapshot."""
    rng = np.random.default_rng(seed)
    positions, levels = rng.random((nodes, 2)), 50 + 2 * rng.standard_normal(nodes)
    apart = cdist(positions, positions)
    near = (apart <= np.sort(apart)[:, 6:7]) & (apart > 0)
    covariance = 25 * np.exp(-((apart / 0.4) ** 2)) + 0.5 * np.eye(nodes)
    values = levels + rng.standard_normal((past + now, nodes)) @ np.linalg.cholesky(covariance).T
    read = rng.permutation(nodes) < 0.4 * nodes
    return Site(sp.csr_array(1.0 * (near | near.T)), positions, values[:past], values[past:], read, covariance, levels)
