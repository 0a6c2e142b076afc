"""Both encoders, the shared decoder and their domain, as one module."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.data.transfer import to_device
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.decoders import DECODERS
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.domain_trial import try_domain
from lightning_gtl.nn.noise import seeded_normal
from lightning_gtl.nn.own_parts import OwnDecoder, OwnStudent, OwnTeacher
from lightning_gtl.nn.student import Student
from lightning_gtl.nn.teacher import Teacher, TeacherInput

# Format 1 names these parts of a domain as if they were the network's.
_UNPREFIXED = ("signal_scaling.", "target_scaling.", "prior.")


def _rename(state: dict[str, Tensor], old: str, new: str) -> None:
    for key in [key for key in state if key.startswith(tuple(old + part for part in _UNPREFIXED))]:
        state[new + key.removeprefix(old)] = state.pop(key)


def _as_stored(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    _rename(state, f"{prefix}domain.", prefix)


def _as_built(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: object) -> None:
    _rename(state, prefix, f"{prefix}domain.")


class DualPathNetwork(nn.Module):
    """The network. A teacher-only run has no student, and a deployed model has no teacher."""

    generation = 0  # how many fine-tuning runs lie behind its weights

    def __init__(self, domain: Domain, *, teacher: bool = True, student: bool = True) -> None:
        super().__init__()
        architecture, channels = self.architecture, self.channels = domain.architecture, domain.channels
        self.domain, self.descriptor_scaling = domain, Standardizer(channels.descriptors)
        self.teacher: TeacherInput | None = None
        self.student: nn.Module | None = None
        if teacher:
            self.teacher = (OwnTeacher if architecture.teacher else Teacher)(architecture, channels)
        if student:
            token = 2 * channels.signal + channels.descriptors + domain.clue_channels
            self.student = (OwnStudent if architecture.student else Student)(architecture, token)
        features = channels.descriptors + domain.clue_channels * domain.decoder_reads_clues
        decoder = OwnDecoder if architecture.decoder else DECODERS[architecture.form]
        self.decoder = decoder(architecture, features, domain.outputs)
        self.register_state_dict_post_hook(_as_stored)
        self.register_load_state_dict_pre_hook(_as_built)

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Take the statistics from training batches: readings over metered nodes, the rest over all nodes."""
        domain = self.domain
        for index, batch in enumerate(batches):
            domain.signal_scaling.update(domain.signal(domain.on_host(batch).screened or batch))
            domain.target_scaling.update(batch.target.flatten(0, 2)[batch.slot])
            if not index:
                try_domain(domain, batch)
            self.descriptor_scaling.update(batch.descriptors[batch.node_mask])
            self.fit_teacher_scaling([batch])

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

    def encode_state(self, batch: Batch) -> Float[Tensor, "G S latent"]:
        if self.teacher is None:
            raise RuntimeError("this network has no teacher")
        return self.teacher(batch, self.described(batch.descriptors))

    def encode_readings(
        self, screened: Screened, noise: float = 0.0, seeds: Tensor | None = None
    ) -> Float[Tensor, "G S latent"]:
        """``noise`` is injected into the standardised readings alone."""
        if self.student is None:
            raise RuntimeError("this network has no student")
        self.architecture.check_size(screened.node_mask.shape[1], "a graph")
        values = self.domain.signal_scaling(screened.at_meters(self.domain.signal(screened)))
        if noise and seeds is not None:
            places = screened.metered * values.shape[1] + torch.arange(values.shape[1], device=values.device)[:, None]
            values = values + noise * seeded_normal(seeds, places, values.shape[3])
        read = ~values.isnan()
        parts = [self.architecture.tamed(values.where(read, 0)), read.to(values.dtype)]
        parts += map(screened.at_meters, (screened.clues, self.described(screened.descriptors)[:, None]))
        return self.student(torch.cat(parts, dim=-1), screened.present, screened.metered)

    def decode(self, latent: Float[Tensor, "G S latent"], screened: Screened) -> Float[Tensor, "G S N outputs"]:
        """The decoder's outputs, for the domain to condition."""
        self.architecture.check_size(screened.node_mask.shape[1], "a graph")
        features = self.described(screened.descriptors)[:, None]
        if self.domain.decoder_reads_clues:
            features = torch.cat([features.expand(-1, latent.shape[1], -1, -1), screened.clues], dim=-1)
        return self.decoder(latent, features, screened.node_mask).to(features.dtype)

    def posteriors(self, latents: Sequence[Tensor], screened: Screened, with_std: bool = True) -> list[Posterior]:
        """Of each latent. Only the first is sure to have its ``std``."""
        return self.domain.condition_each([self.decode(latent, screened) for latent in latents], screened, with_std)

    def forward(self, observation: Observation) -> tuple[Tensor, Posterior]:
        """The deployed path: the student's latents, and the posterior."""
        screened = self.screen(observation) if isinstance(observation, Batch) else self.domain.screen(observation)
        return self.deployed(screened)

    def deployed(self, screened: Screened) -> tuple[Tensor, Posterior]:
        latent = self.encode_readings(screened)
        return latent, self.posteriors([latent], screened)[0]

    def described(self, descriptors: Tensor) -> Tensor:
        return self.architecture.tamed(self.descriptor_scaling(descriptors))
