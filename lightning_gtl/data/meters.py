"""Sparse, noisy readings of a dense signal."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError


@dataclass(frozen=True)
class Meters:
    """Where meters stand and how well they read.

    Args:
        rate: Range of the share of metered nodes. Each graph draws a share, and each snapshot its own nodes.
        noise: Standard deviation, relative to the graph's ``unit``: one value, or one per signal channel.
        availability: Chance that a graph's meters have a channel: one value, or one per signal channel.
        nodes: Fixed sensors, in place of a rate: the nodes' numbers from 0, or a boolean for each node.

    Examples:
        >>> import lightning_gtl as gtl
        >>> meters = gtl.Meters(rate=(0.1, 0.3), noise=(0.01, 0.05), availability=(1.0, 0.5))  # for two channels
        >>> gtl.Meters(nodes=[40, 3, 17]).nodes
        (3, 17, 40)
    """

    rate: tuple[float, float] = (0.1, 0.5)
    noise: tuple[float, ...] = (0.01,)
    availability: tuple[float, ...] = (1.0,)
    nodes: Sequence[int] | None = field(default=None, kw_only=True)
    _stay: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if np.shape(self.rate) != (2,) or not 0 < self.rate[0] <= self.rate[1] <= 1:
            raise InputError(f"the metering rate must be (low, high) with 0 < low <= high <= 1, not {self.rate}")
        if not np.min(self.noise) >= 0:
            raise InputError(f"meter noise must not be negative: {self.noise}")
        if not 0 <= np.min(self.availability) <= np.max(self.availability) <= 1 or not np.any(self.availability):
            raise InputError(f"meter availability must lie between 0 and 1, and not all be 0: {self.availability}")
        if self.nodes is not None:
            object.__setattr__(self, "nodes", _checked_nodes(self.nodes))
            if tuple(self.rate) != tuple(type(self).rate):
                raise InputError("give the meters nodes or a rate, not both")

    def nodes_among(self, count: int) -> np.ndarray:
        """The fixed sensors, on a graph of so many nodes."""
        if (nodes := np.array(self.nodes))[-1] >= count:
            raise InputError(f"the meters stand at node {nodes[-1]}, and a graph has only the nodes 0 to {count - 1}")
        return nodes

    def counts(self, nodes: int) -> tuple[int, int]:
        """The fewest and the most meters on a graph of so many nodes."""
        if self.nodes is not None:
            return len(self.nodes), len(self.nodes)
        return max(1, round(self.rate[0] * nodes)), max(1, round(self.rate[1] * nodes))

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
        if self.nodes is None:
            count = max(1, np.sum(always), round(rate * nodes))
            priority = rng.random((1 if self._stay else snapshots, nodes)) - always
            metered = np.where(np.isnan(signal).all(axis=2), np.inf, priority).argsort(axis=1).argsort(axis=1) < count
        else:
            metered = np.isin(np.arange(nodes), self.nodes_among(nodes))[None]
        available = np.zeros(channels, dtype=bool)
        while not available.any():
            available = rng.random(channels) < np.asarray(self.availability)
        noisy = signal + np.asarray(self.noise) * unit * rng.standard_normal(signal.shape)
        return np.where(metered[:, :, None] & available, noisy, np.nan)


def _checked_nodes(given: object) -> tuple[int, ...]:
    nodes = as_array([*given] if isinstance(given, set | range) else given, "the meters' nodes")
    if nodes.ndim == 1 and nodes.dtype == bool:
        nodes = np.flatnonzero(nodes)
    if nodes.ndim != 1 or not len(nodes) or nodes.dtype.kind not in "iu" or nodes.min() < 0:
        raise InputError(f"the meters' nodes must be a list of one or more whole numbers from 0, not {given!r:.80}")
    if len(distinct := np.unique(nodes)) < len(nodes):
        repeated = distinct[np.unique(nodes, return_counts=True)[1].argmax()]
        raise InputError(f"the meters' nodes name node {repeated} more than once")
    return tuple(distinct.tolist())


def staying(meters: Meters) -> Meters:
    """The same meters, but on the same nodes in all snapshots of a graph."""
    meters = copy.copy(meters)
    object.__setattr__(meters, "_stay", True)
    return meters
