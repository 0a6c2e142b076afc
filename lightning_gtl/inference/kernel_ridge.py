"""Kernel regression from readings to a snapshot's scores. Its kernel is Matérn's 5/2 plus that of ``Ridge``."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from lightning_gtl.inference.ridge import Ridge

MOST_AXES = 64
_EVALUATIONS = 40
# Of the logarithms of the length, the kernel's size and the linear part's, and of the power of the axes' deviations.
_START, _BOUNDS = (0.7, 2.0, -2.0, 0.5), ((-3.0, 4.0), (-5.0, 16.0), (-16.0, 5.0), (-0.5, 1.5))
_STRETCH, _STRETCH_PENALTY = (-4.0, 4.0), 2.0


class Kernel(NamedTuple):
    metric: np.ndarray  # [m, axes]: from the readings to coordinates in lengths
    sizes: np.ndarray  # [2]: of the kernel, against a noise of 1, and of its linear part


class _Points(NamedTuple):
    places: Tensor
    linear: Tensor


def _covariance(some: _Points, others: _Points, sizes: Tensor) -> Tensor:
    squares = some.places.square().sum(1)[:, None] + others.places.square().sum(1) - 2 * some.places @ others.places.T
    r = (5 * squares.clamp(min=1e-14)).sqrt()
    return sizes[0] * ((-r).exp() * (1 + r + r * r / 3) + 1 + sizes[1] * some.linear @ others.linear.T)


def _precision(points: _Points, sizes: Tensor) -> Tensor:
    covariance = _covariance(points, points, sizes)
    # Rounding must not outweigh the noise.
    noise = 1 + 1e-13 * covariance.trace()
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance + torch.diag(noise.expand(len(covariance)))))


def _within_blocks(precision: Tensor, blocks: np.ndarray, columns: Tensor) -> Tensor:
    """With the regression's weights as ``columns``, each snapshot's error under a fit without its block."""
    if len(np.unique(blocks)) == len(blocks):
        return columns / precision.diagonal()[:, None]
    return torch.linalg.solve(precision * torch.from_numpy(blocks[:, None] == blocks), columns)


def _linear(ridge: Ridge, inputs: np.ndarray) -> Tensor:
    return torch.from_numpy((inputs - ridge.centre) / np.sqrt(ridge.penalty * ridge.count))


class KernelRidge:
    """From noisy ``inputs`` [T, m] to ``targets`` [T, r].

    Attributes:
        errors: Of each snapshot, under a fit without its block.
        novelty: Its predictive variance under that fit.
    """

    def __init__(
        self, kernel: Kernel, ridge: Ridge, inputs: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> None:
        self._kernel, self._ridge, self._sizes = kernel, ridge, torch.from_numpy(kernel.sizes)
        self._anchors = self._points(inputs)
        self._precision = _precision(self._anchors, self._sizes)
        self._weights = self._precision @ torch.from_numpy(targets - ridge.level)
        self.errors = _within_blocks(self._precision, blocks, self._weights).numpy()
        identity = torch.eye(len(inputs), dtype=torch.float64)
        self.novelty = _within_blocks(self._precision, blocks, identity).diagonal().clamp(min=1).numpy()

    def __call__(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets, and the novelty."""
        points = self._points(inputs)
        cross = _covariance(points, self._anchors, self._sizes)
        prior = self._sizes[0] * (2 + self._sizes[1] * points.linear.square().sum(1))
        novelty = 1 + (prior - (cross @ self._precision * cross).sum(1)).clamp(min=0)
        return self._ridge.level + (cross @ self._weights).numpy(), novelty.numpy()

    def _points(self, inputs: np.ndarray) -> _Points:
        places = torch.from_numpy((inputs - self._ridge.centre) @ self._kernel.metric)
        return _Points(places, _linear(self._ridge, inputs))


@torch.inference_mode(False)
@torch.enable_grad()
def best_kernel(ridge: Ridge, inputs: np.ndarray, targets: np.ndarray, blocks: np.ndarray) -> Kernel:
    """By the left-out error. Each principal axis of the readings has a length, and if they are few each reading too."""
    centred, width = inputs - ridge.centre, inputs.shape[1]
    variances, axes = (each[..., -MOST_AXES:] for each in np.linalg.eigh(centred.T @ centred / len(inputs)))
    deviations, axes = torch.from_numpy(variances.clip(min=1) ** 0.5), torch.from_numpy(axes.copy())
    count, linear = len(deviations), _linear(ridge, inputs)
    readings, wanted = torch.from_numpy(centred), torch.from_numpy(targets)

    def kernel(settings: Tensor) -> tuple[Tensor, Tensor]:
        (length, _, _, power), (by_axis, by_reading) = settings[:4], settings[4:].exp().chunk(2)
        weights = deviations**power
        metric = axes * (weights / weights.norm() * by_axis / deviations / length.exp())
        return (metric @ axes.T * by_reading if count == width else metric), settings[1:3].exp()

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        settings = torch.tensor(values, requires_grad=True)
        metric, sizes = kernel(settings)
        precision = _precision(_Points(readings @ metric, linear), sizes)
        errors = _within_blocks(precision, blocks, precision @ wanted)
        total = (errors.square().mean() + 1e-30).log() + _STRETCH_PENALTY * settings[4:].square().sum() / len(inputs)
        return total.item(), torch.autograd.grad(total, settings)[0].numpy()

    start, bounds = np.r_[_START, np.zeros(2 * count)], [*_BOUNDS, *[_STRETCH] * (2 * count)]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": _EVALUATIONS})
    return Kernel(*(each.numpy() for each in kernel(torch.from_numpy(best.x))))
