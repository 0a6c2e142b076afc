"""Gaussian conditioning on the snapshots' own covariance, as the ridge regression that it is, with its left-out errors.

Inputs are the readings that each snapshot would give without noise, in units of the noise's deviation. A ``penalty``
of 1 is then exact conditioning, and a higher one allows for a covariance that few snapshots leave uncertain.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.stats import t as student

_PENALTIES, _LAG_PENALTIES = 12, 6
# Penalties are compared on so many random mixtures of the targets.
_MIXTURES = 24


class LeftOut(NamedTuple):
    """Of each snapshot, under a fit without its block."""

    errors: np.ndarray  # [T, targets]
    distances: np.ndarray  # [T]: the squared Mahalanobis distance of its readings


class Ridge:
    """From ``inputs`` [T, m] to ``targets`` [T, r]."""

    def __init__(self, inputs: np.ndarray, targets: np.ndarray, penalty: np.ndarray) -> None:
        self.centre, self.level, self.penalty = inputs.mean(axis=0), targets.mean(axis=0), penalty
        self._inputs, self._targets, self.count = inputs - self.centre, targets, len(inputs)
        lower = np.linalg.cholesky(self._inputs.T @ self._inputs / len(inputs) + np.diag(penalty))
        # Its square is the readings' precision.
        self.root = solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False).T
        self.gain = self.root @ (self.root.T @ (self._inputs.T @ targets / len(inputs)))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.level + (inputs - self.centre) @ self.gain

    def left_out(self, rows: np.ndarray, blocks: np.ndarray, noise: np.ndarray) -> LeftOut:
        """Of these ``rows``, read with this ``noise`` [rows, m]. ``blocks`` [T] labels those that leave together."""
        count = len(self._inputs)
        design = np.c_[self._inputs @ self.root, np.ones(count)] / count**0.5
        if len(labels := np.unique(blocks)) == count:
            leverage = np.square(design[rows]).sum(axis=1).clip(max=1 - 1e-12)
            errors, spread = self._residuals(rows) / (1 - leverage[:, None]), leverage / (1 - leverage)
        else:
            errors, spread = self._residuals(slice(None)), np.zeros(count)
            for block in (blocks == label for label in labels):
                own = design[block]
                freed = np.linalg.solve((1 + 1e-12) * np.eye(own.shape[1]) - own.T @ own, own.T).T
                errors[block] += freed @ (own.T @ errors[block])
                spread[block] = (freed * own).sum(axis=1)
            errors, spread = errors[rows], spread[rows]
        distances = (count * spread - 1).clip(min=0) + np.square(noise @ self.root).sum(axis=1)
        return LeftOut(errors - noise @ self.gain, distances)

    def _residuals(self, rows: np.ndarray | slice) -> np.ndarray:
        return self._targets[rows] - self.level - self._inputs[rows] @ self.gain


def best_penalty(inputs: np.ndarray, targets: np.ndarray, blocks: np.ndarray, present: int) -> np.ndarray:
    """[m], by the left-out error. Inputs past the ``present`` ones are earlier readings, and have their own."""
    rng, rows = np.random.default_rng(0), np.arange(len(inputs))
    mixtures = targets @ rng.standard_normal((targets.shape[1], _MIXTURES))
    noise, largest = rng.standard_normal(inputs.shape), max(inputs.var(axis=0).sum() / max(inputs.shape[1], 1), 1)
    # Below this, rounding would decide.
    least = max(1, 1e-11 * largest)

    def error(penalty: np.ndarray) -> float:
        return np.square(Ridge(inputs, mixtures, penalty).left_out(rows, blocks, noise).errors).sum()

    best = min((np.full(inputs.shape[1], each) for each in np.geomspace(least, largest, _PENALTIES)), key=error)
    if present == inputs.shape[1]:
        return best
    lagged = np.arange(len(best)) >= present
    tried = np.geomspace(least, 100 * largest, _LAG_PENALTIES)
    return min([best, *(np.where(lagged, other, own) for own in (least, best[0]) for other in tried)], key=error)


def clear_share(products: np.ndarray, squares: np.ndarray, blocks: np.ndarray, confidence: float = 0.99) -> float:
    """How much of a correction to add: the least-squares share, and none unless held-out snapshots clearly favour it.

    Args:
        products: Of each snapshot's error and its correction.
        squares: Of its correction.
        blocks: Labels of the snapshots that are not independent of each other.
    """
    index = np.unique(blocks, return_inverse=True)[1]
    products, squares = np.bincount(index, products), np.bincount(index, squares)
    if len(products) < 2 or not products.sum() > 0:
        return 0.0
    share = products.sum() / squares.sum()
    standard_error = np.std(products - share * squares, ddof=1) * len(products) ** 0.5 / squares.sum()
    if share < student.ppf(confidence, len(products) - 1) * standard_error:
        return 0.0
    return float(min(share - standard_error**2 / share, 1))
