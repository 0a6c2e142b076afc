"""The Dirichlet error, the term that keeps it from collapsing, and the rank that shows a collapse."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lightning_gtl.gauge.backbone import Encoded
from lightning_gtl.gauge.frames import coordinates
from lightning_gtl.gauge.neighbours import Neighbours


def local_coordinates(encoded: Encoded) -> tuple[Tensor, Tensor]:
    """The directions of the initial and final vectors in each node's frame: [N, r]. The initial one is a constant."""
    initial, final = (coordinates(encoded.frames, each) for each in (encoded.initial.detach(), encoded.final))
    # A node that heard nothing is 0 whatever the weights. Its gradient of 1e12 would overflow float16 at every step.
    return functional.normalize(initial), functional.normalize(final * final.any(1, keepdim=True))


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


def pretraining_terms(encoded: Encoded, neighbours: Neighbours, seeds: int) -> dict[str, Tensor]:
    dirichlet = dirichlet_loss(encoded, neighbours, seeds)
    initial, final = local_coordinates(Encoded(*(each[:seeds] for each in encoded)))
    return {"dirichlet": dirichlet, "variance": variance_loss(initial) + variance_loss(final)}


class Scatter(NamedTuple):
    """All that the effective rank needs of an embedding [N, d]. Several can be stacked."""

    gram: Tensor  # [..., d, d], of the centred rows
    norm: Tensor  # [...]

    @classmethod
    def of(cls, z: Tensor) -> "Scatter":
        z = z.detach().double()
        centred = z - z.mean(0)
        return cls((centred.T @ centred).nan_to_num(0, 0, 0), z.norm())

    def effective_rank(self) -> Tensor:
        """The exponential of the entropy of the centred embedding's singular values. 1 is a full collapse."""
        # The host waits once for a device's eigenvalues, however many embeddings there are.
        values = torch.linalg.eigvalsh(self.gram).clamp(min=0).sqrt()
        # Rounding errors have full rank.
        values = values * (values > 1e-5 * self.norm[..., None])
        return torch.special.entr(values / values.sum(-1, keepdim=True).clamp(min=1e-300)).sum(-1).exp().float()
