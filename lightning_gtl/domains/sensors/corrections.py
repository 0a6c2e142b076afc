"""What a linear estimate of the same instant misses, learned from its errors on a site's history.

Both corrections return their result on the history, each fold from the others, and on the present.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gtl.domains.sensors.timelines import shifted, smoothed

_OWN_RIDGE, _SHARED_RIDGE = 100.0, 100.0
_MODES, _MOST_LANDMARKS = 16, 320
_ANALOGUE_RIDGES = (0.2, 2.0, 20.0)
# With fewer snapshots, what comes before and after them is unknown.
_FEWEST_FOR_CONTEXT = 8


class Validation(NamedTuple):
    folds: list[slice]
    node_weights: Tensor  # [N]: how much each node's error counts


def ridge_correction(then: Tensor, now: Tensor, errors: Tensor, validation: Validation) -> tuple[Tensor, Tensor]:
    """Per-node ridge regression of the error on hinge and lag features, shrunk towards the regression of all nodes."""
    folds = validation.folds
    features_then, features_now = (_hinges_and_lags(each, then, with_lags=len(now) > 2) for each in (then, now))
    targets = errors.nan_to_num().T[..., None]
    known = features_then * ~errors.isnan().T[..., None]
    grams = torch.stack([known[:, fold].mT @ known[:, fold] for fold in folds])
    sums = torch.stack([known[:, fold].mT @ targets[:, fold] for fold in folds])
    # Without each fold in turn, and then with all.
    grams, sums = (torch.cat([each.sum(0) - each, each.sum(0, keepdim=True)]) for each in (grams, sums))
    identity = torch.eye(known.shape[2], dtype=torch.float32)
    shared = torch.linalg.solve(grams.sum(1) + _SHARED_RIDGE * identity, sums.sum(1))[:, None]
    *by_fold, overall = torch.linalg.solve(grams + _OWN_RIDGE * identity, sums + _OWN_RIDGE * shared)
    held_out = [features_then[:, fold] @ slopes for fold, slopes in zip(folds, by_fold, strict=True)]
    predictions = torch.cat(held_out, dim=1).squeeze(2).T
    gain = _shrinkage_gain(predictions, errors, validation.node_weights)
    return then + gain * predictions, now + gain * (features_now @ overall).squeeze(2).T


def _hinges_and_lags(estimate: Tensor, history: Tensor, with_lags: bool) -> Tensor:
    """[N, T, features]. The hinges do not extrapolate past the history's range."""
    inside = estimate.clamp(history.amin(0), history.amax(0))
    features = [inside, inside.relu(), (inside - 1).relu(), (-1 - inside).relu(), torch.ones_like(inside) / 4]
    if with_lags:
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


def analogue_correction(
    then: Tensor, now: Tensor, variances: Tensor, errors: Tensor, validation: Validation
) -> tuple[Tensor, Tensor]:
    """Kernel regression of the ``errors`` [H, N] on the state of the sensors, ``then`` [H, R] and ``now`` [T, R]."""
    then, now = (each.clamp(-4, 4) * variances**0.25 for each in (then, now))
    axes = _principal_axes(then)
    with_context = len(now) >= _FEWEST_FOR_CONTEXT
    past, present = _nystroem_features(_states(then @ axes, with_context), _states(now @ axes, with_context))
    targets = errors.nan_to_num()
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
    return gain * predictions, gain * torch.tensordot(weights, present @ slopes(gram, sums), 1)


def _principal_axes(rows: Tensor) -> Tensor:
    """From the smaller of the two Gram matrices."""
    if rows.shape[1] <= len(rows):
        return torch.linalg.eigh((rows.T @ rows).double()).eigenvectors[:, -_MODES:].float()
    energy, vectors = torch.linalg.eigh((rows @ rows.T).double())
    return rows.T @ (vectors / energy.clamp(min=1e-6).sqrt())[:, -_MODES:].float()


def _states(modes: Tensor, with_context: bool) -> Tensor:
    if not with_context:
        return modes
    near, wide = smoothed(modes, 2), smoothed(modes, 8)
    return torch.cat([modes, near, shifted(near, 3) - shifted(near, -3), shifted(wide, -8)], dim=1)


def _nystroem_features(then: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
    """Of a sum of two Matérn kernels, with landmarks from ``then``, and of a linear one."""
    length = (then.var(0).sum() + 1e-6).sqrt()
    landmarks = then[torch.linspace(0, len(then) - 1, min(len(then) // 3, _MOST_LANDMARKS)).long()]

    def kernel(points: Tensor) -> Tensor:
        distance = torch.cdist(points.double(), landmarks.double()) / length
        return (-distance).exp() + (-3 * distance).exp() * (1 + 3 * distance)

    root = torch.linalg.cholesky(kernel(landmarks) + 1e-2 * torch.eye(len(landmarks), dtype=torch.float32))

    def features(points: Tensor) -> Tensor:
        whitened = torch.linalg.solve_triangular(root.T, kernel(points), upper=True, left=False)
        return torch.cat([whitened.float(), points / length], dim=1)

    return features(then), features(now)
