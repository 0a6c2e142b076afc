"""Power grids, and the two models of them. The target is ``u - 1``, and ``power/solver`` has the equations.

With V0 the no-load voltages, `u = V / V0`, which removes taps and phase shifts. Powers are in MVA, which removes the
power base. A bus's descriptors are its voltage drop at rated load and rise at rated generation, its driving-point
impedance, its ratings as shares and in MVA, and a few totals of its grid. None depends on the numbering.

For deployment the student and the decoder are compiled. Past 192 metered buses the built-in student reads an even
sample of them, and the update always uses all.

On a GPU, training's update is dense, with one float64 inverse a step and no wait. That is cubic in the buses, so a
batch with a grid past 512 buses goes through the sparse solver on the host, with one wait each way. So does the update
in evaluation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.padding import padded
from lightning_gtl.domains.power.dense_update import dense_update
from lightning_gtl.domains.power.meters import ACCURACY, GridMeters
from lightning_gtl.domains.power.prior import OUTPUTS, SHAPING, STD_FLOOR, negative_log_density, prior_columns, shaped
from lightning_gtl.domains.power.screening import GridPhysics, ScreenedGrids, gather_grids, screen_grids
from lightning_gtl.domains.power.solver.passes import CLUES
from lightning_gtl.domains.power.solver.system import COVARIANCE, PRIOR_COLUMNS, SLACK_MEAN
from lightning_gtl.domains.power.sparse_update import sparse_update
from lightning_gtl.errors import InputError
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import Domain


@dataclass(kw_only=True)
class GridPosterior(Posterior):
    prior: Tensor  # [G, S, N, PRIOR_COLUMNS]


class GridDomain(Domain[GridPhysics]):
    """The decoder gives the voltages from the latent alone."""

    name, noun, units = "grid", "grid", "pu of the no-load voltage"
    hypotheses = "their units, signs and buses, and the switch states"
    node_noun, target_names = "bus", ("real part of the voltage, less 1", "imaginary part of the voltage")
    tolerance = 0.004
    default_form = "anchored"
    _served_elsewhere = "for power grids: open it with Estimator.load"

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        if len(channels.accuracy) != len(ACCURACY):
            raise InputError(f"a grid's meters cannot have the accuracy {channels.accuracy}")
        self.accuracy = np.array(channels.accuracy, dtype=float)

    @classmethod
    def _build(cls, architecture: Architecture, channels: Channels) -> Domain:
        if architecture.by_node:
            raise InputError(f"grids take the form 'anchored' or 'paper', not {architecture.form!r}")
        if architecture.conditioned and not architecture.diffusion_steps:
            return ConditionedGrid(architecture, channels)
        return super()._build(architecture, channels)

    @classmethod
    def describe(cls, structure: Structure, architecture: Architecture) -> np.ndarray:
        if architecture.descriptors:
            raise InputError("grids have descriptors of their own: leave the architecture's descriptors empty")
        return super().describe(structure, architecture)

    @classmethod
    def _accuracy_of(cls, meters: Meters) -> tuple[float, ...]:
        if isinstance(meters, GridMeters):
            return ACCURACY
        magnitude, angle, *powers = np.resize(np.asarray(meters.noise), 4).tolist()
        return magnitude, angle, 0.0, max(powers)

    def gather(self, structures: Sequence[Structure], nodes: int) -> GridPhysics:
        return gather_grids(structures)

    def _observe(
        self, structures: Sequence[Structure], times: Sequence[np.ndarray], readings: Sequence[np.ndarray]
    ) -> Observation[GridPhysics]:
        """A grid's readings may go on past its nodes, with those of its system's terminals."""
        at_nodes, at_terminals = zip(
            *(np.split(own, [each.nodes], axis=1) for each, own in zip(structures, readings, strict=True)), strict=True
        )
        observation = super()._observe(structures, times, at_nodes)
        if any(each.size for each in at_terminals):
            observation.physics = observation.physics._replace(branch_readings=padded(at_terminals, fill=np.nan))
        return observation

    def baselines(self, observation: Observation[GridPhysics]) -> dict[str, Tensor]:
        grids = screen_grids(observation, self.accuracy, sample_tokens=False)
        fixed = torch.view_as_real(grids.by_node.padded(grids.sparse.start - 1)).float()
        return super().baselines(observation) | {"the physics with a fixed prior": fixed}

    def _signal(self, observation: Observation) -> Tensor:
        # The paper's descriptors would not tell the network the unit that it loses here.
        return observation.readings if self.architecture.spectral else observation.readings / observation.unit[:, None]

    def _exported(self, decoded: Tensor, screened: Screened) -> Tensor:
        return self.target_scaling.inverse(decoded)


class ConditionedGrid(GridDomain):
    """The decoder gives a prior over the powers, which is conditioned on the readings in float64 at any precision.

    Residuals are the screen's, under a fixed prior: the learned one has already seen each reading.
    """

    clue_channels, screens_on_host = CLUES, True
    shaping: Tensor

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        self.outputs, self.built_in = len(OUTPUTS), not (architecture.student or architecture.decoder)
        self.register_buffer("shaping", torch.tensor(SHAPING), persistent=False)

    @torch.compiler.disable
    def screen(self, observation: Observation[GridPhysics]) -> ScreenedGrids:
        return screen_grids(observation, self.accuracy, sample_tokens=self.built_in)

    def condition(self, decoded: Tensor, screened: Screened[GridPhysics]) -> Posterior:
        return self._condition_each([decoded], screened, with_std=True)[0]

    def _condition_each(self, decodings: Sequence[Tensor], screened: Screened, with_std: bool) -> list[Posterior]:
        grids, outputs = cast(ScreenedGrids, screened), shaped(torch.stack([*decodings]), self.shaping)
        priors = prior_columns(outputs, grids.physics.rating[:, None])
        loosened = priors + torch.nn.functional.pad(grids.looseness, (COVARIANCE, PRIOR_COLUMNS - SLACK_MEAN))
        means, variance = self._update(loosened, grids, with_std)
        variance = (variance.clamp(min=0) + STD_FLOOR**2) * outputs[0, ..., -2:].square() + grids.doubt
        std = variance.sqrt() if with_std else None
        # Errors count against the fixed prior's standard deviation, so an easy grid weighs as much as a hard one.
        shared = grids.residuals, grids.misfit, grids.variance.sqrt()[..., None, None]
        return [
            GridPosterior(mean, None if index else std, *shared, prior=prior)
            for index, (mean, prior) in enumerate(zip(means.unbind(), priors.unbind(), strict=True))
        ]

    @torch.compiler.disable
    def _update(self, priors: Tensor, grids: ScreenedGrids, with_std: bool) -> tuple[Tensor, Tensor]:
        if self.training and priors.device.type != "cpu" and grids.dense is not None:
            return dense_update(priors, grids.dense, grids.physics.slack, grids.node_mask, with_std)
        return sparse_update(priors, grids.sparse, grids.by_node, not self.training, with_std)

    def _errors(self, posterior: Posterior, target: Tensor) -> Tensor:
        """Along the estimated voltage and across it, as the variances are."""
        voltage = 1 + torch.view_as_complex(posterior.mean.detach())
        return torch.view_as_real(torch.view_as_complex(posterior.mean.detach() - target) * voltage.sgn().conj())

    def _prior_loss(self, posterior: Posterior, batch: Batch) -> Tensor:
        shares = batch.target.new_zeros(batch.target.shape).flatten(0, 2)
        shares = shares.index_copy(0, batch.slot, torch.view_as_real(batch.state[:, 1])).view_as(batch.target)
        prior, power = cast(GridPosterior, posterior).prior, shares * batch.unit[:, None, :, 2:]
        return negative_log_density(prior, batch.physics.rating[:, None], power).mean(1)

    def _exported(self, decoded: Tensor, screened: Screened) -> Tensor:
        return shaped(decoded, self.shaping)
