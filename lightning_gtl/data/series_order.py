"""Whether snapshots follow each other in time, and how many of them are as good as independent."""

import numpy as np

# Snapshots are in order if neighbours correlate by this much, and by so many standard errors of chance.
_LEAST_CORRELATION, _STANDARD_ERRORS = 0.15, 3.5
_FORGOTTEN = 1 / np.e


def memory(values: np.ndarray, most: int) -> int:
    """The lag, up to ``most``, at which the rows of ``values`` [T, entries] are no longer alike; 0 if none are."""
    known = ~np.isnan(values)
    centred = np.where(known, values - np.nansum(values, axis=0) / known.sum(axis=0).clip(min=1), 0)
    # Neither a channel's unit nor a few large snapshots may decide.
    for axis in (0, 1):
        centred = centred / np.linalg.norm(centred, axis=axis, keepdims=True).clip(min=1e-300)

    def products(lag: int) -> np.ndarray:
        return (centred[lag:] * centred[:-lag]).sum(axis=1)

    first = products(1)
    if not len(first) or first.mean() < max(_LEAST_CORRELATION, _STANDARD_ERRORS * first.std() / len(first) ** 0.5):
        return 0
    return next((lag for lag in range(1, most) if products(lag).mean() < _FORGOTTEN), max(most, 1))


def independent_count(deviations: np.ndarray) -> float:
    """Of the rows of ``deviations`` [T, features] from their long-run mean, as if they were an AR(1) series."""
    if len(deviations) < 2 or not deviations.any():
        return 1.0
    correlation = 1 - np.square(np.diff(deviations, axis=0)).mean() / (2 * np.square(deviations).mean())
    correlation = float(np.clip(correlation, 0, 1))
    return max(1.0, len(deviations) * (1 - correlation) / (1 + correlation))
