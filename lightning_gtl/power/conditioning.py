"""Change 3 for training: the compiled Gaussian update as a differentiable readout. It runs on the CPU, in float64."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.batch import Batch, Observed, metered_nodes
from lightning_gtl.nn.network import Prediction, Readout
from lightning_gtl.power.prior import OUTPUTS, negative_log_density, prior_columns, shaped
from lightning_gtl.power.solver.gross_errors import weigh
from lightning_gtl.power.solver.passes import CLUES, condition, screen
from lightning_gtl.power.solver.update import prior_gradient

STD_FLOOR = 2e-5
DEFAULT_STD = np.empty((0, 0, 4))


class _Screened(NamedTuple):
    """One graph's snapshots, ready for the update."""

    system: Any
    values: np.ndarray
    weight: np.ndarray
    voltage: np.ndarray
    doubt: np.ndarray
    misfit: np.ndarray


@dataclass
class _GridPrediction(Prediction):
    prior: Any = None


def _unpadded(padded: Tensor, graphs: Sequence[_Screened]) -> Iterator[np.ndarray]:
    for values, graph in zip(padded.detach().cpu().numpy(), graphs, strict=True):
        yield np.ascontiguousarray(values[:, : graph.voltage.shape[1]], dtype=np.float64)


def _padded(arrays: Sequence[np.ndarray], like: Tensor) -> Tensor:
    padded = torch.zeros(*like.shape[:3], arrays[0].shape[-1], dtype=like.dtype)
    for place, array in zip(padded.numpy(), arrays, strict=True):
        place[:, : array.shape[1]] = array
    return padded.to(like.device)


class _Update(torch.autograd.Function):
    """A prior [G, S, N, PRIOR_COLUMNS] to ``u - 1`` and the variances of its magnitude and angle, both [G, S, N, 2]."""

    @staticmethod
    def forward(
        ctx: Any, prior: Tensor, graphs: list[_Screened], converge: bool, spread: bool
    ) -> tuple[Tensor, Tensor]:
        ctx.graphs, ctx.priors = graphs, list(_unpadded(prior, graphs))
        solved = [
            condition(graph.system, own, graph.values, graph.weight, graph.voltage, converge, spread)
            for graph, own in zip(graphs, ctx.priors, strict=True)
        ]
        mean = _padded([(voltage - 1)[..., None].view(np.float64) for voltage, _ in solved], prior)
        variance = _padded([variance for _, variance in solved], prior)
        ctx.mark_non_differentiable(variance)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None, None]:
        gradients = [
            prior_gradient(graph.system, own, graph.values, graph.weight, graph.voltage, push.view(complex)[..., 0])
            for graph, own, push in zip(ctx.graphs, ctx.priors, _unpadded(upstream[0], ctx.graphs), strict=True)
        ]
        return _padded(gradients, upstream[0]), None, None, None


class GridConditioning(Readout):
    """Screens the readings, and conditions the decoder's prior on those that remain.

    Args:
        accuracy: The meters' default accuracy, as ``weigh`` takes it.
    """

    inputs, clues = len(OUTPUTS), CLUES

    def __init__(self, accuracy: Sequence[float]) -> None:
        super().__init__()
        self.accuracy = np.array(accuracy, dtype=float)

    def screen(self, observation: Observed) -> Observed:
        graphs, clues, kept = [], [], []
        for system, readings in zip(observation.solvers, observation.readings.cpu().numpy(), strict=True):
            values = np.ascontiguousarray(readings[:, : len(system.order)], dtype=np.float64)
            weight, reason = weigh(system, values, DEFAULT_STD, self.accuracy)
            voltage, own_clues, doubt, misfit = screen(system, values, weight, reason)
            graphs.append(_Screened(system, values, weight, voltage, doubt, misfit))
            clues.append(own_clues)
            kept.append(weight > 0)
        readings = observation.readings.where(_padded(kept, observation.readings) > 0, torch.nan)
        # A slack is always a token: its clues hold what branch meters, and all meters together, say.
        present = ~readings.isnan().all(-1) | (observation.physics["slack"][:, None] > 0)
        return replace(
            observation, readings=readings, solvers=graphs, clues=_padded(clues, readings), **metered_nodes(present)
        )

    def forward(self, decoded: Tensor, observation: Observed, spread: bool) -> Prediction:
        def by_snapshot(field: str) -> Tensor:
            return torch.from_numpy(np.stack([getattr(graph, field) for graph in observation.solvers])).to(outputs)

        outputs = shaped(decoded.to(observation.readings.dtype))
        prior = prior_columns(outputs, observation.physics["rating"][:, None])
        mean, variance = _Update.apply(prior, observation.solvers, not self.training, spread)
        std = (variance.clamp(min=0) + STD_FLOOR**2).sqrt() * outputs[..., -2:] if spread else None
        # Errors count against what the fixed prior leaves in doubt, so an easy grid weighs as much as a hard one.
        scale = by_snapshot("doubt").sqrt()[..., None, None]
        return _GridPrediction(mean, std, scale, by_snapshot("misfit"), prior)

    def errors(self, prediction: Prediction, target: Tensor) -> Tensor:
        """Along the estimated voltage and across it, as the variances are."""
        voltage = 1 + torch.view_as_complex(prediction.mean.detach())
        return torch.view_as_real(torch.view_as_complex(prediction.mean.detach() - target) * voltage.sgn().conj())

    def prior_loss(self, prediction: Any, batch: Batch) -> Tensor:
        shares = batch.target.new_zeros(batch.target.shape).flatten(0, 2)
        shares = shares.index_copy(0, batch.slot, torch.view_as_real(batch.state[:, 1])).view_as(batch.target)
        with torch.autocast(shares.device.type, enabled=False):
            power = shares * batch.unit[:, None, :, 2:]
            return negative_log_density(prediction.prior, batch.physics["rating"][:, None], power).mean()
