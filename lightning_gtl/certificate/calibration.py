"""The bound's constants, set by split conformal prediction on graphs of their own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.certificate.distances import DISTANCES
from lightning_gtl.certificate.evidence import Evidence
from lightning_gtl.errors import InputError

INTERVAL_LEVEL = 0.95
# The misfit check is for gross faults, so it leaves room beyond the calibration graphs.
_MISFIT_MARGIN = 3.0


@dataclass
class Calibration:
    """All that a deployed model needs to judge a new graph."""

    distance: str
    level: float
    snapshots: int  # empirical distances depend on the sample size, so they are always taken at this one
    teacher_risk: float  # the paper's epsilon_star^s
    w_c: float
    lipschitz: float  # K
    w_x_limit: float
    misfit_limit: float
    interval_scale: list[float]  # per target channel: half the 95% interval, in the units of ``Evidence.errors``
    reference: Tensor  # [m, d]: the student's latents on training graphs

    def bound(self, w_x: Any) -> Any:
        """Theorem 3's bound on the risk."""
        return self.teacher_risk + self.lipschitz * (self.w_c + w_x)


def conformal_rank(count: int, level: float) -> int:
    """The rank among ``count`` scores that one more exchangeable score stays within, with probability ``level``."""
    rank = math.ceil((count + 1) * level - 1e-9)
    if rank > count:
        needed = math.ceil(level / (1 - level) - 1e-9)
        raise InputError(f"a certificate at level {level} needs at least {needed} calibration graphs, not {count}")
    return rank


def conformal_quantile(scores: Tensor, level: float) -> float:
    return float(scores.kthvalue(conformal_rank(len(scores), level)).values)


def path_gap(reference: Evidence, distance: str) -> float:
    """W_c, equation 37, with equal weights."""
    return float(DISTANCES[distance](reference.student_latents, reference.teacher_latents).square().mean().sqrt())


def calibrate(reference: Evidence, held_out: Evidence, distance: str, level: float) -> Calibration:
    """``reference`` graphs were trained on; ``held_out`` graphs serve nothing else."""
    pooled = reference.student_latents.flatten(0, 1)
    if not pooled.std(0).norm() > 1e-5 * pooled.abs().max():
        raise InputError("the latent has collapsed to a point, so it certifies nothing: try a lower learning_rate")
    teacher_risk, w_c = float(reference.teacher_risk.mean()), path_gap(reference, distance)
    w_x = DISTANCES[distance](held_out.student_latents, pooled)
    required = ((held_out.student_risk - teacher_risk) / (w_c + w_x)).clamp(min=0)
    return Calibration(
        distance=distance,
        level=level,
        snapshots=held_out.student_latents.shape[1],
        teacher_risk=teacher_risk,
        w_c=w_c,
        lipschitz=conformal_quantile(required, level),
        w_x_limit=conformal_quantile(w_x, level),
        misfit_limit=_MISFIT_MARGIN * conformal_quantile(held_out.misfit, level),
        interval_scale=np.quantile(held_out.errors.numpy(), INTERVAL_LEVEL, axis=0).tolist(),
        reference=pooled.to(torch.float32),
    )
