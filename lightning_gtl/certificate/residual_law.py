"""W_r: the Wasserstein distance between the law of leave-one-out residuals and a reference law.

Laws are quantile functions on one grid, where W2 is the root mean square of their difference.
"""

import numpy as np

QUANTILES = 64


def law(values: np.ndarray, quantiles: int = QUANTILES) -> np.ndarray:
    """[quantiles, ...]: the means of equal parts of the sorted ``values`` [n, ...]. NaN is left out."""
    ordered, count = np.nan_to_num(np.sort(values.astype(float), axis=0)), (~np.isnan(values)).sum(0)
    edges = np.multiply.outer(np.linspace(0, 1, quantiles + 1), count)
    whole = edges.astype(int).clip(max=len(values) - 1)
    below, within = (np.take_along_axis(each, whole, 0) for each in (ordered.cumsum(0) - ordered, ordered))
    return np.diff(below + (edges - whole) * within, axis=0) * quantiles / np.where(count > 0, count, np.nan)


def distance(residuals: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Of each column of ``residuals`` [n, ...] from the ``reference`` law."""
    return np.sqrt(np.mean((law(residuals, len(reference)).T - reference) ** 2, axis=-1)).T


def stretch_length(snapshots: int, history: int) -> int:
    return min(snapshots, max(1, history // 3))


class Stretches:
    """The laws of each sensor in stretches of a history [H, R], and how far each stretch is from the likest other.

    The distance is W2 between each sensor's two laws, as a root mean square over the sensors.
    """

    def __init__(self, history: np.ndarray, length: int) -> None:
        self._length = length
        count = min(len(history) - length + 1, max(24, 256 // length))
        starts = np.linspace(0, len(history) - length, count).astype(int)
        earlier = self._laws(history, starts)
        self._earlier, self._known = np.nan_to_num(earlier).T, 1.0 * ~np.isnan(earlier).T
        self._squares = self._earlier**2
        distant = np.abs(starts[:, None] - starts) >= max(length, len(history) // 8)
        own = np.where(distant, self._apart(earlier), np.inf).min(1)
        self._own = own[np.isfinite(own)]

    def novelty(self, readings: np.ndarray, slack: float) -> float:
        """How far the readings [T, R] are from the likest stretch, over how far the history's own are.

        Near 1 is ordinary. ``slack`` is a further squared distance that counts as ordinary.
        """
        starts = np.linspace(0, len(readings) - self._length, -(-len(readings) // self._length)).astype(int)
        now = self._apart(self._laws(readings, starts)).min(1)
        if not (len(self._own) and np.isfinite(now).any()):
            return 1.0
        return float(np.sqrt(now[np.isfinite(now)].mean() / (self._own.mean() + slack)))

    def _laws(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        found = law(values[starts + np.arange(self._length)[:, None]], min(self._length, 8))
        return found.transpose(1, 0, 2).reshape(len(starts), -1)

    def _apart(self, laws: np.ndarray) -> np.ndarray:
        values, known = np.nan_to_num(laws), 1.0 * ~np.isnan(laws)
        shared = known @ self._known
        squares = values**2 @ self._known + known @ self._squares - 2 * values @ self._earlier
        return np.where(shared > 0, squares.clip(0) / shared.clip(1), np.inf)
