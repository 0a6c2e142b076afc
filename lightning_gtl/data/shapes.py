"""The few shapes to which training batches are padded, so that a step is compiled once for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lightning_gtl.data.graph import Graph

# Of a shape's graphs, the largest so many set its room.
_MEASURED = 64


class Room(NamedTuple):
    """For one graph's operator. A batch's graphs share theirs."""

    rows: int
    entries: int


class Shape(NamedTuple):
    """The least sizes of a batch. The default asks for none, and so pads only as far as the largest graph."""

    graphs: int = 0
    nodes: int = 0
    meters: int = 0
    operator: Room | None = None
    levels: tuple[Room, ...] = ()


ANY_SHAPE = Shape()


def enough(size: int, room: int) -> int:
    """The room, doubled until it holds ``size``. So a batch that outgrows its shape adds few others."""
    room = max(room, 1)
    while room < size:
        room *= 2
    return room


def plan_shapes(
    graphs: Sequence[Graph],
    count: int,
    limits: tuple[int, int],
    metering: float,
    measure: Callable[[Graph], list[Room]],
) -> list[Shape]:
    """Up to ``count`` shapes by rising size, each for about equally many graphs.

    Args:
        limits: The most graphs and the most nodes of a batch.
        metering: The highest share of nodes that are read.
        measure: The sizes of a graph's operator, and then of its levels.
    """
    (most_graphs, most_nodes), shapes = limits, list[Shape]()
    graphs = sorted(graphs, key=lambda graph: (graph.nodes, graph.name))
    nodes = np.array([graph.nodes for graph in graphs])
    tops = np.unique(np.quantile(nodes, np.arange(1, count + 1) / count, method="inverted_cdf")).tolist()
    for top, places in zip(tops, np.split(np.arange(len(nodes)), nodes.searchsorted(tops[:-1], "right")), strict=True):
        largest = np.max([measure(graphs[place]) for place in places[-_MEASURED:]], axis=0)
        operator, *levels = (Room(*each) for each in largest.tolist())
        together = max(1, min(most_graphs, most_nodes // top))
        shapes.append(Shape(together, top, max(1, round(metering * top)), operator, tuple(levels)))
    return shapes
