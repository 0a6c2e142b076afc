"""The verdict on a graph by the default risk model, from each snapshot's latents, variance and misfit."""

import math

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import SERIES, Calibration, WindowStats
from lightning_gtl.certificate.reasons import CERTIFIED, Verdict
from lightning_gtl.certificate.risk import SNAPSHOT, log_features, w_x_of
from lightning_gtl.certificate.verdict import Certificate, certificate_of
from lightning_gtl.certificate.windows import combine, judge_window
from lightning_gtl.nn.domain import Domain

# The share of the windows that may be refused by chance.
_ODD_WINDOWS = 0.02


def _subsets(count: int, size: int) -> Tensor:
    """Indices [subsets, size] of interleaved subsets, which together hold each of ``count`` >= ``size`` snapshots."""
    number = math.ceil(count / size)
    return (torch.arange(size * number) * count // (size * number)).view(size, number).T


def _runs(count: int, size: int) -> Tensor:
    """Indices [runs, size] of consecutive snapshots, which together hold them all."""
    return torch.arange(0, count, size).clamp(max=count - size)[:, None] + torch.arange(size)


def latent_distance(calibration: Calibration, latents: Tensor) -> float | None:
    """W_x of the latents [snapshots, d] or [snapshots, points, d]; None with fewer than were calibrated on."""
    count, size = len(latents), calibration.snapshots
    if count < size:
        return None
    # Only consecutive snapshots are sure to sample different nodes.
    indices = _runs(count, size) if calibration.points > 1 else _subsets(count, size)
    return float(w_x_of(calibration, latents[indices].flatten(1, -2)).mean())


def window_stats(
    calibration: Calibration, variance: np.ndarray, misfit: np.ndarray, w_x: float | None, singly: bool = False
) -> WindowStats:
    """With ``singly``, a window that is too short for a law of latents is bounded snapshot by snapshot."""
    count, size, mean_misfit = len(misfit), calibration.snapshots, float(misfit.mean())
    usual_limit = calibration.constants[SERIES].limits["misfit"]
    # A mean over few snapshots strays further than those that the limit was set on.
    limit = usual_limit * math.sqrt(max(1, size / count))
    if singly and count < size and SNAPSHOT in calibration.constants:
        limit = min(limit, max(calibration.constants[SNAPSHOT].limits["misfit"], usual_limit))
        return WindowStats(SNAPSHOT, variance, log_features(None, misfit), {"misfit": mean_misfit}, {"misfit": limit})
    checks = {"misfit": mean_misfit, "too_few_snapshots": count < size}
    details: dict[str, object] = {"needed": size, "snapshots": count}
    return WindowStats(SERIES, variance.mean(), log_features(w_x, mean_misfit), checks, {"misfit": limit}, details)


def judge_whole(
    calibration: Calibration | None,
    latents: Tensor,
    variance: np.ndarray,
    misfit: np.ndarray,
    domain: Domain | type[Domain],
) -> tuple[Verdict, dict[str, float | None]]:
    """On all snapshots as one window. With the statistics that the verdict reached."""
    if calibration is None:
        return Verdict.of("no_calibration"), {}
    if not (latents.isfinite().all() and np.isfinite(variance).all() and np.isfinite(misfit).all()):
        return Verdict.of("not_finite"), {}
    w_x = latent_distance(calibration, latents)
    stats = window_stats(calibration, variance, misfit, w_x)
    stats.checks["w_x"] = w_x or 0.0
    verdict = judge_window(calibration, stats, domain)
    return verdict, {"misfit": stats.checks["misfit"], "w_x": w_x if verdict.cause in (CERTIFIED, "w_x") else None}


def judge(
    calibration: Calibration | None,
    latents: Tensor,
    variance: np.ndarray,
    misfit: np.ndarray,
    domain: Domain | type[Domain] = Domain,
) -> Certificate:
    """The certificate of a graph whose snapshots were each estimated alone."""
    verdict, measured = judge_whole(calibration, latents, variance, misfit, domain)
    if calibration is not None and measured.get("w_x") is not None:
        runs = _runs(len(latents), calibration.snapshots).numpy()
        stats = (window_stats(calibration, variance[run], misfit[run], None) for run in runs)
        parts = [judge_window(calibration, each, domain) for each in stats]

        def where(index: int) -> str:
            return f"in snapshots {runs[index, 0] + 1} to {runs[index, -1] + 1}"

        verdict = combine(verdict, parts, where, {"refused": _ODD_WINDOWS})
        if verdict.cause == "misfit_in_windows":
            del measured["w_x"]
    return certificate_of(verdict, calibration, **measured)
