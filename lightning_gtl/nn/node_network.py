"""The network with a latent for each node: both paths filter over all nodes, and end in the same filters."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.pyramid import Pyramid
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.filters import FilterBlock, Magnetic, MultilevelFilters, Waves
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.teacher import StateEmbedding

# Few nodes are read, so at 1 the readings would be faint beside the other inputs.
_READING_GAIN = 3.0
# Random Fourier features of the axes, and their frequencies' deviation in the unit box.
_FOURIER_FEATURES, _FREQUENCY = 8, 4.0


class _Embedding(nn.Module):
    """Of a node's readings and clues, which change, and of its descriptors and place, which do not."""

    frequencies: Tensor

    def __init__(self, changing: int, descriptors: int, axes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", _FREQUENCY * torch.randn(axes, _FOURIER_FEATURES))
        self.linear = nn.Linear(changing + descriptors + axes + 2 * _FOURIER_FEATURES, width)

    def forward(self, changing: Tensor, descriptors: Tensor, axes: Tensor) -> Tensor:
        angles = (axes[..., None] * self.frequencies).sum(-2)
        fixed = torch.cat([descriptors, axes, angles.sin(), angles.cos()], dim=-1)
        features = torch.cat([changing.transpose(1, 2), fixed[:, :, None].expand(-1, -1, changing.shape[1], -1)], -1)
        return self.linear(features.flatten(0, 1)).float()


class ChebyshevNetwork(DualPathNetwork):
    """The student carries the readings across the graph, on its coarsened levels. The teacher has the state at every
    node, and so needs only the last block of filters, which the two share. It trains on one snapshot of each graph.
    """

    form = "chebyshev"
    by_node = uses_muon = True
    default_order = 6
    default_learning_rate = 1e-2
    default_nodes_per_batch = 1536
    resolution: Tensor  # of the training graphs: their mean and most nodes, and the mean share that is read

    def __init__(self, domain: Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__(domain)
        architecture, channels, latent = self.architecture, self.channels, self.architecture.latent
        changing = 2 * channels.signal + domain.clue_channels
        self.embedding = _Embedding(changing, channels.descriptors, domain._count_axes(), latent)
        self.waves = Waves(domain._count_axes(), latent)
        self.register_buffer("resolution", torch.ones(3))
        self.shared = FilterBlock(latent, architecture.terms)
        self.decoder = nn.Linear(latent, domain.outputs)
        # A zero output is the domain's neutral guess, so training starts from there.
        nn.init.zeros_(self.decoder.weight)
        nn.init.zeros_(self.decoder.bias)
        if student:
            widths = [latent, (latent + architecture.width) // 2, *[architecture.width] * architecture.levels]
            blocks = architecture.student_layers
            self.student = MultilevelFilters(
                domain._count_axes(), widths[: architecture.levels], blocks, architecture.terms
            )
        if teacher:
            self.teacher = StateEmbedding(architecture, channels)

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        counts = []

        def counted(batch: Batch) -> Batch:
            counts.append(torch.stack([batch.node_mask.sum(1), batch.present.sum(2).float().mean(1)]))
            return batch

        super().fit_scaling(map(counted, batches))
        nodes, read = torch.cat(counts, dim=1)
        self.resolution.copy_(torch.stack([nodes.mean(), nodes.max(), (read / nodes).mean()]))

    def encode_state(self, batch: Batch) -> Tensor:
        beside_student = self.training and torch.is_grad_enabled() and self.student is not None
        snapshots = 1 if beside_student else batch.target.shape[1]
        state = self.get_submodule("teacher")(self.domain._for_teacher(batch), snapshots).transpose(1, 2).flatten(0, 1)
        x = self._embedded(self.screen(batch), snapshots) + state
        return self._latents(x, self.waves(_pyramid(batch).levels[0]), batch)

    def encode_readings(self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        levels = _pyramid(screened).levels
        magnetic = self.waves(levels[0])
        x = self._embedded(screened, screened.readings.shape[1], noise, seeds)
        return self._latents(self.get_submodule("student")(x, levels, magnetic), magnetic, screened)

    def decode(self, latent: Tensor, screened: Screened) -> Tensor:
        # The nodes come first in memory.
        return self.decoder(latent.transpose(1, 2)).transpose(1, 2).float()

    def training_resolution(self) -> list[float]:
        return self.resolution.tolist()

    def shared_parts(self) -> list[nn.Module]:
        return [self.embedding, self.shared]

    def _embedded(self, screened: Screened, snapshots: int, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        readings = _READING_GAIN * self.readings_at_nodes(screened, noise, seeds)
        changing = torch.cat([readings, screened.clues], dim=-1)[:, :snapshots]
        return self.embedding(changing, self.described(screened.descriptors), _pyramid(screened).axes)

    def _latents(self, x: Tensor, magnetic: Magnetic, observation: Observation) -> Tensor:
        x = self.shared(x, magnetic)
        return nn.functional.layer_norm(x, x.shape[-1:]).unflatten(0, observation.node_mask.shape).transpose(1, 2)


def _pyramid(observation: Observation) -> Pyramid:
    return cast(Pyramid, observation.pyramid)
