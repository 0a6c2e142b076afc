"""The Dirichlet error, the term that keeps it from collapsing, and the rank that shows a collapse."""

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gtl.gauge.backbone import Encoded
from lightning_gtl.gauge.frames import coordinates
from lightning_gtl.gauge.neighbours import Neighbours


def local_coordinates(encoded: Encoded) -> tuple[Tensor, Tensor]:
    """The directions of the initial and final vectors in each node's frame: [N, r]. The initial one is a constant."""
    initial, final = (coordinates(encoded.frames, each) for each in (encoded.initial.detach(), encoded.final))
    return functional.normalize(initial), functional.normalize(final)


def dirichlet_errors(encoded: Encoded, neighbours: Neighbours) -> Tensor:
    """How far each node is from what its neighbours predict: [N], from 0 to 4. It means nothing without neighbours."""
    initial, final = local_coordinates(encoded)
    return (initial - neighbours.mean(final)).square().sum(1)


def dirichlet_loss(encoded: Encoded, neighbours: Neighbours, seeds: int) -> Tensor:
    """The mean error of those of the first ``seeds`` nodes that have neighbours."""
    linked = neighbours.degree[:seeds] > 0
    return (dirichlet_errors(encoded, neighbours)[:seeds] * linked).sum() / linked.sum().clamp(min=1)


def variance_loss(directions: Tensor) -> Tensor:
    """0 if unit vectors [N, r] vary equally along every axis, and 1 if they are all the same."""
    centred, rank = directions - directions.mean(0), directions.shape[1]
    covariance = centred.T @ centred / len(centred)
    return (rank * covariance - torch.eye(rank, device=covariance.device)).square().sum() / rank


@torch.no_grad()
def effective_rank(z: Tensor) -> Tensor:
    """The exponential of the entropy of the centred embedding's singular values. 1 is a full collapse."""
    centred = z.double() - z.double().mean(0)
    values = torch.linalg.eigvalsh((centred.T @ centred).nan_to_num(0, 0, 0)).clamp(min=0).sqrt()
    # Rounding errors have full rank.
    values = values * (values > 1e-5 * z.double().norm())
    return torch.special.entr(values / values.sum().clamp(min=1e-300)).sum().exp().float()
