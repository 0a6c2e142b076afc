"""The checks that make a list of edges safe to index with."""

import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels._layout import MOST_NODES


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


def require_below(indices: Tensor, count: int, message: str) -> Tensor:
    """A copy that is safe to index with. A GPU checks by itself, and stops at a bad index as torch's own kernels do."""
    if not count and indices.numel():
        raise InputError(message)
    safe = indices.clamp(0, count - 1)
    inside = (safe == indices).all()
    if not (indices.is_cpu or indices.is_mps):
        torch._assert_async(inside, message)
    elif not inside:
        raise InputError(message)
    return safe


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
