"""Seeded sequences of batches, for training and for evaluation."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from lightning_gtl.data.batch import Batch, Observe, collate
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters, staying
from lightning_gtl.data.shapes import Shape

NODES_PER_BATCH, EVALUATION_SNAPSHOTS = 8192, 16
_SORTED_TOGETHER = 32


def seed_of(graph: Graph, seed: int) -> list[int]:
    return [seed, 1, zlib.crc32(graph.name.encode())]


class Share(NamedTuple):
    members: np.ndarray
    counted: int  # how many of them are this rank's own
    weight: float  # their share of the global batch, times the number of ranks


def share_of(everyone: np.ndarray, rank: int, ranks: int) -> Share:
    """A rank's part of a global batch. One with none must still take the step, so it repeats another's at no weight."""
    own = everyone[rank::ranks]
    return Share(own if len(own) else everyone[:1], len(own), len(own) * ranks / len(everyone))


@dataclass
class Batches(Dataset[Batch]):
    """Whole batches by index. Each depends on the seed, the epoch and its index alone, so any process can build it.

    With an ``epoch``, the order of graphs, their snapshots and their meters are drawn anew. Without one, a graph
    always gives its first snapshots and the same readings, whatever it is batched with.

    Global batches are planned first, to the limits of all ``ranks`` together, and then dealt out. So the same global
    limits give the same steps on any number of ranks, and every rank has equally many.
    """

    graphs: Sequence[Graph]
    meters: Meters
    graphs_per_batch: int
    snapshots: int
    observe: Observe
    seed: int
    epoch: int | None = None
    nodes_per_batch: int = NODES_PER_BATCH
    rank: int = 0
    ranks: int = 1
    # Whether a graph's snapshots share their meters, as in use. Errors then vary more from graph to graph.
    meters_stay: bool = False
    # By rising size, each with what observes in it. If there are any, they replace the two limits.
    shapes: Mapping[Shape, Observe] = field(default_factory=dict)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The graphs of each global batch."""
        order, rng = np.arange(len(self.graphs)), np.random.default_rng([self.seed, 0, self.epoch or 0])
        if self.epoch is not None:
            rng.shuffle(order)
        nodes = np.array([graph.nodes for graph in self.graphs])
        members = self._by_shape(order, nodes) if self.shapes else self._by_size(order, nodes)
        return members if self.epoch is None else [members[index] for index in rng.permutation(len(members))]

    def _by_shape(self, order: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
        members, smallest = [], np.searchsorted([shape.nodes for shape in self.shapes], nodes[order])
        for index, shape in enumerate(self.shapes):
            own, count = order[smallest == index], shape.graphs * self.ranks
            members += [own[start : start + count] for start in range(0, len(own), count)]
        return members

    def _by_size(self, order: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
        """Graphs of like size share a batch, so that little of it is padding."""
        most, budget = self.graphs_per_batch * self.ranks, self.nodes_per_batch * self.ranks
        order = order[np.lexsort((nodes[order], np.arange(len(order)) // (_SORTED_TOGETHER * most)))]
        members, start = [], 0
        while start < len(order):
            largest = np.maximum.accumulate(nodes[order[start : start + most]])
            count = max(self.ranks, int((largest * np.arange(1, len(largest) + 1) <= budget).sum()))
            members.append(order[start : start + count])
            start += count
        return members

    def own(self) -> "Batches":
        """This rank's share of the batches that one process would build. Shares are uneven, and may be empty."""
        # Sorted, so that the graphs' order does not depend on the batch size either.
        alone = replace(self, graphs=sorted(self.graphs, key=lambda graph: graph.nodes), rank=0, ranks=1)
        alone.members = alone.members[self.rank :: self.ranks]
        return alone

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Batch:
        own, counted, weight = share_of(self.members[index], self.rank, self.ranks)
        batch = self.collated([self.graphs[member] for member in own])
        batch.counted, batch.weight = counted, torch.tensor(weight)
        return batch

    def collated(self, graphs: Sequence[Graph]) -> Batch:
        graphs = [graph.loaded() for graph in graphs]
        snapshots, readings, seeds = [], [], []
        for graph in graphs:
            key, usable = seed_of(graph, self.seed), graph.usable
            if self.epoch is None:
                rng, chosen = np.random.default_rng(key), np.resize(usable, self.snapshots)
            else:
                rng = np.random.default_rng([*key, self.epoch + 1])
                chosen = rng.choice(usable, self.snapshots, replace=len(usable) < self.snapshots)
            snapshots.append(chosen)
            readings.append((staying(self.meters) if self.meters_stay else self.meters).read_graph(graph, chosen, rng))
            seeds.append(rng.integers(2**62))
        batch = (
            self._in_shape(graphs, snapshots, readings)
            if self.shapes
            else collate(graphs, snapshots, readings, self.observe)
        )
        batch.seeds = torch.from_numpy(np.resize(seeds, len(batch.node_mask)))
        return batch

    def _in_shape(self, graphs: list[Graph], snapshots: list[np.ndarray], readings: list[np.ndarray]) -> Batch:
        """The graphs repeat until the batch is full: an empty one would give NaN, which no weight of 0 undoes."""
        shape = next(shape for shape in self.shapes if shape.nodes >= max(graph.nodes for graph in graphs))
        full = slice(shape.graphs)
        repeated = (graphs * shape.graphs)[full], (snapshots * shape.graphs)[full], (readings * shape.graphs)[full]
        batch = collate(*repeated, self.shapes[shape], fixed=True)
        batch.names = batch.names[: len(graphs)]
        return batch
