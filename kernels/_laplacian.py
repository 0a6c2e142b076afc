"""PyG's scaled Laplacian, 2 L / lambda_max - I. No shape here depends on the data, so compilers can trace it."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels._edges import require_below

NORMALIZATIONS = ("sym", "rw", None)


class Scaling(NamedTuple):
    """Everything besides the edges that the operator's values depend on."""

    normalization: str | None
    dtype: torch.dtype
    edge_weight: Tensor | None
    batch: Tensor | None  # None unless lambda_max has a value for each graph
    lambda_max: Tensor | float | None

    def needs_gradient(self) -> bool:
        learned = getattr(self.edge_weight, "requires_grad", False) or getattr(self.lambda_max, "requires_grad", False)
        return learned and torch.is_grad_enabled()

    def settings_and_tensors(self) -> tuple[tuple[object, ...], list[Tensor]]:
        """What ``==`` can compare, and the rest."""
        tensors = [part for part in (self.edge_weight, self.batch) if part is not None]
        lambda_max: object = self.lambda_max
        if lambda_max is not None and isinstance(lambda_max, Tensor):
            tensors.append(lambda_max)
            lambda_max = Tensor
        return (self.normalization, self.dtype, self.edge_weight is None, self.batch is None, lambda_max), tensors

    def with_checked_batch(self) -> "Scaling":
        if self.batch is None or not isinstance(self.lambda_max, Tensor):
            return self
        graphs = self.lambda_max.numel()
        message = f"batch must number the graphs from 0 to {graphs - 1}, since lambda_max has {graphs}"
        return self._replace(batch=require_below(self.batch, graphs, message))


def checked_scaling(scaling: Scaling, nodes: int, device: torch.device) -> Scaling:
    """The checks that read no data. ``batch`` is dropped unless it matters."""
    normalization, dtype, edge_weight, batch, lambda_max = scaling
    if edge_weight is not None and edge_weight.is_complex():
        raise InputError("edge_weight must be real: for complex weights, see SparseOperator.from_edge_index")
    if lambda_max is None and batch is None:
        return scaling
    if lambda_max is not None and not isinstance(lambda_max, Tensor | float | int):
        lambda_max = torch.as_tensor(lambda_max, dtype=dtype)
    if not isinstance(lambda_max, Tensor) or lambda_max.numel() == 1:
        return Scaling(normalization, dtype, edge_weight, None, lambda_max)
    if not isinstance(batch, Tensor) or batch.shape != (nodes,) or batch.dtype not in (torch.int64, torch.int32):
        raise InputError(f"lambda_max has {lambda_max.numel()} values, so batch must give each node's graph, as int64")
    if batch.device != device:
        raise InputError(f"batch is on {batch.device} but x is on {device}")
    return Scaling(normalization, dtype, edge_weight, batch, lambda_max)


def with_diagonal(edge_index: Tensor, nodes: int) -> tuple[Tensor, Tensor]:
    """The source and target of each entry: every edge, then every node to itself."""
    diagonal = torch.arange(nodes, device=edge_index.device)
    return torch.cat([edge_index[0], diagonal]), torch.cat([edge_index[1], diagonal])


def laplacian_values(edge_index: Tensor, nodes: int, scaling: Scaling) -> Tensor:
    """In the order of ``with_diagonal``. Self-loops count for nothing, and degrees are those of the sources."""
    normalization, dtype, given, batch, lambda_max = scaling
    sources, targets = edge_index[0].long(), edge_index[1].long()
    proper = sources != targets
    weights = proper.to(dtype) if given is None else given.flatten().to(dtype).where(proper, 0)
    degrees = weights.new_zeros(nodes).scatter_add(0, sources, weights)
    diagonal = degrees
    if normalization is not None:
        inverse = _inverse_power(degrees, 0.5 if normalization == "sym" else 1)
        weights, diagonal = weights * inverse.index_select(0, sources), torch.ones_like(degrees)
        if normalization == "sym":
            weights = weights * inverse.index_select(0, targets)
    if lambda_max is None:
        # The largest entry of the whole batch.
        largest = 2 * torch.cat([(-weights).where(proper, -torch.inf), diagonal]).max() if nodes else degrees.sum()
    elif not isinstance(lambda_max, Tensor):
        # Filled in on the device: a copy would wait for it.
        largest = weights.new_full((), lambda_max)
    elif batch is None:
        # Without dimensions it serves as a number, wherever it lies.
        largest = lambda_max.to(dtype).reshape(())
    else:
        largest = lambda_max.to(weights.device, dtype).flatten()
    scale = 2 * _inverse_power(largest, 1)
    if batch is None:
        return torch.cat([-weights * scale, diagonal * scale - 1])
    scale = scale.index_select(0, batch)
    return torch.cat([-weights * scale.index_select(0, sources), diagonal * scale - 1])


def _inverse_power(base: Tensor, power: float) -> Tensor:
    """0 where the base is, with a finite gradient there."""
    zero = base == 0
    return base.masked_fill(zero, 1).pow(-power).masked_fill(zero, 0)
