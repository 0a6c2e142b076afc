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
    """C, the covariance given the sensors so far, as the prior less a signed sum of ``updates``' outer products.

    Each node keeps its own blocks of C and of C squared, so a sensor costs a few products with the factor.
    """

    def __init__(self, prior: Covariance, sensors: Sequence[int], changes: int) -> None:
        """With room for so many ``changes`` to these first ``sensors``."""
        factor, diagonal = np.asarray(prior.factor, np.float64), np.asarray(prior.diagonal, np.float64)
        self.nodes, self.channels = diagonal.shape
        self.factor, self.diagonal = factor.reshape(diagonal.size, -1), diagonal.reshape(-1, 1)
        room = (len(sensors) + changes) * self.channels
        self.updates, self.signs, self.count = np.zeros((room, diagonal.size)), np.zeros((room, 1)), 0
        shared, own = factor @ factor.swapaxes(1, 2), diagonal[..., None] * np.eye(self.channels)
        weighted = (self.factor @ (self.factor.T @ self.factor)).reshape(factor.shape)
        self.blocks = shared + own
        self.squares = weighted @ factor.swapaxes(1, 2) + shared @ own + own @ shared + own**2
        self.noise = prior.noise + _LEAST_NOISE * self.blocks.max()
        self.sensors: list[int] = []
        for node in sensors:
            self.read(node)

    @property
    def variance(self) -> float:
        return float(self.blocks.trace(axis1=1, axis2=2).clip(0).sum())

    def read_best(self, allowed: np.ndarray) -> int:
        """The one among the ``allowed`` [N] nodes without a sensor that takes the most from ``variance``."""
        gains = np.linalg.solve(self.blocks + np.diag(self.noise), self.squares).trace(axis1=1, axis2=2)
        gains[~allowed] = gains[self.sensors] = -np.inf
        self.read(node := int(gains.argmax()))
        return node

    def read(self, node: int) -> None:
        chosen = np.zeros((self.nodes, self.channels, self.channels))
        chosen[node] = _inverse_root(self.blocks[node] + np.diag(self.noise))
        self._subtract(self._times(chosen), 1)
        self.sensors.append(node)

    def forget(self, node: int) -> None:
        self.sensors.remove(node)
        entries = (np.array([node, *self.sensors])[:, None] * self.channels + np.arange(self.channels)).ravel()
        own = self.diagonal[entries, 0] + np.tile(self.noise, len(self.sensors) + 1)
        among = self.factor[entries] @ self.factor[entries].T + np.diag(own)
        precision = np.linalg.solve(among, np.eye(len(entries), self.channels))
        weights = np.zeros((len(self.factor), self.channels))
        weights[entries] = precision @ _inverse_root(precision[: self.channels])
        self._subtract(self._prior_times(weights).reshape(self.blocks.shape), -1)

    def _subtract(self, update: np.ndarray, sign: int) -> None:
        flat, turned = update.reshape(-1, self.channels), update.swapaxes(1, 2)
        crossed = self._times(update) @ turned
        self.squares += update @ (flat.T @ flat) @ turned - sign * (crossed + crossed.swapaxes(1, 2))
        self.blocks -= sign * update @ turned
        rows = slice(self.count, self.count + self.channels)
        self.updates[rows], self.signs[rows], self.count = flat.T, sign, rows.stop

    def _prior_times(self, vectors: np.ndarray) -> np.ndarray:
        return self.factor @ (self.factor.T @ vectors) + self.diagonal * vectors

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        flat, updates = vectors.reshape(len(self.factor), -1), self.updates[: self.count]
        explained = updates.T @ (self.signs[: self.count] * (updates @ flat))
        return (self._prior_times(flat) - explained).reshape(vectors.shape)


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.inv(np.linalg.cholesky(matrix)).T


def chosen_sensors(prior: Covariance, count: int, allowed: np.ndarray, existing: Sequence[int] = ()) -> list[int]:
    """A greedy choice among the ``allowed`` [N], in which each then moves to its best place given all the others."""
    posterior = _Posterior(prior, existing, 3 * count)
    for node in [posterior.read_best(allowed) for _ in range(count)]:
        posterior.forget(node)
        posterior.read_best(allowed)
    return posterior.sensors[len(existing) :]


def greedy_sensors(
    prior: Covariance, count: int, allowed: np.ndarray, existing: Sequence[int] = ()
) -> Iterator[tuple[int, float]]:
    """Nodes among the ``allowed`` [N], each with the share that it leaves of the variance given the ``existing``."""
    posterior = _Posterior(prior, existing, count)
    start = posterior.variance
    for _ in range(count):
        yield posterior.read_best(allowed), posterior.variance / start if start else 1.0


def pivoted_cholesky(column: Callable[[int], np.ndarray], diagonal: np.ndarray, rank: int) -> np.ndarray:
    """A factor [N, up to ``rank``] of the covariance with this ``diagonal`` [N], from that many of its columns."""
    rows, rest = np.zeros((rank, len(diagonal))), diagonal.astype(np.float64)
    for index in range(rank):
        if rest[pivot := int(rest.argmax())] <= _LEAST_NOISE * diagonal.max():
            return rows[:index].T
        rows[index] = (column(pivot) - rows[:index, pivot] @ rows[:index]) / rest[pivot] ** 0.5
        rest -= rows[index] ** 2
    return rows.T
