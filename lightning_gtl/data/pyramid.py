"""The coarsened levels of a batch's graphs, side by side as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.coarsening import GraphLevel, Hierarchy
from lightning_gtl.data.padding import block_diagonal, padded
from lightning_gtl.kernels import SparseOperator

# Nodes of a graph whose latents stand for its law.
SAMPLED_NODES = 256


class Level(NamedTuple):
    """The first has a row for each node of [G, N]. Each later one ends with a spare row, which collects the padding."""

    operator: SparseOperator
    steps: Tensor  # [rows, axes]
    parent: Tensor  # [rows]: the row on the next level; on the last one, the graph
    members: Tensor  # [rows of the next level]: how many have it as their parent, and at least 1


class Pyramid(NamedTuple):
    axes: Tensor  # [G, N, axes]
    levels: list[Level]
    sweep: Tensor  # [G, N]: each node's place in an order that does not depend on the numbering
    sampled: Tensor  # [G, SAMPLED_NODES]: nodes spread evenly over that order


def stacked(hierarchies: Sequence[Hierarchy]) -> Pyramid:
    rows, levels = np.full(len(hierarchies), max(len(each.axes) for each in hierarchies)), []
    for own in zip(*(each.levels for each in hierarchies), strict=True):
        aggregates = np.array([each.parent.max() + 1 for each in own])
        levels.append(_level(own, rows, aggregates))
        rows = np.r_[aggregates[:-1], aggregates[-1] + 1]
    shares = (np.arange(SAMPLED_NODES) + 0.5) / SAMPLED_NODES
    return Pyramid(
        axes=padded([each.axes for each in hierarchies]),
        levels=levels,
        sweep=padded([each.sweep.argsort() for each in hierarchies], torch.int64),
        sampled=padded([each.sweep[(shares * len(each.sweep)).astype(int)] for each in hierarchies], torch.int64),
    )


def _level(graphs: Sequence[GraphLevel], rows: np.ndarray, aggregates: np.ndarray) -> Level:
    spare = aggregates.sum()
    parent = np.full(rows.sum(), spare)
    steps = np.zeros((rows.sum(), graphs[0].steps.shape[1]), np.float32)
    for graph, row, aggregate in zip(graphs, rows.cumsum() - rows, aggregates.cumsum() - aggregates, strict=True):
        own = slice(row, row + len(graph.parent))
        parent[own], steps[own] = graph.parent + aggregate, graph.steps
    members = np.bincount(parent, minlength=spare + 1).clip(min=1).astype(np.float32)
    return Level(
        block_diagonal([each.shift for each in graphs], rows), *map(torch.from_numpy, (steps, parent, members))
    )
