"""Classical ways to fill in a sensor network, in NumPy alone. Values are [snapshots, nodes], NaN where unread."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from lightning_gtl.domains.sensors.tasks import Task

RIDGES = 0.01, 0.1, 0.5
_NOISES = np.geomspace(1e-3, 10, 9)
# The variance of each snapshot's unknown level, over that of the field.
_LEVEL = 100


def conditioned(covariance: np.ndarray, noise: float, values: np.ndarray) -> np.ndarray:
    """The posterior mean of a centred Gaussian."""
    patterns, which = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    found = np.empty_like(values)
    for number, read in enumerate(patterns):
        rows = which.ravel() == number
        among = covariance[np.ix_(read, read)] + noise * np.eye(read.sum())
        found[rows] = values[np.ix_(rows, read)] @ np.linalg.solve(among, covariance[read])
    return found


def graph_kernels(weights: np.ndarray) -> Iterator[np.ndarray]:
    """Matérn kernels on the plain and the normalised Laplacian."""
    degree = weights.sum(axis=1).clip(min=1e-12)
    laplacian = np.diag(degree) - weights
    for each in (laplacian / degree.mean(), laplacian / np.sqrt(np.outer(degree, degree))):
        spectrum, modes = np.linalg.eigh(each)
        for smoothness in (1, 2, 3):
            for shift in np.geomspace(0.01, 3, 6):
                kernel = modes * (shift + spectrum) ** -smoothness @ modes.T
                yield kernel / np.diag(kernel).mean()


def distance_kernels(positions: np.ndarray) -> Iterator[np.ndarray]:
    """Matérn kernels of orders 1/2 and 3/2."""
    distance = cdist(positions, positions)
    for length in np.median(distance) * np.geomspace(0.03, 10, 8):
        yield np.exp(-distance / length)
        yield (1 + distance / length) * np.exp(-distance / length)


def kriged(kernels: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """With the kernel and the noise of the highest marginal likelihood. In that fit, a gap is the snapshot's mean."""
    level, sensors = np.nanmean(values, axis=1, keepdims=True), ~np.isnan(values).all(axis=0)
    # Differences between sensors, which the level does not enter.
    contrasts = np.linalg.svd(np.ones((1, sensors.sum())))[2][1:]
    seen, costs = np.nan_to_num(values - level)[:, sensors] @ contrasts.T, []
    for kernel in kernels:
        spectrum, modes = np.linalg.eigh(contrasts @ kernel[np.ix_(sensors, sensors)] @ contrasts.T)
        variances = spectrum + _NOISES[:, None]
        scale = (np.mean((seen @ modes) ** 2, axis=0) / variances).mean(axis=1)
        costs.append(np.log(scale) + np.log(variances).mean(axis=1))
    kernel_index, noise_index = np.unravel_index(np.argmin(costs), np.shape(costs))
    return level + conditioned(kernels[kernel_index] + _LEVEL, _NOISES[noise_index], values - level)


def harmonic(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each unread node is its neighbours' weighted mean. A component without a reading gets the snapshot's mean."""
    laplacian = np.diag(weights.sum(axis=1) + 1e-7 * weights.max()) - weights
    level = np.nanmean(values, axis=1, keepdims=True)
    return level + conditioned(np.linalg.inv(laplacian), 0, values - level)


def estimates(task: Task, history: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By the methods that need no history, and by those that do."""
    weights, values = abs(task.operator.toarray()), task.readings
    weights = (weights + weights.T) * (1 - np.eye(len(weights))) / 2
    on_graph = list(graph_kernels(weights))
    on_map = [] if task.positions is None else list(distance_kernels(task.positions))
    alone = {
        "mean": np.broadcast_to(np.nanmean(values, axis=1, keepdims=True), values.shape),
        "harmonic": harmonic(weights, values),
        "kriging on the graph": kriged(on_graph, values),
    }
    if on_map:
        alone["kriging on the map"] = kriged(on_map, values)

    past = np.ma.masked_invalid(history)
    mean = past.mean(axis=0).filled(past.mean())
    scale = past.std(axis=0).filled(past.std()).clip(min=0.01 * past.std())
    anomalies = (past - mean).filled(0)
    covariance = anomalies.T @ anomalies / len(anomalies)
    noise = np.diag(covariance).mean()
    informed = {
        f"covariance, ridge {ridge}": mean + conditioned(covariance, ridge * noise, values - mean) for ridge in RIDGES
    }
    informed["kriging of anomalies"] = mean + scale * kriged(on_graph + on_map, (values - mean) / scale)
    return alone, informed
