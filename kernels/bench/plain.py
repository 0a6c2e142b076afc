"""Baselines as people write them: the recurrence under autograd, with torch CSR or message passing.

Each takes an operator and a device, and gives ``layer(x, weight, bias)`` for x of [N, C] or [signals, N, C].
"""

import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gtl.kernels.bench.graphs import Matrix

Layer = Callable[[Tensor, Tensor, Tensor], Tensor]
_Multiply = Callable[[Tensor], Tensor]


def torch_csr(matrix: Matrix, device: torch.device, compiled: bool = False) -> Layer:
    multiply = partial(torch.mm, csr_tensor(matrix, device))
    if compiled:
        # The compiler cannot trace sparse tensors, so it gets everything between the sparse products.
        return partial(_compiled(_chebyshev), torch.compiler.disable(multiply))
    return partial(_chebyshev, multiply)


def pyg(matrix: Matrix, device: torch.device) -> Layer:
    """As PyG's ChebConv propagates. That layer itself takes neither complex weights nor an operator as given."""
    edge_index, values = edges(matrix, device)
    return partial(_chebyshev, partial(_message_passing(), edge_index=edge_index, norm=values))


def pyg_style(matrix: Matrix, device: torch.device, compiled: bool = False) -> Layer:
    """PyG's torch calls, without PyG."""
    edge_index, values = edges(matrix, device)
    sources, targets = edge_index
    if not compiled:
        return partial(_scattering, sources, targets, values)
    if not values.is_complex():
        return partial(_compiled(_scattering), sources, targets, values)

    def layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        pairs = map(torch.view_as_real, (values, x, weight, bias))
        return torch.view_as_complex(_compiled(_scattering_pairs)(sources, targets, *pairs))

    return layer


def csr_tensor(matrix: Matrix, device: torch.device) -> Tensor:
    # 32-bit indices spare MKL and cuSPARSE a conversion.
    arrays = (matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data)
    starts, columns, values = map(torch.from_numpy, arrays)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # "Sparse CSR tensor support is in beta state"
        return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, device=device)


def edges(matrix: Matrix, device: torch.device) -> tuple[Tensor, Tensor]:
    """PyG's edge_index and edge_weight."""
    entries = matrix.tocoo()
    edge_index = np.stack([entries.col, entries.row]).astype(np.int64)
    return torch.from_numpy(edge_index).to(device), torch.from_numpy(entries.data).to(device)


def activated(y: Tensor) -> Tensor:
    """The complex workloads have the split ReLU. The real ones, like ChebConv, have no activation."""
    return torch.view_as_complex(torch.view_as_real(y).relu()) if y.is_complex() else y


def _chebyshev(multiply: _Multiply, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if x.dim() == 2:
        return activated(_recurrence(multiply, x, weight, bias))
    signals, nodes, _ = x.shape
    # With each node's signals side by side, one sparse product serves them all.
    rows = x.transpose(0, 1).flatten(0, 1)
    y = _recurrence(lambda term: multiply(term.reshape(nodes, -1)).reshape(term.shape), rows, weight, bias)
    return activated(y).view(nodes, signals, -1).transpose(0, 1)


def _recurrence(multiply: _Multiply, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y, before, term = torch.addmm(bias, x, weight[0]), x, x
    for order in range(1, len(weight)):
        before, term = term, multiply(term) if order == 1 else 2 * multiply(term) - before
        y = y + term @ weight[order]
    return y


def _scattering(sources: Tensor, targets: Tensor, values: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    def multiply(term: Tensor) -> Tensor:
        messages = values[:, None] * term.index_select(0, sources)
        return torch.zeros_like(term).scatter_add_(0, targets[:, None].expand_as(messages), messages)

    return _chebyshev(multiply, x, weight, bias)


def _scattering_pairs(
    sources: Tensor, targets: Tensor, values: Tensor, x: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """The compiler generates no code for complex tensors, so rows are [all real parts, all imaginary parts]."""

    def multiply(term: Tensor) -> Tensor:
        re, im = term.index_select(0, sources).chunk(2, dim=1)
        messages = values[:, :1] * re - values[:, 1:] * im, values[:, :1] * im + values[:, 1:] * re
        return torch.cat([torch.zeros_like(x[..., 0]).index_add(0, targets, part) for part in messages], dim=1)

    re, im = weight.unbind(-1)
    blocks = torch.cat([torch.cat([re, im], dim=2), torch.cat([-im, re], dim=2)], dim=1)
    y = _recurrence(multiply, torch.cat(x.unbind(-1), dim=1), blocks, bias.T.flatten())
    return torch.stack(y.relu().chunk(2, dim=1), dim=-1)


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # Past its limit the compiler would quietly run the eager code under the compiled name.
    torch.compiler.config.recompile_limit = 256
    warnings.filterwarnings("ignore", "Torchinductor does not support code generation for complex")
    return torch.compile(function, dynamic=True)


@cache
def _message_passing() -> nn.Module:
    from torch_geometric.nn import MessagePassing

    class Weighted(MessagePassing):
        def forward(self, x: Tensor, edge_index: Tensor, norm: Tensor) -> Tensor:
            # propagate_type: (x: Tensor, norm: Tensor)
            return self.propagate(edge_index, x=x, norm=norm)

        def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
            return norm.view(-1, 1) * x_j

    return Weighted(aggr="add")
