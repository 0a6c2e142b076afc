"""One span of readings as the networks get it: the fixed estimates, how well each does, and what else is known."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.certificate.windows import MOST_SENSORS
from lightning_gtl.domains.sensors import history_baselines as of_past
from lightning_gtl.domains.sensors import spatial_baselines as of_present
from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.geometry import BASES, Geometry, Neighbourhoods
from lightning_gtl.domains.sensors.history_baselines import Norms, Past
from lightning_gtl.domains.sensors.priors import Priors
from lightning_gtl.domains.sensors.spatial_baselines import Present
from lightning_gtl.inference.kriging import Gaps

# The last four also use a node's own readings at other times.
ESTIMATES = (*of_present.ESTIMATES, *of_past.ESTIMATES, "smoothed", "own offset", "own line", "completed")
SNAPSHOT_CLUES = len(ESTIMATES) + 19
ADJACENT_RESIDUALS = slice(2, 4)  # among the snapshot's clues
SITE_CLUES = 2 * len(ESTIMATES) + BASES + 30
LEFT_OUT = -30.0  # the logit of an estimate that does not apply
_REACH = 10.0  # in a node's standard deviations


@dataclass
class Prior:
    """The fitted Gaussian prior, which the decoder adjusts."""

    centre: Tensor  # [N]
    level: Tensor  # [N]: the centre that this span's readings suggest
    scale: Tensor  # [N]
    weights: Tensor  # of the bases and of white noise
    empirical: Tensor | None  # [B, r, r + n], with a past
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
    node_statistics: Tensor | None  # [N, NODE_STATISTICS], with a past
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


def _standardised(values: np.ndarray, offset: float, unit: float) -> Tensor:
    return torch.from_numpy(((values - offset) / unit).clip(-1e4, 1e4)).float()


@torch.inference_mode()
def span_features(
    geometry: Geometry, priors: Priors, readings: np.ndarray, histories: list[np.ndarray | None]
) -> list[SpanFeatures]:
    """One for each history [H, N] or None. ``readings`` are [T, N], in any unit and with NaN where unread."""
    offset, unit = float(np.nanmean(readings)), float(np.nanstd(readings))
    for history in histories:
        unit = unit if history is None else max(unit, 0.05 * float(np.nanstd(history)))
    unit = max(unit, 1e-9 * abs(offset), 1e-30)
    values = _standardised(readings, offset, unit)
    gaps = priors.gaps(values)
    present, found = of_present.read_present(priors, values, gaps), []
    for history in histories:
        past = norms = None
        if history is not None:
            earlier = _standardised(history, offset, unit)
            norms = Norms.of(earlier, geometry.links)
            past = of_past.read_past(priors, earlier, values, gaps, norms)
        found.append(_scene(geometry, priors, values, gaps, present, past, norms, (offset, unit)))
    return found


def _scene(
    geometry: Geometry,
    priors: Priors,
    values: Tensor,
    gaps: Gaps,
    present: Present,
    past: Past | None,
    norms: Norms | None,
    scaling: tuple[float, float],
) -> SpanFeatures:
    read, nodes, alone = ~values.isnan(), priors.nodes, len(present.estimates)
    is_sensor, estimates = read.any(0), present.estimates
    sharpness = min(int(is_sensor.sum()), 60) / 3
    if past is None or norms is None:
        prior = Prior(
            torch.zeros(nodes, dtype=torch.float32),
            present.level,
            torch.ones(nodes, dtype=torch.float32),
            present.weights,
            None,
            None,
        )
        logits = -sharpness * _evidence(estimates - values).expand(nodes, -1)
        reference = _mixed(estimates, logits)
        fit = timelines.mean((values - reference).square(), (0, 1)) / timelines.mean(
            present.variance + 0 * values, (0, 1)
        )
        deviation = (present.variance * fit.clamp(0.1, 10) ** 0.7 + 1e-8).sqrt()
        estimates = torch.cat([estimates, reference.expand(len(of_past.ESTIMATES), -1, -1)])
        logits = torch.nn.functional.pad(logits, (0, len(of_past.ESTIMATES)), value=LEFT_OUT)
    else:
        prior = Prior(norms.centre, norms.centre, norms.scale, past.weights, past.covariance, past.prior_variance)
        estimates = torch.cat([estimates, norms.centre + norms.scale * past.estimates])
        deviation = norms.scale * past.variance.sqrt()
        # The analogues have seen each reading, so where there is one they say nothing new.
        estimates[-1] = estimates[-4].where(read, estimates[-1])
        logits = -sharpness * _evidence((estimates - values) / deviation.sqrt())
        logits[alone:] -= 30 * (past.tried / past.tried.min()).log() - 2
        logits = logits.repeat(nodes, 1)
        logits[past.node_statistics[:, 0] == 0, alone:] = logits[0, :alone].max() - 2
        estimates[:alone] = _within_reach(estimates[:alone], past, norms)
        reference = _mixed(estimates, logits)
    errors, share = (values - reference) / deviation, read.float().mean(0)
    bias = timelines.mean(errors, pull=0.5)
    lasting = timelines.autocorrelation(errors - bias, (0, 1)).clamp(0.05, 0.98)
    others_bias = (errors.nansum(0) - errors.nan_to_num()) / (read.sum(0) - read.float() + 0.5)
    own = reference + deviation * (others_bias + timelines.bridged(errors - bias, lasting))
    (before, since), (after, until) = timelines.adjacent(values)
    line = ((before / since + after / until) / (1 / since + 1 / until)).where(
        since.minimum(until).isfinite(), reference
    )
    completed = reference
    if gaps.places.shape[2]:
        surplus = (own - reference).where(~read & is_sensor, torch.nan)
        completed = reference + priors.nearby_mean(surplus.where(~read, 0 * values)).where(~is_sensor, 0)
    informed = read.float().mean(1, keepdim=True) + 1e-3
    smooth = timelines.smoothed(reference * informed, 1) / timelines.smoothed(informed, 1)
    estimates = torch.cat([estimates, torch.stack([smooth, own, line, completed])])
    misses = (estimates - values) / deviation
    by_sensor = timelines.mean(misses.square(), 1) + 1e-3
    by_sensor = (by_sensor / (timelines.mean(errors.square()) + 1e-3)).log()
    evidence = (timelines.mean(misses.square(), (1, 2)) + 1e-6).log() - (
        timelines.mean(errors.square(), (0, 1)) + 1e-6
    ).log()
    later = (
        (-sharpness * evidence[-4:] - torch.tensor([1.0, 0, 1, 2], dtype=torch.float32)).clamp(-8, 8).repeat(nodes, 1)
    )
    later[~is_sensor, 1:3] = LEFT_OUT
    logits = torch.cat([logits.log_softmax(1).clamp(min=-8).where(logits != LEFT_OUT, LEFT_OUT), later], dim=1)
    site = _site_clues(geometry, priors, values, reference, deviation, present.weights, past is not None)
    site += [
        share,
        bias.asinh(),
        *(2 * by_sensor).asinh(),
        *(4 * evidence).asinh()[:, None].expand(-1, nodes),
        lasting.expand(nodes),
    ]
    snapshot = [*_snapshot_clues(priors, values, reference, deviation, prior), 1 / since.minimum(until)]
    departures = ((estimates - reference) / deviation).permute(1, 2, 0).contiguous()
    return SpanFeatures(
        values,
        departures,
        logits,
        reference,
        deviation,
        torch.stack([each.expand_as(values) for each in snapshot], dim=2),
        torch.stack(site).T.contiguous(),
        None if past is None else past.node_statistics,
        prior,
        priors.around,
        gaps,
        geometry.flow,
        *scaling,
    )


def _within_reach(estimates: Tensor, past: Past, norms: Norms) -> Tensor:
    """Estimates that ignore the history, but for nodes where it mostly rules them out.

    The sensors cannot show that they miss a zone with no sensor, and even a small weight on them would spoil it.
    """
    anomaly = past.estimates[of_past.ESTIMATES.index("anomaly kriging")]
    expected = norms.centre + norms.scale * anomaly
    beyond = (estimates - expected).abs() > _REACH * norms.scale * anomaly.abs().clamp(min=1)
    ruled_out = (beyond.float().mean(1, keepdim=True) > 0.5) & (past.node_statistics[:, 0] > 0)
    return expected.where(ruled_out, estimates)


def _evidence(errors: Tensor) -> Tensor:
    found = (timelines.mean(errors.square(), (1, 2)) + 1e-9).log()
    return found - found.min()


def _mixed(estimates: Tensor, logits: Tensor) -> Tensor:
    return (estimates * logits.softmax(1).T[:, None]).sum(0)


def _snapshot_clues(priors: Priors, values: Tensor, reference: Tensor, deviation: Tensor, prior: Prior) -> list[Tensor]:
    read, errors = ~values.isnan(), (values - reference) / deviation
    tamed, level = errors.nan_to_num().asinh(), timelines.mean(values, 1)[:, None]
    surprise = timelines.mean(errors.square(), 1, otherwise=1.0, pull=1.0)[:, None]
    near, weights = priors.nearby(values)
    weights, apart = weights / (weights.sum(1, keepdim=True) + 1e-3), (near - reference[:, None]) / deviation[:, None]
    lowest, highest = values.nan_to_num().min(), values.nan_to_num().max()
    return [
        read.float(),
        tamed,
        timelines.shifted(tamed, -1),
        timelines.shifted(tamed, 1),
        (priors.nearby_mean(errors.square()) + 0.05).log() / 2,
        (weights * apart.relu().square()).sum(1).log1p() / 2,
        (weights * (-apart).relu().square()).sum(1).log1p() / 2,
        surprise.log() / 2,
        timelines.smoothed(surprise, 3).log() / 2,
        level.asinh(),
        (timelines.mean((values - level).square(), 1)[:, None] + 1e-3).log() / 3,
        ((reference - level) / deviation).asinh(),
        ((reference - reference.mean(0)) / deviation).asinh(),
        ((reference - prior.centre) / prior.scale).asinh(),
        ((reference - lowest) / deviation).asinh() / 2,
        ((highest - reference) / deviation).asinh() / 2,
        deviation.log() / 2,
        read.float().sum(1, keepdim=True) / read.any(0).sum(),
    ]


def _site_clues(
    geometry: Geometry,
    priors: Priors,
    values: Tensor,
    reference: Tensor,
    deviation: Tensor,
    weights: Tensor,
    with_past: bool,
) -> list[Tensor]:
    is_sensor, errors, everything = ~values.isnan().all(0), (values - reference) / deviation, (0, 1)
    unread = torch.zeros(priors.nodes, dtype=torch.float32).where(is_sensor, torch.nan)
    bias, level = timelines.mean(errors), timelines.mean(values)
    size = (timelines.mean(errors.square()) + 0.02).log() / 2
    swing = (timelines.mean((values - level).square()) + 1e-3).log() / 2
    swing = (swing - timelines.mean(swing + unread)).where(is_sensor, 0)
    degree = torch.from_numpy(np.diff(geometry.links.indptr)).float().log1p()
    inflow = torch.from_numpy(geometry.flow.sum(1) - geometry.flow.sum(0)).float().asinh()
    relative, doubt = degree - degree.mean(), deviation.mean(0).log()
    near = priors.nearby_mean(torch.stack([size, swing, bias.abs().asinh(), relative]) + unread)
    slope = timelines.mean(bias * (relative - near[3]) + unread) / (
        timelines.mean((relative - near[3]).square() + unread) + 0.02
    )
    power = timelines.mean(errors.square(), everything) + 1e-6
    by_node = [
        is_sensor.float(),
        size.where(is_sensor, 0),
        swing,
        *near[:3],
        degree / 2,
        relative,
        inflow,
        (slope * (relative - near[3])).asinh(),
    ]
    by_node += [
        doubt - doubt.mean(),
        reference.mean(0).asinh(),
        (reference.var(0, correction=0) / doubt.exp().square() + 0.01).log() / 4,
    ]
    overall: list[float | Tensor] = [
        # Past the sizes that it was trained on, the network would go on narrowing its intervals.
        math.log(min(int(is_sensor.sum()), MOST_SENSORS) / 20),
        float(is_sensor.float().mean()),
        math.log(len(values)) / 3,
        float(priors.placed),
        float(with_past),
        timelines.mean(values**3, everything).asinh(),
        timelines.mean(values**4, everything).log1p() / 2,
        power.log() / 2,
        (timelines.mean(errors**3, everything) / power**1.5).asinh(),
        (timelines.mean(errors**4, everything) / power**2).log1p() / 2,
        timelines.mean(bias.square() + unread) / power,
        (timelines.mean(errors.square() * reference, everything) / power).asinh(),
        timelines.autocorrelation(values - level, everything),
        *((weights / (weights.sum() - weights[-2])) + 1e-3).log() / 4,
    ]
    return [
        *by_node,
        *torch.tensor([float(each) for each in overall], dtype=torch.float32)[:, None].expand(-1, priors.nodes),
    ]
