"""Dense products: T_1(L) to T_{K-1}(L) computed once, and applied in one product. A batch is padded graph by graph."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels.bench.graphs import Matrix
from lightning_gtl.kernels.bench.plain import Layer, activated

# Dense numbers for each sparse entry, past which dense products cannot win. Matrix units move the line.
_MOST_PADDING = {"cpu": 300, "cuda": 3000}
# In all the terms.
_MOST_NUMBERS = {"cpu": 2**26, "cuda": 2**29}


def dense_can_compete(matrix: Matrix, orders: int, device: torch.device) -> bool:
    sizes = _block_sizes(matrix)
    numbers = len(sizes) * int(sizes.max()) ** 2
    return numbers <= min(_MOST_PADDING[device.type] * matrix.nnz, _MOST_NUMBERS[device.type] // orders)


def dense(matrix: Matrix, device: torch.device) -> Layer:
    sizes, entries = _block_sizes(matrix), matrix.tocoo()
    count, size = len(sizes), int(sizes.max())
    slots = np.flatnonzero(np.arange(size) < sizes[:, None])
    blocks, owners = np.zeros((count * size, size), matrix.dtype), np.zeros(count * size, np.int64)
    blocks[slots[entries.row], slots[entries.col] % size] = entries.data
    # An empty slot holds node 0, which no entry reads there.
    owners[slots] = np.arange(len(slots))
    operator = torch.from_numpy(blocks).to(device).view(count, size, size)
    padding = [] if len(owners) == len(slots) else [torch.from_numpy(each).to(device) for each in (owners, slots)]

    @cache
    def polynomials(orders: int, by_rows: bool) -> Tensor:
        terms = [torch.eye(size, dtype=operator.dtype, device=device), operator]
        while len(terms) < orders:
            terms.append(2 * operator @ terms[-1] - terms[-2])
        return torch.stack(terms[1:], 2).flatten(1, 2) if by_rows else torch.stack(terms[1:], 3).flatten(2)

    def layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        orders, inputs, outputs = weight.shape
        x = x.index_select(-2, padding[0]) if padding else x
        rows = x.reshape(-1, inputs)
        y = torch.addmm(bias, rows, weight[0])
        if orders > 1 and inputs <= outputs:
            terms = polynomials(orders, True) @ rows.view(-1, count, size, inputs)
            y.addmm_(terms.view(len(rows), -1), weight[1:].flatten(0, 1))
        elif orders > 1:
            mixed = rows @ weight[1:].transpose(0, 1).flatten(1)
            y += (polynomials(orders, False) @ mixed.view(-1, count, size * (orders - 1), outputs)).view_as(y)
        y = y.view(*x.shape[:-1], outputs)
        return activated(y.index_select(-2, padding[1]) if padding else y)

    return layer


def _block_sizes(matrix: Matrix) -> np.ndarray:
    """Of the diagonal blocks, or of the whole matrix if that is smaller than they are once padded."""
    nodes, entries = matrix.shape[0], matrix.tocoo()
    reach = np.arange(nodes)
    np.maximum.at(reach, np.minimum(entries.row, entries.col), np.maximum(entries.row, entries.col))
    sizes = np.diff(np.flatnonzero(np.maximum.accumulate(reach) == np.arange(nodes)), prepend=-1)
    return sizes if len(sizes) * int(sizes.max()) ** 2 < nodes**2 else np.array([nodes])
