"""The random numbers that layouts and dynamics share."""

import numpy as np
from scipy.signal import lfilter

Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def maybe(rng: Rng, chance: float, low: float, high: float) -> float:
    """A log-uniform size with this chance, or else 0."""
    return log_uniform(rng, low, high) * (rng.random() < chance)


def remembering(noise: np.ndarray, memory: float, twice: bool = False) -> np.ndarray:
    """White noise [T, ...] as a stationary process of unit variance, which forgets in about ``memory`` steps."""
    keep = np.exp(-1 / memory)
    first = lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise[1:], axis=0, zi=keep * noise[:1])[0]
    process = np.concatenate([noise[:1], first])
    if not twice:
        return process
    keep = np.exp(-3 / memory)
    return lfilter([1 - keep], [1, -keep], process, axis=0, zi=keep * process[:1])[0] / np.sqrt(0.75)


def heavy_tailed(rng: Rng, *shape: int) -> np.ndarray:
    """Of about unit variance: Gaussian, or with longer tails, and perhaps skewed."""
    noise, tails = rng.standard_normal(shape, dtype=np.float32), maybe(rng, 0.5, 0.04, 0.2)
    noise *= (1 + tails * noise**2) / (1 + 2 * tails)
    return noise + rng.choice([0, 0, -0.3, 0.3]) * (np.abs(noise) - 0.8)
