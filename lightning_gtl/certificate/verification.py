"""Algorithm 1: how the calibrated bound fares on graphs with known truth."""

import math
from dataclasses import dataclass
from typing import Any

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.distances import DISTANCES
from lightning_gtl.certificate.evidence import Evidence


@dataclass
class Verification:
    summary: dict[str, float]
    graphs: dict[str, list[Any]]  # columns, with a row per graph


def verify(calibration: Calibration, reference: Evidence, unseen: Evidence, tolerance: float) -> Verification:
    """``tolerance`` is an RMSE, so the paper's delta is its square."""
    distance, risk = DISTANCES[calibration.distance], unseen.student_risk
    w_x = distance(unseen.student_latents, calibration.reference)
    w_s = distance(unseen.teacher_latents, reference.teacher_latents.flatten(0, 1))
    alignment = (unseen.student_latents - unseen.teacher_latents).norm(dim=-1).mean(1)
    bound = calibration.bound(w_x)
    # Equation 28 takes the smallest value that enough graphs stay within, without interpolation.
    quantile = w_x.kthvalue(math.ceil(len(w_x) * calibration.level - 1e-9)).values
    summary = {
        "success_rate": (risk <= tolerance**2).double().mean(),
        "w_x_quantile": quantile,
        "w_c": calibration.w_c,
        "quantile_bound": calibration.bound(quantile),
        "pass_rate": (risk <= bound).double().mean(),
        "teacher_risk": calibration.teacher_risk,
        "lipschitz": calibration.lipschitz,
        "risk": risk.mean(),
        "w_x": w_x.mean(),
        "w_s": w_s.mean(),
        "alignment": alignment.mean(),
    }
    columns = {"nodes": unseen.nodes, "risk": risk, "teacher_risk": unseen.teacher_risk, "bound": bound}
    columns |= {"w_x": w_x, "w_s": w_s, "alignment": alignment}
    return Verification(
        {name: float(value) for name, value in summary.items()},
        {"name": unseen.names} | {name: values.tolist() for name, values in columns.items()},
    )
