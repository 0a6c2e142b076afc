"""The compiled update under autograd. It runs on the host, so a device waits once for each pass."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.transfer import to_device
from lightning_gtl.domains.power.solver.batched import Problem, condition_all, gradient_all

Outputs = tuple[Tensor, Tensor]


class Rows(NamedTuple):
    """Between padded tensors [G, S, N, ...] and the solver's rows."""

    slot: np.ndarray  # each row's place in a flattened [G, S, N]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, mask: np.ndarray, snapshots: int) -> "Rows":
        mask = mask[:, None].repeat(snapshots, axis=1)
        return cls(np.flatnonzero(mask), mask.shape)

    def packed(self, padded: Tensor) -> np.ndarray:
        return padded.detach().flatten(0, 2).numpy()[self.slot].astype(float)

    def padded(self, rows: np.ndarray, fill: float = 0) -> Tensor:
        values = np.full((*self.shape, *rows.shape[1:]), fill, rows.dtype)
        values.reshape(-1, *rows.shape[1:])[self.slot] = rows
        return torch.from_numpy(values)


class _Update(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, priors: Tensor, problem: Problem, rows: Rows, converge: bool, with_std: bool) -> Outputs:
        ctx.problem, ctx.rows = problem, rows
        ctx.priors = [rows.packed(prior) for prior in to_device(priors, "cpu")]
        found = [
            condition_all(problem, prior, converge, with_std and not index) for index, prior in enumerate(ctx.priors)
        ]
        means = torch.stack([rows.padded((voltage - 1)[:, None].view(float)) for voltage, _ in found])
        means, variance = to_device((means.to(priors.dtype), rows.padded(found[0][1]).to(priors.dtype)), priors.device)
        ctx.mark_non_differentiable(variance)
        return means, variance

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None, None, None]:
        problem, rows = ctx.problem, ctx.rows
        gradients = [
            rows.padded(gradient_all(problem, prior, rows.packed(push).view(complex).ravel()))
            for prior, push in zip(ctx.priors, to_device(upstream[0], "cpu"), strict=True)
        ]
        return to_device(torch.stack(gradients).to(upstream[0].dtype), upstream[0].device), None, None, None, None


def sparse_update(priors: Tensor, problem: Problem, rows: Rows, converge: bool, with_std: bool) -> Outputs:
    """As ``dense_update``. With ``converge`` it is repeated about its own result, and the gradient is the first's."""
    return _Update.apply(priors, problem, rows, converge, with_std)
