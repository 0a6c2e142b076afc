"""A frozen backbone between a trainable input map and a trainable head."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lightning_gtl.gauge.backbone import Backbone, Encoded
from lightning_gtl.gauge.graph import FeatureGraph, Matrix, dense
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.gauge.sampling import induced
from lightning_gtl.gauge.task_inputs import TaskInputs

# Keeps a sum over a small graph's nodes near the size of their mean.
_SUM_SCALE = 32


@dataclass
class Sample:
    """Part of a graph, or some graphs of a collection. Its first ``seeds`` nodes are those that count."""

    x: Tensor
    neighbours: Neighbours
    seeds: int
    members: Neighbours | None = None  # each graph "hears from" its nodes
    y: Tensor | None = None


def rows_of(x: Matrix, nodes: np.ndarray) -> Tensor:
    return torch.from_numpy(dense(x[nodes]))


def whole_graph(graph: FeatureGraph, x: Matrix, seeds: np.ndarray) -> Sample:
    nodes = np.r_[seeds, np.setdiff1d(np.arange(graph.nodes), seeds)]
    return Sample(rows_of(x, nodes), induced(graph.adjacency, nodes), len(seeds))


def some_graphs(graph: FeatureGraph, x: Matrix, chosen: np.ndarray) -> Sample:
    members = [graph.members[index] for index in chosen]
    nodes, starts = np.concatenate(members), torch.tensor([0, *map(len, members)]).cumsum(0)
    return Sample(
        rows_of(x, nodes), induced(graph.adjacency, nodes), len(nodes), Neighbours(starts, torch.arange(len(nodes)))
    )


def with_own(final: Tensor, own: Tensor, own_weight: float) -> Tensor:
    """The residual form's embedding: the backbone's vectors at unit length, and the nodes' own features."""
    return (final / final.shape[1] ** 0.5 + own_weight * own) / (1 + own_weight**2) ** 0.5


class _Nudge(nn.Module):
    """An affine map that starts as the identity. Adam moves every entry alike, hence the scale."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width, width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + nn.functional.linear(x, self.weight, self.bias) / x.shape[-1] ** 0.5


class _Beside(nn.Module):
    """The published map for graph tasks: the features, after a normalised affine map that fills the width."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.filling = nn.Sequential(nn.Linear(features, width - features), nn.LayerNorm(width - features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.filling(x).to(x.dtype), x], dim=1)


class _GraphHead(nn.Module):
    """The backbone only averages, so this reads each node through an MLP, and sums as well."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.nodes = nn.Sequential(nn.Linear(3 * width, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        self.graphs = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, outputs))

    def forward(self, encoded: Encoded, members: Neighbours) -> Tensor:
        change = encoded.final - encoded.initial
        # The product is each channel's share of the Dirichlet energy, which a flip of its sign leaves alone.
        mean = members.mean(self.nodes(torch.cat([encoded.initial, 4 * change, 4 * change * encoded.initial], dim=1)))
        return self.graphs(torch.cat([mean, mean * members.degree[:, None] / _SUM_SCALE], dim=1))


class TaskNetwork(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, backbone: Backbone, inputs: TaskInputs) -> None:
        super().__init__()
        self.backbone, self.inputs = backbone.requires_grad_(False), inputs
        task, shape = inputs.task, backbone.architecture
        self.entry: nn.Module
        if shape.residual and not task.pooled:
            self.entry = _Nudge(shape.width)
        elif shape.residual:
            self.entry = nn.Linear(task.described, shape.width)
            if task.described <= shape.width:
                nn.init.eye_(self.entry.weight)
        elif task.pooled and task.described < shape.inputs - 1:
            self.entry = _Beside(task.described, shape.inputs)
        else:
            self.entry = nn.Sequential(nn.Linear(task.described, shape.inputs), nn.LayerNorm(shape.inputs))
        self.head = (_GraphHead if shape.residual and task.pooled else nn.Linear)(shape.width, task.outputs)
        # Of a regression's targets.
        self.register_buffer("centre", torch.zeros(task.outputs))
        self.register_buffer("spread", torch.ones(task.outputs))

    def embedding(self, sample: Sample) -> tuple[Tensor, Encoded]:
        """The seeds' vectors, as the head reads them."""
        if (unification := self.inputs.unification) is None:
            encoded = self.backbone(self.entry(sample.x), sample.neighbours)
            return encoded.final[: sample.seeds], encoded
        diffused, own = sample.x.chunk(2, dim=1)
        encoded = self.backbone(self.entry(diffused), sample.neighbours)
        return with_own(encoded.final[: sample.seeds], self.entry(own[: sample.seeds]), unification.own_weight), encoded

    def forward(self, sample: Sample) -> tuple[Tensor, Encoded]:
        """Logits, or a regression's values, for each seed or graph."""
        z, encoded = self.embedding(sample)
        if sample.members is None:
            return self.head(z), encoded
        pooled = (
            self.head(encoded, sample.members)
            if isinstance(self.head, _GraphHead)
            else self.head(sample.members.mean(z))
        )
        return self.centre + self.spread * pooled, encoded
