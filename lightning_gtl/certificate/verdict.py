"""The certificate at deployment, from the student's latents and no ground truth."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.distances import DISTANCES


@dataclass(frozen=True)
class Certificate:
    """How far to trust an estimate.

    Attributes:
        verdict: "certified", "refused" or "undecided".
        reason: The verdict in plain words.
        bound_pu: If certified, a bound on the RMSE of the complex voltages over all buses and snapshots.
        level: The share of graphs like the calibration graphs on which the bound holds.
        distance: "sliced" or "sinkhorn".
        teacher_risk, lipschitz, w_c, w_x: The terms of the bound ``teacher_risk + lipschitz * (w_c + w_x)`` on the
            mean squared error.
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


def _distance_to_reference(calibration: Calibration, latents: Tensor) -> float:
    """Mean W_x over interleaved subsets of the calibrated size, which together hold every snapshot."""
    count, size = len(latents), calibration.snapshots
    subsets = math.ceil(count / size)
    members = (torch.arange(size * subsets) * count // (size * subsets)).view(size, subsets).T
    return float(DISTANCES[calibration.distance](latents[members], calibration.reference).mean())


def judge(calibration: Calibration | None, latents: Tensor, misfit: Tensor, unit: float) -> Certificate:
    """The verdict on ``latents`` [snapshots, d] with ``misfit`` [snapshots]. One unit of the target is ``unit`` pu."""
    if calibration is None:
        return Certificate("undecided", "the model has no calibration: train it with CertificateCallback")
    terms = {name: getattr(calibration, name) for name in ("level", "distance", "teacher_risk", "lipschitz", "w_c")}
    mean_misfit = float(misfit.mean())
    if not (latents.isfinite().all() and mean_misfit <= calibration.misfit_limit):
        reason = (
            f"the readings do not fit the grid (misfit {mean_misfit:.3g}, limit {calibration.misfit_limit:.3g}): "
            "check their units, signs and buses, and the switch states"
        )
        return Certificate("refused", reason, **terms)
    if len(latents) < calibration.snapshots:
        reason = f"a verdict needs at least {calibration.snapshots} snapshots, and there are {len(latents)}"
        return Certificate("undecided", reason, **terms)
    w_x = terms["w_x"] = _distance_to_reference(calibration, latents)
    evidence = f"({calibration.distance} W_x {w_x:.3g}, limit {calibration.w_x_limit:.3g})"
    if not w_x <= calibration.w_x_limit:
        return Certificate("refused", f"the grid and readings are unlike those trained on {evidence}", **terms)
    bound = unit * math.sqrt(calibration.bound(w_x))
    return Certificate("certified", f"the grid and readings are like those trained on {evidence}", bound, **terms)
