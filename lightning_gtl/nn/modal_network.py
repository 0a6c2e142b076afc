"""The network of one graph or a few: from the Gaussian's estimate to its error, both in a few modes."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_gtl.data.observation import Screened
from lightning_gtl.errors import InputError
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.noise import seeded_normal

FEATURES = 64
# Of the average, at each epoch's end.
_NEWEST_SHARE = 0.25
_FIRST_OUTPUTS = 0.01


class Modal(NamedTuple):
    """What the network needs of its domain's screen, as ``physics.modal``."""

    graphs: Tensor  # [G]: each one's place among the known
    features: Tensor  # [G, S, FEATURES]


class ModalNetwork(DualPathNetwork):
    """A perceptron, whose latent weighs the main directions of the Gaussian's error. So it needs no teacher.

    A small set of snapshots is soon learnt by heart. It therefore deploys the running average of its weights that did
    best on the tuning snapshots.
    """

    form = "modal"
    reads_graph = False
    default_learning_rate = 5e-3
    default_nodes_per_batch = 2**17

    def __init__(self, domain: Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__(domain)
        if not hasattr(domain, "directions"):
            raise InputError("the form 'modal' is for a regression on one graph or a few, split by snapshot")
        graphs, width = len(self.channels.known), 2 * self.architecture.width
        layers: list[nn.Module] = [nn.Linear(graphs * (FEATURES + 1), width), nn.SiLU()]
        for _ in range(self.architecture.student_layers):
            layers += [nn.Linear(width, width), nn.SiLU()]
        last = nn.Linear(width, graphs * self.architecture.latent)
        for parameter in last.parameters():
            parameter.data *= _FIRST_OUTPUTS
        self.decoder = nn.Identity()
        if student:
            self.student = nn.Sequential(*layers, last)
            self.average, self.kept = (copy.deepcopy(self.student).requires_grad_(False) for _ in range(2))
            self.register_buffer("kept_error", torch.ones(()))

    def encode_readings(self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        physics: Any = screened.physics
        features = physics.modal.features
        if noise and seeds is not None:
            places = torch.arange(features.shape[1], device=features.device)[None]
            features = features + noise * seeded_normal(seeds, places, features.shape[2]) * (features != 0)
        layers = self.get_submodule("student") if physics.is_training else self.kept
        return self._through(layers, physics.modal._replace(features=features))

    def decode(self, latent: Tensor, screened: Screened) -> Tensor:
        directions = self.domain.get_buffer("directions")[:, :, : screened.node_mask.shape[1]]
        by_graph = self._own(screened.physics.modal)[:, None, :, None] * latent[:, :, None]
        return torch.tensordot(by_graph, directions, dims=2).float()

    def shared_parts(self) -> list[nn.Module]:
        return []

    def _tune(self, screened: list[Screened], weigh: Callable[[list[Tensor], float], float]) -> None:
        for average, newest in zip(self.average.parameters(), self.get_submodule("student").parameters(), strict=True):
            average.lerp_(newest, _NEWEST_SHARE)
        decoded = [self.decode(self._through(self.average, each.physics.modal), each) for each in screened]
        least = float(self.get_buffer("kept_error"))
        if (error := weigh(decoded, least)) < least:
            self.kept.load_state_dict(self.average.state_dict())
            self.get_buffer("kept_error").fill_(error)

    def _own(self, modal: Modal) -> Tensor:
        """[G, known graphs], one-hot."""
        return (modal.graphs[:, None] == torch.arange(len(self.channels.known), device=modal.graphs.device)).float()

    def _through(self, layers: nn.Module, modal: Modal) -> Tensor:
        """Each graph has its own inputs and outputs, and they share the rest."""
        own = self._own(modal)[:, None, :, None]
        inputs = nn.functional.pad(modal.features, (0, 1), value=1.0)[:, :, None] * own
        return (layers(inputs.flatten(2)).float().unflatten(2, (own.shape[2], -1)) * own).sum(2)
