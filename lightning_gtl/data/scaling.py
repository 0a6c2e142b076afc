"""Per-channel scaling from training statistics."""

import torch
from torch import Tensor, nn


class Standardizer(nn.Module):
    """Maps each channel to zero mean and unit variance. The statistics are buffers, so they travel with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, stored: bool = True) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels), stored)
        self.register_buffer("std", torch.ones(channels), stored)
        self._moments: Tensor | float = 0.0

    def update(self, values: Tensor) -> None:
        """Take ``values`` [..., channels] into the statistics. NaN does not count."""
        rows = values.double().flatten(0, -2)
        self._moments += torch.stack([(~rows.isnan()).sum(0), rows.nansum(0), rows.square().nansum(0)])
        count, total, squares = self._moments
        mean = total / count.clamp(min=1)
        std = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        # A constant channel would divide by its rounding noise.
        self.std.copy_(std.where(std > 1e-6 * mean.abs(), 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def inverse(self, values: Tensor) -> Tensor:
        return values * self.std + self.mean
