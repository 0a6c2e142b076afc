"""Algorithm 1 and its companions: how the calibrated bounds fare on graphs with known truth."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration, conformal_quantile
from lightning_gtl.certificate.distances import measure, pooled_law
from lightning_gtl.certificate.evidence import Evidence

K_PERCENTILES = (90, 95, 99)


@dataclass
class Verification:
    summary: dict[str, float]
    graphs: dict[str, list]  # columns, with a row per graph


def rank_correlation(x: Tensor, y: Tensor) -> float:
    """Spearman's, for values without ties; 0 for a single pair."""
    ranks = torch.stack([x.argsort().argsort(), y.argsort().argsort()]).double()
    return float(ranks.corrcoef()[0, 1]) if len(x) > 1 else 0.0


def verify(
    calibration: Calibration, reference: Evidence, held_out: Evidence, unseen: Evidence, tolerance: float
) -> Verification:
    """Rates on the ``unseen`` graphs. ``tolerance`` is an RMSE, so the paper's delta is its square."""

    def drift(graphs: Evidence) -> Tensor:
        law = pooled_law(reference.teacher_latents, reference.by_node)
        return measure(calibration.distance, reference.by_node)(graphs.teacher_latents, law)

    risk, floor, w_x, w_s = unseen.student_risk, calibration.teacher_risk, calibration.w_x(unseen), drift(unseen)
    alignment = (unseen.student_latents - unseen.teacher_latents).norm(dim=-1).mean(1)
    risk_bound, rmse_bound = calibration.risk_bound(w_x), calibration.rmse_bound(unseen, w_x)
    # Equation 28 takes the smallest value that enough graphs stay within, without interpolation.
    quantile = w_x.kthvalue(math.ceil(len(w_x) * calibration.level - 1e-9)).values
    # Equation 50, on the calibration graphs: the paper takes it on the graphs that it then reports on.
    required = ((held_out.student_risk - floor) / (drift(held_out) + calibration.w_x(held_out))).clamp(min=0)
    teacher_access_k = conformal_quantile(required, calibration.level)
    teacher_access_bound = floor + teacher_access_k * (w_s + w_x)
    certified = (w_x <= calibration.w_x_limit) & (unseen.misfit <= calibration.misfit_limit)
    summary = {
        "risk": risk.mean(),
        "teacher_risk": floor,
        "w_c": calibration.w_c,
        "w_s": w_s.mean(),
        "w_x": w_x.mean(),
        "alignment": alignment.mean(),
        "success_rate": (risk <= tolerance**2).double().mean(),
        "w_x_quantile": quantile,
        "quantile_bound": calibration.risk_bound(quantile),
        "pass_rate": (risk <= risk_bound).double().mean(),
        "lipschitz": calibration.lipschitz,
        "teacher_access_lipschitz": teacher_access_k,
        "teacher_access_pass_rate": (risk <= teacher_access_bound).double().mean(),
        **{f"required_lipschitz_p{percent}": required.quantile(percent / 100) for percent in K_PERCENTILES},
        "conformal_pass_rate": (risk.sqrt() <= rmse_bound).double().mean(),
        "conformal_tightness": (rmse_bound / risk.sqrt().clamp(min=1e-30)).median(),
        "certified_rate": certified.double().mean(),
        "interval_coverage": unseen.coverage(torch.tensor(calibration.interval_scale)),
        "w_x_rank_correlation": rank_correlation(w_x, risk),
        "bound_rank_correlation": rank_correlation(rmse_bound, risk),
    }
    if not calibration.interval_scale:
        del summary["interval_coverage"]
    columns = {"nodes": unseen.nodes, "risk": risk, "teacher_risk": unseen.teacher_risk, "risk_bound": risk_bound}
    columns |= {"teacher_access_bound": teacher_access_bound, "rmse_bound": rmse_bound, "certified": certified}
    columns |= {"w_x": w_x, "w_s": w_s, "alignment": alignment, "misfit": unseen.misfit}
    return Verification(
        {name: float(value) for name, value in summary.items()},
        {"name": unseen.names} | {name: values.tolist() for name, values in columns.items()},
    )
