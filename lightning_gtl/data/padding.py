"""Arrays and operators of graphs of different sizes, as one."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.kernels import SparseOperator


def padded(arrays: Sequence[np.ndarray], dtype: torch.dtype = torch.float32, fill: float = 0.0) -> Tensor:
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = torch.full((len(arrays), *shape), fill, dtype=dtype)
    for place, array in zip(stacked.numpy(), arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return stacked


def block_diagonal(blocks: Sequence[sp.csr_array], sizes: np.ndarray, least: type = np.float32) -> SparseOperator:
    """In single precision, with each block padded to its size."""
    starts, entries = sizes.cumsum() - sizes, np.array([block.nnz for block in blocks])
    rows = np.full(sizes.sum() + 1, 0)
    for block, start in zip(blocks, starts, strict=True):
        rows[start + 1 : start + len(block.indptr)] = block.indptr[1:] - block.indptr[:-1]
    values = np.concatenate([block.data for block in blocks])
    values = values.astype(np.complex64 if np.iscomplexobj(values) else least)
    columns = np.concatenate([block.indices for block in blocks]) + np.repeat(starts, entries)
    return SparseOperator.from_scipy(sp.csr_array((values, columns, rows.cumsum()), shape=(sizes.sum(),) * 2))
