"""Lays out an operator from a list of edges, on their own device. Only counts for each node visit the host."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, Layout, row_schedule, split_hubs, tile_graphs

Side = tuple[Tensor, Tensor, Tensor]  # each row's first entry; each entry's column, and the number of its edge


class Pattern(NamedTuple):
    """Where an operator's entries lie, whatever their values."""

    blank: Layout  # in place of each entry's value, the number of its edge

    def filled(self, values: Tensor) -> Layout:
        """The operator with these values, one an edge. Gradients flow back to them."""
        matrix, adjoint = self.blank.matrix, self.blank.adjoint
        return self.blank._replace(
            matrix=matrix._replace(values=values.index_select(0, matrix.values)),
            adjoint=adjoint._replace(values=values.index_select(0, adjoint.values).conj_physical()),
        )


def find_pattern(sources: Tensor, targets: Tensor, nodes: int) -> Pattern:
    """An edge from j to i is the entry [i, j]. The indices have been checked. The host waits for a device once."""
    sides = sorted_sides(sources, targets, nodes)
    return counted_pattern(sides, node_counts(sides, sources, targets).cpu().numpy())


def sorted_sides(sources: Tensor, targets: Tensor, nodes: int) -> list[Side]:
    """Of the matrix, and of its adjoint."""
    sources, targets = sources.int(), targets.int()
    bounds = torch.arange(nodes + 1, dtype=torch.int32, device=sources.device)
    sides = []
    for rows, columns in ((targets, sources), (sources, targets)):
        rows, order = rows.sort(stable=True)
        sides.append((torch.searchsorted(rows, bounds), columns.index_select(0, order), order))
    return sides


def node_counts(sides: list[Side], sources: Tensor, targets: Tensor) -> Tensor:
    """[3, N + 1]: both sides' starts, and how many edges cross each cut between two nodes."""
    starts, adjoint_starts = (side[0] for side in sides)
    ones, changes = starts.new_ones(len(sources)), torch.zeros_like(starts)
    changes.index_add_(0, sources.minimum(targets) + 1, ones)
    changes.index_add_(0, sources.maximum(targets) + 1, ones, alpha=-1)
    return torch.stack([starts, adjoint_starts, changes.cumsum(0)])


def counted_pattern(sides: list[Side], counts: np.ndarray, scheduled: bool = False) -> Pattern:
    """With its hubs split and its graphs in tiles, from ``node_counts`` on the host. Only a GPU needs a schedule."""
    device = sides[0][0].device
    *starts, crossing = counts

    def sent(array: np.ndarray) -> Tensor:
        table = torch.from_numpy(array)
        if device.type in ("cpu", "mps"):
            return table.to(device)
        # From pageable memory a copy would wait.
        return table.pin_memory().to(device, non_blocking=True)

    tiles, small_graphs = tile_graphs(np.flatnonzero(crossing == 0))

    def csr(side: Side, own_starts: np.ndarray) -> Csr:
        schedule = row_schedule(own_starts, tiles) if scheduled else np.empty(0, np.int32)
        piece_starts, pieces = split_hubs(own_starts)
        return Csr(*side, sent(piece_starts), sent(pieces), sent(schedule))

    matrix, adjoint = map(csr, sides, starts)
    return Pattern(Layout(matrix, adjoint, sent(tiles), small_graphs))


def uncounted_pattern(sides: list[Side]) -> Pattern:
    """As one graph with no hub split, which is right for any edges and needs nothing from the device."""
    starts = sides[0][0]
    nodes = len(starts) - 1
    cuts, small_graphs = tile_graphs(np.unique([0, nodes]))
    tiles = nodes * torch.arange(len(cuts), dtype=torch.int32, device=starts.device)
    no_pieces = starts.new_zeros(nodes + 1, dtype=torch.int32), starts.new_zeros(0, 2)
    no_schedule = tiles.new_empty(0)
    matrix, adjoint = (Csr(*side, *no_pieces, no_schedule) for side in sides)
    return Pattern(Layout(matrix, adjoint, tiles, small_graphs))
