"""All that a deployed model needs to judge a window of snapshots: weights on named features, margins and limits.

    bound = margin * sqrt(mean predicted variance) * exp(sum of weights * features)

A domain's ``RiskModel`` gives the features and fits their weights, which are never negative. Margins are split
conformal quantiles, on graphs or tasks that served nothing else. A statistic past its limit refuses the bound.
"""

import math
import sys
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta
from torch import Tensor

from lightning_gtl.errors import InputError

INTERVAL_LEVEL = 0.95
SERIES = "series"  # the kind of window that every calibration has

# msgspec holds stored values to these.
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Size = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Count = Annotated[int, Meta(gt=0)]


@dataclass
class WindowStats:
    """What deployment knows of a window, without any truth. Arrays are by snapshot."""

    kind: str  # of window, which picks the calibration's constants
    variance: float | np.ndarray  # the mean predicted variance
    features: dict[str, float | np.ndarray]  # each is a reason for the error to exceed the predicted one
    checks: dict[str, float]  # by cause, in order: a statistic that has a limit, or whether the cause applies
    limits: dict[str, float] = field(default_factory=dict)  # in place of the calibration's
    details: dict[str, object] = field(default_factory=dict)  # for a reason's words
    least_bound: float = 0.0
    added_error: float = 0.0  # in quadrature


@dataclass
class Constants:
    """Of one kind of window."""

    margin: Annotated[float, Meta(gt=0, le=sys.float_info.max)]  # the bound over the expected RMSE
    limits: dict[str, Size]
    interval_scale: list[Size] = field(default_factory=list)  # by target channel: a half-width over the predicted one
    residual_law: list[Finite] = field(default_factory=list)  # quantiles, from which W_r is measured


@dataclass
class PaperBound:
    """The terms of Theorem 3, which is reported and decides nothing."""

    teacher_risk: Size  # epsilon_star^s
    w_c: Size
    lipschitz: Size  # K

    def on_risk(self, w_x: Tensor) -> Tensor:
        return self.teacher_risk + self.lipschitz * (self.w_c + w_x)


@dataclass
class Calibration:
    distance: Literal["sliced", "sinkhorn"]
    level: Annotated[float, Meta(gt=0, lt=1)]
    reference: Tensor  # [m, d]: the student's latents on training graphs
    snapshots: Count  # empirical distances depend on the sample size, so they are always taken at this one
    points: Count = 1  # the latents that a snapshot gives; above 1, they are those of nodes
    weights: dict[str, Size] = field(default_factory=dict)  # of the features, in the bound's logarithm
    floors: dict[str, Finite] = field(default_factory=dict)  # below these, a feature lowers the bound no further
    constants: dict[str, Constants] = field(default_factory=dict)  # by kind of window
    paper: PaperBound | None = None

    @property
    def interval_scale(self) -> list[float]:
        return self.constants[SERIES].interval_scale

    def expected_rmse(self, stats: WindowStats) -> float:
        """The bound, but for its margin. A feature that the window lacks is left out."""
        excess = sum(
            self.weights[name] * np.maximum(value, self.floors.get(name, -np.inf))
            for name, value in stats.features.items()
        )
        return math.sqrt(np.mean(stats.variance * np.exp(2 * excess)))

    def bound(self, stats: WindowStats) -> float:
        calibrated = self.constants[stats.kind].margin * self.expected_rmse(stats)
        return math.hypot(max(calibrated, stats.least_bound), stats.added_error)


def fewest_graphs(level: float) -> int:
    return math.ceil(level / (1 - level) - 1e-9)


def conformal_rank(count: int, level: float) -> int:
    """The rank among ``count`` scores that one more exchangeable score stays within, with probability ``level``."""
    rank = math.ceil((count + 1) * level - 1e-9)
    if rank > count:
        needed = fewest_graphs(level)
        raise InputError(f"a certificate at level {level} needs at least {needed} calibration graphs, not {count}")
    return rank


def conformal_quantile(scores: Tensor, level: float) -> float:
    return float(scores.kthvalue(conformal_rank(len(scores), level)).values)
