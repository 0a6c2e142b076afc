"""The GAUGE encoder. docs/guides/gauge.md gives its equations."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.frames import flattened, frames_from, mismatch, projected
from lightning_gtl.gauge.neighbours import Neighbours

_LEAST_SCORE = 1e-6


class Encoded(NamedTuple):
    initial: Tensor  # [N, d]
    final: Tensor  # [N, d]
    frames: Tensor  # [N, r, d], of the last layer


class _Dropout(nn.Dropout):
    """Keeps its mask as bytes. On a CPU, torch's keeps floats."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.native_dropout(x, self.p, True)[0] if self.training and self.p else x


class FrameBuilder(nn.Module):
    """A frame for each node, from what r views of its neighbours leave unexplained."""

    def __init__(self, architecture: GaugeArchitecture) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.width
        self.scores = nn.Linear(2 * width, architecture.rank)
        self.channels = nn.ModuleList(nn.Linear(width, width) for _ in range(architecture.rank))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.GELU(),
            _Dropout(architecture.dropout),
            nn.Linear(width, width),
            _Dropout(architecture.dropout),
            nn.LayerNorm(width),
        )

    def forward(self, z: Tensor, neighbours: Neighbours) -> Tensor:
        settings = self.architecture
        of_source, of_target = (z @ half.T for half in self.scores.weight.chunk(2, dim=1))
        scores = of_source.index_select(0, neighbours.sources) + of_target.index_select(0, neighbours.targets)
        scores = (functional.leaky_relu(scores + self.scores.bias) / settings.temperature).softmax(dim=1).to(z.dtype)
        if neighbours.strengths is not None:
            scores = scores * neighbours.softmax(torch.zeros_like(scores[:, 0]))[:, None]
        total = neighbours.total(scores)
        divisor = total.clamp(min=_LEAST_SCORE)
        weights, heard = scores / divisor.index_select(0, neighbours.targets), total / divisor
        # A channel's map is affine, so it can follow the sum: its cost then grows with the nodes, not the edges.
        channels = cast(list[nn.Linear], self.channels)
        views = (
            functional.linear(neighbours.sum(z, weight), channel.weight).to(z.dtype).addr_(share, channel.bias)
            for channel, weight, share in zip(channels, weights.T, heard.T, strict=True)
        )
        frames = frames_from(torch.stack([self.mlp(z - view).to(z.dtype) for view in views], dim=1))
        for _ in range(settings.flattenings):
            frames = flattened(frames, neighbours, settings.flattening_step, settings.temperature)
        return frames


class PublishedLayer(nn.Module):
    def __init__(self, architecture: GaugeArchitecture) -> None:
        super().__init__()
        self.frames = FrameBuilder(architecture)
        self.value = nn.Linear(architecture.width, architecture.width, bias=False)

    def forward(self, z: Tensor, neighbours: Neighbours) -> tuple[Tensor, Tensor]:
        frames = self.frames(z, neighbours)
        return self.value(neighbours.mean(projected(frames, z))).to(z.dtype), frames


class ResidualLayer(nn.Module):
    """Adds the neighbours' vectors, whole and projected on their frames, through the gates."""

    def __init__(self, architecture: GaugeArchitecture) -> None:
        super().__init__()
        self.frames = FrameBuilder(architecture)
        self.temperature = architecture.temperature
        # Scalars in place of V: a unified feature's axis means something else on every graph.
        self.whole = nn.Parameter(torch.tensor(0.5))
        self.along = nn.Parameter(torch.tensor(0.0))

    def forward(self, z: Tensor, neighbours: Neighbours) -> tuple[Tensor, Tensor]:
        frames = self.frames(z, neighbours)
        gates = neighbours.softmax(-mismatch(frames, neighbours) / self.temperature)
        heard = neighbours.sum(self.whole * z + self.along * projected(frames, z), gates)
        return _on_sphere(z + heard), frames


def _on_sphere(z: Tensor) -> Tensor:
    """Unlike layer normalisation, this commutes with a rotation of the features, whose axes mean nothing."""
    return functional.rms_norm(z, z.shape[1:], eps=1e-8)


class Backbone(nn.Module):
    def __init__(self, architecture: GaugeArchitecture) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.width
        if not architecture.residual:
            self.entry = nn.Sequential(nn.Linear(architecture.inputs, width), nn.LayerNorm(width))
        layer = ResidualLayer if architecture.residual else PublishedLayer
        self.layers = nn.ModuleList(layer(architecture) for _ in range(architecture.layers))

    def forward(self, x: Tensor, neighbours: Neighbours) -> Encoded:
        """From unified features [N, inputs]. Under autocast, the frames keep the weights' precision."""
        dtype = next(self.parameters()).dtype
        if self.architecture.residual:
            initial, neighbours = _on_sphere(x.to(dtype)), neighbours.with_loops_where_alone()
        else:
            initial = self.entry(x).to(dtype)
        z = initial
        for layer in self.layers[:-1]:
            z = layer(z, neighbours)[0]
        return Encoded(initial, *self.layers[-1](z, neighbours))
