"""Random draws that wiring and customers share."""

import numpy as np


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def scatter(rng: np.random.Generator, sigma: float | np.ndarray, shape: int | tuple[int, ...]) -> np.ndarray:
    """Lognormal factors of mean 1."""
    return np.exp(sigma * rng.standard_normal(shape) - np.square(sigma) / 2)


def correlated(rng: np.random.Generator, share: float, snapshots: int, count: int) -> np.ndarray:
    """Standard normals [snapshots, count], with ``share`` of their variance in common."""
    return share**0.5 * rng.standard_normal((snapshots, 1)) + (1 - share) ** 0.5 * rng.standard_normal(
        (snapshots, count)
    )
