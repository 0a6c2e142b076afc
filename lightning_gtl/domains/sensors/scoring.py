"""How a model and its certificate fare on tasks whose truth is known, beside the baselines."""

from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_gtl.certificate.answer import compare
from lightning_gtl.certificate.scores import Scores
from lightning_gtl.certificate.windows import Outcome, SeriesCalibration
from lightning_gtl.domains.sensors.episodes import Trial
from lightning_gtl.domains.sensors.features import ESTIMATES
from lightning_gtl.domains.sensors.network import SensorNetwork
from lightning_gtl.domains.sensors.spans import fill

BASELINES = ("mean", "harmonic", "kriging", "anomaly kriging", "shrunk covariance", "ridged covariance")


class Scored(NamedTuple):
    """Lists are without the history, then with it. Errors are mean squares, in the readings' variances."""

    name: str
    outcomes: list[Outcome]
    errors: list[float]
    baselines: list[dict[str, float]]


def scored(network: SensorNetwork, trial: Trial) -> Scored:
    found, unit = Scored(trial.name, [], [], []), trial.spans[-1].scene.unit
    for span in trial.spans:
        filled, scene = fill(network, span), span.scene
        errors = trial.truth - filled.values
        overshoot = np.abs(errors) / np.where(errors > 0, filled.above, filled.below).clip(1e-30)
        overshoot[(trial.truth < span.limits[0]) | (trial.truth > span.limits[1])] = np.inf
        found.outcomes.append(Outcome(filled.stretch, errors, overshoot, filled.codes))
        found.errors.append(float(np.nanmean(errors**2)) / unit**2)
        gaps = (scene.offset + scene.unit * scene.reference.double().numpy() - trial.truth) / unit
        names = BASELINES[: 3 if scene.node_statistics is None else None]
        steps = (
            (scene.deviation * scene.estimates[..., ESTIMATES.index(name)]).numpy() * scene.unit / unit
            for name in names
        )
        found.baselines.append(
            {name: float(np.nanmean((gaps + step) ** 2)) for name, step in zip(names, steps, strict=True)}
        )
    return found


def series_report(
    calibration: SeriesCalibration, unseen: list[Scored], calibration_tasks: int, untrained: list[float] | None
) -> dict[str, Any]:
    """What certificate.json holds. The answer is that with a history; the rates count each task with and without."""
    own = Scores(torch.tensor([each.errors[-1] for each in unseen]), torch.ones(len(unseen), dtype=torch.bool))
    baselines = {name: torch.tensor([each.baselines[-1][name] for each in unseen]) for name in BASELINES}
    answer = compare(own, own, None if untrained is None else torch.tensor(untrained), baselines, None)
    rival, error = next(iter(answer["baselines"].items()))
    answer["units"] = "the readings' standard deviations"
    answer["detail"] = (
        f"On {len(unseen)} unseen tasks with a history, the RMSE at unread nodes is {answer['error']:.3g} of "
        f"{answer['units']}, against {error:.3g} for {rival}."
    )
    rows = []
    for each in unseen:
        for outcome, error, rivals in zip(each.outcomes, each.errors, each.baselines, strict=True):
            verdict, overshoot = (
                calibration.judge(outcome.stretch, False),
                outcome.overshoot[~np.isnan(outcome.overshoot)],
            )
            rows.append(
                {
                    "name": each.name,
                    "history": outcome.stretch.with_past,
                    "rmse": outcome.rmse(),
                    "to_baseline": (error / max(min(rivals.values()), 1e-30)) ** 0.5,
                    "bound_unread": verdict.bound_unread,
                    "coverage": float(np.mean(overshoot <= calibration.limits(outcome.stretch).interval_scale)),
                    "w_r": verdict.w_r or 0.0,
                    "w_x": calibration.w_x(outcome.codes),
                }
            )
    slack = [row["bound_unread"] / max(row["rmse"], 1e-30) for row in rows if row["bound_unread"] is not None]
    summary = {
        "level": calibration.level,
        "risk": float(own.errors.mean()),
        "certified_rate": len(slack) / len(rows),
        "conformal_pass_rate": float(np.mean(np.array(slack) >= 1)) if slack else 0.0,
        "conformal_tightness": float(np.median(slack)) if slack else 0.0,
        **{
            name: float(np.mean([row[key] for row in rows]))
            for name, key in (("interval_coverage", "coverage"), ("w_r", "w_r"), ("w_x", "w_x"))
        },
    }
    graphs = {key: [row[key] for row in rows] for key in rows[0]}
    return {
        "format": 1,
        "method": "series",
        "answer": answer,
        "level": calibration.level,
        "calibration_graphs": calibration_tasks,
        "summary": summary,
        "graphs": graphs,
    }
