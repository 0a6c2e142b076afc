"""Arrays and operators of graphs of different sizes, as one."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.data.shapes import Room, enough
from lightning_gtl.kernels import SparseOperator
from lightning_gtl.kernels.fixed_shapes import of_fixed_shape


def padded(
    arrays: Sequence[np.ndarray], dtype: torch.dtype = torch.float32, fill: float = 0.0, least: Sequence[int] = ()
) -> Tensor:
    """Stacked, with each axis as long as the longest, and the first axes no shorter than ``least``."""
    shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    shape[: len(least)] = map(max, shape, least)
    stacked = torch.full((len(arrays), *shape), fill, dtype=dtype)
    for place, array in zip(stacked.numpy(), arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return stacked


@cache
def no_operator(dtype: type = np.float32) -> SparseOperator:
    """For a network that reads none."""
    return SparseOperator.from_scipy(sp.csr_array((0, 0), dtype=dtype))


def block_diagonal(
    blocks: Sequence[sp.csr_array], sizes: np.ndarray, least: type = np.float32, room: Room | None = None
) -> SparseOperator:
    """In single precision, with each block padded to its size. With ``room`` for each, the shapes are fixed."""
    starts, entries = sizes.cumsum() - sizes, np.array([block.nnz for block in blocks])
    rows = np.full(sizes.sum() + 1, 0)
    for block, start in zip(blocks, starts, strict=True):
        rows[start + 1 : start + len(block.indptr)] = block.indptr[1:] - block.indptr[:-1]
    values = np.concatenate([block.data for block in blocks])
    values = values.astype(np.complex64 if np.iscomplexobj(values) else least)
    columns = np.concatenate([block.indices for block in blocks]) + np.repeat(starts, entries)
    matrix = sp.csr_array((values, columns, rows.cumsum()), shape=(sizes.sum(),) * 2)
    if room is None:
        return SparseOperator.from_scipy(matrix)
    tallest = max(room.rows, *(block.shape[0] for block in blocks))
    return of_fixed_shape(matrix, enough(matrix.nnz, len(blocks) * room.entries), tallest)
