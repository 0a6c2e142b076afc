"""Sparse, noisy readings of a dense signal."""

import copy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError


@dataclass(frozen=True)
class Meters:
    """Where meters stand and how well they read.

    Args:
        rate: Range of the share of metered nodes. Each graph draws a share, and each snapshot its own nodes.
        noise: Standard deviation, relative to the graph's ``unit``: one value, or one per signal channel.
        availability: Chance that a graph's meters have a channel: one value, or one per signal channel.

    Examples:
        >>> import lightning_gtl as gtl
        >>> meters = gtl.Meters(rate=(0.1, 0.3), noise=(0.01, 0.05), availability=(1.0, 0.5))  # for two channels
    """

    rate: tuple[float, float] = (0.1, 0.5)
    noise: tuple[float, ...] = (0.01,)
    availability: tuple[float, ...] = (1.0,)
    _stay: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if np.shape(self.rate) != (2,) or not 0 < self.rate[0] <= self.rate[1] <= 1:
            raise InputError(f"the metering rate must be (low, high) with 0 < low <= high <= 1, not {self.rate}")
        if not np.min(self.noise) >= 0:
            raise InputError(f"meter noise must not be negative: {self.noise}")
        if not 0 <= np.min(self.availability) <= np.max(self.availability) <= 1 or not np.any(self.availability):
            raise InputError(f"meter availability must lie between 0 and 1, and not all be 0: {self.availability}")

    def read(self, signal: np.ndarray, unit: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Readings of ``signal`` [snapshots, N, channels]: NaN where unread, and at least one node a snapshot."""
        return self._read(signal, unit, rng.uniform(*self.rate), False, rng)

    def read_graph(self, graph: Graph, snapshots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.read(graph.signal[snapshots], graph.unit, rng)

    def _read(
        self, signal: np.ndarray, unit: np.ndarray, rate: float, always: np.ndarray | bool, rng: np.random.Generator
    ) -> np.ndarray:
        snapshots, nodes, channels = signal.shape
        for name, values in (("noise", self.noise), ("availability", self.availability)):
            if np.size(values) not in (1, channels):
                raise InputError(f"meter {name} has {np.size(values)} values, but the signal has {channels} channels")
        count = max(1, np.sum(always), round(rate * nodes))
        priority = np.where(
            np.isnan(signal).all(axis=2), np.inf, rng.random((1 if self._stay else snapshots, nodes)) - always
        )
        metered = priority.argsort(axis=1).argsort(axis=1) < count
        available = np.zeros(channels, dtype=bool)
        while not available.any():
            available = rng.random(channels) < np.asarray(self.availability)
        noisy = signal + np.asarray(self.noise) * unit * rng.standard_normal(signal.shape)
        return np.where(metered[:, :, None] & available, noisy, np.nan)


def staying(meters: Meters) -> Meters:
    """The same meters, but on the same nodes in all snapshots of a graph."""
    meters = copy.copy(meters)
    object.__setattr__(meters, "_stay", True)
    return meters
