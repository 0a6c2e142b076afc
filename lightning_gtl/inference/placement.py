"""Where to put sensors under a Gaussian prior: greedily, by the variance that each removes from all nodes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

# Of the largest prior variance. What rounding leaves of a variance stays far below it.
_LEAST_NOISE = 1e-9


class Covariance(NamedTuple):
    """``factor @ factor.T`` plus a diagonal, over N nodes of X channels. A sensor reads all channels of its node."""

    factor: np.ndarray  # [N, X, rank]
    diagonal: np.ndarray  # [N, X]
    noise: np.ndarray  # [X]: the variance of a reading about its node's value


class _Posterior:
    """C, the covariance given the sensors so far, as the prior less ``explained @ explained.T``.

    Each node keeps its own blocks of C and of C squared, so a sensor costs one product with the factor.
    """

    def __init__(self, prior: Covariance, sensors: int) -> None:
        factor, diagonal = prior.factor.astype(np.float64), prior.diagonal.astype(np.float64)
        self.nodes, self.channels = diagonal.shape
        self.factor, self.diagonal = factor.reshape(diagonal.size, -1), diagonal.reshape(-1, 1)
        self.explained, self.columns = np.zeros((sensors * self.channels, diagonal.size)), 0
        shared, own = factor @ factor.swapaxes(1, 2), diagonal[..., None] * np.eye(self.channels)
        weighted = (self.factor @ (self.factor.T @ self.factor)).reshape(factor.shape)
        self.blocks = shared + own
        self.squares = weighted @ factor.swapaxes(1, 2) + shared @ own + own @ shared + own**2
        self.noise = np.diag(prior.noise + _LEAST_NOISE * self.blocks.max())

    @property
    def variance(self) -> float:
        return float(self.blocks.trace(axis1=1, axis2=2).clip(0).sum())

    def gains(self) -> np.ndarray:
        """[N]: what a sensor at each node would take from ``variance``."""
        return np.linalg.solve(self.blocks + self.noise, self.squares).trace(axis1=1, axis2=2)

    def read(self, node: int) -> None:
        chosen = np.zeros((self.nodes, self.channels, self.channels))
        chosen[node] = np.linalg.inv(np.linalg.cholesky(self.blocks[node] + self.noise)).T
        update = self._times(chosen)
        crossed, flat = self._times(update) @ update.swapaxes(1, 2), update.reshape(-1, self.channels)
        self.squares += update @ (flat.T @ flat) @ update.swapaxes(1, 2) - crossed - crossed.swapaxes(1, 2)
        self.blocks -= update @ update.swapaxes(1, 2)
        self.explained[self.columns : self.columns + self.channels] = flat.T
        self.columns += self.channels

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        flat, explained = vectors.reshape(len(self.factor), -1), self.explained[: self.columns]
        found = self.factor @ (self.factor.T @ flat) + self.diagonal * flat - explained.T @ (explained @ flat)
        return found.reshape(vectors.shape)


def greedy_sensors(
    prior: Covariance, count: int, allowed: np.ndarray, existing: Sequence[int] = ()
) -> Iterator[tuple[int, float]]:
    """Nodes among the ``allowed`` [N], each with the share that it leaves of the variance given the ``existing``."""
    posterior, is_free = _Posterior(prior, len(existing) + count), allowed.copy()
    for node in existing:
        posterior.read(node)
        is_free[node] = False
    start = posterior.variance
    for _ in range(count):
        node = int(np.where(is_free, posterior.gains(), -np.inf).argmax())
        posterior.read(node)
        is_free[node] = False
        yield node, posterior.variance / start if start else 1.0


def pivoted_cholesky(column: Callable[[int], np.ndarray], diagonal: np.ndarray, rank: int) -> np.ndarray:
    """A factor [N, up to ``rank``] of the covariance with this ``diagonal`` [N], from that many of its columns."""
    rows, rest = np.zeros((rank, len(diagonal))), diagonal.astype(np.float64)
    for index in range(rank):
        if rest[pivot := int(rest.argmax())] <= _LEAST_NOISE * diagonal.max():
            return rows[:index].T
        rows[index] = (column(pivot) - rows[:index, pivot] @ rows[:index]) / rest[pivot] ** 0.5
        rest -= rows[index] ** 2
    return rows.T
