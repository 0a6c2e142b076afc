"""The readings, spread along the graph's edges by random walks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.graph import Structure

_HOPS = (1, 4, 24)
CLUES_PER_CHANNEL = 2 + 2 * len(_HOPS)


class Walks(NamedTuple):
    edges: Tensor  # [(from, to), E] in a flattened [G, N]
    chances: Tensor  # [E]


def gather_walks(structures: Sequence[Structure], nodes: int) -> Walks:
    walks = [each.walk for each in structures]
    edges = [np.array([walk.row, walk.col], np.int64) + index * nodes for index, walk in enumerate(walks)]
    chances = np.concatenate([walk.data for walk in walks], dtype=np.float32)
    return Walks(torch.from_numpy(np.concatenate(edges, axis=1)), torch.from_numpy(chances))


def spread_readings(values: Tensor, walks: Walks) -> Tensor:
    """Clues [G, S, N, CLUES_PER_CHANNEL * X] from standardised ``values`` [G, S, N, X], NaN where unread.

    A node's own reading and whether it has one. Then, for walks that leave the node and stop at the first meter: the
    mean reading that they find within each number of hops, which tends to the harmonic interpolation, and the chance
    that they find any.
    """
    (rows, columns), step, graphs = walks.edges, walks.chances[:, None, None], len(values)
    values = values.transpose(1, 2).flatten(0, 1)
    read = ~values.isnan()
    own = found = torch.cat([values.where(read, 0), read.to(values.dtype)], dim=-1)
    clues, stops = [own], read.repeat(1, 1, 2)
    for hop in range(1, _HOPS[-1] + 1):
        found = torch.zeros_like(own).index_add_(0, rows, own.where(stops, found)[columns] * step)
        if hop in _HOPS:
            total, chance = found.chunk(2, dim=-1)
            clues += [total / (chance + 1e-3), chance]
    return torch.cat(clues, dim=-1).unflatten(0, (graphs, -1)).transpose(1, 2)


def found_by_walks(clues: Tensor) -> Tensor:
    """The mean reading that the longest walks find: [G, S, N, X]."""
    return clues.chunk(CLUES_PER_CHANNEL, dim=-1)[-2]
