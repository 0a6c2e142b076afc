"""Both encoders, the shared decoder and their scaling, as one module."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch, Observation, Observed
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.decoders import AnchoredDecoder, QueryDecoder
from lightning_gtl.nn.student import Student
from lightning_gtl.nn.teacher import Teacher


@dataclass
class Prediction:
    """Node outputs [G, S, N, Y] in the target's own units. Only a ``Readout`` fills in more than the mean."""

    mean: Tensor
    std: Tensor | None = None
    scale: Tensor | None = None  # [G, S, 1, 1]: divides the reconstruction error, in place of the training spread
    misfit: Tensor | None = None  # [G, S]: chi-square per reading, near 1 if the readings fit the prior


class Readout(nn.Module):
    """A domain's own way from ``inputs`` decoder outputs per node to a prediction."""

    inputs: int
    clues: int

    def screen(self, observation: Observed) -> Observed:
        """The observation without its gross errors, and with ``clues`` channels of clues."""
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
        self.teacher = Teacher(architecture, channels) if teacher else None
        token = 2 * channels.signal + channels.descriptors + (0 if readout is None else readout.clues)
        self.student = Student(architecture, token) if student else None
        outputs = channels.target if readout is None else readout.inputs
        self.decoder = (
            AnchoredDecoder(architecture, channels.descriptors, outputs)
            if self.anchored
            else QueryDecoder(architecture, outputs)
        )

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Take the statistics from training batches: readings over metered nodes, the rest over all nodes."""
        for batch in batches:
            self.signal_scaling.update(self._readings(self.screen(batch)))
            self.descriptor_scaling.update(batch.descriptors[batch.node_mask])
            self.target_scaling.update(batch.target.flatten(0, 2)[batch.slot])
            if self.teacher is not None:
                self.teacher.scaling.update(torch.view_as_real(batch.state).flatten(1))

    def screen(self, observation: Observed) -> Observed:
        """The first step on any observation: ``encode_readings`` and ``decode`` take what this returns."""
        return observation if self.readout is None else self.readout.screen(observation)

    def errors(self, prediction: Prediction, target: Tensor) -> Tensor:
        return prediction.mean - target if self.readout is None else self.readout.errors(prediction, target)

    def encode_state(self, batch: Batch) -> Tensor:
        """The teacher's latents [G, S, latent]."""
        if self.teacher is None:
            raise RuntimeError("this network has no teacher")
        return self.teacher(batch, self.scaled(batch.descriptors))

    def encode_readings(
        self, observation: Observation, noise: float = 0.0, generator: torch.Generator | None = None
    ) -> Tensor:
        """The student's latents [G, S, latent]. ``noise`` is injected into the standardised readings alone."""
        if self.student is None:
            raise RuntimeError("this network has no student")
        self.architecture.check_size(observation.node_mask.shape[1], "a graph")
        values = self.signal_scaling(observation.at_meters(self._readings(observation)))
        if noise:
            values = values + noise * torch.empty_like(values).normal_(generator=generator)
        read = ~values.isnan()
        descriptors = observation.at_meters(self.scaled(observation.descriptors)[:, None])
        parts = [self._tamed(values.where(read, 0)), read.to(values.dtype), observation.at_meters(observation.clues)]
        return self.student(torch.cat([*parts, descriptors], dim=-1), observation.present, observation.metered)

    def decode(self, latent: Tensor, observation: Observation, spread: bool = True) -> Prediction:
        """``spread=False`` saves a readout the work of finding standard deviations."""
        self.architecture.check_size(observation.node_mask.shape[1], "a graph")
        decoded = self.decoder(latent, self.scaled(observation.descriptors), observation.node_mask)
        if self.readout is None:
            return Prediction(self.target_scaling.inverse(decoded))
        return self.readout(decoded, observation, spread)

    def _readings(self, observation: Observation) -> Tensor:
        return observation.readings / observation.unit[:, None] if self.anchored else observation.readings

    def scaled(self, descriptors: Tensor) -> Tensor:
        return self._tamed(self.descriptor_scaling(descriptors))

    def _tamed(self, standardised: Tensor) -> Tensor:
        """An unseen graph can lie far outside the training range; "anchored" grows only logarithmically there."""
        return standardised.asinh() if self.anchored else standardised
