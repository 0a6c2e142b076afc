"""Sums, softmaxes and inner products along edges. None of them holds a vector for each edge."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional

from lightning_gtl.data.transfer import to_device

# Gathered at once: what stays in a CPU's cache, and what keeps a GPU busy.
_CPU_BLOCK, _GPU_BLOCK = 2**17, 2**25


class Context(Protocol):
    """What GAUGE's autograd functions keep for their backward pass."""

    saved_tensors: tuple[Tensor, ...]
    neighbours: "Neighbours"

    def save_for_backward(self, *tensors: Tensor) -> None: ...


@dataclass(frozen=True)
class Neighbours:
    """Node i hears from ``sources[starts[i] : starts[i + 1]]``."""

    starts: Tensor  # [N + 1]
    sources: Tensor  # [E]
    alone: int | None = None  # how many nodes hear from none, if the host knows: asking a device would be a wait
    strengths: Tensor | None = None  # [E], the edges' weights, unless all are 1

    @classmethod
    def from_arrays(cls, starts: np.ndarray, sources: np.ndarray) -> Self:
        return cls(torch.from_numpy(starts).long(), torch.from_numpy(sources).long(), int((np.diff(starts) == 0).sum()))

    @classmethod
    def from_scipy(cls, adjacency: sp.csr_array) -> Self:
        plain = cls.from_arrays(adjacency.indptr, adjacency.indices)
        return plain if (adjacency.data == 1).all() else replace(plain, strengths=torch.tensor(adjacency.data).float())

    @classmethod
    def from_edges(cls, sources: Tensor, targets: Tensor, nodes: int, strengths: Tensor | None = None) -> Self:
        targets, order = targets.sort(stable=True)
        starts = torch.searchsorted(targets, torch.arange(nodes + 1, device=targets.device))
        return cls(starts, sources[order], None, None if strengths is None else strengths[order])

    def to(self, device: torch.device | str) -> Self:
        return to_device(self, device)

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def degree(self) -> Tensor:
        return self.starts.diff()

    @cached_property
    def targets(self) -> Tensor:
        return torch.repeat_interleave(self.degree, output_size=len(self.sources))

    @cached_property
    def turned(self) -> tuple[Self, Tensor]:
        """The edges turned round, and each one's place here."""
        return self.from_edges(self.targets, self.sources, self.nodes), self.sources.argsort(stable=True)

    def with_loops_where_alone(self) -> Self:
        lonely = self.degree == 0
        alone = (lonely.nonzero() if self.alone is None else lonely.nonzero_static(size=self.alone))[:, 0]
        strengths = None if self.strengths is None else functional.pad(self.strengths, (0, len(alone)), value=1)
        ends = torch.cat([self.sources, alone]), torch.cat([self.targets, alone])
        return self.from_edges(*ends, self.nodes, strengths)

    def sum(self, values: Tensor, weights: Tensor) -> Tensor:
        """``sum_j weights_ij values_j``, for values [N, C] and weights [E]."""
        return functional.embedding_bag(
            self.sources,
            values,
            self.starts,
            mode="sum",
            per_sample_weights=weights.to(values.dtype).contiguous(),
            include_last_offset=True,
        )

    def mean(self, values: Tensor) -> Tensor:
        """0 at a node without neighbours."""
        if self.strengths is not None:
            return self.sum(values, self.strengths / self.total(self.strengths)[self.targets])
        return self.sum(values, self.degree[self.targets].to(values.dtype).reciprocal())

    def total(self, weights: Tensor) -> Tensor:
        """The sum of ``weights`` [E, ...] into each node."""
        return weights.new_zeros(self.nodes, *weights.shape[1:]).index_add(0, self.targets, weights)

    def softmax(self, scores: Tensor) -> Tensor:
        """Over each node's edges, each counted by its strength."""
        scores = scores if self.strengths is None else scores + self.strengths.log().to(scores.dtype)
        peak = scores.new_zeros(self.nodes).scatter_reduce(0, self.targets, scores.detach(), "amax", include_self=False)
        weights = (scores - peak[self.targets]).exp()
        return weights / self.total(weights).index_select(0, self.targets)

    def dots(self, values: Tensor) -> Tensor:
        """The inner product of the two ends' ``values`` [N, C], for each edge."""
        return _Dots.apply(values, self)


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, values: Tensor, neighbours: Neighbours) -> Tensor:
        ctx.save_for_backward(values)
        ctx.neighbours = neighbours
        edges = max(1, (_CPU_BLOCK if values.is_cpu else _GPU_BLOCK) // values.shape[1])
        # Into one tensor: small results kept between the blocks would fragment the heap, by gigabytes.
        dots = values.new_empty(len(neighbours.sources))
        for j, i, part in zip(
            *(each.split(edges) for each in (neighbours.sources, neighbours.targets, dots)), strict=True
        ):
            torch.sum(values.index_select(0, j).mul_(values.index_select(0, i)), dim=1, out=part)
        return dots

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor, None]:
        (values,), (turned, place) = ctx.saved_tensors, ctx.neighbours.turned
        return ctx.neighbours.sum(values, gradient).add_(turned.sum(values, gradient[place])), None
