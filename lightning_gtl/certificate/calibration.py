"""The bound's constants, set by split conformal prediction on graphs of their own.

The exponents of the bound are fitted on the reference graphs, and are never negative. The limits on W_x and on the
misfit are 1.25 times their conformal quantiles. Intervals are the predicted standard deviations times one factor, set
so that at most 5% of a new graph's values are expected outside. A model that predicts no variance uses 1.

With node latents the predicted variance explains the error on training graphs so well that both exponents come out near
0, and a shifted graph would keep its bound. So they have least values, and below the reference's median a sign lowers
the bound no further. The margin has two standard errors of room, since a quantile of 20 graphs is itself uncertain.

W_x depends on the sample size, so more snapshots are dealt into subsets of the calibrated size, and averaged. On grids,
fewer have no law of latents: their bound leaves W_x out, and has its own margin and misfit limit. In a grid's misfit a
rejected reading counts 25, and voltages, customers' powers, and substation or branch powers count a third each.
"""

import math
from dataclasses import dataclass, field, replace

import torch
from scipy.optimize import nnls
from torch import Tensor

from lightning_gtl.certificate.distances import DISTANCES, measure, own_distances, pooled_law
from lightning_gtl.certificate.evidence import Evidence, Outcomes, Signals
from lightning_gtl.errors import InputError

INTERVAL_LEVEL = 0.95
# The gates are for what the calibration has not seen, so they leave room beyond its quantiles.
_W_X_ROOM, _MISFIT_ROOM = 1.25, 1.25
_MISFIT_OFFSET = 0.5
_RIDGE = 2.0
# The least exponents with node latents: the rise of the log bound for one deviation of log W_x, and the misfit's.
_RISE_PER_DEVIATION, _STEEPEST, _MISFIT_EXPONENT = 0.07, 3.0, 0.5


@dataclass
class Calibration:
    """All that a deployed model needs to judge a new graph. Held-out graphs set the fields that have defaults."""

    distance: str
    level: float
    reference: Tensor  # [m, d]: the student's latents on training graphs
    teacher_risk: float  # the paper's epsilon_star^s
    w_c: float
    exponents: list[float]  # of W_x and of the misfit, in ``expected_rmse``
    snapshots: int  # empirical distances depend on the sample size, so they are always taken at this one
    lipschitz: float = math.nan  # K
    margin: float = math.nan  # the bound over the expected RMSE
    w_x_limit: float = math.nan
    misfit_limit: float = math.nan
    interval_scale: list[float] = field(default_factory=list)  # per target channel, in ``Outcomes.errors``' units
    alone: list[float] = field(default_factory=list)  # the margin and the misfit's limit for a single snapshot
    points: int = 1  # the latents that a snapshot gives; above 1, they are those of nodes
    floors: list[float] = field(default_factory=list)  # below these, W_x and the misfit lower the bound no further

    def check(self, latent: int, targets: int) -> None:
        """Refuse stored constants that no calibration gives, for a network of these widths."""
        reference, scales = self.reference, self.interval_scale
        sizes = ("teacher_risk", "w_c", "lipschitz", "w_x_limit", "misfit_limit")
        sound = {name: _are_sizes([getattr(self, name)], 1) for name in sizes} | {
            "distance": isinstance(self.distance, str) and self.distance in DISTANCES,
            "level": _are_sizes([self.level], 1) and 0 < self.level < 1,
            "margin": _are_sizes([self.margin], 1) and self.margin > 0,
            "exponents": _are_sizes(self.exponents, 2),
            "snapshots": type(self.snapshots) is int and 0 < self.snapshots <= reference.numel() // latent,
            "interval_scale": _are_sizes(scales, targets) and any(scales),
            "points": type(self.points) is int and self.points > 0,
            "floors": self.floors == [] or _are_sizes(self.floors, 2),
            "alone": self.alone == [] or (_are_sizes(self.alone, 2) and self.alone[0] > 0),
        }
        if not (reference.is_floating_point() and reference.shape[1:] == (latent,) and reference.diff(dim=0).any()):
            raise InputError(f"the calibration is damaged: its reference is not distinct latents of width {latent}")
        if faults := [f"{name} {getattr(self, name)!r:.60}" for name, holds in sound.items() if not holds]:
            raise InputError(f"the calibration is damaged: it cannot have {', '.join(faults)}")

    def w_x(self, signals: Signals) -> Tensor:
        return measure(self.distance, self.points > 1)(signals.student_latents, self.reference)

    def risk_bound(self, w_x: Tensor) -> Tensor:
        """Theorem 3's bound on the risk."""
        return self.teacher_risk + self.lipschitz * (self.w_c + w_x)

    def expected_rmse(self, signals: Signals, w_x: Tensor) -> Tensor:
        """Up to a constant: the predicted error, raised for a distant latent and for readings that fit badly."""
        exponents = torch.tensor(self.exponents, dtype=torch.float64)
        return signals.predicted_risk.sqrt() * (_warning_signs(signals, w_x, self.floors) @ exponents).exp()

    def rmse_bound(self, signals: Signals, w_x: Tensor) -> Tensor:
        """The bound that deployment reports."""
        return self.margin * self.expected_rmse(signals, w_x)

    def expected_alone(self, predicted_risk: Tensor, misfit: Tensor) -> Tensor:
        """``expected_rmse`` of single snapshots, which have no law of latents."""
        return predicted_risk.sqrt() * (misfit + _MISFIT_OFFSET) ** self.exponents[1]


def _are_sizes(values: object, count: int) -> bool:
    """Whether these are ``count`` finite numbers, none negative."""
    if not isinstance(values, list) or len(values) != count:
        return False
    return all(type(each) in (int, float) and 0 <= each < math.inf for each in values)


def _warning_signs(signals: Signals, w_x: Tensor, floors: list[float]) -> Tensor:
    least_w_x, least_misfit = floors or (0.0, 0.0)
    misfit = signals.misfit.double().clamp(min=least_misfit)
    return torch.stack([w_x.clamp(min=max(least_w_x, 1e-12)), misfit + _MISFIT_OFFSET], dim=1).log()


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


def path_gap(reference: Evidence, distance: str) -> float:
    """W_c, equation 37, with equal weights."""
    gaps = measure(distance, reference.by_node)(reference.student_latents, reference.teacher_latents)
    return float(gaps.square().mean().sqrt())


def _interval_scale(held_out: Outcomes) -> list[float]:
    """Conformal risk control: on a new graph, the expected share of values outside their interval is at most 5%.

    It allows for one more graph on which every interval fails, so with 20 graphs it covers 99.75%. Networks of node
    latents take the quantile that covers 95% and a standard error of the graphs' mean coverage.
    """
    graphs = len(held_out.nodes)
    errors, order = held_out.errors.sort(dim=0)
    covered = held_out.error_weights.view(len(errors), -1).expand_as(errors).gather(0, order).cumsum(0)

    def quantile(share: Tensor | float) -> Tensor:
        return errors.gather(0, (covered < share - 1e-9).sum(0).clamp(max=len(errors) - 1)[None])[0]

    assured = INTERVAL_LEVEL * (graphs + 1) / graphs
    if not held_out.by_node or graphs == 1:
        return quantile(assured).tolist()
    outside = (held_out.errors > quantile(INTERVAL_LEVEL)).split((held_out.nodes * held_out.snapshots).tolist())
    standard_error = torch.stack([each.double().mean(0) for each in outside]).std(0) / graphs**0.5
    return quantile((INTERVAL_LEVEL + standard_error).clamp(max=assured)).tolist()


def _alone(calibration: Calibration, held_out: Outcomes) -> list[float]:
    if held_out.alone is None:
        return []
    (risk, predicted, misfit), level = held_out.alone.unbind(1), calibration.level
    margin = conformal_quantile(risk.sqrt() / calibration.expected_alone(predicted, misfit), level)
    return [margin, _MISFIT_ROOM * conformal_quantile(misfit, level)] if 0 < margin < math.inf else []


def recalibrate(calibration: Calibration, held_out: Outcomes) -> Calibration:
    """Set every conformal constant on ``held_out`` graphs, which must have served nothing else. Needs no teacher."""
    level, risk, w_x = calibration.level, held_out.student_risk, calibration.w_x(held_out)
    if not all(
        each.isfinite().all() for each in (risk, w_x, held_out.predicted_risk, held_out.misfit, held_out.errors)
    ):
        raise InputError("the calibration graphs gave NaN or infinity, so no bound can be set")
    ratios = risk.sqrt() / calibration.expected_rmse(held_out, w_x)
    room = 2 * float(ratios.std(correction=0) / ratios.mean()) / len(ratios) ** 0.5 if held_out.by_node else 0.0
    return replace(
        calibration,
        lipschitz=conformal_quantile(((risk - calibration.teacher_risk) / (calibration.w_c + w_x)).clamp(min=0), level),
        margin=(1 + room) * conformal_quantile(ratios, level),
        w_x_limit=_W_X_ROOM * conformal_quantile(w_x, level),
        misfit_limit=_MISFIT_ROOM * conformal_quantile(held_out.misfit, level),
        interval_scale=_interval_scale(held_out),
        alone=_alone(calibration, held_out),
    )


def calibrate(reference: Evidence, held_out: Outcomes, distance: str, level: float) -> Calibration:
    """``reference`` graphs were trained on. They give the reference law and the bound's shape."""
    latents = reference.student_latents
    pooled = pooled_law(latents, reference.by_node)
    if not pooled.std(0).norm() > 1e-5 * pooled.abs().max():
        raise InputError("the latent has collapsed to a point, so it certifies nothing: try a lower learning_rate")
    # Ridge regression of the log error on the warning signs. A worse sign may never lower the bound.
    signs = _warning_signs(reference, w_x := own_distances(latents, distance, reference.by_node), [])
    excess = (reference.student_risk.clamp(min=1e-30) / reference.predicted_risk).log() / 2
    design = torch.cat([signs - signs.mean(0), _RIDGE**0.5 * torch.eye(2)])
    exponents = nnls(design.numpy(), torch.cat([excess - excess.mean(), torch.zeros(2)]).numpy())[0].tolist()
    teacher_risk, w_c = float(reference.teacher_risk.mean()), path_gap(reference, distance)
    shape = Calibration(distance, level, pooled.float(), teacher_risk, w_c, exponents, reference.snapshots)
    if reference.by_node:
        shape.points, shape.floors = reference.points, [float(w_x.median()), float(reference.misfit.median())]
        least = min(_RISE_PER_DEVIATION / float(signs[:, 0].std(correction=0) + 1e-9), _STEEPEST), _MISFIT_EXPONENT
        shape.exponents = [max(pair) for pair in zip(exponents, least, strict=True)]
    return recalibrate(shape, held_out)
