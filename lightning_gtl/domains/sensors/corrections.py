"""What a linear estimate of the same instant misses, learned from its errors on a site's past by ridge regression.

Both return their result on the past, each fold from the others, and on the present.
"""

import torch
from torch import Tensor

from lightning_gtl.domains.sensors.timelines import shifted, smoothed

_OWN_RIDGE, _SHARED_RIDGE = 100.0, 100.0
_MODES, _MOST_LANDMARKS, _RIDGES = 16, 320, (0.04, 0.4, 4.0)
# With fewer snapshots, what comes before and after them is unknown.
_FEWEST_FOR_CONTEXT = 8


def _course(estimate: Tensor, limits: tuple[Tensor, Tensor], with_context: bool) -> Tensor:
    """[N, T, features]."""
    inside = estimate.clamp(*limits)
    features = [
        inside,
        *((inside - knee).relu() for knee in (0.0, 1.0)),
        (-1 - inside).relu(),
        torch.ones_like(inside) / 4,
    ]
    if with_context:
        others = shifted(estimate, -1), shifted(estimate, 1), smoothed(estimate, 3), smoothed(estimate, 10)
        features += [2 * (each - estimate) for each in others]
    return torch.stack(features, dim=2).transpose(0, 1)


def by_own_course(
    then: Tensor, now: Tensor, errors: Tensor, stakes: Tensor, folds: list[slice]
) -> tuple[Tensor, Tensor]:
    """Bends and delays each node's estimate, with coefficients that are pulled towards those of all nodes."""
    limits, with_context = (then.amin(0), then.amax(0)), len(now) > 2
    features, targets = _course(then, limits, with_context), errors.nan_to_num().T[..., None]
    counted, identity = features * ~errors.isnan().T[..., None], torch.eye(features.shape[2], dtype=torch.float32)
    grams = torch.stack([counted[:, fold].mT @ counted[:, fold] for fold in folds])
    sums = torch.stack([counted[:, fold].mT @ targets[:, fold] for fold in folds])
    grams, sums = (torch.cat([each.sum(0) - each, each.sum(0, keepdim=True)]) for each in (grams, sums))
    shared = torch.linalg.solve(grams.sum(1) + _SHARED_RIDGE * identity, sums.sum(1))[:, None]
    own = torch.linalg.solve(grams + _OWN_RIDGE * identity, sums + _OWN_RIDGE * shared)
    tried = torch.cat([features[:, fold] @ each for fold, each in zip(folds, own, strict=False)], dim=1)
    gain = _borne_out(tried[..., 0].T, errors, stakes)
    return then + gain * tried[..., 0].T, now + gain * (_course(now, limits, with_context) @ own[-1])[..., 0].T


def _borne_out(tried: Tensor, errors: Tensor, stakes: Tensor) -> Tensor:
    """[N]: the share of a correction that each node's errors have confirmed, pulled towards that of all nodes."""
    agreed, claimed = (tried * errors).nansum(0), (tried.square() + 0 * errors).nansum(0) + 1e-9
    overall, doubt = (agreed @ stakes) / (claimed @ stakes + 1e-9), 30 * errors.nan_to_num().square().mean(0)
    return ((agreed + doubt * overall) / (claimed + doubt)).clamp(0, 1.2)


def _states(modes: Tensor, with_context: bool) -> Tensor:
    if not with_context:
        return modes
    near, wide = smoothed(modes, 2), smoothed(modes, 8)
    return torch.cat([modes, near, shifted(near, 3) - shifted(near, -3), shifted(wide, -8)], dim=1)


def by_analogues(
    then: Tensor, now: Tensor, worth: Tensor, errors: Tensor, stakes: Tensor, folds: list[slice]
) -> tuple[Tensor, Tensor]:
    """Kernel regression of the ``errors`` [H, N] on the state of the sensors, ``then`` [H, R] and ``now`` [T, R]."""
    then, now = (each.clamp(-4, 4) * worth**0.25 for each in (then, now))
    if then.shape[1] > len(then):
        energy, rows = torch.linalg.eigh((then @ then.T).double())
        axes = then.T @ (rows / energy.clamp(min=1e-6).sqrt())[:, -_MODES:].float()
    else:
        axes = torch.linalg.eigh((then.T @ then).double()).eigenvectors[:, -_MODES:].float()
    states = [_states(each @ axes, len(now) >= _FEWEST_FOR_CONTEXT) for each in (then, now)]
    size = states[0].var(0).sum() + 1e-6
    landmarks = states[0][torch.linspace(0, len(then) - 1, min(len(then) // 3, _MOST_LANDMARKS)).long()]

    def kernel(points: Tensor) -> Tensor:
        apart = torch.cdist(points.double(), landmarks.double()) / size.sqrt()
        return (-apart).exp() + (-3 * apart).exp() * (1 + 3 * apart)

    root = torch.linalg.cholesky(kernel(landmarks) + 1e-2 * torch.eye(len(landmarks), dtype=torch.float32))
    past, present = (
        torch.cat(
            [torch.linalg.solve_triangular(root.T, kernel(each), upper=True, left=False).float(), each / size.sqrt()],
            dim=1,
        )
        for each in states
    )
    targets, identity = errors.nan_to_num(), torch.eye(past.shape[1], dtype=torch.float32)
    gram, sums, ridges = (
        past.T @ past,
        past.T @ targets,
        5 * torch.tensor(_RIDGES, dtype=torch.float32)[:, None, None] * identity,
    )

    def fitted(features: Tensor, gram: Tensor, sums: Tensor) -> Tensor:
        return features @ torch.cholesky_solve(sums, torch.linalg.cholesky(gram + ridges))

    tries = torch.cat(
        [fitted(past[fold], gram - past[fold].T @ past[fold], sums - past[fold].T @ targets[fold]) for fold in folds],
        dim=1,
    )
    mix = (-60 * ((tries - errors).square().nansum(1) @ stakes + 1e-9).log()).softmax(0)
    tried, found = (torch.tensordot(mix, each, 1) for each in (tries, fitted(present, gram, sums)))
    gain = _borne_out(tried, errors, stakes)
    return gain * tried, gain * found
