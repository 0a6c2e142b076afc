"""Seeded sequences of batches, for training and for evaluation."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch.utils.data import Dataset

from lightning_gtl.data.batch import Batch, collate
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters

_SORTED_TOGETHER = 32


@dataclass
class Batches(Dataset[Batch]):
    """Whole batches by index. Each depends on the seed, the epoch and its index alone, so any process can build it.

    With an ``epoch``, the order of graphs, their snapshots and their meters are drawn anew. Without one, a graph
    always gives its first snapshots and the same readings, whatever it is batched with.
    """

    graphs: Sequence[Graph]
    meters: Meters
    graphs_per_batch: int
    snapshots: int
    spectral: bool
    seed: int
    epoch: int | None = None

    def __post_init__(self) -> None:
        size, order = self.graphs_per_batch, np.arange(len(self.graphs))
        rng = np.random.default_rng([self.seed, 0, self.epoch or 0])
        if self.epoch is not None:
            rng.shuffle(order)
        # Graphs of like size share a batch, so that little of it is padding.
        nodes = np.array([graph.nodes for graph in self.graphs])[order]
        order = order[np.lexsort((nodes, np.arange(len(order)) // (_SORTED_TOGETHER * size)))]
        self.members = [order[start : start + size] for start in range(0, len(order), size)]
        if self.epoch is not None:
            rng.shuffle(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Batch:
        graphs = [self.graphs[member] for member in self.members[index]]
        snapshots, readings = [], []
        for graph in graphs:
            key = [self.seed, 1, zlib.crc32(graph.name.encode())]
            if self.epoch is None:
                rng, chosen = np.random.default_rng(key), np.arange(self.snapshots)
            else:
                rng = np.random.default_rng([*key, self.epoch + 1])
                chosen = rng.choice(graph.snapshots, self.snapshots, replace=graph.snapshots < self.snapshots)
            snapshots.append(chosen)
            readings.append(self.meters._read_graph(graph, chosen, rng))
        return collate(graphs, snapshots, readings, self.spectral, seed=int(rng.integers(2**62)))
