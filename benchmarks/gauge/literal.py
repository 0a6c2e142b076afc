"""The published form, equation by equation: the tests' reference, and the benchmark's baseline.

It takes a ``Backbone`` for its weights alone. Beyond the paper, it has the backbone's two guards: a fixed perturbation
before the first QR, and a positive diagonal of R.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gtl.gauge.frames import PERTURBATION


def qf(columns: Tensor) -> Tensor:
    q, r = torch.linalg.qr(columns)
    return q * r.diagonal(dim1=1, dim2=2).sign()[:, None]


def _at(values: Tensor, nodes: Tensor) -> Tensor:
    """Its backward pass is faster than that of ``values[nodes]``."""
    return values.index_select(0, nodes)


def _sum(messages: Tensor, i: Tensor, nodes: int) -> Tensor:
    return messages.new_zeros(nodes, *messages.shape[1:]).index_add(0, i, messages)


def _mean(messages: Tensor, i: Tensor, nodes: int) -> Tensor:
    return _sum(messages, i, nodes) / i.bincount(minlength=nodes).clamp(min=1)[:, None]


def frames(builder: Any, z: Tensor, edge_index: Tensor) -> Tensor:
    """Q: [N, d, r]."""
    (j, i), (nodes, width), settings = edge_index, z.shape, builder.architecture
    scores = (
        functional.leaky_relu(builder.scores(torch.cat([_at(z, j), _at(z, i)], dim=1))) / settings.temperature
    ).softmax(1)
    mapped = torch.stack([channel(z) for channel in builder.channels], dim=1)
    m = _sum(scores[:, :, None] * _at(mapped, j), i, nodes) / _sum(scores, i, nodes).clamp(min=1e-6)[:, :, None]
    u = builder.mlp(z[:, None] - m)
    q = qf(u.mT + PERTURBATION * width**0.5 * torch.eye(width, settings.rank, dtype=z.dtype, device=z.device))
    for _ in range(settings.flattenings):
        of_neighbour = _at(q, j)
        transport = _at(q, i).mT @ of_neighbour
        gates = (-(settings.rank - transport.diagonal(dim1=1, dim2=2).sum(1)) / settings.temperature).exp()
        gates = gates / _sum(gates, i, nodes)[i]
        step = settings.flattening_step
        q = qf((1 - step) * q + step * _sum(gates[:, None, None] * of_neighbour, i, nodes))
    return q


def encode(backbone: Any, x: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The final vectors, the last frames, and each node's Dirichlet error."""
    (j, i), initial = edge_index, backbone.entry(x)
    z = initial
    for layer in backbone.layers:
        q = frames(layer.frames, z, edge_index)
        z = _mean(_at(layer.value((q @ (q.mT @ z[:, :, None]))[:, :, 0]), j), i, len(x))
    own, predicted = (functional.normalize((q.mT @ each[:, :, None])[:, :, 0]) for each in (initial.detach(), z))
    return z, q, (own - _mean(predicted[j], i, len(x))).square().sum(1)
