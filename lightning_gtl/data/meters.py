"""Sparse, noisy readings of a dense signal."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError

# The default noise, and a channel's deviation below which it is that share of the deviation.
_NOISE, _SMALL_FIELD = 0.01, 0.1


@dataclass(frozen=True)
class Meters:
    """Where meters stand and how well they read.

    Args:
        rate: Range of the share of metered nodes. Each graph draws a share, and each snapshot its own nodes.
        noise: Standard deviation, relative to the graph's ``unit``: one value, or one per signal channel. Default:
            0.01, but in a ``GraphDataModule`` 1% of the deviation of a channel that varies by less than 0.1.
        availability: Chance that a graph's meters have a channel: one value, or one per signal channel.
        nodes: Fixed sensors, in place of a rate: the nodes' numbers from 0, or a boolean for each node.

    Examples:
        >>> import lightning_gtl as gtl
        >>> meters = gtl.Meters(rate=(0.1, 0.3), noise=(0.01, 0.05), availability=(1.0, 0.5))  # for two channels
        >>> gtl.Meters(nodes=[40, 3, 17]).nodes
        (3, 17, 40)
    """

    rate: tuple[float, float] = (0.1, 0.5)
    noise: tuple[float, ...] | None = None
    availability: tuple[float, ...] = (1.0,)
    nodes: Sequence[int] | None = field(default=None, kw_only=True)
    _stay: ClassVar[bool] = False
    _has_default_noise: ClassVar[bool] = False
    _mask_length: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        if self.noise is None:
            vars(self).update(noise=(_NOISE,), _has_default_noise=True)
        if np.shape(self.rate) != (2,) or not 0 < self.rate[0] <= self.rate[1] <= 1:
            raise InputError(f"the metering rate must be (low, high) with 0 < low <= high <= 1, not {self.rate}")
        if not np.asarray(self.noise).min() >= 0:
            raise InputError(f"meter noise must not be negative: {self.noise}")
        if not 0 <= np.min(self.availability) <= np.max(self.availability) <= 1 or not np.any(self.availability):
            raise InputError(f"meter availability must lie between 0 and 1, and not all be 0: {self.availability}")
        if self.nodes is not None:
            given = as_array([*self.nodes] if isinstance(self.nodes, set | range) else self.nodes, "the meters' nodes")
            vars(self).update(nodes=_checked_nodes(given), _mask_length=len(given) if given.dtype == bool else None)
            if tuple(self.rate) != tuple(type(self).rate):
                raise InputError("give the meters nodes or a rate, not both")

    def nodes_among(self, count: int) -> np.ndarray:
        """The fixed sensors, on a graph of so many nodes."""
        if self._mask_length not in (None, count):
            raise InputError(f"the meters' nodes are {self._mask_length} booleans, and a graph has {count} nodes")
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
            if (size := np.asarray(values).size) not in (1, channels):
                raise InputError(f"meter {name} has {size} values, but the signal has {channels} channels")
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


def _checked_nodes(given: np.ndarray) -> tuple[int, ...]:
    nodes = np.flatnonzero(given) if given.ndim == 1 and given.dtype == bool else given
    if nodes.ndim != 1 or not len(nodes) or nodes.dtype.kind not in "iu" or nodes.min() < 0:
        raise InputError(f"the meters' nodes must be a list of one or more whole numbers from 0, not {given!s:.80}")
    if len(distinct := np.unique(nodes)) < len(nodes):
        repeated = distinct[np.unique(nodes, return_counts=True)[1].argmax()]
        raise InputError(f"the meters' nodes name node {repeated} more than once")
    return tuple(distinct.tolist())


def suited_to(meters: Meters, samples: Iterable[np.ndarray]) -> Meters:
    """With a default noise that drowns no channel. Each sample [snapshots, N, X] is of one graph, in its ``unit``."""
    if not meters._has_default_noise:
        return meters
    deviations = np.ma.masked_less_equal([*map(_deviation, samples)], 0).min(axis=0).filled(1)
    if (deviations >= _SMALL_FIELD).all():
        return meters
    meters = copy.copy(meters)
    vars(meters)["noise"] = tuple(np.where(deviations < _SMALL_FIELD, _NOISE * deviations, _NOISE).tolist())
    return meters


def _deviation(sample: np.ndarray) -> np.ndarray:
    """[X]: over the snapshots, or of a single one over the nodes."""
    values = np.ma.masked_invalid(sample.astype(np.float64))
    return np.sqrt(values.var(axis=0 if len(values) > 1 else 1).mean(axis=0)).filled(0)


def staying(meters: Meters) -> Meters:
    """The same meters, but on the same nodes in all snapshots of a graph."""
    meters = copy.copy(meters)
    object.__setattr__(meters, "_stay", True)
    return meters
