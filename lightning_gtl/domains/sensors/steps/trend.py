"""A linear trend in the nodes' covariates, by generalised least squares.

    reading[t, n] = covariates[n] @ (steady + varying[t]) + field[t, n]

The field has a fitted Gaussian prior, and each slope a Gaussian prior about 0. A slope's prior variance maximises the
marginal likelihood, and stays 0 unless that gains more than the best of so many covariates would by chance. The steady
slopes are fitted to the sensors' means, which are one sample, and the varying ones to the departures from those.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.priors import NOISE, Priors
from lightning_gtl.domains.sensors.ranges import column_means
from lightning_gtl.domains.sensors.spans import priors_for
from lightning_gtl.inference.kriging import Gaps, Kriging, Precision
from lightning_gtl.inference.tiles import Tiles

_FEWEST_SENSORS = 4
# The prior variance of a snapshot's constant, over the field's: wide enough for any trend's intercept.
_INTERCEPT = 1e4
# The gain in log likelihood that a single covariate must bring.
_PRICE = 1.5
# The prior variances that are tried, over the variance of a slope's own estimate.
_SIGNAL_TO_NOISE = np.geomspace(0.1, 1e6, 29)
# Past the sensors' range the trend may level off, so it goes on for at most this share of the range.
_REACH = 0.7
# The share of what it adds there that counts as a standard deviation. What it leaves out counts in full.
_DOUBT = 0.7


@dataclass
class _Part:
    """The steady slopes, with T = 1, or the varying ones. A of the covariates are ``active``."""

    active: np.ndarray
    slopes: np.ndarray  # [T, A]
    covariance: np.ndarray  # [T, A, A], of the slopes
    variance: np.ndarray  # [T, N]: what that adds at each node, to a sensor with its own reading left out
    flattery: np.ndarray  # [T, N]: what a leave-one-out error gains when the reading is left out of the slopes too


@dataclass
class Trend:
    """Covariates are scaled to ``[-0.5, 0.5]`` at the sensors. The slopes [T, P] are for that scale."""

    centre: np.ndarray
    width: np.ndarray
    slopes: np.ndarray
    parts: list[_Part]

    def scaled(self, covariates: np.ndarray) -> np.ndarray:
        inside, beyond = self._split(covariates)
        return inside + _REACH * np.tanh(beyond / _REACH)

    def _split(self, covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        linear = (covariates - self.centre) / self.width
        return linear.clip(-0.5, 0.5), linear - linear.clip(-0.5, 0.5)

    def at(self, covariates: np.ndarray) -> np.ndarray:
        """[T, M], at ``covariates`` [M, P]."""
        return self.slopes @ self.scaled(covariates).T

    def extrapolation_variance(self, covariates: np.ndarray) -> np.ndarray:
        inside, beyond = self._split(covariates)
        added = self.scaled(covariates) - inside
        return self.slopes**2 @ ((_DOUBT * added) ** 2 + (beyond - added) ** 2).T

    def slope_variance(self, contrasts: np.ndarray) -> np.ndarray:
        """[T, M], where the scaled covariates differ by ``contrasts`` [M, P] from their kriged values."""
        return sum(_quadratic(contrasts[None, :, part.active], part.covariance) for part in self.parts) + np.zeros(1)


def fit_trend(geometry: Geometry, readings: np.ndarray, covariates: np.ndarray) -> Trend | None:
    """None if ``readings`` [T, N] bear out no slope on ``covariates`` [N, P]."""
    is_sensor, spread = ~np.isnan(readings).all(0), np.fmax.reduce(readings, 1) - np.fmin.reduce(readings, 1)
    count = (~np.isnan(readings)).sum(1)
    # A dry day or a night has no slope, and says nothing of the other snapshots'.
    flat, informative = (spread == 0) & (count > 1), spread > 0
    if is_sensor.sum() < _FEWEST_SENSORS or not informative.any():
        return None
    low, high = covariates[is_sensor].min(0), covariates[is_sensor].max(0)
    trend = Trend((low + high) / 2, np.where(high > low, high - low, np.inf), np.zeros((len(readings), len(low))), [])
    scaled, priors = trend.scaled(covariates), priors_for(geometry, readings)
    for values, independent in levels_and_anomalies(np.where(informative[:, None], readings, np.nan)):
        if part := _fitted(priors, values, scaled, independent):
            trend.slopes[:, part.active] += part.slopes
            trend.parts.append(part)
    trend.slopes[flat] = 0
    if len(unknown := np.flatnonzero(~flat & ~informative)):
        known = np.flatnonzero(flat | informative)
        trend.slopes[unknown] = np.transpose([np.interp(unknown, known, each) for each in trend.slopes[known].T])
    return trend if trend.parts else None


def levels_and_anomalies(values: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Net of each snapshot's mean: the nodes' means [1, N] and the rest [T, N], with the samples that each is worth."""
    level = column_means(values)
    for _ in range(3):
        common = column_means((values - level).T)[:, None]
        level = column_means(values - common)
    anomalies = values - level - common
    parts = [((level - np.nanmean(level))[None], 1.0)]
    if (size := float(np.nanstd(anomalies))) > 1e-9 * np.nanstd(level):
        persistence = float(timelines.autocorrelation(torch.from_numpy(anomalies / size), timelines.ALL).clamp(0, 0.95))
        parts.append((anomalies, 1 + min(12.0, (len(values) - 1) * (1 - persistence) / 2)))
    return parts


def _fitted(priors: Priors, values: np.ndarray, covariates: np.ndarray, independent: float) -> _Part | None:
    """The first prior takes the trend for a part of the field. The second is fitted to what the first slopes leave."""
    if not (unit := float(np.nanstd(values))):
        return None
    own, columns = torch.from_numpy(values / unit), torch.from_numpy(covariates)
    gaps, rest = priors.gaps(own), own
    freedom = float(((~own.isnan()).sum(1) - 1).clamp(min=0).sum())
    for _ in range(2):
        weights = priors.fit((rest / rest.nan_to_num().abs().max()).float(), independent)
        noise, intercept = weights[NOISE].double(), _INTERCEPT * weights.double().sum()
        field = priors.covariance(weights).double() + intercept
        gram = _gram(priors.tiles, gaps, field, noise, own, columns)
        variances = _prior_variances(gram, freedom, independent)
        if not len(active := np.flatnonzero(variances)):
            return None
        covariance = np.linalg.inv(gram[:, active][:, :, active] + np.diag(1 / variances[active]))
        slopes = (covariance @ gram[:, active, -1:])[..., 0]
        rest = own - torch.from_numpy(slopes) @ columns[:, active].T
        rest = rest - timelines.mean(rest, 1)[:, None]
    kriging = Kriging(field, noise.expand(priors.nodes), priors.tiles, gaps)
    everywhere = columns.T[active, None].expand(-1, len(own), -1)
    contrasts = torch.stack([each - kriging.mean(each) for each in everywhere], dim=2).numpy()
    uncertainty = _quadratic(contrasts, covariance)
    left_out = kriging.variance((weights[:NOISE].sum() + intercept).expand(priors.nodes)).numpy()
    leverage = np.where(np.isnan(values), 0, uncertainty / left_out).clip(0, 1 - 1e-5)
    errors = unit * (rest - kriging.mean(rest.nan_to_num())).nan_to_num().numpy()
    scale = unit**2 * max(_conditioned(gram, variances)[:, -1, -1].sum(), 0) / freedom
    inflation = 1 / (1 - leverage)
    return _Part(active, unit * slopes, scale * covariance, scale * uncertainty * inflation, errors * (inflation - 1))


def _quadratic(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return ((rows @ matrices) * rows).sum(-1)


def _gram(tiles: Tiles, gaps: Gaps, field: Tensor, noise: Tensor, values: Tensor, covariates: Tensor) -> np.ndarray:
    """[T, P + 1, P + 1]: the products of the covariates and the values, through each snapshot's precision."""
    size = tiles.sensors.shape[1]
    precision = Precision(field[..., :size] + noise * torch.eye(size, dtype=noise.dtype), gaps)
    everywhere = *covariates.T[:, None].expand(-1, len(values), -1), values
    columns = torch.stack([tiles.at(each, tiles.sensors).where(gaps.read, 0) for each in everywhere])
    gram = torch.einsum("pbtr,qbtr->tpq", columns, torch.stack([precision.times(each) for each in columns]))
    # Tiles share their sensors, and each must count once.
    return (gram * (~values.isnan()).sum() / gaps.read.sum()).numpy()


def _conditioned(gram: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The products once the prior has slopes of these ``variances``."""
    active = np.flatnonzero(variances)
    rows = gram[:, active]
    return gram - rows.swapaxes(1, 2) @ np.linalg.solve(rows[:, :, active] + np.diag(1 / variances[active]), rows)


def _prior_variances(gram: np.ndarray, freedom: float, independent: float) -> np.ndarray:
    """[P], by forward selection. The field's own scale is left free, so few sensors give little evidence."""
    count = gram.shape[1] - 1
    variances, varies = np.zeros(count), gram.diagonal(axis1=1, axis2=2)[:, :-1].sum(0) > 0

    def best(place: int, others: np.ndarray) -> tuple[float, float]:
        """The gain in log likelihood, and the variance that brings it."""
        information, total = others[:, place, place].clip(min=1e-12), others[:, -1, -1].sum()
        tried = _SIGNAL_TO_NOISE[:, None] / information.mean()
        explained = (tried * others[:, place, -1] ** 2 / (1 + tried * information)).sum(1) / max(total, 1e-300)
        losses = np.log1p(tried * information).sum(1) + freedom * np.log((1 - explained).clip(min=1e-9))
        return -losses.min() * independent / len(gram) / 2, tried[losses.argmin(), 0]

    while len(free := np.flatnonzero(varies & (variances == 0)).tolist()):
        rest = _conditioned(gram, variances)
        (gain, variance), place = max((best(each, rest), each) for each in free)
        if gain < _PRICE + math.log(count):
            break
        earlier = np.flatnonzero(variances).tolist()
        variances[place] = variance
        for each in earlier:
            variances[each] = best(each, _conditioned(gram, variances * (np.arange(count) != each)))[1]
    return variances
