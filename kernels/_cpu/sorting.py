"""A list of edges into rows by counting, which is many times faster than torch's sort."""

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu.compiling import compiled
from lightning_gtl.kernels._pattern import Pattern, Side, counted_pattern


def find_pattern(sources: Tensor, targets: Tensor, nodes: int) -> Pattern:
    """As ``_pattern.find_pattern``, for contiguous int64."""
    counts = np.zeros((3, nodes + 1), np.int64)
    columns, order = np.empty((2, len(sources)), np.int32), np.empty((2, len(sources)), np.int64)
    _sort(sources.numpy(), targets.numpy(), counts, columns, order)
    sides: list[Side] = [
        (torch.from_numpy(counts[side]), torch.from_numpy(columns[side]), torch.from_numpy(order[side]))
        for side in range(2)
    ]
    return counted_pattern(sides, counts)


@compiled
def _sort(sources: np.ndarray, targets: np.ndarray, counts: np.ndarray, columns: np.ndarray, order: np.ndarray) -> None:
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        counts[0, target] += 1
        counts[1, source] += 1
        counts[2, min(source, target) + 1] += 1
        counts[2, max(source, target) + 1] -= 1
    for row in range(3):
        for node in range(1, counts.shape[1]):
            counts[row, node] += counts[row, node - 1]
    # Filling each row from its end keeps the edges' order, and leaves the count at its start.
    for edge in range(len(sources) - 1, -1, -1):
        source, target = sources[edge], targets[edge]
        for side, row, column in ((0, target, source), (1, source, target)):
            counts[side, row] -= 1
            columns[side, counts[side, row]] = column
            order[side, counts[side, row]] = edge
