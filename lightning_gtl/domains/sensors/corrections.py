"""What a linear estimate of the same instant misses, learned from its errors on a site's history.

Each correction is fitted once. Its ``then`` is its result on the history, each fold from the others, and a call gives
it for the present.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gtl.domains.sensors.timelines import shifted, smoothed

_OWN_RIDGE, _SHARED_RIDGE = 100.0, 100.0
_MODES, _MOST_LANDMARKS = 16, 320
_ANALOGUE_RIDGES = (0.2, 2.0, 20.0)
# With fewer snapshots, what comes before and after them is unknown.
FEWEST_FOR_LAGS, FEWEST_FOR_CONTEXT = 3, 8


class Validation(NamedTuple):
    folds: list[slice]
    node_weights: Tensor  # [N]: how much each node's error counts


class RidgeCorrection:
    """Per-node ridge regression of the error on hinge and lag features, shrunk towards the regression of all nodes."""

    def __init__(self, then: Tensor, errors: Tensor, validation: Validation, with_lags: bool) -> None:
        self._range, self._with_lags = (then.amin(0), then.amax(0)), with_lags
        folds, features = validation.folds, self._hinges_and_lags(then)
        targets = errors.nan_to_num().T[..., None]
        known = features * ~errors.isnan().T[..., None]
        grams = torch.stack([known[:, fold].mT @ known[:, fold] for fold in folds])
        sums = torch.stack([known[:, fold].mT @ targets[:, fold] for fold in folds])
        # Without each fold in turn, and then with all.
        grams, sums = (torch.cat([each.sum(0) - each, each.sum(0, keepdim=True)]) for each in (grams, sums))
        identity = torch.eye(known.shape[2], dtype=torch.float32)
        shared = torch.linalg.solve(grams.sum(1) + _SHARED_RIDGE * identity, sums.sum(1))[:, None]
        *by_fold, self._slopes = torch.linalg.solve(grams + _OWN_RIDGE * identity, sums + _OWN_RIDGE * shared)
        held_out = [features[:, fold] @ slopes for fold, slopes in zip(folds, by_fold, strict=True)]
        predictions = torch.cat(held_out, dim=1).squeeze(2).T
        self._gain = _shrinkage_gain(predictions, errors, validation.node_weights)
        self.then = then + self._gain * predictions

    def __call__(self, now: Tensor) -> Tensor:
        """The estimate ``now`` [T, N], corrected."""
        return now + self._gain * (self._hinges_and_lags(now) @ self._slopes).squeeze(2).T

    def _hinges_and_lags(self, estimate: Tensor) -> Tensor:
        """[N, T, features]. The hinges do not extrapolate past the history's range."""
        inside = estimate.clamp(*self._range)
        features = [inside, inside.relu(), (inside - 1).relu(), (-1 - inside).relu(), torch.ones_like(inside) / 4]
        if self._with_lags:
            others = shifted(estimate, -1), shifted(estimate, 1), smoothed(estimate, 3), smoothed(estimate, 10)
            features += [2 * (each - estimate) for each in others]
        return torch.stack(features, dim=2).transpose(0, 1)


def _shrinkage_gain(predictions: Tensor, errors: Tensor, node_weights: Tensor) -> Tensor:
    """[N]: the slope of each node's errors on their ``predictions``, shrunk towards that of all nodes."""
    covariance = (predictions * errors).nansum(0)
    variance = (predictions.square() + 0 * errors).nansum(0) + 1e-9
    overall = (covariance @ node_weights) / (variance @ node_weights + 1e-9)
    ridge = 30 * errors.nan_to_num().square().mean(0)
    return ((covariance + ridge * overall) / (variance + ridge)).clamp(0, 1.2)


class AnalogueCorrection:
    """Kernel regression of the ``errors`` [H, N] on the state of the sensors ``then`` [H, R]."""

    def __init__(
        self, then: Tensor, variances: Tensor, errors: Tensor, validation: Validation, with_context: bool
    ) -> None:
        self._weights, self._with_context = variances**0.25, with_context
        self._axes = _principal_axes(self._weighted(then))
        self._features = _Nystroem(states := self._states(then))
        past, targets = self._features(states), errors.nan_to_num()
        gram, sums = past.T @ past, past.T @ targets
        ridges = past.new_tensor(_ANALOGUE_RIDGES)[:, None, None] * torch.eye(len(gram), dtype=torch.float32)

        def slopes(gram: Tensor, sums: Tensor) -> Tensor:
            return torch.cholesky_solve(sums, torch.linalg.cholesky(gram + ridges))

        def held_out(fold: slice) -> Tensor:
            return past[fold] @ slopes(gram - past[fold].T @ past[fold], sums - past[fold].T @ targets[fold])

        by_ridge = torch.cat([held_out(fold) for fold in validation.folds], dim=1)
        weights = (-60 * ((by_ridge - errors).square().nansum(1) @ validation.node_weights + 1e-9).log()).softmax(0)
        predictions = torch.tensordot(weights, by_ridge, 1)
        gain = _shrinkage_gain(predictions, errors, validation.node_weights)
        self.then = gain * predictions
        self._slopes = gain * torch.tensordot(weights, slopes(gram, sums), 1)

    def __call__(self, now: Tensor) -> Tensor:
        """The errors [T, N] to expect, from the sensors ``now`` [T, R]."""
        return self._features(self._states(now)) @ self._slopes

    def _weighted(self, sensors: Tensor) -> Tensor:
        return sensors.clamp(-4, 4) * self._weights

    def _states(self, sensors: Tensor) -> Tensor:
        modes = self._weighted(sensors) @ self._axes
        if not self._with_context:
            return modes
        near, wide = smoothed(modes, 2), smoothed(modes, 8)
        return torch.cat([modes, near, shifted(near, 3) - shifted(near, -3), shifted(wide, -8)], dim=1)


def _principal_axes(rows: Tensor) -> Tensor:
    """From the smaller of the two Gram matrices."""
    if rows.shape[1] <= len(rows):
        return torch.linalg.eigh((rows.T @ rows).double()).eigenvectors[:, -_MODES:].float()
    energy, vectors = torch.linalg.eigh((rows @ rows.T).double())
    return rows.T @ (vectors / energy.clamp(min=1e-6).sqrt())[:, -_MODES:].float()


class _Nystroem:
    """Features of a sum of two Matérn kernels, with landmarks among the points ``then``, and of a linear one."""

    def __init__(self, then: Tensor) -> None:
        self._length = (then.var(0).sum() + 1e-6).sqrt()
        count = min(len(then) // 3, _MOST_LANDMARKS)
        self._landmarks = then[torch.linspace(0, len(then) - 1, count, dtype=torch.float32).long()]
        self._root = torch.linalg.cholesky(self._kernel(self._landmarks) + 1e-2 * torch.eye(count, dtype=torch.float32))

    def __call__(self, points: Tensor) -> Tensor:
        whitened = torch.linalg.solve_triangular(self._root.T, self._kernel(points), upper=True, left=False)
        return torch.cat([whitened.float(), points / self._length], dim=1)

    def _kernel(self, points: Tensor) -> Tensor:
        distance = torch.cdist(points.double(), self._landmarks.double()) / self._length
        return (-distance).exp() + (-3 * distance).exp() * (1 + 3 * distance)
