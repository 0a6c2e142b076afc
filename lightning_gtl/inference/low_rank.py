"""Dense snapshots of one graph as their mean and a few modes, and the Gaussian that those give."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import qr

# The modes of a graph hold at most so many values, and a chunk of snapshots in memory so many.
_MOST_RANK, _MOST_VALUES, _CHUNK = 384, 2**24, 2**22
_PASSES = 2
# Gaps are filled by modes of these ranks in turn, since many modes would at first fit the crude fills.
_FILLING_RANKS = (4, 8, 16, 32, 32, 64, 64, 64)
Chunks = Callable[[], Iterator[np.ndarray]]  # each call gives all the rows anew


class Snapshots(Protocol):
    """[T, N, X], NaN at a gap. It is read a few snapshots at a time, so it may lie on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, times: slice, /) -> np.ndarray: ...


class LowRank(NamedTuple):
    """A Gaussian over N nodes of X channels, whose covariance is ``factor @ factor.T`` plus a diagonal."""

    mean: np.ndarray  # [N, X]
    factor: np.ndarray  # [N, X, rank]
    diagonal: np.ndarray  # [N, X]


class Modes(NamedTuple):
    """Snapshot t is ``mean + scale * (basis @ scores[t])``, but for a rest. Its D entries are [N, X], flattened."""

    mean: np.ndarray  # [D]
    scale: np.ndarray  # [D]: of each entry's channel, so that no unit outweighs another
    basis: np.ndarray  # [D, rank], orthonormal
    scores: np.ndarray  # [T, rank]
    rest: np.ndarray  # [D]: the variance that the modes leave out, in scales

    def prior(self, channels: int) -> LowRank:
        factor = self.basis * self.scores.std(axis=0) * self.scale[:, None]
        mean, diagonal = self.mean.reshape(-1, channels), (self.rest * self.scale**2).reshape(-1, channels)
        return LowRank(mean, factor.reshape(*mean.shape, -1), diagonal)


def low_rank_prior(snapshots: Snapshots, rank: int | None = None) -> LowRank:
    """The snapshots' mean and covariance. It is exact if they have no gaps, and no higher rank."""
    return modes_of(snapshots, rank).prior(snapshots.shape[2])


def evenly(count: int, most: int) -> np.ndarray:
    """Up to ``most`` of so many indices."""
    return np.arange(min(count, most)) * count // max(min(count, most), 1)


def default_rank(snapshots: int, entries: int) -> int:
    return max(1, min(snapshots, entries, _MOST_RANK, max(32, _MOST_VALUES // entries)))


def modes_of(snapshots: Snapshots, rank: int | None = None) -> Modes:
    """An entry that is never known gets its channel's mean, and as its rest the channel's variance."""
    count, nodes, channels = snapshots.shape
    rank = min(rank or default_rank(count, nodes * channels), count, nodes * channels)
    mean, variance, known = _moments(snapshots)
    mean, scale, unknown_variance = _by_channel(mean, variance, known > 0, channels)

    def standardised() -> Iterator[np.ndarray]:
        return (np.where(known > 0, (rows - mean) / scale, 0) for rows in _chunks(snapshots))

    has_gaps = ((known > 0) & (known < count)).any()
    chunks = _filled(standardised, count, len(mean)) if has_gaps else standardised
    # The fills move the mean.
    shift = sum(rows.sum(axis=0) for rows in chunks()) / count if has_gaps else 0.0
    basis, scores, rest = _principal_components(lambda: (rows - shift for rows in chunks()), len(mean), rank)
    return Modes(mean + scale * shift, scale, basis, scores, np.where(known > 0, rest, unknown_variance))


def _chunks(snapshots: Snapshots) -> Iterator[np.ndarray]:
    count, nodes, channels = snapshots.shape
    size = max(1, _CHUNK // (nodes * channels))
    for start in range(0, count, size):
        yield np.asarray(snapshots[start : start + size], np.float64).reshape(-1, nodes * channels)


def _moments(snapshots: Snapshots) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's mean, variance and count of known values."""
    total, squares, known = np.zeros((3, snapshots.shape[1] * snapshots.shape[2]))
    for rows in _chunks(snapshots):
        total += np.nansum(rows, axis=0)
        known += (~np.isnan(rows)).sum(axis=0)
    mean = total / known.clip(min=1)
    for rows in _chunks(snapshots):
        squares += np.nansum(np.square(rows - mean), axis=0)
    return mean, squares / known.clip(min=1), known


def _by_channel(
    mean: np.ndarray, variance: np.ndarray, is_known: np.ndarray, channels: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean without gaps, the scale, and the variance over nodes and snapshots in scales: each [D]."""
    mask = is_known.reshape(-1, channels)

    def averaged(values: np.ndarray) -> np.ndarray:
        return np.tile(values.reshape(mask.shape).sum(0, where=mask) / mask.sum(0).clip(min=1), len(mask))

    level, scale = averaged(mean), np.sqrt(averaged(variance))
    # A channel that never changes would divide by its rounding noise.
    size = np.sqrt(averaged(mean**2))
    scale = np.where(scale > 1e-12 * size, scale, np.where(size > 0, 1e-6 * size, 1))
    return np.where(is_known, mean, level), scale, 1 + averaged((mean - level) ** 2) / scale**2


def _principal_components(chunks: Chunks, entries: int, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The basis, the scores and the rest of centred rows, by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((entries, rank))
    for _ in range(_PASSES):
        image = np.zeros_like(basis)
        for rows in chunks():
            image += rows.T @ (rows @ basis)
        basis = qr(image, mode="economic", overwrite_a=True, check_finite=False)[0]
    parts, rest = [], np.zeros(entries)
    for rows in chunks():
        parts.append(rows @ basis)
        rest += np.square(rows - parts[-1] @ basis.T).sum(axis=0)
    scores = np.concatenate(parts)
    turn = np.linalg.eigh(scores.T @ scores)[1][:, ::-1]
    return basis @ turn, scores @ turn, rest / len(scores)


def _filled(chunks: Chunks, count: int, entries: int) -> Chunks:
    """Each gap gets its mean given its snapshot's known entries, under the modes of the last round's fills."""

    def by(factor: np.ndarray, weights: list[np.ndarray]) -> Chunks:
        return lambda: (
            np.where(np.isnan(rows), own @ factor.T, rows) for rows, own in zip(chunks(), weights, strict=True)
        )

    filled = by(np.zeros((entries, 0)), [np.zeros((len(rows), 0)) for rows in chunks()])
    for rank in _FILLING_RANKS:
        basis, scores, rest = _principal_components(filled, entries, max(1, min(rank, count // 3, entries // 3)))
        factor = basis * scores.std(axis=0)
        whole = factor.T @ factor + (rest.mean() + 1e-9) * np.eye(factor.shape[1])
        filled = by(factor, [_weights(rows, factor, whole) for rows in chunks()])
    return filled


def _weights(rows: np.ndarray, factor: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """[rows, rank]. ``whole`` is the normal matrix of a row without gaps."""
    weights = np.nan_to_num(rows) @ factor
    for own, gaps in zip(weights, np.isnan(rows), strict=True):
        if gaps.any():
            own[:] = np.linalg.solve(whole - factor[gaps].T @ factor[gaps], own)
    return weights
