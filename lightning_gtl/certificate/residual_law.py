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


def novelty(readings: np.ndarray, history: np.ndarray, slack: float = 0.0) -> float:
    """How far the readings [T, R] are from the likest stretch of the history [H, R], over how far its own are.

    The distance is W2 between each sensor's two laws, as a root mean square over the sensors. Near 1 is ordinary.
    ``slack`` is a further squared distance that counts as ordinary.
    """
    length = min(len(readings), max(1, len(history) // 3))
    quantiles, count = min(length, 8), min(len(history) - length + 1, max(24, 256 // length))

    def laws(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        found = law(values[starts + np.arange(length)[:, None]], quantiles)
        return found.transpose(1, 0, 2).reshape(len(starts), -1)

    def apart(some: np.ndarray) -> np.ndarray:
        (x, a), (y, b) = ((np.nan_to_num(each), 1.0 * ~np.isnan(each)) for each in (some, earlier))
        shared = a @ b.T
        return np.where(shared > 0, (x**2 @ b.T + a @ y.T**2 - 2 * x @ y.T).clip(0) / shared.clip(1), np.inf)

    starts = np.linspace(0, len(history) - length, count).astype(int)
    earlier = laws(history, starts)
    own = np.where(np.abs(starts[:, None] - starts) >= max(length, len(history) // 8), apart(earlier), np.inf).min(1)
    now = apart(laws(readings, np.linspace(0, len(readings) - length, -(-len(readings) // length)).astype(int))).min(1)
    if not (np.isfinite(own).any() and np.isfinite(now).any()):
        return 1.0
    return float(np.sqrt(now[np.isfinite(now)].mean() / (own[np.isfinite(own)].mean() + slack + 1e-4)))
