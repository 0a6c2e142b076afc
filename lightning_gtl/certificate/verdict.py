"""The certificate at deployment, from the student's latents and no ground truth."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.evidence import Signals

_FAILING_WINDOWS = 0.02


@dataclass(frozen=True)
class Certificate:
    """How far to trust an estimate.

    Attributes:
        verdict: "certified", "refused" or "undecided".
        reason: The verdict in plain words.
        bound_pu: If certified, a bound on the RMSE of the complex voltages over all buses and snapshots.
        level: The share of graphs like the calibration graphs on which the bound holds.
        distance: "sliced" or "sinkhorn".
        teacher_risk, lipschitz, w_c, w_x: The terms of the paper's bound ``teacher_risk + lipschitz * (w_c + w_x)``
            on the mean squared error. ``bound_pu`` is tighter, since it also uses the predicted variance.
        misfit: The readings' mean squared surprise, where one that was set aside counts 25.
    """

    verdict: Literal["certified", "refused", "undecided"]
    reason: str
    bound_pu: float | None = None
    level: float | None = None
    distance: str | None = None
    teacher_risk: float | None = None
    lipschitz: float | None = None
    w_c: float | None = None
    w_x: float | None = None
    misfit: float | None = None

    @property
    def bound(self) -> float | None:
        """``bound_pu``, for models whose target is not a voltage: in the target's own units."""
        return self.bound_pu


def _subsets(count: int, size: int) -> Tensor:
    """Indices [subsets, size] of interleaved subsets, which together hold each of ``count`` >= ``size`` snapshots."""
    number = math.ceil(count / size)
    return (torch.arange(size * number) * count // (size * number)).view(size, number).T


def judge(
    calibration: Calibration | None, latents: Tensor, variance: Tensor, misfit: Tensor, unit: float, noun: str = "grid"
) -> Certificate:
    """The verdict on one graph, from each snapshot's latent, mean predicted variance and misfit.

    One unit of the target is ``unit`` pu. Reasons call the graph a ``noun``.
    """
    if calibration is None:
        return Certificate("undecided", "the model has no calibration: train it with CertificateCallback")
    terms = {name: getattr(calibration, name) for name in ("level", "distance", "teacher_risk", "lipschitz", "w_c")}
    if not all(each.isfinite().all() for each in (latents, variance, misfit)):
        return Certificate("refused", "the model gave NaN or infinity on these readings", **terms)
    mean_misfit = terms["misfit"] = float(misfit.mean())
    count, size = len(latents), calibration.snapshots
    # A mean over few snapshots strays further than those that the limit was set on.
    limit = calibration.misfit_limit * math.sqrt(max(1, size / count))
    if not mean_misfit <= limit:
        reason = (
            f"the readings do not fit the grid (misfit {mean_misfit:.3g}, limit {limit:.3g}): "
            "check their units, signs and buses, and the switch states"
        )
        return Certificate("refused", reason, **terms)
    if count < size:
        return Certificate("undecided", f"a verdict needs at least {size} snapshots, and there are {count}", **terms)
    # A fault that lasts a while hides in the mean over all snapshots. In a long run a few windows fail by chance.
    starts = torch.arange(0, count, size).clamp(max=count - size)
    failing = starts[misfit.unfold(0, size, 1)[starts].mean(1) > calibration.misfit_limit]
    if len(failing) > _FAILING_WINDOWS * len(starts):
        reason = (
            f"the readings do not fit the grid in {len(failing)} of {len(starts)} runs of {size} snapshots, first in "
            f"snapshots {failing[0] + 1} to {failing[0] + size}: check their signs and the switch states at that time"
        )
        return Certificate("refused", reason, **terms)
    signals = Signals(latents[_subsets(count, size)], variance.mean(0, keepdim=True), misfit.mean(0, keepdim=True))
    w_x = calibration.w_x(signals).mean(0, keepdim=True)
    terms["w_x"] = float(w_x)
    evidence = f"({calibration.distance} W_x {float(w_x):.3g}, limit {calibration.w_x_limit:.3g})"
    if not w_x <= calibration.w_x_limit:
        return Certificate("refused", f"the {noun} and readings are unlike those calibrated on {evidence}", **terms)
    bound = unit * float(calibration.rmse_bound(signals, w_x))
    return Certificate("certified", f"the {noun} and readings are like those calibrated on {evidence}", bound, **terms)
