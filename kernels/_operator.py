"""The sparse operator that ``cheb_conv`` takes, and the checks that make it safe to index with."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse
import torch
from jaxtyping import Int, Shaped
from torch.utils._pytree import KeyEntry, SequenceKey, register_pytree_node

from lightning_gtl.errors import InputError
from lightning_gtl.kernels._edges import check_edge_kinds, counted_nodes, sparse_entries
from lightning_gtl.kernels._layout import (
    MOST_NODES,
    Layout,
    Packing,
    build_layout,
    entry_rows,
    scheduled,
    uncrossed_cuts,
    unflatten,
)
from lightning_gtl.kernels._pattern import find_pattern

ScipyMatrix: TypeAlias = scipy.sparse.sparray | scipy.sparse.spmatrix


class SparseOperator:
    """A square sparse matrix, real or complex, laid out for ``cheb_conv``. Build it with a ``from_`` method.

    Scale it yourself, so that its Chebyshev terms stay bounded. It can be pickled, and torch's pytree functions reach
    its tensors. If its values need a gradient, build it anew for each backward pass.

    Examples:
        >>> import torch
        >>> from lightning_gtl.kernels import SparseOperator
        >>> SparseOperator.from_edge_index(torch.tensor([[0, 1], [1, 2]])).shape
        (3, 3)
    """

    def __init__(self, _layout: Layout, _packing: Packing | None = None) -> None:
        if not isinstance(_layout, Layout):
            raise InputError("build a SparseOperator with from_scipy, from_edge_index or from_torch")
        self._layout, self._packing = scheduled(_layout) if _packing is None else (_layout, _packing)

    @classmethod
    def from_scipy(cls, matrix: ScipyMatrix, graph_sizes: Sequence[int] | np.ndarray | None = None) -> "SparseOperator":
        """Copy a scipy sparse matrix [N, N], as given: nothing is normalised, and it need not be Hermitian.

        A batch is a block-diagonal matrix. Its blocks are found from the entries; ``graph_sizes``, the node count
        of each graph in order, adds a check that no entry joins two graphs.
        """
        matrix = _checked_csr(matrix)
        cuts = uncrossed_cuts(matrix)
        if graph_sizes is not None:
            _check_graph_sizes(np.asarray(graph_sizes), cuts)
        return cls(build_layout(matrix, cuts))

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Int[torch.Tensor, "2 edges"],
        edge_weight: Shaped[torch.Tensor, " edges"] | None = None,
        num_nodes: int | None = None,
    ) -> "SparseOperator":
        """Copy PyG's edges [2, edges] on their own device: one from j to i is the entry [i, j]. Nothing is normalised.

        Repeated edges add up. ``edge_weight`` [edges] is 1 by default, and gets a gradient if it requires one.
        """
        check_edge_kinds(edge_index, edge_weight)
        nodes = counted_nodes(edge_index, num_nodes)
        if edge_weight is None:
            edge_weight = torch.ones(edge_index.shape[1], device=edge_index.device)
        values = edge_weight.flatten().to(torch.promote_types(edge_weight.dtype, torch.float32))
        if not values.isfinite().all():
            raise InputError("the operator holds NaN or infinite entries")
        return cls(find_pattern(edge_index[0], edge_index[1], nodes).filled(values.resolve_conj().resolve_neg()))

    @classmethod
    def from_torch(cls, sparse: Shaped[torch.Tensor, "nodes nodes"]) -> "SparseOperator":
        """Copy a sparse tensor [N, N] of any layout, as given, on its own device. Gradients flow back to it."""
        return cls.from_edge_index(*sparse_entries(sparse), num_nodes=len(sparse))

    @property
    def layout(self) -> Layout:
        """How the kernels store it. This may change in any release."""
        return self._layout

    @property
    def packing(self) -> Packing:
        """How ``cheb_filter`` groups its small graphs on a GPU. This too may change in any release."""
        return self._packing

    @property
    def edge_index(self) -> Int[torch.Tensor, "2 entries"]:
        """[2, entries] as in PyG: the entry L[i, j] is an edge from j, in the first row, to i."""
        return torch.stack([self._layout.matrix.columns.long(), entry_rows(self._layout.matrix)])

    @property
    def shape(self) -> tuple[int, int]:
        nodes = self._layout.matrix.starts.shape[0] - 1
        return nodes, nodes

    @property
    def dtype(self) -> torch.dtype:
        return self._layout.matrix.values.dtype

    @property
    def device(self) -> torch.device:
        return self._layout.matrix.values.device

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "SparseOperator":
        """The same operator on ``device``."""
        try:
            device = torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"SparseOperator.to takes a device, not {device!r}") from error
        return _mapped(self, lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "SparseOperator":
        """A copy in page-locked memory. ``DataLoader(pin_memory=True)`` calls this."""
        return _mapped(self, lambda tensor: tensor.pin_memory())

    def __repr__(self) -> str:
        entries = len(self._layout.matrix.values)
        return f"SparseOperator(shape={self.shape}, entries={entries}, dtype={self.dtype}, device={self.device})"


def _leaves(op: SparseOperator) -> tuple[list[torch.Tensor], tuple[bool, int]]:
    return [*op.layout.tensors(), op.packing.cuts], (op.layout.small_graphs, op.packing.rows)


def _keyed_leaves(op: SparseOperator) -> tuple[list[tuple[KeyEntry, torch.Tensor]], tuple[bool, int]]:
    tensors, constants = _leaves(op)
    return [(SequenceKey(index), tensor) for index, tensor in enumerate(tensors)], constants


def _from_leaves(tensors: Iterable[torch.Tensor], constants: tuple[bool, int]) -> SparseOperator:
    *layout, cuts = tensors
    small_graphs, rows = constants
    return SparseOperator(unflatten(small_graphs, *layout), Packing(cuts, rows))


def _mapped(op: SparseOperator, change: Callable[[torch.Tensor], torch.Tensor]) -> SparseOperator:
    tensors, constants = _leaves(op)
    return _from_leaves(map(change, tensors), constants)


register_pytree_node(
    SparseOperator,
    _leaves,
    _from_leaves,
    serialized_type_name="lightning_gtl.kernels.SparseOperator",
    from_dumpable_context=lambda text: tuple(json.loads(text)),
    to_dumpable_context=json.dumps,
    flatten_with_keys_fn=_keyed_leaves,
)


def _checked_csr(matrix: ScipyMatrix) -> scipy.sparse.csr_array:
    if isinstance(matrix, torch.Tensor) and matrix.requires_grad:
        raise InputError("an operator from scipy gets no gradient: pass a sparse tensor to SparseOperator.from_torch")
    if not scipy.sparse.issparse(matrix):
        raise InputError(f"the operator must be a scipy sparse matrix, not {type(matrix).__name__}")
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the operator must be square, not of shape {matrix.shape}")
    if matrix.shape[0] > MOST_NODES:
        raise InputError(f"the operator has {matrix.shape[0]:,} nodes; the most is {MOST_NODES:,}")
    _check_indices(matrix)
    if matrix.format != "csr":
        matrix = matrix.tocsr()
        _check_indices(matrix)
    if len(matrix.indices) > matrix.nnz:
        matrix = matrix.copy()  # drops the unused storage past the last row
    if matrix.dtype.kind in "biu":
        matrix = matrix.astype(np.float64)
    if matrix.dtype not in (np.float32, np.float64, np.complex64, np.complex128):
        raise InputError(f"the operator must be in single or double precision, not {matrix.dtype}")
    if not np.isfinite(matrix.data).all():
        raise InputError("the operator holds NaN or infinite entries")
    return matrix


def _check_indices(matrix: ScipyMatrix) -> None:
    """scipy trusts index arrays that it is handed, so even converting a bad matrix can write out of bounds."""
    if matrix.format == "coo":
        indices, bound = [matrix.row, matrix.col], matrix.shape[0]
    elif matrix.format in ("csr", "csc", "bsr"):
        height, width = getattr(matrix, "blocksize", (1, 1))
        starts, stored = matrix.indptr, min(len(matrix.indices), len(matrix.data))
        whole = len(starts) == matrix.shape[0] // height + 1 and starts[0] == 0 and starts[-1] <= stored
        if not whole or (starts[1:] < starts[:-1]).any():
            raise InputError("the operator's indptr must rise from 0 to its number of entries, in one step a row")
        indices, bound = [matrix.indices[: starts[-1]]], matrix.shape[1] // width
    else:
        return
    for index in indices:
        outside = index[(index < 0) | (index >= bound)]
        if len(outside):
            raise InputError(f"the operator has index {outside[0]}, outside 0 to {bound - 1}")


def _check_graph_sizes(sizes: np.ndarray, cuts: np.ndarray) -> None:
    if sizes.ndim != 1 or (sizes.size and sizes.dtype.kind not in "iu") or (sizes < 0).any():
        raise InputError("graph_sizes must be a list of node counts: whole numbers, none negative")
    if sizes.sum() != cuts[-1]:
        raise InputError(f"graph_sizes add up to {int(sizes.sum())}, but the operator has {cuts[-1]} nodes")
    ends = np.cumsum(sizes)
    joined = np.flatnonzero(cuts[np.searchsorted(cuts, ends)] != ends)
    if len(joined):
        raise InputError(f"the operator is not block-diagonal: an entry crosses the end of graph {joined[0]}")
