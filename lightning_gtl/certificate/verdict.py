"""The certificate at deployment, from the student's latents and no ground truth."""

import math
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.distances import measure
from lightning_gtl.certificate.evidence import Signals
from lightning_gtl.nn.domain import Domain


@dataclass(frozen=True)
class Certificate:
    """How far to trust an estimate.

    | ``verdict`` | ``code`` | When |
    |---|---|---|
    | certified | ``like_calibration`` | The readings fit, and are like those of the calibration. |
    | refused | ``misfit`` | The misfit, or on sensor networks W_r, is past its limit. |
    | | ``misfit_in_windows`` | It is past it in over 2% of the windows; on grids, 5%. |
    | | ``unlike_calibration`` | W_x is past its limit. |
    | | ``not_finite`` | The model gave NaN or infinity. |
    | | ``dead_element_is_live`` | Grids: a dead element's meter shows life. |
    | | ``outage`` | Grids: a part is dead that the net has live. |
    | | ``fault_found`` | Grids: over 5% of the windows are refused for a finding. |
    | | ``signs_reversed`` | Grids: the readings fit better with their signs reversed. |
    | | ``unlike_history`` | Sensor networks: the readings do not fit the history, as in another unit. |
    | | ``faulty_sensors`` | Sensor networks: fewer than 3 sensors pass the screen. |
    | undecided | ``no_calibration`` | The model was trained without ``CertificateCallback``. |
    | | ``too_few_snapshots`` | There are fewer than in calibration. The bundled models take a single one. |
    | | ``too_few_readings`` | Sensor networks: a window has fewer than 3. |
    | | ``no_variation`` | Sensor networks: the readings are all alike, and there is no history. |

    A sensor network is refused if over 5% of its windows are, and undecided if over a quarter are. Otherwise its bound
    leaves those windows out. With several channels it is the root of the sum of their squared bounds.

    Attributes:
        verdict: "certified", "refused" or "undecided".
        reason: The verdict in plain words.
        code: The reason, for programs.
        bound: If certified, a bound on the RMSE over all nodes and snapshots, in the target's units.
        bound_pu: The same number, under its name on grids.
        level: The share of graphs like the calibration graphs on which the bound holds.
        distance: "sliced" or "sinkhorn".
        teacher_risk, lipschitz, w_c, w_x: The terms of the paper's bound ``teacher_risk + lipschitz * (w_c + w_x)``
            on the mean squared error. ``bound`` is tighter, since it also uses the predicted variance.
        misfit: The readings' mean squared residual, near 1 if they fit; 0 if the domain has none.
        bound_unread: From ``Predictor``, if certified: a bound on the RMSE at the nodes that were not read.
        w_r: For sensor networks: the distance of the leave-one-out residuals' law from the calibration's.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import pandapower.networks
        >>> import pandas as pd
        >>> net = pandapower.networks.case33bw()
        >>> readings = pd.DataFrame({"bus": [0, 17, 32], "vm_pu": [1.0, 0.95, 0.953], "p_mw": [-2.3, 0.05, 0.04]})
        >>> certificate = gtl.Estimator.load().estimate(net, readings).certificate
        >>> certificate.code, certificate.bound_pu < 0.02
        ('like_calibration', True)
    """

    verdict: Literal["certified", "refused", "undecided"]
    reason: str
    bound_pu: float | None = field(default=None, repr=False)
    level: float | None = None
    distance: str | None = None
    teacher_risk: float | None = None
    lipschitz: float | None = None
    w_c: float | None = None
    w_x: float | None = None
    misfit: float | None = None
    code: str = ""
    bound_unread: float | None = None
    w_r: float | None = None
    # A field for repr and asdict, but never stored, so that it is right after any unpickling.
    bound: float | None = field(default=property(lambda self: self.bound_pu), init=False)  # type: ignore[assignment]


def _subsets(count: int, size: int) -> Tensor:
    """Indices [subsets, size] of interleaved subsets, which together hold each of ``count`` >= ``size`` snapshots."""
    number = math.ceil(count / size)
    return (torch.arange(size * number) * count // (size * number)).view(size, number).T


def _runs(count: int, size: int) -> Tensor:
    """The starts of runs of ``size`` consecutive snapshots, which together hold them all."""
    return torch.arange(0, count, size).clamp(max=count - size)


def latent_distance(calibration: Calibration, latents: Tensor) -> Tensor:
    """W_x [1] of the latents [snapshots, d] or [snapshots, points, d] of at least as many as were calibrated on."""
    count, size = len(latents), calibration.snapshots
    # Only consecutive snapshots are sure to sample different nodes.
    indices = _runs(count, size)[:, None] + torch.arange(size) if calibration.points > 1 else _subsets(count, size)
    subsets = latents[indices].flatten(1, -2)
    return measure(calibration.distance, calibration.points > 1)(subsets, calibration.reference).mean(0, keepdim=True)


def judge(
    calibration: Calibration | None,
    latents: Tensor,
    variance: Tensor,
    misfit: Tensor,
    domain: Domain | type[Domain] = Domain,
    unit: float = 1.0,
    failing_windows: float = 0.02,
) -> Certificate:
    """The verdict on one graph, from each snapshot's latents, mean predicted variance and misfit.

    It speaks in the ``domain``'s words, and its bound is multiplied by ``unit``.
    """
    if calibration is None:
        reason = "the model has no calibration: train it with CertificateCallback"
        return Certificate("undecided", reason, code="no_calibration")
    terms = {name: getattr(calibration, name) for name in ("level", "distance", "teacher_risk", "lipschitz", "w_c")}
    if not all(each.isfinite().all() for each in (latents, variance, misfit)):
        return Certificate("refused", "the model gave NaN or infinity on these readings", code="not_finite", **terms)
    mean_misfit = terms["misfit"] = float(misfit.mean())
    count, size, unfit = len(latents), calibration.snapshots, f"the readings do not fit the {domain.noun}"
    # A mean over few snapshots strays further than those that the limit was set on.
    limit = calibration.misfit_limit * math.sqrt(max(1, size / count))
    if not mean_misfit <= limit:
        reason = f"{unfit} (misfit {mean_misfit:.3g}, limit {limit:.3g}): check {domain.hypotheses}"
        return Certificate("refused", reason, code="misfit", **terms)
    if count < size:
        reason = f"a verdict needs at least {size} snapshots, and there are {count}"
        return Certificate("undecided", reason, code="too_few_snapshots", **terms)
    # A fault that lasts a while hides in the mean over all snapshots. In a long run a few windows fail by chance.
    starts = _runs(count, size)
    failing = starts[misfit.unfold(0, size, 1)[starts].mean(1) > calibration.misfit_limit]
    if len(failing) > failing_windows * len(starts):
        reason = (
            f"{unfit} in {len(failing)} of {len(starts)} runs of {size} snapshots, first in "
            f"snapshots {failing[0] + 1} to {failing[0] + size}: check {domain.hypotheses} at that time"
        )
        return Certificate("refused", reason, code="misfit_in_windows", **terms)
    signals = Signals(latents[None], variance.mean(0, keepdim=True), misfit.mean(0, keepdim=True))
    w_x = latent_distance(calibration, latents)
    terms["w_x"], inputs = float(w_x), f"the {domain.noun} and readings"
    evidence = f"those calibrated on ({calibration.distance} W_x {float(w_x):.3g}, limit {calibration.w_x_limit:.3g})"
    if not w_x <= calibration.w_x_limit:
        return Certificate("refused", f"{inputs} are unlike {evidence}", code="unlike_calibration", **terms)
    bound = unit * float(calibration.rmse_bound(signals, w_x))
    return Certificate("certified", f"{inputs} are like {evidence}", bound, code="like_calibration", **terms)
