"""The ways to compute the layer. Each takes a scipy matrix and a device, and gives ``layer(x, weight, bias)``."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.kernels.workloads import Matrix
from lightning_gtl.kernels import SparseOperator, cheb_conv

Layer = Callable[..., Tensor]
Contender = Callable[[Matrix, torch.device], Layer]
FUSED, CSR = "cheb_conv", "torch CSR"


def contenders(with_compiled: bool) -> dict[str, Contender]:
    """Message passing goes through PyG where that is installed, and otherwise through the same torch calls."""
    found: dict[str, Contender] = {FUSED: fused, CSR: torch_csr}
    found |= {"PyG": pyg} if find_spec("torch_geometric") else {"PyG-style": pyg_style}
    if with_compiled:
        found |= {"torch CSR, compiled": partial(torch_csr, compiled=True), "PyG-style, compiled": pyg_style_compiled}
    return found


def fused(matrix: Matrix, device: torch.device) -> Layer:
    op = SparseOperator.from_scipy(matrix).to(device)
    return lambda x, weight, bias, activation=True: cheb_conv(x, op, weight, bias, activation)


def torch_csr(matrix: Matrix, device: torch.device, compiled: bool = False) -> Layer:
    # 32-bit indices spare MKL and cuSPARSE a conversion.
    arrays = (matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data)
    starts, columns, values = map(torch.from_numpy, arrays)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # "Sparse CSR tensor support is in beta state"
        operator = torch.sparse_csr_tensor(starts, columns, values, matrix.shape, device=device)
    if compiled:
        # The compiler cannot trace sparse tensors, so it gets everything between the sparse products.
        return partial(_compiled(_chebyshev), torch.compiler.disable(partial(torch.mm, operator)))
    return partial(_chebyshev, partial(torch.mm, operator))


def pyg(matrix: Matrix, device: torch.device) -> Layer:
    """As ChebConv does it. ChebConv itself takes neither complex weights nor an operator as given."""
    sources, targets, values = _edges(matrix, device)
    edge_index, passing = torch.stack([sources, targets]), _message_passing()
    return partial(_chebyshev, lambda x: passing(x, edge_index, values))


def pyg_style(matrix: Matrix, device: torch.device) -> Layer:
    sources, targets, values = _edges(matrix, device)

    def propagate(x: Tensor) -> Tensor:
        messages = values[:, None] * x.index_select(0, sources)
        return torch.zeros_like(x).scatter_add_(0, targets[:, None].expand_as(messages), messages)

    return partial(_chebyshev, propagate)


def pyg_style_compiled(matrix: Matrix, device: torch.device) -> Layer:
    """In real arithmetic, because the compiler generates no code for complex tensors."""
    sources, targets, values = _edges(matrix, device)

    def layer(x: Tensor, weight: Tensor, bias: Tensor, activation: bool = True) -> Tensor:
        pairs = map(torch.view_as_real, (values, x, weight, bias))
        return torch.view_as_complex(_compiled(_real_chebyshev)(sources, targets, *pairs, activation))

    return layer


def _chebyshev(multiply: Layer, x: Tensor, weight: Tensor, bias: Tensor, activation: bool = True) -> Tensor:
    y, before, term = torch.addmm(bias, x, weight[0]), x, x
    for order in range(1, len(weight)):
        before, term = term, multiply(term) if order == 1 else 2 * multiply(term) - before
        y = y + term @ weight[order]
    return torch.view_as_complex(torch.view_as_real(y).relu()) if activation else y


def _real_chebyshev(
    sources: Tensor, targets: Tensor, values: Tensor, x: Tensor, weight: Tensor, bias: Tensor, activation: bool
) -> Tensor:
    """Rows are [all real parts, all imaginary parts]."""

    def multiply(term: Tensor) -> Tensor:
        re, im = term.index_select(0, sources).chunk(2, dim=1)
        messages = values[:, :1] * re - values[:, 1:] * im, values[:, :1] * im + values[:, 1:] * re
        return torch.cat([torch.zeros_like(x[..., 0]).index_add(0, targets, part) for part in messages], dim=1)

    re, im = weight.unbind(-1)
    blocks = torch.cat([torch.cat([re, im], dim=2), torch.cat([-im, re], dim=2)], dim=1)
    y = _chebyshev(multiply, torch.cat(x.unbind(-1), dim=1), blocks, bias.T.flatten(), activation=False)
    return torch.stack((y.relu() if activation else y).chunk(2, dim=1), dim=-1)


def _edges(matrix: Matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    entries = matrix.tocoo()
    sources, targets, values = (torch.from_numpy(part).to(device) for part in (entries.col, entries.row, entries.data))
    return sources.long(), targets.long(), values


@cache
def _compiled(function: Layer) -> Layer:
    # Past its limit the compiler would quietly run the eager code under the compiled name.
    torch._dynamo.config.recompile_limit = 256
    warnings.filterwarnings("ignore", "Torchinductor does not support code generation for complex")
    return torch.compile(function, dynamic=True)


@cache
def _message_passing() -> Any:
    from torch_geometric.nn import MessagePassing

    class Weighted(MessagePassing):
        def forward(self, x: Tensor, edge_index: Tensor, norm: Tensor) -> Tensor:
            # propagate_type: (x: Tensor, norm: Tensor)
            return self.propagate(edge_index, x=x, norm=norm)

        def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
            return norm.view(-1, 1) * x_j

    return Weighted(aggr="add")
