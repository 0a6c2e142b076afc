"""Both encoders, the shared decoder and their scaling, as one module."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch, Observation, Observed
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.errors import InputError
from lightning_gtl.nn.architecture import ANY_GRAPH, Architecture, Channels
from lightning_gtl.nn.decoders import AnchoredDecoder, QueryDecoder
from lightning_gtl.nn.diffusion_prior import DiffusionPrior
from lightning_gtl.nn.noise import seeded_normal
from lightning_gtl.nn.own_parts import OwnDecoder, OwnStudent, OwnTeacher
from lightning_gtl.nn.spreading import CLUES_PER_CHANNEL, spread_readings
from lightning_gtl.nn.student import Student
from lightning_gtl.nn.teacher import Teacher, TeacherInput

_LEAST_STD = 1e-3


@dataclass
class Prediction:
    """Node outputs [G, S, N, Y] in the target's own units. For classes, the mean is their probabilities."""

    mean: Tensor
    std: Tensor | None = None
    scale: Tensor | None = None  # [G, S, 1, 1]: divides the reconstruction error, in place of the training spread
    misfit: Tensor | None = None  # [G, S]: chi-square per reading, near 1 if the readings fit the prior
    log_probability: Tensor | None = None


class Readout(nn.Module):
    """A domain's own way from ``inputs`` decoder outputs per node to a prediction."""

    inputs: int
    clues: int

    def screen(self, observation: Observed) -> Observed:
        """The observation without its gross errors, and with ``clues`` channels of clues. It uses no weights."""
        raise NotImplementedError

    def forward(self, decoded: Tensor, observation: Observation, spread: bool) -> Prediction:
        raise NotImplementedError

    def errors(self, prediction: Prediction, target: Tensor) -> Tensor:
        """The errors along the axes that ``prediction.std`` refers to."""
        raise NotImplementedError

    def prior_loss(self, prediction: Prediction, batch: Batch) -> Tensor:
        """How badly the decoder's prior alone explains the true state."""
        raise NotImplementedError


class DualPathNetwork(nn.Module):
    """The network. A teacher-only run has no student, and a deployed model has no teacher."""

    def __init__(
        self,
        architecture: Architecture,
        channels: Channels,
        readout: Readout | None = None,
        *,
        teacher: bool = True,
        student: bool = True,
    ) -> None:
        super().__init__()
        self.architecture, self.channels, self.readout = architecture, channels, readout
        self.anchored = architecture.form == "anchored"
        self.signal_scaling = Standardizer(channels.signal)
        self.descriptor_scaling = Standardizer(channels.descriptors)
        self.target_scaling = Standardizer(channels.target)
        self.spreading = self.anchored and architecture.conditioning and readout is None
        spread = CLUES_PER_CHANNEL * channels.signal * self.spreading
        self.prior = None
        if architecture.diffusion_steps:
            if not self.spreading or channels.labelled or channels.pooled or channels.signal != channels.target:
                raise InputError(
                    "diffusion_steps is for 'anchored' with conditioning, off grids, whose target is the signal"
                )
            self.prior, spread = (
                DiffusionPrior(architecture.diffusion_steps, channels.signal),
                spread + 2 * channels.signal,
            )
        self.clues = spread if readout is None else readout.clues
        self.teacher: TeacherInput | None = None
        self.student: nn.Module | None = None
        if teacher:
            own = architecture.teacher
            self.teacher = OwnTeacher(own, architecture, channels) if own else Teacher(architecture, channels)
        if student:
            own, token = architecture.student, 2 * channels.signal + channels.descriptors + self.clues
            self.student = OwnStudent(own, architecture, token) if own else Student(architecture, token)
        # With spread readings a node knows how far the meters are, so it can state its own error too.
        outputs = channels.target * (2 if self.spreading and not channels.labelled else 1)
        sizes = channels.descriptors + spread, outputs if readout is None else readout.inputs
        self.decoder: nn.Module
        if architecture.decoder:
            self.decoder = OwnDecoder(architecture.decoder, architecture, *sizes)
        else:
            self.decoder = (
                AnchoredDecoder(architecture, *sizes) if self.anchored else QueryDecoder(architecture, sizes[1])
            )

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Take the statistics from training batches: readings over metered nodes, the rest over all nodes."""
        for batch in batches:
            self.signal_scaling.update(self._readings(batch if self.spreading else self.screen(batch)))
            self.descriptor_scaling.update(batch.descriptors[batch.node_mask])
            self.target_scaling.update(batch.target.flatten(0, 2)[batch.slot])
            if self.teacher is not None:
                self.teacher.scaling.update(torch.view_as_real(batch.state).flatten(1))

    def screen(self, observation: Observed) -> Observed:
        """The first step on any observation: ``encode_readings`` and ``decode`` take what this returns."""
        if observation.clues.shape[-1] == self.clues:
            return observation
        if self.readout is not None:
            return self.readout.screen(observation)
        values = self._tamed(self.signal_scaling(self._readings(observation)))
        clues = [spread_readings(values, observation)]
        if self.prior is not None:
            mean, std = self.prior(self.target_scaling(observation.readings), observation)
            clues += [mean, std.log()]
        return replace(observation, clues=torch.cat(clues, dim=-1))

    def errors(self, prediction: Prediction, target: Tensor) -> Tensor:
        return prediction.mean.detach() - target if self.readout is None else self.readout.errors(prediction, target)

    def encode_state(self, batch: Batch) -> Tensor:
        """The teacher's latents [G, S, latent]."""
        if self.teacher is None:
            raise RuntimeError("this network has no teacher")
        return self.teacher(batch, self.scaled(batch.descriptors))

    def encode_readings(self, observation: Observation, noise: float = 0.0, seeds: Tensor | None = None) -> Tensor:
        """The student's latents [G, S, latent]. ``noise`` is injected into the standardised readings alone."""
        if self.student is None:
            raise RuntimeError("this network has no student")
        self.architecture.check_size(observation.node_mask.shape[1], "a graph")
        values = self.signal_scaling(observation.at_meters(self._readings(observation)))
        if noise and seeds is not None:
            snapshot = torch.arange(values.shape[1], device=values.device)[:, None]
            values = values + noise * seeded_normal(
                seeds, observation.metered * values.shape[1] + snapshot, values.shape[3]
            )
        read = ~values.isnan()
        descriptors = observation.at_meters(self.scaled(observation.descriptors)[:, None])
        parts = [self._tamed(values.where(read, 0)), read.to(values.dtype), observation.at_meters(observation.clues)]
        return self.student(torch.cat([*parts, descriptors], dim=-1), observation.present, observation.metered)

    def decode(self, latent: Tensor, observation: Observation, spread: bool = True) -> Prediction:
        """``spread=False`` saves a readout the work of finding standard deviations."""
        self.architecture.check_size(observation.node_mask.shape[1], "a graph")
        decoded = self.decoder_outputs(latent, observation)
        return (
            self._predicted(decoded, observation)
            if self.readout is None
            else self.readout(decoded, observation, spread)
        )

    def decoder_outputs(self, latent: Tensor, observation: Observation) -> Tensor:
        features = self.scaled(observation.descriptors)[:, None]
        if self.spreading:
            features = torch.cat([features.expand(-1, latent.shape[1], -1, -1), observation.clues], dim=-1)
        return self.decoder(latent, features, observation.node_mask).to(features.dtype)

    def _predicted(self, decoded: Tensor, observation: Observation) -> Prediction:
        if self.channels.pooled:
            mask = observation.node_mask[:, None, :, None]
            decoded = (decoded.where(mask, 0).sum(2, keepdim=True) / mask.sum(2, keepdim=True)).expand_as(decoded)
        if self.channels.labelled:
            chance = decoded.softmax(-1)
            std = (chance * (1 - chance) + _LEAST_STD**2).sqrt().detach()
            return Prediction(chance, std, log_probability=decoded.log_softmax(-1))
        if not self.spreading:
            return Prediction(self.target_scaling.inverse(decoded))
        mean, doubt = decoded.chunk(2, dim=-1)
        std = nn.functional.softplus(doubt) + _LEAST_STD
        if self.prior is not None:
            # The decoder corrects the prior's posterior, in units of its standard deviation.
            centre, log_std = observation.clues[..., -decoded.shape[-1] :].chunk(2, dim=-1)
            mean, std = centre + mean * log_std.exp(), std * log_std.exp() / math.log(2)
        return Prediction(self.target_scaling.inverse(mean), std * self.target_scaling.std)

    def _readings(self, observation: Observation) -> Tensor:
        # Only a domain's own descriptors tell the network the unit that it would lose here.
        relative = self.anchored and self.channels.domain != ANY_GRAPH
        return observation.readings / observation.unit[:, None] if relative else observation.readings

    def scaled(self, descriptors: Tensor) -> Tensor:
        return self._tamed(self.descriptor_scaling(descriptors))

    def _tamed(self, standardised: Tensor) -> Tensor:
        """An unseen graph can lie far outside the training range; "anchored" grows only logarithmically there."""
        return standardised.asinh() if self.anchored else standardised
