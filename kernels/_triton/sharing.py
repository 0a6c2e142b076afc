"""How an operator's rows are shared among programs.

The B signals lie end to end as B N places, and the operator's schedule says which row is in each. Where a program can
own whole graphs, a tile, it needs no other program's rows, so one launch runs all orders with a barrier between them.
The rows of large graphs go in steps: a launch for each order, and a program for each block of places.

Everything that the host decides here follows from shapes and constants, so it never waits for the device.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from lightning_gtl.kernels._layout import SMALL_NODES, TILE_ROWS, Csr, Layout
from lightning_gtl.kernels._triton.blocks import only_if
from lightning_gtl.kernels._triton.launching import Argument, blocks_of

# Which rows a launch takes: all, as they are numbered or as they are scheduled, or only those of large graphs.
NUMBERED, SCHEDULED, LARGE = range(3)
_NUMBERED, _LARGE, _SMALL_NODES = map(tl.constexpr, (NUMBERED, LARGE, SMALL_NODES))


class Paths(NamedTuple):
    """Whether some rows go in tiles, and whether some go in steps."""

    tiles: bool
    steps: bool


def paths(layout: Layout, signals: int, nodes: int, orders: int) -> Paths:
    count = layout.tiles.shape[0] - 1
    if orders == 1:
        return Paths(tiles=False, steps=True)
    if not layout.small_graphs:
        return Paths(tiles=count > 1 and layout.matrix.schedule.shape[0] > 0, steps=True)
    # One tall tile would leave all but a few processors idle.
    lonely = signals * count == 1 and nodes > 2 * TILE_ROWS
    return Paths(tiles=not lonely, steps=lonely)


def by_tiles(layout: Layout, matrix: Csr, signals: int, nodes: int) -> tuple[int, tuple[Argument, ...]]:
    """How many shares there are, and the arguments from which ``own_places`` finds one."""
    count = layout.tiles.shape[0] - 1
    if count > 1:
        return signals * count, (layout.tiles, count, 0, nodes, signals * nodes, *_schedule(matrix, SCHEDULED))
    return by_blocks(layout, matrix, signals, nodes, lone_tile_rows(nodes), only_large=False)


def lone_tile_rows(nodes: int) -> int:
    """Where the operator is one tile, as many signals as fit share it."""
    return max(TILE_ROWS // nodes, 1) * nodes


def by_blocks(
    layout: Layout, matrix: Csr, signals: int, nodes: int, span: int, only_large: bool
) -> tuple[int, tuple[Argument, ...]]:
    """The same for shares of ``span`` places each."""
    schedule = _schedule(matrix, LARGE if only_large else SCHEDULED)
    return blocks_of(signals * nodes, span), (layout.tiles, 0, span, nodes, signals * nodes, *schedule)


def _schedule(matrix: Csr, taken: int) -> tuple[Argument, ...]:
    return (matrix.schedule, taken) if matrix.schedule.shape[0] else (matrix.piece_starts, NUMBERED)


@triton.jit
def own_tile(tiles: tl.tensor, tile: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A tile's first row and its height, which is 0 for a large graph."""
    first = tl.load(tiles + tile)
    height = tl.load(tiles + tile + 1) - first
    return first, tl.where(height > _SMALL_NODES, 0, height)


@triton.jit
def own_places(shares: tl.tuple, share: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The signal of the share's first place, that place within the signal, and how many places the share has."""
    tiles, count, span, nodes, all_rows, schedule, taken = shares
    if count > 0:
        signal = share // count
        place, height = own_tile(tiles, share % count)
    else:
        first = share.to(tl.int64) * span
        signal = (first // nodes).to(tl.int32)
        place = (first % nodes).to(tl.int32)
        height = tl.minimum(all_rows - first, span).to(tl.int32)
        if taken == _LARGE:
            # A large graph is taller than a block, so if it meets one it holds its first or its last place.
            ends = tl.minimum(tl.load(schedule + place), tl.load(schedule + (place + height - 1) % nodes))
            height = tl.where(ends < 0, height, 0)
    return signal, place, height


@triton.jit
def rows_at(shares: tl.tuple, start: tl.tensor, end: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The rows in the block of places from ``start``, and which of them the launch takes."""
    _, _, _, nodes, _, schedule, taken = shares
    places = start + tl.arange(0, ROWS)
    inside = places < end
    own = (places.to(tl.uint32) % nodes.to(tl.uint32)).to(tl.int32)
    listed = tl.load(schedule + own, mask=only_if(inside, taken != _NUMBERED), other=0)
    node = tl.where(taken == _NUMBERED, own, tl.where(listed < 0, -1 - listed, listed))
    return places - own + node, tl.where(taken == _LARGE, listed < 0, inside)
