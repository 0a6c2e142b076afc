"""The coarsened levels of a batch's graphs, side by side as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.coarsening import GraphLevel, Hierarchy
from lightning_gtl.data.padding import block_diagonal, padded
from lightning_gtl.data.shapes import ANY_SHAPE, Room, Shape, enough
from lightning_gtl.kernels import SparseOperator

# Nodes of a graph whose latents stand for its law.
SAMPLED_NODES = 256


class Level(NamedTuple):
    """The first has a row for each node of [G, N]. Each later one ends with spare rows, which collect the padding."""

    operator: SparseOperator
    steps: Tensor  # [rows, axes]
    parent: Tensor  # [rows]: the row on the next level; on the last one, the graph
    members: Tensor  # [rows of the next level]: how many have it as their parent, and at least 1


class Pyramid(NamedTuple):
    axes: Tensor  # [G, N, axes]
    levels: list[Level]
    sweep: Tensor  # [G, N]: each node's place in an order that does not depend on the numbering
    sampled: Tensor  # [G, SAMPLED_NODES]: nodes spread evenly over that order


def stacked(hierarchies: Sequence[Hierarchy], shape: Shape = ANY_SHAPE) -> Pyramid:
    nodes = max(shape.nodes, *(len(each.axes) for each in hierarchies))
    rows, levels, rooms = np.full(len(hierarchies), nodes), [], dict(enumerate(shape.levels))
    for depth, own in enumerate(zip(*(each.levels for each in hierarchies), strict=True)):
        aggregates = np.array([each.parent.max() + 1 for each in own])
        coarse = aggregates.sum()
        if room := rooms.get(depth + 1):
            coarse = enough(coarse, len(own) * room.rows)
        levels.append(_level(own, rows, aggregates, coarse + 1, rooms.get(depth)))
        rows = np.r_[aggregates[:-1], coarse + 1 - aggregates[:-1].sum()]
    shares = (np.arange(SAMPLED_NODES) + 0.5) / SAMPLED_NODES
    return Pyramid(
        axes=padded([each.axes for each in hierarchies], least=[nodes]),
        levels=levels,
        sweep=padded([each.sweep.argsort() for each in hierarchies], torch.int64, least=[nodes]),
        sampled=padded([each.sweep[(shares * len(each.sweep)).astype(int)] for each in hierarchies], torch.int64),
    )


def _level(
    graphs: Sequence[GraphLevel], rows: np.ndarray, aggregates: np.ndarray, next_rows: int, room: Room | None
) -> Level:
    parent = np.full(rows.sum(), aggregates.sum())
    steps = np.zeros((rows.sum(), graphs[0].steps.shape[1]), np.float32)
    for graph, row, aggregate in zip(graphs, rows.cumsum() - rows, aggregates.cumsum() - aggregates, strict=True):
        own = slice(row, row + len(graph.parent))
        parent[own], steps[own] = graph.parent + aggregate, graph.steps
    members = np.bincount(parent, minlength=next_rows).clip(min=1).astype(np.float32)
    operator = block_diagonal([each.shift for each in graphs], rows, room=room)
    return Level(operator, *map(torch.from_numpy, (steps, parent, members)))
