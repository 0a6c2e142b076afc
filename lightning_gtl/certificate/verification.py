"""Algorithm 1 and its companions: how the calibrated bounds fare on graphs with known truth."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from scipy.stats import spearmanr
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration, PaperBound, conformal_quantile
from lightning_gtl.certificate.distances import measure, pooled_law
from lightning_gtl.certificate.evidence import Evidence
from lightning_gtl.certificate.risk import RiskModel, w_x_of
from lightning_gtl.certificate.windows import judge_window

K_PERCENTILES = (90, 95, 99)


@dataclass
class Verification:
    summary: dict[str, float]
    graphs: dict[str, list]  # columns, with a row per graph


def rank_correlation(x: Tensor, y: Tensor) -> float:
    """Spearman's; 0 where it is undefined."""
    return float(spearmanr(x, y).statistic) if x.diff().any() and y.diff().any() else 0.0


def verify(
    calibration: Calibration,
    reference: Evidence,
    held_out: Evidence,
    unseen: Evidence,
    tolerance: float,
    risk_model: RiskModel | None = None,
) -> Verification:
    """Rates on the ``unseen`` graphs. ``tolerance`` is an RMSE, so the paper's delta is its square."""
    risk_model = risk_model or RiskModel()
    stats = risk_model.stats(calibration, unseen)
    risk = unseen.student_risk
    bound = torch.tensor([calibration.bound(each) for each in stats], dtype=torch.float64)
    certified = torch.tensor([judge_window(calibration, each).bound is not None for each in stats])
    summary, columns = _paper_bounds(calibration, reference, held_out, unseen)
    summary |= risk_model.summary(calibration, unseen) | {
        "risk": risk[unseen.scored.is_first_try].mean(),
        "success_rate": (risk <= tolerance**2).double().mean(),
        "conformal_pass_rate": (risk.sqrt() <= bound).double().mean(),
        "conformal_tightness": (bound / risk.sqrt().clamp(min=1e-30)).median(),
        "certified_rate": certified.double().mean(),
        "bound_rank_correlation": rank_correlation(bound, risk),
    }
    columns = {"nodes": unseen.nodes, "risk": risk, "rmse_bound": bound, "certified": certified} | columns
    graphs = {name: values.tolist() for name, values in (columns | {"misfit": unseen.misfit}).items()}
    return Verification(
        {name: float(value) for name, value in summary.items()},
        {"name": unseen.names} | graphs | risk_model.columns(calibration, unseen),
    )


def _paper_bounds(
    calibration: Calibration, reference: Evidence, held_out: Evidence, unseen: Evidence
) -> tuple[dict[str, Tensor | float], dict[str, Tensor]]:
    """Their summary, and their columns."""

    def w_s_of(graphs: Evidence) -> Tensor:
        law = pooled_law(reference.teacher_latents, reference.by_node)
        return measure(calibration.distance, reference.by_node)(graphs.teacher_latents, law)

    paper, risk = cast(PaperBound, calibration.paper), unseen.student_risk
    w_x = w_x_of(calibration, unseen.student_latents)
    w_s = w_s_of(unseen)
    alignment = (unseen.student_latents - unseen.teacher_latents).norm(dim=-1).mean(1)
    # Equation 28 takes the smallest value that enough graphs stay within, without interpolation.
    quantile = w_x.kthvalue(math.ceil(len(w_x) * calibration.level - 1e-9)).values
    # Equation 50, on the calibration graphs: the paper takes it on the graphs that it then reports on.
    distances = w_s_of(held_out) + w_x_of(calibration, held_out.student_latents)
    required = ((held_out.student_risk - paper.teacher_risk) / distances).clamp(min=0)
    teacher_access_k = conformal_quantile(required, calibration.level)
    teacher_access_bound = paper.teacher_risk + teacher_access_k * (w_s + w_x)
    summary = {
        **vars(paper),
        "w_s": w_s.mean(),
        "w_x": w_x.mean(),
        "alignment": alignment.mean(),
        "w_x_quantile": quantile,
        "quantile_bound": paper.on_risk(quantile),
        "pass_rate": (risk <= paper.on_risk(w_x)).double().mean(),
        "teacher_access_lipschitz": teacher_access_k,
        "teacher_access_pass_rate": (risk <= teacher_access_bound).double().mean(),
        **{f"required_lipschitz_p{percent}": required.quantile(percent / 100) for percent in K_PERCENTILES},
        "w_x_rank_correlation": rank_correlation(w_x, risk),
    }
    columns = {"teacher_risk": unseen.teacher_risk, "risk_bound": paper.on_risk(w_x)}
    columns |= {"teacher_access_bound": teacher_access_bound, "w_x": w_x, "w_s": w_s, "alignment": alignment}
    return summary, columns
