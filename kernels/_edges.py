"""Lays out an operator from a list of edges, on their own device. Only counts for each node visit the host."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels._layout import MOST_NODES, Csr, Layout, split_hubs, tile_graphs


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
    """An edge from j to i is the entry [i, j]. The indices have been checked."""
    sources, targets = sources.int(), targets.int()
    bounds = torch.arange(nodes + 1, dtype=torch.int32, device=sources.device)
    sides = []
    for rows, columns in ((targets, sources), (sources, targets)):
        rows, order = rows.sort(stable=True)
        sides.append((torch.searchsorted(rows, bounds), columns.index_select(0, order), order))
    # At each cut between two nodes, how many edges cross it.
    ones, changes = torch.ones_like(sources), torch.zeros_like(bounds)
    changes.index_add_(0, sources.minimum(targets) + 1, ones).index_add_(0, sources.maximum(targets) + 1, -ones)
    *starts, crossing = torch.stack([sides[0][0], sides[1][0], changes.cumsum(0)]).cpu().numpy()

    def sent(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(sources.device)

    matrix, adjoint = (Csr(*side, *map(sent, split_hubs(each))) for side, each in zip(sides, starts, strict=True))
    tiles, small_graphs = tile_graphs(np.flatnonzero(crossing == 0))
    return Pattern(Layout(matrix, adjoint, sent(tiles), small_graphs))


def check_edge_kinds(edge_index: Tensor, edge_weight: Tensor | None) -> None:
    """The checks that read no data."""
    if not isinstance(edge_index, Tensor):
        raise InputError(f"edge_index must be a tensor [2, edges], not {type(edge_index).__name__}")
    if edge_index.layout != torch.strided:
        raise InputError(
            "edge_index must be a dense tensor [2, edges]: for a sparse one, see SparseOperator.from_torch"
        )
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise InputError(f"edge_index must be [2, edges], not {list(edge_index.shape)}")
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise InputError(f"edge_index must be int64 or int32, not {edge_index.dtype}")
    if edge_weight is None:
        return
    edges = edge_index.shape[1]
    if not isinstance(edge_weight, Tensor) or edge_weight.shape not in ((edges,), (edges, 1)):
        found = list(edge_weight.shape) if isinstance(edge_weight, Tensor) else type(edge_weight).__name__
        raise InputError(f"edge_weight must be a tensor [edges] with edge_index's edges = {edges}, not {found}")
    if edge_weight.device != edge_index.device:
        raise InputError(f"edge_weight is on {edge_weight.device} but edge_index is on {edge_index.device}")


def counted_nodes(edge_index: Tensor, nodes: int | None) -> int:
    """The number of nodes, once it is sure that every index is one of them."""
    lowest, highest = torch.stack(edge_index.aminmax()).tolist() if edge_index.numel() else (0, -1)
    if nodes is None:
        nodes = max(highest, -1) + 1
    if not hasattr(nodes, "__index__") or not 0 <= nodes <= MOST_NODES:
        raise InputError(f"the number of nodes must be a whole number from 0 to {MOST_NODES:,}, not {nodes!r}")
    if lowest < 0 or highest >= nodes:
        raise InputError(f"the graph has index {lowest if lowest < 0 else highest}, outside 0 to {nodes - 1}")
    return int(nodes)


def sparse_entries(sparse: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse matrix as edges and their weights. torch does not check the indices that it is handed."""
    if not isinstance(sparse, Tensor) or sparse.layout == torch.strided:
        found = "a dense one: call .to_sparse()" if isinstance(sparse, Tensor) else type(sparse).__name__
        raise InputError(f"the operator must be a sparse tensor, not {found}")
    if sparse.dim() != 2 or sparse.dense_dim() or sparse.shape[0] != sparse.shape[1]:
        raise InputError(f"the operator must be square, and sparse both ways, not of shape {list(sparse.shape)}")
    if sparse.layout == torch.sparse_coo:
        counted_nodes(sparse._indices(), len(sparse))  # coalescing would fold a stray index into range
    else:
        by_rows = sparse.layout in (torch.sparse_csr, torch.sparse_bsr)
        starts, values = sparse.crow_indices() if by_rows else sparse.ccol_indices(), sparse.values()
        block = values.shape[2 - by_rows] if values.dim() == 3 else 1
        whole = len(starts) == len(sparse) // block + 1 and starts[0] == 0 and starts[-1] == len(values)
        if not whole or (starts.diff() < 0).any():
            raise InputError("the operator's compressed indices must rise from 0 to its number of entries")
        if values.dim() == 1:
            lines = torch.repeat_interleave(starts.diff(), output_size=len(values))
            return torch.stack([sparse.col_indices(), lines] if by_rows else [lines, sparse.row_indices()]), values
        sparse = sparse.to_sparse_coo()
        counted_nodes(sparse._indices(), len(sparse))
    sparse = sparse.coalesce()
    return sparse.indices().flip(0), sparse.values()
