"""The certificate of new states on a graph that was trained on. It is calibrated on single snapshots.

For one snapshot the margin is a conformal quantile. Windows of 2 to 16 have margins and limits of their own, from
windows drawn out of the calibration snapshots by a smoothed Bayesian bootstrap, which allows for how few those are. A
window counts as only so many snapshots as are independent, so a slow series gets the margin of one. If the
calibration snapshots themselves count as too few, as those of a few runs do, that margin is widened by Student's t.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from lightning_gtl.certificate.calibration import (
    SERIES,
    Calibration,
    Constants,
    WindowStats,
    conformal_quantile,
    fewest_graphs,
)
from lightning_gtl.certificate.evidence import Evidence, Outcomes
from lightning_gtl.certificate.reasons import Verdict
from lightning_gtl.certificate.risk import LIMIT_ROOM, RiskModel, interval_scale, log_features
from lightning_gtl.certificate.verdict import Certificate, certificate_of
from lightning_gtl.certificate.windows import judge_window
from lightning_gtl.data.series_order import independent_count
from lightning_gtl.inference.snapshot_fit import Trials
from lightning_gtl.nn.domain import Domain

_SIZES, _DRAWS = (2, 4, 8, 16), 4000
# Of the windows that may fail, drawn ones get this share. The rest is for errors rarer than the calibration has seen.
_SEEN_FAILURES = 0.4
_FEWEST_UNITS = 4  # with fewer, Student's t would leave no useful bound
# The bound grows as the root of a misfit above the usual, as the error of a stronger field would.
_MISFIT_WEIGHT, _LIMIT_LEVEL = 0.5, 0.99


def _kind(independent: float) -> str:
    size = max((each for each in _SIZES if each <= independent), default=1)
    return SERIES if size == 1 else f"{size} snapshots"


class SnapshotRisk(RiskModel):
    features: ClassVar[Sequence[str]] = ("misfit",)
    limits: ClassVar[Mapping[str, Sequence[str]]] = {_kind(size): ("misfit",) for size in (1, *_SIZES)}

    def stats(self, calibration: Calibration, graphs: Outcomes) -> list[WindowStats]:
        pairs = zip(graphs.predicted_risk.tolist(), graphs.misfit.tolist(), strict=True)
        return [_stats(SERIES, variance, misfit) for variance, misfit in pairs]

    def fit(
        self, blank: Calibration, reference: Evidence, held_out: Outcomes, start: Calibration | None
    ) -> Calibration:
        return self.refit(with_weights(blank, float(reference.misfit.mean())), held_out)

    def refit(self, calibration: Calibration, held_out: Outcomes) -> Calibration:
        columns = held_out.student_risk, held_out.predicted_risk, held_out.misfit
        trials, latents = Trials(*(each.double().numpy() for each in columns)), held_out.student_latents.flatten(1)
        # Graphs of different scales are brought to one.
        graphs = np.unique([name.rpartition("[")[0] for name in cast(Evidence, held_out).names], return_inverse=True)[1]
        scale = (np.bincount(graphs, trials.predicted_risk) / np.bincount(graphs))[graphs]
        trials = Trials(trials.risk / scale, trials.predicted_risk / scale, trials.misfit)
        # Runs of one graph are counted together. Graphs of one size are too, which only widens the margins.
        nodes = cast(Evidence, held_out).nodes
        by_graph = (latents[nodes == each].numpy() for each in nodes.unique())
        independent = sum(independent_count(each - each.mean(0)) for each in by_graph)
        constants = window_constants(calibration, trials, independent)
        constants[SERIES].interval_scale = interval_scale(held_out, assured=False)
        return replace(calibration, constants=constants)


def with_weights(calibration: Calibration, usual_misfit: float = 1.0) -> Calibration:
    floors = {name: float(value) for name, value in log_features(None, max(usual_misfit, 1)).items()}
    return replace(calibration, weights={"misfit": _MISFIT_WEIGHT}, floors=floors)


def _stats(kind: str, variance: float, misfit: float) -> WindowStats:
    return WindowStats(kind, variance, log_features(None, misfit), {"misfit": misfit}, details={"noun": "graph"})


def window_constants(calibration: Calibration, trials: Trials, independent: float) -> dict[str, Constants]:
    """``independent`` is how many of the ``trials`` are as good as that."""
    level, rng, count = calibration.level, np.random.default_rng(0), len(trials.risk)

    def ratios(risk: np.ndarray, variance: np.ndarray, misfit: np.ndarray) -> np.ndarray:
        excess = np.maximum(log_features(None, misfit)["misfit"], calibration.floors["misfit"])
        return np.sqrt(risk / variance).clip(min=1e-30) * np.exp(-calibration.weights["misfit"] * excess)

    def spread(values: np.ndarray, size: int) -> np.ndarray:
        """Factors that smooth the values' logarithms by Silverman's rule. Only their upper half says how much."""
        logarithms = np.log(values.clip(min=1e-30))
        width = np.sqrt(2 * np.square((logarithms - np.median(logarithms)).clip(min=0)).mean())
        return np.exp(1.06 * width * independent**-0.2 * rng.standard_normal((_DRAWS, size)))

    margin, limit = (conformal_quantile(torch.from_numpy(each), level) for each in (ratios(*trials), trials.misfit))
    if independent < min(fewest_graphs(level), count / 2):
        margin = max(margin, _predictive_quantile(ratios(*trials), independent, level))
    constants = {SERIES: Constants(margin, {"misfit": LIMIT_ROOM * limit})}
    # Pólya's urn: a draw repeats an earlier one of its window as often as the trials' fewness suggests.
    drawn, windows = rng.integers(count, size=(_DRAWS, _SIZES[-1])), np.arange(_DRAWS)
    for place in range(1, _SIZES[-1]):
        repeats = rng.random(_DRAWS) < place / (place + independent)
        drawn[repeats, place] = drawn[windows, rng.integers(place, size=_DRAWS)][repeats]
    for size in _SIZES:
        risk, variance, misfit = (each[drawn[:, :size]] for each in trials)
        risk, misfit = risk * spread(trials.risk / trials.predicted_risk, size), misfit * spread(trials.misfit, size)
        drawn_ratios = ratios(risk.mean(1), variance.mean(1), misfit.mean(1))
        margin = float(np.quantile(drawn_ratios, 1 - _SEEN_FAILURES * (1 - level)))
        limit = float(np.quantile(misfit.mean(1), max(level, _LIMIT_LEVEL)))
        constants[_kind(size)] = Constants(margin, {"misfit": LIMIT_ROOM * limit})
    return constants


def _predictive_quantile(ratios: np.ndarray, independent: float, level: float) -> float:
    """Of one more log-normal ratio, by Student's t: a few runs, or a short series, are too few for a conformal rank."""
    logarithms, count = np.log(ratios), max(independent, _FEWEST_UNITS)
    reach = stdtrit(count - 1, level) * math.sqrt((count + 1) / (count - 1))
    return math.exp(logarithms.mean() + reach * logarithms.std())


def widest(some: Mapping[str, Constants], others: Mapping[str, Constants]) -> dict[str, Constants]:
    return {
        kind: replace(
            own,
            margin=max(own.margin, others[kind].margin),
            limits={name: max(limit, others[kind].limits[name]) for name, limit in own.limits.items()},
        )
        for kind, own in some.items()
    }


def judge_snapshots(
    calibration: Calibration | None, deviations: Tensor, variance: np.ndarray, misfit: np.ndarray, domain: Domain
) -> Certificate:
    """``deviations`` [snapshots, ...] from a long-run mean show how far the snapshots depend on each other."""
    if calibration is None:
        return certificate_of(Verdict.of("no_calibration"), None)
    mean_variance, mean_misfit = float(variance.mean()), float(misfit.mean())
    if not (deviations.isfinite().all() and math.isfinite(mean_variance + mean_misfit)):
        return certificate_of(Verdict.of("not_finite"), calibration)
    kind = _kind(independent_count(deviations.flatten(1).double().numpy()))
    verdict = judge_window(calibration, _stats(kind, mean_variance, mean_misfit), domain)
    scope = ": the bound is for new states of this graph, not for other graphs"
    return certificate_of(verdict if verdict.bound is None else verdict.adding(scope), calibration, misfit=mean_misfit)
