"""Sorts the snapshots that have gaps into groups whose linear systems are of about one size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# A system on the read sensors has fewer right-hand sides, so it is the cheaper up to this share of them.
_MOST_READ = 0.55
# The entries that a group gathers at once. They should stay in the processor's cache.
_GROUP_ENTRIES = 2**19
# The multiplications that padding may waste before another group's overhead is worth paying.
_GROUP_OVERHEAD = 2**22


@dataclass
class Group:
    """G snapshots, each of one tile, and for each the s sensors to solve on."""

    on_read: bool  # those are the sensors that it has, or else those that it lacks
    rows: Tensor  # [G]: among all tiles' snapshots, as in [B * T]
    tiles: Tensor  # [G]
    places: Tensor  # [G, s]: those sensors, then others as padding
    real: Tensor  # [G, s]: False for the padding
    fewest_read: int  # sensors, in any of its snapshots
    most_read: int

    def rows_of(self, matrices: Tensor) -> Tensor:
        """[B, r, k] at each snapshot's places, as [G, s, k]."""
        flat = self.tiles[:, None] * matrices.shape[1] + self.places
        return matrices.flatten(0, 1).index_select(0, flat.flatten()).view(*flat.shape, -1)

    def columns_of(self, rows: Tensor) -> Tensor:
        """[G, k, r] at each snapshot's places, as [G, k, s]."""
        return rows.gather(2, self.places[:, None].expand(-1, rows.shape[1], -1))


def groups_of(read: Tensor, present: Tensor) -> list[Group]:
    """``read`` [B, T, r] and ``present`` [B, r] are on the host. A snapshot that lacks nothing is in no group."""
    _, snapshots, sensors = read.shape
    has = read.flatten(0, 1).numpy()
    lacks = (present[:, None] & ~read).flatten(0, 1).numpy()
    had, lacked = has.sum(1), lacks.sum(1)
    few_read = had <= _MOST_READ * (had + lacked)
    groups = []
    for on_read, chosen, counts in ((True, has, had), (False, lacks, lacked)):
        rows = np.flatnonzero((lacked > 0) & (few_read == on_read))
        rows = rows[np.argsort(-counts[rows], kind="stable")]
        while len(rows):
            size = max(1, int(counts[rows[0]]))
            fitting = rows[: max(1, _GROUP_ENTRIES // (size * sensors))]
            waste = np.cumsum(size**2 - counts[fitting] ** 2) * sensors
            own, rows = np.split(rows, [np.searchsorted(waste, _GROUP_OVERHEAD)])
            places = np.argsort(~chosen[own], axis=1, kind="stable")[:, :size].copy()
            real = np.arange(size) < counts[own, None]
            group = Group(
                on_read=on_read,
                rows=torch.tensor(own),
                tiles=torch.from_numpy(own // snapshots),
                places=torch.from_numpy(places),
                real=torch.from_numpy(real),
                fewest_read=int(had[own].min()),
                most_read=int(had[own].max()),
            )
            groups.append(group)
    return groups
