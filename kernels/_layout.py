"""How an operator is stored for the kernels. All of it is derived on the host, once, with array operations."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

TILE_ROWS = 128
# The heights of the tiles that the depthwise filter keeps on chip. A graph that fits the last is small.
PACK_ROWS = (128, 256, 512, 1024)
SMALL_NODES = PACK_ROWS[-1]
# A large graph's rows are sorted in windows of this many, so that neighbours which were close in memory stay so.
SORT_WINDOW = 8192
HUB_DEGREE = 64
SHORTEST_PIECE = 256
# Node numbers are int32, and kernels round the count up to a whole block.
MOST_NODES = 2**31 - 2**16


class Csr(NamedTuple):
    """Compressed sparse rows. A hub, a row of more than HUB_DEGREE entries, is also cut into pieces."""

    starts: Tensor  # [N + 1] int64: each row's first entry
    columns: Tensor  # [entries] int32
    values: Tensor  # [entries]
    piece_starts: Tensor  # [N + 1] int32: each row's first piece
    pieces: Tensor  # [pieces, 2] int64: each piece's first entry, and the one past its last
    schedule: Tensor = torch.empty(0, dtype=torch.int32)  # [N] int32 from ``row_schedule``, or empty: as numbered


class Layout(NamedTuple):
    matrix: Csr
    adjoint: Csr
    tiles: Tensor  # [tiles + 1] int32: cuts between rows that no entry crosses
    small_graphs: bool  # whether every tile has SMALL_NODES rows or fewer

    def tensors(self) -> list[Tensor]:
        """The flat form that can cross the torch dispatcher."""
        return [*self.matrix, *self.adjoint, self.tiles]


class Packing(NamedTuple):
    """The small graphs, joined into tiles of up to ``rows`` rows. A large graph lies alone between two cuts."""

    cuts: Tensor  # int32. The last may be repeated, so that their number depends only on N and ``rows``
    rows: int  # one of PACK_ROWS, or 0 if no graph is small


def unflatten(small_graphs: bool, *tensors: Tensor) -> Layout:
    fields = len(Csr._fields)
    return Layout(Csr(*tensors[:fields]), Csr(*tensors[fields : 2 * fields]), tensors[2 * fields], small_graphs)


def entry_rows(matrix: Csr) -> Tensor:
    """Each entry's row. With the size given, the host need not wait for the device."""
    return torch.repeat_interleave(matrix.starts.diff(), output_size=matrix.columns.shape[0])


def build_layout(matrix: csr_array, cuts: np.ndarray) -> Layout:
    """Lay out a checked scipy CSR matrix, given its ``uncrossed_cuts``."""
    tiles, small_graphs = tile_graphs(cuts)
    transposed = matrix.tocsc()
    return Layout(
        _csr(matrix.indptr, matrix.indices, matrix.data.copy()),
        _csr(transposed.indptr, transposed.indices, transposed.data.conj()),
        torch.from_numpy(tiles),
        small_graphs,
    )


def uncrossed_cuts(matrix: csr_array) -> np.ndarray:
    """Every c from 0 to N such that no entry joins a node below c to a node from c on."""
    nodes = matrix.shape[0]
    rows = np.repeat(np.arange(nodes), np.diff(matrix.indptr))
    opened = np.bincount(np.minimum(rows, matrix.indices), minlength=nodes)
    closed = np.bincount(np.maximum(rows, matrix.indices), minlength=nodes)
    return np.concatenate([[0], np.flatnonzero(np.cumsum(opened - closed) == 0) + 1])


def tile_graphs(cuts: np.ndarray) -> tuple[np.ndarray, bool]:
    """A layout's ``tiles`` and ``small_graphs``."""
    tiles = pack_graphs(cuts, TILE_ROWS)
    return tiles, bool(np.diff(tiles).max(initial=0) <= SMALL_NODES)


def pack_graphs(cuts: np.ndarray, rows: int) -> np.ndarray:
    """The cuts left after joining consecutive graphs while they fit in ``rows`` rows. A larger graph stays alone."""
    furthest = (np.searchsorted(cuts, cuts.astype(np.int64) + rows, side="right") - 1).tolist()
    chosen = [0]
    while chosen[-1] < len(cuts) - 1:
        chosen.append(max(furthest[chosen[-1]], chosen[-1] + 1))
    return cuts[chosen].astype(np.int32)


def pack_small_graphs(tiles: np.ndarray, least: int = 0) -> tuple[np.ndarray, int]:
    """A ``Packing``'s cuts and rows: the lowest height, from ``least``, that holds every small graph."""
    heights = np.diff(tiles)
    tallest = heights[heights <= SMALL_NODES].max(initial=least)
    if not tallest:
        return tiles[-1:], 0
    rows = next(rows for rows in PACK_ROWS if rows >= tallest)
    cuts = pack_graphs(np.unique(tiles), rows)
    # Any two tiles in a row hold more than ``rows`` rows.
    padded = np.full(2 * (int(cuts[-1]) // (rows + 1)) + 2, cuts[-1])
    padded[: len(cuts)] = cuts
    return padded, rows


def row_schedule(starts: np.ndarray, tiles: np.ndarray) -> np.ndarray:
    """Each tile's rows by falling degree, with those of a large graph as ``~row``.

    A block of rows takes as many steps as its longest row has entries, so like rows should share a block.
    """
    rows, heights = np.arange(len(starts) - 1), np.diff(tiles)
    offsets = (rows - np.repeat(tiles[:-1], heights)) % SORT_WINDOW
    windows = rows - offsets
    ranks = SMALL_NODES - np.minimum(np.diff(starts), SMALL_NODES)
    # Sorting one key is several times faster than an argsort.
    keys = np.sort((windows * (SMALL_NODES + 1) + ranks) * SORT_WINDOW + offsets)
    chosen = (windows + keys % SORT_WINDOW).astype(np.int32)
    return np.where(np.repeat(heights > SMALL_NODES, heights), ~chosen, chosen)


def scheduled(layout: Layout) -> tuple[Layout, Packing]:
    """With the tables by which a GPU shares out the rows. If the layout is on one, the host waits for it once."""
    nodes = layout.matrix.starts.shape[0] - 1
    joined = torch.cat([layout.matrix.starts, layout.adjoint.starts, layout.tiles.long()]).cpu().numpy()
    *starts, tiles = np.split(joined, [nodes + 1, 2 * nodes + 2])
    cuts, rows = pack_small_graphs(tiles)
    if not layout.small_graphs:
        # Each tile holds K rows of the weight's gradient, so padding in step with a large graph would grow with K N.
        cuts = np.unique(cuts)

    def sent(table: np.ndarray) -> Tensor:
        return torch.from_numpy(table.astype(np.int32)).to(layout.tiles.device, non_blocking=True)

    matrix = layout.matrix._replace(schedule=sent(row_schedule(starts[0], tiles)))
    adjoint = layout.adjoint._replace(schedule=sent(row_schedule(starts[1], tiles)))
    return layout._replace(matrix=matrix, adjoint=adjoint), Packing(sent(cuts), rows)


def split_hubs(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each hub into at most HUB_DEGREE even pieces, so that adding them up costs no more than a plain row."""
    degrees = np.diff(starts)
    piece_starts = np.zeros(len(starts), np.int32)
    hubs = np.flatnonzero(degrees > HUB_DEGREE)
    if not len(hubs):
        return piece_starts, np.zeros((0, 2), np.int64)
    counts = np.clip(degrees[hubs] // SHORTEST_PIECE, 1, HUB_DEGREE)
    piece_starts[hubs + 1] = counts
    np.cumsum(piece_starts, out=piece_starts)
    rows = np.repeat(hubs, counts)[:, None]
    ranks = np.arange(len(rows))[:, None] - piece_starts[rows] + [0, 1]
    return piece_starts, starts[rows] + degrees[rows] * ranks // np.repeat(counts, counts)[:, None]


def _csr(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Csr:
    starts = starts.astype(np.int64)
    return Csr(*map(torch.from_numpy, (starts, columns.astype(np.int32), values, *split_hubs(starts))))
