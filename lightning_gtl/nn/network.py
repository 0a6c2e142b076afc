"""Both encoders, the shared decoder and their scaling, as one module."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch, Observation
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
    prior: Tensor | None = None  # the mean before conditioning on the readings
    misfit: Tensor | None = None  # [G, S]: chi-square per reading, near 1 if the readings fit the prior


class Readout(nn.Module):
    """A domain's own way from ``inputs`` decoder outputs per node to a prediction."""

    inputs: int

    def forward(self, decoded: Tensor, observation: Observation, spread: bool) -> Prediction:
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
        self.student = Student(architecture, 2 * channels.signal + channels.descriptors) if student else None
        outputs = channels.target if readout is None else readout.inputs
        self.decoder = (
            AnchoredDecoder(architecture, channels.descriptors, outputs)
            if self.anchored
            else QueryDecoder(architecture, outputs)
        )

    def fit_scaling(self, batches: Iterable[Batch]) -> None:
        """Take the statistics from training batches: readings over metered nodes, the rest over all nodes."""
        for batch in batches:
            self.signal_scaling.update(self._readings(batch))
            self.descriptor_scaling.update(batch.descriptors[batch.node_mask])
            self.target_scaling.update(batch.target.flatten(0, 2)[batch.slot])
            if self.teacher is not None:
                self.teacher.scaling.update(torch.view_as_real(batch.state).flatten(1))

    def encode_state(self, batch: Batch) -> Tensor:
        """The teacher's latents [G, S, latent]."""
        if self.teacher is None:
            raise RuntimeError("this network has no teacher")
        return self.teacher(batch, self._descriptors(batch))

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
        descriptors = observation.at_meters(self._descriptors(observation)[:, None])
        tokens = torch.cat([self._tamed(values.where(read, 0)), read.to(values.dtype), descriptors], dim=-1)
        return self.student(tokens, read.any(-1), observation.metered)

    def decode(self, latent: Tensor, observation: Observation, spread: bool = True) -> Prediction:
        """``spread=False`` saves a readout the work of finding standard deviations."""
        self.architecture.check_size(observation.node_mask.shape[1], "a graph")
        decoded = self.decoder(latent, self._descriptors(observation), observation.node_mask)
        if self.readout is None:
            return Prediction(self.target_scaling.inverse(decoded))
        return self.readout(decoded, observation, spread)

    def _readings(self, observation: Observation) -> Tensor:
        return observation.readings / observation.unit[:, None] if self.anchored else observation.readings

    def _descriptors(self, observation: Observation) -> Tensor:
        return self._tamed(self.descriptor_scaling(observation.descriptors))

    def _tamed(self, standardised: Tensor) -> Tensor:
        """An unseen graph can lie far outside the training range; "anchored" grows only logarithmically there."""
        return standardised.asinh() if self.anchored else standardised
