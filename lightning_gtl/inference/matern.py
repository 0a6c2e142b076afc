"""A stationary Gaussian prior on points, from the Matérn family."""

import math

import torch
from torch import Tensor, nn

# Of the logarithms of a length, the nugget and the level's variance, and of the smoothness.
_LENGTH, _NUGGET, _LEVEL, _SMOOTHNESS = (-6.0, 2.0), (math.log(1e-5), 3.0), (-5.0, 3.0), (0.0, 2.0)


class Matern(nn.Module):
    """``exp(-r) (1 + a r + b r^2 / 3)`` plus a constant, with r the distance in lengths of each axis.

    As the smoothness goes from 0 over 1 to 2, it blends Matérn's 1/2, 3/2 and 5/2. The constant lets a snapshot have a
    level of its own. The settings are one buffer: they are fitted once, and are not trained.
    """

    settings: Tensor

    def __init__(self, axes: int) -> None:
        super().__init__()
        self.bounds = [*[_LENGTH] * axes, _NUGGET, _LEVEL, _SMOOTHNESS]
        self.register_buffer("settings", torch.tensor([*[math.log(0.3)] * axes, math.log(0.02), -1.0, 0.9]))

    @property
    def nugget(self) -> Tensor:
        return self.settings[-3].exp()

    @property
    def variance(self) -> Tensor:
        return 1 + self.settings[-2].exp()

    def covariance(self, some: Tensor, others: Tensor) -> Tensor:
        """[..., m, n], between the points [..., m, axes] and [..., n, axes], without the nugget."""
        settings = self.settings.to(some.dtype)
        lengths, (_, level, smoothness) = settings[:-3].exp(), settings[-3:].unbind()
        r = _distances(some / lengths, others / lengths)
        linear, quadratic = smoothness.clamp(max=1), (smoothness - 1).clamp(min=0) / 3
        return (-r).exp() * (1 + r * (linear + r * quadratic)) + level.exp()


def _distances(some: Tensor, others: Tensor) -> Tensor:
    """Not by a matrix product, in which near points would lose their digits."""
    if some.is_cpu:
        return torch.cdist(some, others, compute_mode="donot_use_mm_for_euclid_dist")
    # CUDA's cdist spends a block of threads on each pair, and the compiler cannot fuse it.
    return torch.linalg.vector_norm(some[..., :, None, :] - others[..., None, :, :], dim=-1)
