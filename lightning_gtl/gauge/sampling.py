"""Parts of a graph that fit in one step: seeds with their sampled neighbours, or whole graphs of a collection."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import scipy.sparse as sp
import torch

from lightning_gtl.gauge.neighbours import Neighbours

ALL = -1


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """torch draws from this seed within the block, and afterwards goes on as if it had drawn nothing."""
    cuda = [device.index or 0] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda, device_type="cuda"):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[each] for each in cuda)):
            generator.manual_seed(seed)
        yield


def sample_neighbours(
    adjacency: sp.csr_array, seeds: np.ndarray, fanouts: Sequence[int], rng: np.random.Generator
) -> tuple[np.ndarray, Neighbours]:
    """The nodes, with the distinct ``seeds`` first, and the edges towards the seeds.

    Each hop draws up to its fan-out of every new node's neighbours, without replacement and in random order.
    """
    nodes, frontier, sources, counts = seeds, seeds, [], []
    for fanout in fanouts:
        first, degree = adjacency.indptr[frontier], adjacency.indptr[frontier + 1] - adjacency.indptr[frontier]
        row = np.repeat(np.arange(len(frontier)), degree)
        place = np.arange(len(row)) - (degree.cumsum() - degree)[row]
        shuffled = (first[row] + place)[np.argsort(row + rng.random(len(row)))]
        most = len(row) if fanout == ALL else fanout
        sources.append(adjacency.indices[shuffled[place < most]])
        counts.append(degree.clip(max=most))
        frontier = np.setdiff1d(sources[-1], nodes)
        nodes = np.concatenate([nodes, frontier])
    order = nodes.argsort()
    starts = np.concatenate([[0], *counts, np.zeros(len(frontier), int)]).cumsum()
    local = order[np.searchsorted(nodes, np.concatenate(sources), sorter=order)]
    return nodes, Neighbours.from_arrays(starts, local)


def induced(adjacency: sp.csr_array, nodes: np.ndarray) -> Neighbours:
    return Neighbours.from_scipy(adjacency[nodes][:, nodes])
