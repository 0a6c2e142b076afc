"""Stacks of Chebyshev layers over all nodes, whose cost is linear in the edges."""

from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn

from lightning_gtl.kernels import ComplexChebConv, RealChebConv, SparseOperator


class ChebyshevStack(nn.Module):
    """Residual layers on [..., N, width], which take the operators in turn."""

    def __init__(self, width: int, layers: int, order: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.filters = nn.ModuleList(RealChebConv(width, width, order) for _ in range(layers))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, x: Tensor, operators: Sequence[SparseOperator]) -> Tensor:
        for norm, filtered, mix, operator in zip(self.norms, self.filters, self.mixes, cycle(operators)):
            x = x + mix(nn.functional.silu(filtered(norm(x), operator)))
        return x


class ComplexChebyshevStack(nn.Module):
    """The same with complex filters, on pairs of channels."""

    def __init__(self, width: int, layers: int, order: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers))
        self.filters = nn.ModuleList(ComplexChebConv(width // 2, width // 2, order) for _ in range(layers))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, x: Tensor, operator: SparseOperator) -> Tensor:
        for norm, filtered, mix in zip(self.norms, self.filters, self.mixes, strict=True):
            pairs = torch.view_as_complex(norm(x).float().unflatten(-1, (-1, 2)))
            x = x + mix(torch.view_as_real(filtered(pairs, operator)).flatten(-2))
        return x
