"""Conditioning where there is no physics: the readings, spread along the graph's edges."""

import torch
from torch import Tensor

from lightning_gtl.data.batch import Observation

_HOPS = (1, 4, 24)
CLUES_PER_CHANNEL = 2 + 2 * len(_HOPS)


def spread_readings(values: Tensor, observation: Observation) -> Tensor:
    """Clues [G, S, N, CLUES_PER_CHANNEL * X] from standardised ``values`` [G, S, N, X], NaN where unread.

    A node's own reading and whether it has one. Then, for walks that leave the node and stop at the first meter: the
    mean reading that they find within each number of hops, which tends to the harmonic interpolation, and the chance
    that they find any.
    """
    (rows, columns), step = observation.physics["walk_edges"], observation.physics["walk_steps"][:, None, None]
    values = values.transpose(1, 2).flatten(0, 1)
    read = ~values.isnan()
    own = found = torch.cat([values.where(read, 0), read.to(values.dtype)], dim=-1)
    clues, stops = [own], read.repeat(1, 1, 2)
    for hop in range(1, _HOPS[-1] + 1):
        found = torch.zeros_like(own).index_add_(0, rows, own.where(stops, found)[columns] * step)
        if hop in _HOPS:
            total, chance = found.chunk(2, dim=-1)
            clues += [total / (chance + 1e-3), chance]
    return torch.cat(clues, dim=-1).unflatten(0, observation.node_mask.shape).transpose(1, 2)
