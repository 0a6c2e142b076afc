"""What every network is: two encoders, their shared decoder and its domain, as one module."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.data.transfer import to_device
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.domain_trial import try_domain
from lightning_gtl.nn.filters import FilterBlock
from lightning_gtl.nn.noise import seeded_normal
from lightning_gtl.nn.teacher import TeacherInput

BY_FORM: dict[str, Callable[..., "DualPathNetwork"]] = {}
_BATCHES_FITTED_ON = 32
# Format 1 names these parts of a domain as if they were the network's.
_UNPREFIXED = ("signal_scaling.", "target_scaling.", "prior.")


def _rename(state: dict[str, Tensor], old: str, new: str) -> None:
    for key in [key for key in state if key.startswith(tuple(old + part for part in _UNPREFIXED))]:
        state[new + key.removeprefix(old)] = state.pop(key)


def _as_stored(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    _rename(state, f"{prefix}domain.", prefix)


def _as_built(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    _rename(state, prefix, f"{prefix}domain.")


def _completed(decoded: Tensor, first: Tensor) -> Tensor:
    """A domain conditions whole batches, so ``first`` stands in for the snapshots that a teacher has not read."""
    if decoded.shape[1] == first.shape[1]:
        return decoded
    return torch.cat([decoded, first.detach()[:, decoded.shape[1] :]], dim=1)


class DualPathNetwork(nn.Module):
    """A subclass with a ``form`` registers itself, and is built with the domain and the keywords ``teacher`` and
    ``student``. A teacher-only run has no student, and a deployed model has no teacher.

    Latents are [G, S, latent], or for a form ``by_node`` [G, S, N, latent].
    """

    form: ClassVar[str]
    generation = 0  # how many fine-tuning runs lie behind its weights
    decoder: nn.Module

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "form" in vars(cls):
            BY_FORM[cls.form] = cls

    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.architecture, self.channels = domain.architecture, domain.channels
        self.domain, self.descriptor_scaling = domain, Standardizer(self.channels.descriptors)
        self.teacher: TeacherInput | None = None
        self.student: nn.Module | None = None
        self.register_state_dict_post_hook(_as_stored)
        self.register_load_state_dict_pre_hook(_as_built)

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Take the statistics from training batches: readings over metered nodes, the rest over all nodes."""
        domain, first = self.domain, []
        for index, batch in enumerate(batches):
            domain.signal_scaling.update(domain.signal(domain.on_host(batch).screened or batch))
            domain.target_scaling.update(batch.target.flatten(0, 2)[batch.slot])
            if not index:
                try_domain(domain, batch)
            self.descriptor_scaling.update(batch.descriptors[batch.node_mask])
            self.fit_teacher_scaling([batch])
            first += [batch] * (index < _BATCHES_FITTED_ON)
        domain.fit_constants(first)

    def fit_teacher_scaling(self, batches: Iterable[Batch]) -> None:
        if self.teacher is not None:
            for batch in batches:
                state = torch.view_as_real(batch.state)
                if batch.state_gaps is not None:
                    state = state.masked_fill(batch.state_gaps[..., None], torch.nan)
                self.teacher.scaling.update(state.flatten(1))

    def assume_accuracy(self, accuracy: tuple[float, ...]) -> None:
        """Keep the weights, and take the meters for others."""
        self.channels, old = replace(self.channels, accuracy=accuracy), self.domain
        with torch.random.fork_rng(devices=[]):
            self.domain = type(old)(self.architecture, self.channels).to(self.descriptor_scaling.mean.device)
        self.domain.train(old.training).load_state_dict(old.state_dict())

    def moved(self, batch: Batch) -> Batch:
        return to_device(batch, self.descriptor_scaling.mean.device)

    def screen_from_host(self, observation: Observation) -> Screened:
        device = self.descriptor_scaling.mean.device
        if self.domain.screens_on_host:
            return to_device(self.domain.screen(observation), device)
        return self.domain.screen(to_device(observation, device))

    def screen(self, batch: Batch) -> Screened:
        return batch.screened or self.domain.screen(batch)

    def encode_state(self, batch: Batch) -> Tensor:
        """The teacher's latents. In training they may be of the first snapshots alone."""
        raise NotImplementedError

    def encode_readings(self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        """The student's latents. ``noise`` is injected into the standardised readings alone."""
        raise NotImplementedError

    def decode(self, latent: Tensor, screened: Screened) -> Float[Tensor, "G S N outputs"]:
        """The decoder's outputs, for the domain to condition."""
        raise NotImplementedError

    def law(self, latent: Tensor, observation: Observation, snapshots: int) -> Float[Tensor, "G S points latent"]:
        """The samples that each snapshot gives of its graph's law, if that is taken over so many ``snapshots``."""
        return latent[:, :, None]

    def shared_parts(self) -> list[nn.Module]:
        """What the teacher's latents depend on, besides the teacher."""
        return []

    def use_backend(self, backend: str) -> None:
        for part in self.modules():
            if isinstance(part, TeacherInput | FilterBlock):
                part.backend = backend

    def metered_values(self, screened: Screened, noise: float, seeds: Tensor | None) -> Float[Tensor, "G S M channels"]:
        """At the meters: the standardised readings with 0 for a gap, and then which were read."""
        values = self.domain.signal_scaling(screened.at_meters(self.domain.signal(screened)))
        if noise and seeds is not None:
            places = screened.metered * values.shape[1] + torch.arange(values.shape[1], device=values.device)[:, None]
            values = values + noise * seeded_normal(seeds, places, values.shape[3])
        read = ~values.isnan()
        return torch.cat([self.architecture.tamed(values.where(read, 0)), read.to(values.dtype)], dim=-1)

    def posteriors(self, latents: Sequence[Tensor], screened: Screened, with_std: bool = True) -> list[Posterior]:
        """Of each latent. Only the first is sure to have its ``std``."""
        first, *others = (self.decode(latent, screened) for latent in latents)
        return self.domain.condition_each([first, *(_completed(each, first) for each in others)], screened, with_std)

    def forward(self, observation: Observation) -> tuple[Tensor, Posterior]:
        """The deployed path: the student's latents, and the posterior."""
        screened = self.screen(observation) if isinstance(observation, Batch) else self.domain.screen(observation)
        return self.deployed(screened)

    def deployed(self, screened: Screened) -> tuple[Tensor, Posterior]:
        latent = self.encode_readings(screened)
        return latent, self.posteriors([latent], screened)[0]

    def described(self, descriptors: Tensor) -> Tensor:
        return self.architecture.tamed(self.descriptor_scaling(descriptors))
