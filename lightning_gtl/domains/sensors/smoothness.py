"""Tells a field that has no roughness, by marginal likelihood on a patch of the sensors."""

import numpy as np
from scipy.linalg import helmert
from scipy.spatial.distance import cdist

_FEWEST_SENSORS, _MOST_SENSORS = 10, 64
_FEWEST_FOR_ANOMALIES = 8
# In the patch's median distance.
_EXPONENTIAL_LENGTHS = (0.5, 5.0)
_MATERN_LENGTHS = (0.2, 0.7, 2.5)
_GAUSSIAN_LENGTHS = (0.4, 0.6, 0.9, 1.35, 2.0, 3.0)
_NOISES = np.geomspace(1e-5, 1, 11)
# In log-likelihood: what a Gaussian kernel must gain on an exponential one, and may lose to a Matérn 3/2 one.
_LEAST_GAIN, _MOST_LOSS = 3.0, 1.0
_MOST_INDEPENDENT = 3  # snapshots


def gaussian_length(positions: np.ndarray, readings: np.ndarray) -> float | None:
    """The length l of the kernel ``exp(-(d / l) ** 2)``, if the ``readings`` [T, N] clearly call for one."""
    read = ~np.isnan(readings)
    sensors = np.flatnonzero(read[read.sum(1).argmax()])
    if len(sensors) < _FEWEST_SENSORS:
        return None
    offsets = positions[sensors] - positions[sensors].mean(0)
    patch = sensors[np.linalg.norm(offsets, axis=1).argsort(kind="stable")[:_MOST_SENSORS]]
    values = readings[read[:, patch].all(1)][:, patch]
    if len(values) >= _FEWEST_FOR_ANOMALIES:
        values = values - values.mean(0)
    # Differences between sensors, which no snapshot's level enters.
    contrasts = helmert(len(patch))
    values = (values - values[:, :1]) @ contrasts.T
    distances = cdist(positions[patch], positions[patch])
    if not (values.any() and (median := float(np.median(distances)))):
        return None
    values, scaled = values / np.abs(values).max(), distances / median

    def deviance(kernel: np.ndarray) -> float:
        """Of one contrast, at the best noise and scale."""
        spectrum, modes = np.linalg.eigh(contrasts @ kernel @ contrasts.T)
        variances = spectrum.clip(0) + _NOISES[:, None]
        scale = (np.mean((values @ modes) ** 2, axis=0) / variances).mean(1)
        return float(np.min(np.log(scale) + np.log(variances).mean(1)))

    exponential = min(deviance(np.exp(-scaled / each)) for each in _EXPONENTIAL_LENGTHS)
    matern = min(deviance((1 + scaled / each) * np.exp(-scaled / each)) for each in _MATERN_LENGTHS)
    gaussian, length = min((deviance(np.exp(-((scaled / each) ** 2))), each) for each in _GAUSSIAN_LENGTHS)
    weight = len(contrasts) * min(len(values), _MOST_INDEPENDENT) / 2
    is_smooth = weight * (exponential - gaussian) > _LEAST_GAIN and weight * (gaussian - matern) < _MOST_LOSS
    return length * median if is_smooth else None
