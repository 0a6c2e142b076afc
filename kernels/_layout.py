"""How an operator is stored for the kernels. All of it is derived on the host, once, with array operations."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

TILE_ROWS = 128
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


class Layout(NamedTuple):
    matrix: Csr
    adjoint: Csr
    tiles: Tensor  # [tiles + 1] int32: cuts between rows that no entry crosses
    small_graphs: bool  # whether every tile has TILE_ROWS rows or fewer

    def tensors(self) -> list[Tensor]:
        """The flat form that can cross the torch dispatcher."""
        return [*self.matrix, *self.adjoint, self.tiles]


def unflatten(small_graphs: bool, *tensors: Tensor) -> Layout:
    return Layout(Csr(*tensors[:5]), Csr(*tensors[5:10]), tensors[10], small_graphs)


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
    return tiles, bool(np.diff(tiles).max(initial=0) <= TILE_ROWS)


def pack_graphs(cuts: np.ndarray, rows: int) -> np.ndarray:
    """The cuts left after joining consecutive graphs while they fit in ``rows`` rows. A larger graph stays alone."""
    furthest = (np.searchsorted(cuts, cuts.astype(np.int64) + rows, side="right") - 1).tolist()
    chosen = [0]
    while chosen[-1] < len(cuts) - 1:
        chosen.append(max(furthest[chosen[-1]], chosen[-1] + 1))
    return cuts[chosen].astype(np.int32)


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
