"""Change 3 for training: the Gaussian update as a differentiable readout, in float64 whatever the precision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.batch import Batch, Observation, Observed, metered_nodes
from lightning_gtl.nn.network import Prediction, Readout
from lightning_gtl.power.dense_update import admittance_entries, dense_update
from lightning_gtl.power.prior import OUTPUTS, SHAPING, negative_log_density, prior_columns, shaped
from lightning_gtl.power.solver.batched import condition_all, gradient_all, screen_all
from lightning_gtl.power.solver.passes import CLUES

STD_FLOOR = 2e-5
DEFAULT_STD = np.empty((0, 0, 4))
_MOST_DENSE_NODES = 512


@dataclass
class _Screened:
    """What the compiled update needs, with a row per node and snapshot."""

    slot: Tensor  # each row's place in a flattened [G, S, N]
    shape: torch.Size
    problem: tuple[Any, ...] = ()

    def rows(self, padded: Tensor) -> np.ndarray:
        return padded.detach().cpu().flatten(0, 2).index_select(0, self.slot).double().numpy()

    def padded(self, rows: np.ndarray, like: Tensor | None = None) -> Tensor:
        values = torch.from_numpy(rows) if like is None else torch.from_numpy(rows).to(like.dtype)
        values = values.new_zeros(self.shape.numel(), *rows.shape[1:]).index_copy_(0, self.slot, values)
        return values.unflatten(0, self.shape).to("cpu" if like is None else like.device)


@dataclass
class _GridPrediction(Prediction):
    prior: Any = None


class _Update(torch.autograd.Function):
    """A prior [G, S, N, PRIOR_COLUMNS] to ``u - 1`` and the variances of its magnitude and angle, both [G, S, N, 2]."""

    @staticmethod
    def forward(ctx: Any, prior: Tensor, grids: _Screened, converge: bool, spread: bool) -> tuple[Tensor, Tensor]:
        ctx.grids, ctx.prior = grids, grids.rows(prior)
        voltage, variance = condition_all(*grids.problem, ctx.prior, converge, spread)
        mean, variance = (grids.padded(each, prior) for each in ((voltage - 1)[:, None].view(np.float64), variance))
        ctx.mark_non_differentiable(variance)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None, None]:
        push = ctx.grids.rows(upstream[0]).view(complex).ravel()
        return ctx.grids.padded(gradient_all(*ctx.grids.problem, ctx.prior, push), upstream[0]), None, None, None


class GridConditioning(Readout):
    """Screens the readings, and conditions the decoder's prior on those that remain.

    Args:
        accuracy: The meters' default accuracy, as ``weigh`` takes it.
    """

    inputs, clues = len(OUTPUTS), CLUES
    shaping: Tensor

    def __init__(self, accuracy: Sequence[float]) -> None:
        super().__init__()
        self.accuracy = np.array(accuracy, dtype=float)
        self.register_buffer("shaping", torch.tensor(SHAPING), persistent=False)

    @torch.compiler.disable
    def screen(self, observation: Observed) -> Observed:
        device, observation = observation.readings.device, observation.to("cpu")
        packed, shape = observation.solvers, observation.readings.shape[:3]
        grids = _Screened(observation.node_mask[:, None].expand(shape).flatten().nonzero()[:, 0], shape)
        values = grids.rows(observation.readings)
        weight, start, clues, doubt, misfit = screen_all(*packed, values, self.accuracy)
        grids.problem = (*packed, values, weight, start)
        physics = observation.physics | admittance_entries(packed, shape[2])
        physics |= {"weight": grids.padded(weight), "start": grids.padded(start)}
        physics |= {"doubt": torch.from_numpy(doubt).float(), "misfit": torch.from_numpy(misfit).float()}
        readings = observation.readings.where(physics["weight"] > 0, torch.nan)
        # A slack is always a token: its clues hold what branch meters, and all meters together, say.
        tokens = metered_nodes(~readings.isnan().all(-1) | (physics["slack"][:, None] > 0))
        found = replace(
            observation, readings=readings, solvers=grids, physics=physics, clues=grids.padded(clues), **tokens
        )
        return found.to(device)

    def forward(self, decoded: Tensor, observation: Observation, spread: bool) -> Prediction:
        outputs, physics = shaped(decoded, self.shaping), observation.physics
        prior = prior_columns(outputs, physics["rating"][:, None])
        mean, variance = (each.to(prior.dtype) for each in self._update(prior, observation, spread))
        std = (variance.clamp(min=0) + STD_FLOOR**2).sqrt() * outputs[..., -2:] if spread else None
        # Errors count against what the fixed prior leaves in doubt, so an easy grid weighs as much as a hard one.
        return _GridPrediction(mean, std, physics["doubt"].sqrt()[..., None, None], physics["misfit"], prior=prior)

    @torch.compiler.disable
    def _update(self, prior: Tensor, observation: Observation, spread: bool) -> tuple[Tensor, Tensor]:
        if self.training and prior.device.type != "cpu" and prior.shape[2] <= _MOST_DENSE_NODES:
            return dense_update(prior, observation, spread)
        return _Update.apply(prior, observation.solvers, not self.training, spread)

    def errors(self, prediction: Prediction, target: Tensor) -> Tensor:
        """Along the estimated voltage and across it, as the variances are."""
        voltage = 1 + torch.view_as_complex(prediction.mean.detach())
        return torch.view_as_real(torch.view_as_complex(prediction.mean.detach() - target) * voltage.sgn().conj())

    def prior_loss(self, prediction: Any, batch: Batch) -> Tensor:
        shares = batch.target.new_zeros(batch.target.shape).flatten(0, 2)
        shares = shares.index_copy(0, batch.slot, torch.view_as_real(batch.state[:, 1])).view_as(batch.target)
        power = shares * batch.unit[:, None, :, 2:]
        return negative_log_density(prediction.prior, batch.physics["rating"][:, None], power).mean(1)
