"""A network's estimates of screened spans, as deployment and calibration both take them."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.transfer import to_device
from lightning_gtl.domains.sensors.residuals import SpanResiduals
from lightning_gtl.domains.sensors.screened import ScreenedSensors, SensorPosterior
from lightning_gtl.domains.sensors.spans import ScreenedSpan
from lightning_gtl.domains.sensors.spatial_baselines import SPATIAL_ESTIMATES
from lightning_gtl.nn.network import DualPathNetwork

# The misfits below and above which a history is of a wilder and of a calmer regime.
_CALM, _WILD = 0.05, 2.0
_LEAST_SHARE = 0.3


@dataclass
class SpanEstimate:
    """[T, N] in the readings' units. A reading that was kept stands as it is, with no width."""

    values: np.ndarray
    below: np.ndarray  # the distances to the interval's ends, before calibration
    above: np.ndarray
    residuals: SpanResiduals
    student_codes: Tensor  # [N, code]
    teacher_codes: Tensor  # without a history, the student's


@torch.no_grad()
def estimate_spans(
    network: DualPathNetwork, screened: ScreenedSensors, stuck_at: np.ndarray | None = None
) -> list[SpanEstimate]:
    """The network may be on any device. ``stuck_at`` [N] are levels left out of the history, which may be true."""
    moved = to_device(replace(screened, spans=()), network.descriptor_scaling.mean.device)
    latent, posterior = to_device(network.deployed(moved), "cpu")
    posterior, code = cast(SensorPosterior, posterior), network.architecture.latent
    parts = posterior.mean, cast(Tensor, posterior.std), posterior.below, posterior.above
    found = []
    for row, (span, nodes) in enumerate(zip(screened.spans, screened.sizes, strict=True)):
        read, features = ~np.isnan(span.kept), span.features
        mean, std, below, above = (each[row, :, :nodes, 0].numpy() for each in parts)
        values, sensors = np.where(read, span.kept, mean.clip(*span.limits)), read.any(0)
        at_stake = disputed_squares(span, values)
        if stuck_at is not None:
            at_stake += np.nansum(((stuck_at - values) ** 2)[:, ~sensors], axis=1)
        usual = features.offset + features.unit * features.prior.centre.double().numpy()
        deviations = features.unit * features.deviation.double().numpy()
        residuals = SpanResiduals(
            variance=np.where(read, np.nan, std**2),
            residuals=features.residuals.numpy()[:, sensors],
            deviations=deviations[:, sensors],
            novelty=span.novelty,
            overrun=span.overrun,
            at_stake=at_stake,
            is_converted=span.is_converted,
            anomaly=np.sum((values - usual) ** 2, axis=1, where=~read),
            prior_variance=np.sum(deviations**2, axis=1, where=~read),
        )
        codes = latent[row, 0, :nodes, : 2 * code].float().split(code, dim=1)
        found.append(SpanEstimate(values, below * ~read, above * ~read, residuals, *codes))
    return found


def disputed_squares(span: ScreenedSpan, values: np.ndarray) -> np.ndarray:
    """[T]: the squared error that the unread values gain if the screen decided every dispute wrongly.

    A reading speaks for its share of the unread nodes, and one that was set aside for its own node too.
    """
    aside = np.isnan(span.kept)
    heard = (~aside | ~np.isnan(span.disputed)).sum(1, keepdims=True).clip(1)
    return np.nansum((span.disputed - values) ** 2 * (aside + (aside.shape[1] - heard) / heard), axis=1)


def history_misleads(span: ScreenedSpan, taught: SpanEstimate) -> bool:
    """Whether it is of another regime: the sensors' errors are far from those that it expects."""
    misfit = taught.residuals.misfit
    return misfit < _CALM or (misfit > _WILD and _spatial_share(span) > _LEAST_SHARE)


def _spatial_share(span: ScreenedSpan) -> float:
    """The weight that the sensors' errors give to the estimates that need no history."""
    return float(span.features.logits[:, : len(SPATIAL_ESTIMATES)].exp().sum(1).median().clamp(max=1))


def blended(span: ScreenedSpan, taught: SpanEstimate, alone: SpanEstimate) -> SpanEstimate:
    """The estimate with a misleading history, moved towards that without one. The widths and the bound stay."""
    with_history, without = taught.residuals.predicted**2, alone.residuals.predicted**2
    share = _spatial_share(span)
    if taught.residuals.misfit < _CALM:
        share = with_history / (with_history + without) if without < with_history else 0.0
    # Only the history knows a zone that has no sensor. A reading has no width, so it stays.
    step = (share * (alone.values - taught.values)).clip(-taught.below, taught.above)
    return replace(taught, values=taught.values + step)
