"""One span of readings as the networks get it: the fixed estimates, how well each does, and what else is known.

Stored weights rely on the order of the estimates, and of the clues' fields.
"""

import math
from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.geometry import BASES, Geometry, Neighbourhoods
from lightning_gtl.domains.sensors.history_baselines import FARTHEST, HISTORY_ESTIMATES, HistoryBaselines, HistoryFit
from lightning_gtl.domains.sensors.past import Past
from lightning_gtl.domains.sensors.priors import CONSTANT, Priors
from lightning_gtl.domains.sensors.spatial_baselines import SPATIAL_ESTIMATES, SpatialBaselines, spatial_baselines
from lightning_gtl.domains.sensors.timelines import ALL
from lightning_gtl.inference.kriging import Gaps

# The estimates that also use a node's own readings at other times, and how far each one's logit starts below 0.
_TEMPORAL_PENALTIES = {"smoothed": 1.0, "own offset": 0.0, "interpolated": 1.0, "completed": 2.0}
ESTIMATES = (*SPATIAL_ESTIMATES, *HISTORY_ESTIMATES, *_TEMPORAL_PENALTIES)

SnapshotClues = namedtuple(
    "SnapshotClues",
    "read residual previous_residual next_residual nearby_misfit nearby_excess nearby_shortfall misfit recent_misfit "
    "snapshot_mean snapshot_spread above_snapshot_mean above_own_mean above_prior above_lowest below_highest "
    "deviation read_share recency",
)
NodeClues = namedtuple(
    "NodeClues",
    "is_sensor misfit spread nearby_misfit nearby_spread nearby_bias degree relative_degree net_flow bias_by_degree "
    "relative_deviation reference_mean reference_spread",
)
SpanClues = namedtuple(
    "SpanClues",
    "sensors sensor_share snapshots has_positions has_history skewness kurtosis misfit residual_skewness "
    "residual_kurtosis bias_share heteroscedasticity autocorrelation kernel_shares",
)
ErrorClues = namedtuple("ErrorClues", "read_share bias errors_by_node errors_overall autocorrelation")
# Every other clue is one number.
_WIDTHS = {"kernel_shares": BASES + 1, "errors_by_node": len(ESTIMATES), "errors_overall": len(ESTIMATES)}
_SITE_WIDTHS = [_WIDTHS.get(name, 1) for name in NodeClues._fields + SpanClues._fields + ErrorClues._fields]
SITE_CLUES = sum(_SITE_WIDTHS)
SNAPSHOT_CLUES = len(SnapshotClues._fields) + len(ESTIMATES)

# Past the sizes that it was trained on, the network would go on narrowing its intervals.
MOST_SENSORS = 128
_LEFT_OUT = -30.0  # the logit of an estimate that does not apply
_REACH = 10.0  # in a node's standard deviations


@dataclass
class Prior:
    """The fitted Gaussian prior, which the decoder adjusts."""

    centre: Tensor  # [N]
    level: Tensor  # [N]: the centre that this span's readings suggest
    scale: Tensor  # [N]
    weights: Tensor  # of the bases and of white noise
    empirical: Tensor | None  # [B, r, r + n], with a history
    empirical_variance: Tensor | None  # [N]


@dataclass
class SpanFeatures:
    """Values are standardised: a user's are ``offset + unit * values``."""

    values: Tensor  # [T, N], NaN where unread
    estimates: Tensor  # [T, N, ESTIMATES]: their departures from the reference, in its standard deviations
    logits: Tensor  # [N, ESTIMATES]: their weights before any learning
    reference: Tensor  # [T, N]: a mix of those that leave a node's own readings out
    deviation: Tensor  # [T, N]: its standard deviation
    snapshot_clues: Tensor  # [T, N, SNAPSHOT_CLUES - ESTIMATES]
    site_clues: Tensor  # [N, SITE_CLUES]
    node_statistics: Tensor | None  # [N, NODE_STATISTICS], with a history
    prior: Prior
    around: Neighbourhoods
    gaps: Gaps
    flow: sp.csr_array
    offset: float
    unit: float

    @property
    def residuals(self) -> Tensor:
        """Leave-one-out, in standard deviations; NaN where unread."""
        return (self.values - self.reference) / self.deviation

    def at(self, times: Tensor) -> "SpanFeatures":
        names = "values", "estimates", "reference", "deviation", "snapshot_clues"
        gaps = Gaps.of(self.gaps.read[:, times])
        return replace(self, gaps=gaps, **{name: getattr(self, name)[times] for name in names})


class _Readings:
    """Standardised values [T, N], and what follows from them alone."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.read = ~values.isnan()
        self.is_sensor = self.read.any(0)
        self.sensors = int(self.is_sensor.sum())
        self.centred = values - timelines.mean(values)
        # A logit is this times a log error: more sensors tell the estimates apart more surely.
        self.sharpness = min(self.sensors, 60) / 3
        (before, since), (after, until) = timelines.previous(values), timelines.following(values)
        self.steps_to_reading = since.minimum(until)
        self.interpolated = (before / since + after / until) / (1 / since + 1 / until)

    def sensor_mean(self, by_node: Tensor) -> Tensor:
        return timelines.mean(by_node.where(self.is_sensor, torch.nan))


@dataclass
class _Mix:
    """The estimates that leave a node's own readings out, and their weighted mean."""

    values: Tensor
    estimates: Tensor  # [spatial and history estimates, T, N]
    logits: Tensor  # [N, the same]
    reference: Tensor
    deviation: Tensor
    prior: Prior

    def __post_init__(self) -> None:
        self.residuals = (self.values - self.reference) / self.deviation
        self.bias = timelines.mean(self.residuals, pull=0.5)
        self.autocorrelation = timelines.autocorrelation(self.residuals - self.bias, ALL).clamp(0.05, 0.98)
        self.node_misfit = timelines.mean(self.residuals.square())
        self.misfit = timelines.mean(self.residuals.square(), ALL) + 1e-6


@torch.inference_mode()
def span_features(
    geometry: Geometry, priors: Priors, readings: np.ndarray, histories: Sequence[HistoryFit | np.ndarray | None]
) -> list[SpanFeatures]:
    """One for each history [H, N], its fit, or None. ``readings`` are [T, N], in any unit and NaN where unread."""
    is_sensor = ~np.isnan(readings).all(0)
    fits = [
        HistoryFit(priors, geometry.links, Past.of(each), is_sensor) if isinstance(each, np.ndarray) else each
        for each in histories
    ]
    offset = float(np.nanmean(readings))
    past_spreads = [0.05 * each.deviation for each in fits if each is not None]
    unit = max(float(np.nanstd(readings)), *past_spreads, 1e-9 * abs(offset), 1e-30)
    now = _Readings(values := torch.from_numpy(((readings - offset) / unit).clip(-FARTHEST, FARTHEST)).float())
    gaps = priors.gaps(values)
    spatial = spatial_baselines(priors, values, gaps)

    def features(history: HistoryFit | None) -> SpanFeatures:
        if history is None:
            mix, node_statistics = _mix_without_history(now, spatial), None
        else:
            past = history.baselines(values, gaps, offset, unit)
            mix, node_statistics = _mix_with_history(now, spatial, past), past.node_statistics
        estimates = torch.cat([mix.estimates, _temporal_estimates(priors, gaps, now, mix)])
        squares = ((estimates - values) / mix.deviation).square()
        log_errors = (timelines.mean(squares, (1, 2)) + 1e-6).log() - mix.misfit.log()
        site = (
            *_node_clues(geometry, priors, now, mix),
            *_span_clues(priors, now, mix, spatial.weights, history is not None),
            *_error_clues(now, mix, squares, log_errors),
        )
        rows = [clue.expand(width, priors.nodes) for clue, width in zip(site, _SITE_WIDTHS, strict=True)]
        return SpanFeatures(
            values=values,
            estimates=((estimates - mix.reference) / mix.deviation).permute(1, 2, 0).contiguous(),
            logits=_all_logits(now, mix, log_errors),
            reference=mix.reference,
            deviation=mix.deviation,
            snapshot_clues=torch.stack(torch.broadcast_tensors(*_snapshot_clues(priors, now, mix)), dim=2),
            site_clues=torch.cat(rows).T.contiguous(),
            node_statistics=node_statistics,
            prior=mix.prior,
            around=priors.around,
            gaps=gaps,
            flow=geometry.flow,
            offset=offset,
            unit=unit,
        )

    return [features(each) for each in fits]


def _mix_without_history(now: _Readings, spatial: SpatialBaselines) -> _Mix:
    values, level = now.values, spatial.level
    logits = -now.sharpness * _excess_log_errors(spatial.estimates - values).expand(len(level), -1)
    reference = _weighted_mean(spatial.estimates, logits)
    misfit = timelines.mean((values - reference).square(), ALL) / timelines.mean(spatial.variance + 0 * values, ALL)
    deviation = (spatial.variance * misfit.clamp(0.1, 10) ** 0.7 + 1e-8).sqrt()
    estimates = torch.cat([spatial.estimates, reference.expand(len(HISTORY_ESTIMATES), -1, -1)])
    logits = torch.nn.functional.pad(logits, (0, len(HISTORY_ESTIMATES)), value=_LEFT_OUT)
    prior = Prior(torch.zeros_like(level), level, torch.ones_like(level), spatial.weights, None, None)
    return _Mix(values, estimates, logits, reference, deviation, prior)


def _mix_with_history(now: _Readings, spatial: SpatialBaselines, past: HistoryBaselines) -> _Mix:
    of_space, of_history = slice(len(SPATIAL_ESTIMATES)), slice(len(SPATIAL_ESTIMATES), None)
    estimates = torch.cat([spatial.estimates, past.centre + past.scale * past.anomalies])
    deviation = past.scale * past.variance.sqrt()
    # The analogues have seen each reading, so where there is one they say nothing new.
    analogues, corrected = ESTIMATES.index("analogues"), ESTIMATES.index("ridge correction")
    estimates[analogues] = estimates[corrected].where(now.read, estimates[analogues])
    logits = -now.sharpness * _excess_log_errors((estimates - now.values) / deviation.sqrt())
    logits[of_history] -= 30 * (past.errors / past.errors.min()).log() - 2
    by_node = logits.repeat(len(past.centre), 1)
    by_node[~past.has_history, of_history] = logits[of_space].max() - 2
    estimates[of_space] = _within_reach(estimates[of_space], past)
    prior = Prior(past.centre, past.centre, past.scale, past.weights, past.covariance, past.prior_variance)
    return _Mix(now.values, estimates, by_node, _weighted_mean(estimates, by_node), deviation, prior)


def _within_reach(estimates: Tensor, past: HistoryBaselines) -> Tensor:
    """Estimates that ignore the history, but for nodes where it mostly rules them out.

    The sensors cannot show that they miss a zone with no sensor, and even a small weight on them would spoil it.
    """
    anomaly = past.anomalies[HISTORY_ESTIMATES.index("anomaly kriging")]
    expected = past.centre + past.scale * anomaly
    beyond = (estimates - expected).abs() > _REACH * past.scale * anomaly.abs().clamp(min=1)
    ruled_out = (beyond.float().mean(1, keepdim=True) > 0.5) & past.has_history
    return expected.where(ruled_out, estimates)


def _excess_log_errors(errors: Tensor) -> Tensor:
    """By estimate: the log of its mean squared error over the best one's."""
    found = (timelines.mean(errors.square(), (1, 2)) + 1e-9).log()
    return found - found.min()


def _weighted_mean(estimates: Tensor, logits: Tensor) -> Tensor:
    return (estimates * logits.softmax(1).T[:, None]).sum(0)


def _temporal_estimates(priors: Priors, gaps: Gaps, now: _Readings, mix: _Mix) -> Tensor:
    read, reference, residuals = now.read, mix.reference, mix.residuals
    other_times_bias = (residuals.nansum(0) - residuals.nan_to_num()) / (read.sum(0) - read.float() + 0.5)
    expected_residuals = other_times_bias + timelines.bridged(residuals - mix.bias, mix.autocorrelation)
    own_offset = reference + mix.deviation * expected_residuals
    # What a sensor's other readings say of its gap also holds for the nodes around it.
    completed = reference
    if gaps.groups:
        in_gaps = (own_offset - reference).where(now.is_sensor, torch.nan).where(~read, 0)
        completed = reference + priors.nearby_mean(in_gaps).where(~now.is_sensor, 0)
    read_share = read.float().mean(1, keepdim=True) + 1e-3
    found = {
        "smoothed": timelines.smoothed(reference * read_share, 1) / timelines.smoothed(read_share, 1),
        "own offset": own_offset,
        "interpolated": now.interpolated.where(now.steps_to_reading.isfinite(), reference),
        "completed": completed,
    }
    return torch.stack([found[name] for name in _TEMPORAL_PENALTIES])


def _all_logits(now: _Readings, mix: _Mix, log_errors: Tensor) -> Tensor:
    """[N, ESTIMATES]: those of the mix, then those of the temporal estimates."""
    of_mix = mix.logits.log_softmax(1).clamp(min=-8).where(mix.logits != _LEFT_OUT, _LEFT_OUT)
    penalties = log_errors.new_tensor([*_TEMPORAL_PENALTIES.values()])
    temporal = (-now.sharpness * log_errors[len(mix.estimates) :] - penalties).clamp(-8, 8)
    needs_sensor = torch.tensor([name in ("own offset", "interpolated") for name in _TEMPORAL_PENALTIES])
    return torch.cat([of_mix, temporal.where(now.is_sensor[:, None] | ~needs_sensor, _LEFT_OUT)], dim=1)


def _snapshot_clues(priors: Priors, now: _Readings, mix: _Mix) -> SnapshotClues:
    """Each is [T, N] or [T, 1]."""
    values, reference, deviation = now.values, mix.reference, mix.deviation
    residual = mix.residuals.nan_to_num().asinh()
    mean = timelines.mean(values, 1)[:, None]
    misfit = timelines.mean(mix.residuals.square(), 1, otherwise=1.0, pull=1.0)[:, None]
    nearby, weights = priors.nearby(values)
    weights = weights / (weights.sum(1, keepdim=True) + 1e-3)
    excess = (nearby - reference[:, None]) / deviation[:, None]
    return SnapshotClues(
        read=now.read.float(),
        residual=residual,
        previous_residual=timelines.shifted(residual, -1),
        next_residual=timelines.shifted(residual, 1),
        nearby_misfit=(priors.nearby_mean(mix.residuals.square()) + 0.05).log() / 2,
        nearby_excess=(weights * excess.relu().square()).sum(1).log1p() / 2,
        nearby_shortfall=(weights * (-excess).relu().square()).sum(1).log1p() / 2,
        misfit=misfit.log() / 2,
        recent_misfit=timelines.smoothed(misfit, 3).log() / 2,
        snapshot_mean=mean.asinh(),
        snapshot_spread=(timelines.mean((values - mean).square(), 1)[:, None] + 1e-3).log() / 3,
        above_snapshot_mean=((reference - mean) / deviation).asinh(),
        above_own_mean=((reference - reference.mean(0)) / deviation).asinh(),
        above_prior=((reference - mix.prior.centre) / mix.prior.scale).asinh(),
        above_lowest=((reference - values.nan_to_num().min()) / deviation).asinh() / 2,
        below_highest=((values.nan_to_num().max() - reference) / deviation).asinh() / 2,
        deviation=deviation.log() / 2,
        read_share=now.read.float().sum(1, keepdim=True) / now.sensors,
        recency=1 / now.steps_to_reading,
    )


def _node_clues(geometry: Geometry, priors: Priors, now: _Readings, mix: _Mix) -> NodeClues:
    """Each is [N]."""
    bias = timelines.mean(mix.residuals)
    misfit = (mix.node_misfit + 0.02).log() / 2
    spread = (timelines.mean(now.centred.square()) + 1e-3).log() / 2
    spread = (spread - now.sensor_mean(spread)).where(now.is_sensor, 0)
    degree = torch.from_numpy(np.diff(geometry.links.indptr)).float().log1p()
    relative_degree = degree - degree.mean()
    at_sensors = torch.stack([misfit, spread, bias.abs().asinh(), relative_degree]).where(now.is_sensor, torch.nan)
    nearby_misfit, nearby_spread, nearby_bias, nearby_degree = priors.nearby_mean(at_sensors)
    excess_degree = relative_degree - nearby_degree
    bias_per_degree = now.sensor_mean(bias * excess_degree) / (now.sensor_mean(excess_degree.square()) + 0.02)
    deviation = mix.deviation.mean(0)
    return NodeClues(
        is_sensor=now.is_sensor.float(),
        misfit=misfit.where(now.is_sensor, 0),
        spread=spread,
        nearby_misfit=nearby_misfit,
        nearby_spread=nearby_spread,
        nearby_bias=nearby_bias,
        degree=degree / 2,
        relative_degree=relative_degree,
        net_flow=torch.from_numpy(geometry.flow.sum(1) - geometry.flow.sum(0)).float().asinh(),
        bias_by_degree=(bias_per_degree * excess_degree).asinh(),
        relative_deviation=deviation.log() - deviation.log().mean(),
        reference_mean=mix.reference.mean(0).asinh(),
        reference_spread=(mix.reference.var(0, correction=0) / deviation.square() + 0.01).log() / 4,
    )


def _span_clues(priors: Priors, now: _Readings, mix: _Mix, kernel_weights: Tensor, has_history: bool) -> SpanClues:
    """The same at every node."""
    values, residuals, misfit = now.values, mix.residuals, mix.misfit
    kernel_shares = kernel_weights / (kernel_weights.sum() - kernel_weights[CONSTANT])
    return SpanClues(
        sensors=values.new_tensor(math.log(min(now.sensors, MOST_SENSORS) / 20)),
        sensor_share=now.is_sensor.float().mean(),
        snapshots=values.new_tensor(math.log(len(values)) / 3),
        has_positions=values.new_tensor(priors.has_positions),
        has_history=values.new_tensor(has_history),
        skewness=timelines.mean(values**3, ALL).asinh(),
        kurtosis=timelines.mean(values**4, ALL).log1p() / 2,
        misfit=misfit.log() / 2,
        residual_skewness=(timelines.mean(residuals**3, ALL) / misfit**1.5).asinh(),
        residual_kurtosis=(timelines.mean(residuals**4, ALL) / misfit**2).log1p() / 2,
        bias_share=now.sensor_mean(timelines.mean(residuals).square()) / misfit,
        heteroscedasticity=(timelines.mean(residuals.square() * mix.reference, ALL) / misfit).asinh(),
        autocorrelation=timelines.autocorrelation(now.centred, ALL),
        kernel_shares=(kernel_shares[:, None] + 1e-3).log() / 4,
    )


def _error_clues(now: _Readings, mix: _Mix, squares: Tensor, log_errors: Tensor) -> ErrorClues:
    """From each estimate's squared errors [ESTIMATES, T, N], and the log of their mean over the reference's."""
    by_node = (timelines.mean(squares, 1) + 1e-3) / (mix.node_misfit + 1e-3)
    return ErrorClues(
        read_share=now.read.float().mean(0),
        bias=mix.bias.asinh(),
        errors_by_node=(2 * by_node.log()).asinh(),
        errors_overall=(4 * log_errors).asinh()[:, None],
        autocorrelation=mix.autocorrelation,
    )
