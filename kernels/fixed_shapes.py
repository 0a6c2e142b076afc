"""Operators whose tensors have the same shapes from batch to batch, as a compiled or captured step needs."""

import numpy as np
import torch
from scipy.sparse import csr_array

from lightning_gtl.kernels._layout import HUB_DEGREE, SMALL_NODES, TILE_ROWS, Csr, Packing, pack_small_graphs
from lightning_gtl.kernels._operator import SparseOperator


def of_fixed_shape(matrix: csr_array, entries: int, tallest: int) -> SparseOperator:
    """The same operator, with shapes that follow from its rows, these bounds, and whether it has a hub.

    Args:
        matrix: Block-diagonal.
        entries: As many as it has, or more.
        tallest: The nodes of its largest graph, or more.
    """
    layout = SparseOperator.from_scipy(_with_zeros(matrix, entries)).layout
    rows = matrix.shape[0]
    cuts, height = pack_small_graphs(layout.tiles.numpy(), min(max(tallest, TILE_ROWS), SMALL_NODES))
    # Any two tiles in a row hold more than TILE_ROWS rows. The others are empty.
    tiles = torch.full((2 * (rows // (TILE_ROWS + 1)) + 2,), rows, dtype=torch.int32)
    tiles[: len(layout.tiles)] = layout.tiles
    layout = layout._replace(
        matrix=_with_empty_pieces(layout.matrix),
        adjoint=_with_empty_pieces(layout.adjoint),
        tiles=tiles,
        small_graphs=tallest <= SMALL_NODES,
    )
    return SparseOperator(layout, Packing(torch.from_numpy(cuts), height))


def _with_zeros(matrix: csr_array, entries: int) -> csr_array:
    """They lie on the diagonal, so they join no graphs, and are spread evenly, since a long row holds up its block."""
    rows, spare = matrix.shape[0], entries - matrix.nnz
    added = np.arange(rows + 1) * spare // rows
    owners = np.repeat(np.arange(rows), np.diff(added))
    places = matrix.indptr[owners]
    parts = np.insert(matrix.data, places, 0), np.insert(matrix.indices, places, owners), matrix.indptr + added
    return csr_array(parts, shape=matrix.shape)


def _with_empty_pieces(matrix: Csr) -> Csr:
    if not len(matrix.pieces):
        return matrix
    spare = len(matrix.values) // HUB_DEGREE - len(matrix.pieces)
    return matrix._replace(pieces=torch.nn.functional.pad(matrix.pieces, (0, 0, 0, spare)))
