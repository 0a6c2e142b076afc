"""Complex Chebyshev filters on magnetic operators, and their stack over a graph's coarsened levels.

A magnetic operator turns each edge by its extent along a wave vector k: ``L_k[i, j] = L[i, j] exp(i k (p_j - p_i))``.
That is ``U* L U`` for the diagonal ``U = exp(i k p)``, so ``T_n(L_k) x = U* T_n(L) U x``. Every channel can therefore
have its own k, and all go through one sparse product with L. Features are [rows, S, width].
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_gtl.data.pyramid import Level
from lightning_gtl.kernels import SparseOperator, cheb_filter

# Radians that the channels' operators turn a typical edge by.
_LEAST_TURN, _MOST_TURN = 0.35, 1.65


class Magnetic(NamedTuple):
    operator: SparseOperator  # L
    gauge: Tensor  # [rows, 1, channels]: U
    inverse: Tensor  # U*


class Waves(nn.Module):
    """One level's wave vectors: random directions, from slow turns to fast ones."""

    vectors: Tensor

    def __init__(self, axes: int, width: int) -> None:
        super().__init__()
        channels = _complex_channels(width)
        directions = nn.functional.normalize(torch.randn(axes, channels), dim=0)
        self.register_buffer("vectors", directions * torch.linspace(_LEAST_TURN, _MOST_TURN, channels))

    def forward(self, level: Level) -> Magnetic:
        # No matrix product, which autocast would round: angles run to hundreds of radians.
        angles = (level.steps[:, :, None] * self.vectors).sum(1, keepdim=True)
        cosine, sine = angles.cos(), angles.sin()
        return Magnetic(level.operator, torch.complex(cosine, sine), torch.complex(cosine, -sine))


def _complex_channels(width: int) -> int:
    return (width + 1) // 2


def _perceptron(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, width))


def _times(pairs: Tensor, factor: Tensor) -> Tensor:
    """Of complex numbers as ``pairs`` [..., 2]. The compiler fuses only real arithmetic with the casts around it."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.view_as_complex(pairs) * factor)
    (real, imaginary), (cosine, sine) = pairs.unbind(-1), torch.view_as_real(factor).unbind(-1)
    return torch.stack([real * cosine - imaginary * sine, real * sine + imaginary * cosine], dim=-1)


class FilterBlock(nn.Module):
    """A depthwise filter between two linear maps, then an MLP. Both are residual."""

    backend = "auto"

    def __init__(self, width: int, order: int) -> None:
        super().__init__()
        channels = _complex_channels(width)
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * channels, bias=False))
        self.weight = nn.Parameter(torch.randn(order, channels, 2) / (2 * order) ** 0.5)
        self.after = nn.Linear(2 * channels, width)
        self.perceptron = _perceptron(width, 2 * width)

    def forward(self, x: Tensor, magnetic: Magnetic) -> Tensor:
        signal = torch.view_as_complex(_times(self.before(x).float().unflatten(-1, (-1, 2)), magnetic.gauge))
        # The snapshots stand side by side as further channels.
        weight = torch.view_as_complex(self.weight.repeat(1, x.shape[1], 1))
        filtered = cheb_filter(signal.flatten(1), magnetic.operator, weight, backend=self.backend).view_as(signal)
        x = x + self.after(_times(torch.view_as_real(filtered), magnetic.inverse).flatten(2))
        return x + self.perceptron(x)


class FilterStack(nn.ModuleList):
    def __init__(self, blocks: int, width: int, order: int) -> None:
        super().__init__(FilterBlock(width, order) for _ in range(blocks))

    def forward(self, x: Tensor, magnetic: Magnetic) -> Tensor:
        for block in self:
            x = block(x, magnetic)
        return x


def _pooled(x: Tensor, level: Level) -> Tensor:
    sums = x.new_zeros(level.members.shape[0], *x.shape[1:], dtype=torch.float32).index_add(0, level.parent, x.float())
    return sums / level.members[:, None, None]


class MultilevelFilters(nn.Module):
    """A U-Net: filters on each level on the way down, a token for the whole graph, and filters again on the way up.

    Args:
        widths: Of each level, the graph itself first.
        blocks: On each level, both ways together.
    """

    def __init__(self, axes: int, widths: Sequence[int], blocks: int, order: int) -> None:
        super().__init__()
        self.waves = nn.ModuleList(Waves(axes, width) for width in widths[1:])
        self.down = nn.ModuleList(FilterStack(blocks // 2, width, order) for width in widths)
        self.up = nn.ModuleList(FilterStack(blocks - blocks // 2, width, order) for width in widths)
        self.widen = nn.ModuleList(nn.Linear(fine, coarse) for fine, coarse in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Linear(coarse, fine) for fine, coarse in pairwise(widths))
        self.token = _perceptron(widths[-1], widths[-1])

    def forward(self, x: Tensor, levels: Sequence[Level], magnetic: Magnetic, depth: int = 0) -> Tensor:
        level = levels[depth]
        x = self.down[depth](x, magnetic)
        if depth + 1 < len(levels):
            coarse = self.widen[depth](_pooled(x, level))
            coarse = self.narrow[depth](self(coarse, levels, self.waves[depth](levels[depth + 1]), depth + 1))
        else:
            coarse = self.token(_pooled(x, level))
        return self.up[depth](x + coarse.index_select(0, level.parent), magnetic)
