"""Estimates from a site's history. Each is also cross-validated on that history, with today's sensors.

An anomaly is a value in its node's standard deviations about that node's mean.
"""

from collections import namedtuple
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.domains.sensors import timelines
from lightning_gtl.domains.sensors.corrections import (
    FEWEST_FOR_CONTEXT,
    FEWEST_FOR_LAGS,
    AnalogueCorrection,
    RidgeCorrection,
    Validation,
)
from lightning_gtl.domains.sensors.geometry import walk
from lightning_gtl.domains.sensors.past import Past
from lightning_gtl.domains.sensors.priors import NOISE, Priors
from lightning_gtl.inference.kriging import Gaps, Kriging
from lightning_gtl.inference.tiles import Tiles

_LINEAR = ("anomaly kriging", "shrunk covariance", "ridged covariance")
_CORRECTIONS = ("ridge correction", "recent offset", "last offset", "analogues")
HISTORY_ESTIMATES = (*_LINEAR, *_CORRECTIONS)
_CORRECTED = HISTORY_ESTIMATES.index("ridge correction")
# Stored weights rely on the order.
NodeStatistics = namedtuple(
    "NodeStatistics",
    "known_share centre scale relative_variance skewness kurtosis lowest highest autocorrelation "
    "residual_autocorrelation recent_offset residual_skewness heteroscedasticity error kriging_error shrunk_error "
    "ridged_error analogue_error snapshots shrinkage ridge overall_error",
)
NODE_STATISTICS = len(NodeStatistics._fields)
FEWEST_SNAPSHOTS = 8
_FOLDS = 4
# Tiles that were widened for gaps are cross-validated on this many sensors. Few snapshots read more.
_VALIDATED_SENSORS = 40
# Shares of the fitted kernel in the covariance, and ridges in units of the mean variance.
_SHRINKAGES, _RIDGES = (0.025, 0.15, 0.65), (0.01, 0.15, 1.5)
# Settings are averaged, with weights that fall as this power of their errors.
_SHARPNESS = 35
# In the readings' unit: of any value, and of the scale of a node that never varied.
FARTHEST, _LEAST_SCALE = 1e4, 3e-5


@dataclass
class HistoryBaselines:
    centre: Tensor  # [N]
    scale: Tensor  # [N]
    has_history: Tensor  # [N]
    anomalies: Tensor  # [HISTORY_ESTIMATES, T, N]
    variance: Tensor  # [T, N]: of their errors, by cross-validation
    errors: Tensor  # [HISTORY_ESTIMATES]: the cross-validated mean squared errors, weighted over the nodes
    covariance: Tensor  # [B, r, r + n]: the empirical part of the shrunk covariance
    prior_variance: Tensor  # [N]: its diagonal
    weights: Tensor  # of the kernel in the shrunk covariance
    node_statistics: Tensor  # [N, NODE_STATISTICS]: what the teacher reads


def _centre_and_scale(history: Tensor, links: sp.csr_array) -> tuple[Tensor, Tensor]:
    """Each node's mean and standard deviation. A node with little history takes its neighbours'."""
    count = (~history.isnan()).float().sum(0)
    mean = timelines.mean(history)
    variance = timelines.mean((history - mean).square())
    typical = variance[count > 1].mean().nan_to_num() + 1e-6
    own = torch.stack([mean, (variance + 1e-3 * typical).log() / 2], dim=1)
    trust = torch.stack([count / (count + 0.1), (count - 1).clamp(min=0) / (count + 3)], dim=1)
    overall = (trust * own).sum(0) / (trust.sum(0) + 1e-9)
    found, step = trust * (own - overall), walk(links)
    for _ in range(4):
        found = trust * (own - overall) + (1 - trust) * torch.from_numpy(step @ found.numpy()).float()
    centre, log_scale = (found + overall).unbind(1)
    return centre.contiguous(), log_scale.exp()


class _Gaussians:
    """Priors of anomalies on one set of tiles. Each conditions on all sensors, until it is given other gaps."""

    def __init__(self, tiles: Tiles, kernel: Tensor, noise: Tensor, variance: Tensor, is_sensor: Tensor) -> None:
        self._tiles, self._kernel, self._variance, self._is_sensor = tiles, kernel, variance, is_sensor
        self._noise = noise.expand(len(is_sensor))
        self.gaps = Gaps.of(tiles.at(is_sensor[None], tiles.sensors))
        self.kriging = Kriging(kernel, self._noise, tiles, self.gaps)

    def narrowed(self, count: int) -> "_Gaussians":
        tiles, size = self._tiles, self._tiles.sensors.shape[1]
        if len(tiles.sensors) == 1 or size <= count:
            return self
        kernel = torch.cat([self._kernel[:, :count, :count], self._kernel[:, :count, size:]], dim=2)
        return _Gaussians(tiles.narrowed(count), kernel, self._noise, self._variance, self._is_sensor)

    def covariance(self, rows: Tensor) -> Tensor:
        # A few wild snapshots would otherwise decide it.
        size = rows.square().mean(1, keepdim=True)
        spread = (size - rows.mean(1, keepdim=True).square()).relu()
        damping = (1 + spread / (spread.mean() + 1e-9)) ** -0.35
        rows = rows * (damping * (size.sum() / ((size * damping.square()).sum() + 1e-9)).sqrt())
        tiles = self._tiles
        return tiles.at(rows, tiles.sensors).mT @ tiles.at(rows, tiles.columns) / len(rows)

    def shrunk(self, covariance: Tensor, shrinkage: float | Tensor) -> Kriging:
        return Kriging(covariance.lerp(self._kernel, shrinkage), shrinkage * self._noise + 1e-4, self._tiles, self.gaps)

    def ridged(self, covariance: Tensor, ridge: float | Tensor) -> Kriging:
        return Kriging(covariance, ridge / self._variance.clamp(max=30), self._tiles, self.gaps)


def _from_all_sensors(kriging: Kriging, rows: Tensor) -> Tensor:
    return kriging.with_gaps(kriging.gaps.filled(len(rows))).mean(rows)


class _History:
    """Its anomalies [H, N], and the Gaussian priors that they give."""

    def __init__(self, priors: Priors, links: sp.csr_array, history: Tensor, is_sensor: Tensor) -> None:
        self.priors, self.is_sensor = priors, is_sensor
        self.centre, self.scale = _centre_and_scale(history, links)
        self.anomalies = (history - self.centre) / self.scale
        self.known_share = (~history.isnan()).float().mean(0)
        self.relative_variance = self.scale.square() / self.scale.square().mean()
        # Nodes that are read now matter less, but they are all there is if every node has a sensor.
        node_weights = self.relative_variance * (1 - 0.9 * is_sensor.float()) * self.known_share
        ends = (len(history) * index // _FOLDS for index in range(_FOLDS + 1))
        self.validation = Validation([slice(*each) for each in pairwise(ends)], node_weights)
        self.kernel_weights = priors.fit(self.anomalies, min(30, len(history) / 4))
        kernel, noise = priors.covariance(self.kernel_weights), self.kernel_weights[NOISE]
        self.gaussians = _Gaussians(priors.tiles, kernel, noise, self.relative_variance, is_sensor)
        self.validated = self.gaussians.narrowed(_VALIDATED_SENSORS)
        self.filled = self._imputed()

    def node_errors(self, estimates: Tensor) -> Tensor:
        """The mean squared errors [K, N] of K estimates of the history."""
        return timelines.mean((estimates - self.anomalies).square(), 1, otherwise=1.0, pull=1.0)

    def mix_weights(self, estimates: Tensor) -> Tensor:
        return (-_SHARPNESS * (self.node_errors(estimates) @ self.validation.node_weights + 1e-9).log()).softmax(0)

    def cross_validated(self) -> tuple[Tensor, Tensor]:
        """Estimates [K, H, N] of each fold from the others: by each of the shrinkages, and by each of the ridges."""
        shrunk, ridged = (self.filled.new_empty(len(each), *self.filled.shape) for each in (_SHRINKAGES, _RIDGES))
        gaussians = self.validated
        kinds = (shrunk, gaussians.shrunk, _SHRINKAGES), (ridged, gaussians.ridged, _RIDGES)
        for fold in self.validation.folds:
            rest = torch.cat([self.filled[: fold.start], self.filled[fold.stop :]])
            mean = rest.mean(0)
            covariance = gaussians.covariance(rest - mean)
            held_out = self.filled[fold] - mean
            for found, prior, settings in kinds:
                for index, setting in enumerate(settings):
                    found[index, fold] = mean + _from_all_sensors(prior(covariance, setting), held_out)
        return shrunk, ridged

    def averaged(self, settings: tuple[float, ...], estimates: Tensor) -> tuple[Tensor, Tensor]:
        """The settings' geometric mean and their estimates' mean, weighted by how well each did."""
        weights = self.mix_weights(estimates)
        return (weights @ weights.new_tensor(settings).log()).exp(), torch.tensordot(weights, estimates, 1)

    def _imputed(self) -> Tensor:
        past, known = self.anomalies, ~self.anomalies.isnan()
        if known.all():
            return past
        filled = past.where(known, self.priors.nearby_mean(past))
        filled = past.where(known, _from_all_sensors(self.gaussians.kriging, filled))
        for _ in range(2):
            guess = _from_all_sensors(self.gaussians.shrunk(self.gaussians.covariance(filled), 0.2), filled)
            filled = past.where(known, guess + timelines.bridged(past - guess, 0.6))
        return filled


class _Linear:
    """The ``_LINEAR`` estimates. ``then`` are those of the history, cross-validated."""

    def __init__(self, history: _History) -> None:
        filled, gaussians, validated = history.filled, history.gaussians, history.validated
        by_shrinkage, by_ridge = history.cross_validated()
        self.shrinkage, shrunk_then = history.averaged(_SHRINKAGES, by_shrinkage)
        self.ridge, ridged_then = history.averaged(_RIDGES, by_ridge)
        self.then = torch.stack([_from_all_sensors(validated.kriging, filled), shrunk_then, ridged_then])
        self.weights = history.mix_weights(self.then)
        covariance = gaussians.covariance(filled)
        shrunk = gaussians.shrunk(covariance, self.shrinkage)
        self._krigings = gaussians.kriging, shrunk, gaussians.ridged(covariance, self.ridge)
        self.empirical = (1 - self.shrinkage) * covariance
        self.prior_variance = (1 - self.shrinkage) * filled.square().mean(0)
        self._total = self.prior_variance + self.shrinkage * history.kernel_weights[:NOISE].sum()
        if validated is not gaussians:
            shrunk = validated.shrunk(validated.covariance(filled), self.shrinkage)
        self._as_validated = shrunk.variance(self._total)

    def __call__(self, anomalies: Tensor, gaps: Gaps) -> tuple[Tensor, Tensor]:
        """The estimates [K, T, N] of the present, and the factor [T, N] by which its gaps raise their variance."""
        kriging, shrunk, ridged = (each.with_gaps(gaps) for each in self._krigings)
        by_shrunk, variance = shrunk.mean_and_variance(anomalies, self._total)
        return torch.stack([kriging.mean(anomalies), by_shrunk, ridged.mean(anomalies)]), variance / self._as_validated


class _Residuals:
    """What the ``fitted`` anomalies [H, N] leave of the history's."""

    def __init__(self, history: _History, fitted: Tensor) -> None:
        self.fitted = fitted
        self.values = history.anomalies - fitted
        self.autocorrelation = timelines.autocorrelation(self.values).clamp(0, 0.99)
        self.recent_offset = timelines.mean(self.values[-max(4, len(fitted) // 6) :], pull=2.0)

    def last_offset(self, snapshots: int) -> Tensor:
        """[T, N]: the last residuals, fading."""
        steps = torch.arange(snapshots, dtype=torch.float32)[:, None]
        return timelines.mean(self.values[-2:], pull=0.1) * self.autocorrelation ** (1 + steps**0.7)


class _Corrected:
    """The ``_CORRECTIONS`` of the linear estimates' mix, and how all the ``HISTORY_ESTIMATES`` do on the history."""

    def __init__(self, history: _History, linear: _Linear, with_lags: bool, with_context: bool) -> None:
        self._is_sensor, self._weights = history.is_sensor, linear.weights
        blend, validation = torch.tensordot(linear.weights, linear.then, 1), history.validation
        self._ridge = RidgeCorrection(blend, history.anomalies - blend, validation, with_lags)
        self._residuals = _Residuals(history, corrected := self._ridge.then)
        self._analogues = AnalogueCorrection(
            then=history.filled[:, history.is_sensor],
            variances=history.relative_variance[history.is_sensor],
            errors=self._residuals.values,
            validation=validation,
            with_context=with_context,
        )
        # The offsets cannot be cross-validated, and are taken to do as well as what they shift.
        then = [corrected + self._analogues.then if name == "analogues" else corrected for name in _CORRECTIONS]
        self.node_errors = history.node_errors(torch.stack([*linear.then, *then]))
        self.errors = self.node_errors @ validation.node_weights / validation.node_weights.sum().clamp(min=1e-9) + 1e-9
        self.statistics = _node_statistics(history, linear, self._residuals, self.node_errors, self.errors)

    def __call__(self, anomalies: Tensor, linear: Tensor) -> Tensor:
        """[K, T, N], from the present's anomalies and their ``linear`` estimates."""
        corrected = self._ridge(torch.tensordot(self._weights, linear, 1))
        sensors = anomalies.where(~anomalies.isnan(), corrected)[:, self._is_sensor]
        found = {
            "ridge correction": corrected,
            "recent offset": corrected + 0.7 * self._residuals.recent_offset,
            "last offset": corrected + self._residuals.last_offset(len(anomalies)),
            "analogues": corrected + self._analogues(sensors),
        }
        return torch.stack([found[name] for name in _CORRECTIONS])


def _node_statistics(
    history: _History, linear: _Linear, residuals: _Residuals, node_errors: Tensor, errors: Tensor
) -> NodeStatistics:
    """But for the centre and the scale, which depend on the readings' unit."""
    past, error = history.anomalies, node_errors[_CORRECTED]

    def relative_error(name: str) -> Tensor:
        return (4 * (node_errors[HISTORY_ESTIMATES.index(name)] / error).log()).asinh()

    return NodeStatistics(
        known_share=history.known_share,
        centre=None,
        scale=None,
        relative_variance=history.relative_variance.log() / 4,
        skewness=timelines.mean(past**3).asinh() / 2,
        kurtosis=(timelines.mean(past**4) + 1).log() / 3,
        lowest=past.nan_to_num().amin(0).asinh() / 2,
        highest=past.nan_to_num().amax(0).asinh() / 2,
        autocorrelation=timelines.autocorrelation(past),
        residual_autocorrelation=residuals.autocorrelation,
        recent_offset=(residuals.recent_offset / error.sqrt()).asinh(),
        residual_skewness=(timelines.mean(residuals.values**3) / error**1.5).asinh() / 2,
        heteroscedasticity=(timelines.mean(residuals.values.square() * residuals.fitted) / error).asinh(),
        error=error.log() / 2,
        kriging_error=relative_error("anomaly kriging"),
        shrunk_error=relative_error("shrunk covariance"),
        ridged_error=relative_error("ridged covariance"),
        analogue_error=relative_error("analogues"),
        snapshots=past.new_tensor(len(past) / 200).log(),
        shrinkage=linear.shrinkage.log() / 3,
        ridge=linear.ridge.log() / 3,
        overall_error=errors[_CORRECTED].log() / 2,
    )


class HistoryFit:
    """What a history says of any readings at the nodes ``is_sensor`` [N]. One of them that is not read is a gap."""

    @torch.inference_mode()
    def __init__(self, priors: Priors, links: sp.csr_array, past: Past, is_sensor: np.ndarray) -> None:
        self.deviation = past.summary.mean_and_deviation()[1]
        self._offset, self._unit = past.offset_and_unit()
        standardised = torch.from_numpy((past.record - self._offset) / self._unit).float()
        self._history = _History(priors, links, standardised, torch.from_numpy(is_sensor))
        self._linear = _Linear(self._history)
        self._corrections: dict[tuple[bool, bool], _Corrected] = {}

    def baselines(self, values: Tensor, gaps: Gaps, offset: float, unit: float) -> HistoryBaselines:
        """The readings are ``offset + unit * values`` [T, N], and the result is in the terms of those ``values``."""
        history, linear, corrected = self._history, self._linear, self._corrected(len(values))
        centre, scale = (each.double() * (self._unit / unit) for each in (history.centre, history.scale))
        centre = (centre + (self._offset - offset) / unit).clamp(-FARTHEST, FARTHEST).float()
        scale = scale.clamp(min=_LEAST_SCALE).float()
        anomalies = (values - centre) / scale
        if not gaps.present.equal(present := history.gaussians.gaps.present):
            gaps = Gaps.of(gaps.read, present)
        estimates, gap_factor = linear(anomalies, gaps)
        statistics = corrected.statistics._replace(centre=centre.asinh(), scale=scale.log() / 2)
        return HistoryBaselines(
            centre=centre,
            scale=scale,
            has_history=history.known_share > 0,
            anomalies=torch.cat([estimates, corrected(anomalies, estimates)]),
            # Gaps raise the cross-validated error as they raise the posterior's variance.
            variance=(corrected.node_errors[_CORRECTED] + 1e-4) * gap_factor,
            errors=corrected.errors,
            covariance=linear.empirical,
            prior_variance=linear.prior_variance,
            weights=linear.shrinkage * history.kernel_weights,
            node_statistics=torch.stack(torch.broadcast_tensors(*statistics), dim=1),
        )

    def _corrected(self, snapshots: int) -> _Corrected:
        kind = snapshots >= FEWEST_FOR_LAGS, snapshots >= FEWEST_FOR_CONTEXT
        if kind not in self._corrections:
            self._corrections[kind] = _Corrected(self._history, self._linear, *kind)
        return self._corrections[kind]
