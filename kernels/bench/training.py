"""A whole training step of a model shaped like the teacher, with any contender as its Chebyshev layers."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from lightning_gtl.kernels.bench.contenders import Build
from lightning_gtl.kernels.bench.graphs import Matrix, feeders

GRAPHS, NODES, ORDERS = 256, 33, 4
CHANNELS = (14, 64, 64, 64)
LATENT = 128


def training_batch() -> Matrix:
    return feeders(GRAPHS, NODES, NODES)


def training_step(build: Build, matrix: Matrix, device: torch.device) -> Callable[[], torch.Tensor]:
    """Builds the batch's operator, then three layers, a mean over each graph, an MLP, the backward pass and AdamW."""
    torch.manual_seed(0)
    weights = [torch.randn(ORDERS, *pair, 2) / (2 * ORDERS * pair[0]) ** 0.5 for pair in pairwise(CHANNELS)]
    biases = [torch.zeros(width, 2) for width in CHANNELS[1:]]
    weights, biases = ([tensor.to(device).requires_grad_() for tensor in group] for group in (weights, biases))
    head = nn.Sequential(nn.Linear(2 * CHANNELS[-1], 256), nn.GELU(), nn.Linear(256, LATENT)).to(device)
    optimizer = torch.optim.AdamW([*weights, *biases, *head.parameters()], lr=1e-4, fused=True)
    signal = torch.randn(GRAPHS * NODES, CHANNELS[0], dtype=torch.complex64).to(device)
    target = torch.randn(GRAPHS, LATENT).to(device)

    def step() -> torch.Tensor:
        layer, hidden = build(matrix, device), signal
        for weight, bias in zip(weights, biases, strict=True):
            hidden = layer(hidden, torch.view_as_complex(weight), torch.view_as_complex(bias))
        loss = nn.functional.mse_loss(head(torch.view_as_real(hidden).reshape(GRAPHS, NODES, -1).mean(1)), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
