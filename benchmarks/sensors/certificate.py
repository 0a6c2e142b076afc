"""How well W_r, W_x and the verdict tell that a bound would fail, on tasks with sound and with faulty sensors."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from benchmarks.scenes import show
from benchmarks.sensors.scoring import batch_of, evidence_of
from benchmarks.sensors.tasks import real_networks, unseen_tasks
from benchmarks.study import Rows
from lightning_gtl.certificate.risk import w_x_of
from lightning_gtl.certificate.windows import judge_window
from lightning_gtl.deploy.model_file import BUNDLED, Model, load_model
from lightning_gtl.domains.sensors.risk import stats_of
from lightning_gtl.domains.sensors.screened import ScreenedSensors
from lightning_gtl.domains.sensors.span_estimates import estimate_spans
from lightning_gtl.domains.sensors.tasks import Task, spoiled

# The last is the calibrated bound over the predicted RMSE, refused or not.
SCORES = "W_r", "W_x", "all features"


def auc(scores: pd.Series, positive: pd.Series) -> float:
    pairs = positive.sum() * (~positive).sum()
    return mannwhitneyu(scores[positive], scores[~positive]).statistic / pairs if pairs else np.nan


def judged(model: Model, tasks: list[Task]) -> pd.DataFrame:
    """Each task as it is, and with a fault: every third in another unit than its history, the others spoiled."""
    (network, calibration), rng, rows = model, np.random.default_rng(0), []
    assert calibration is not None
    for index, task in enumerate(tasks):
        scaled = replace(task, readings=task.readings * rng.choice([1.609, 1 / 1.609, 3.6]))
        for fault, own in (("none", task), ("unit", scaled) if index % 3 == 0 else ("sensors", spoiled(task, rng))):
            batch = batch_of(own)
            found = zip(
                evidence_of(network, batch).spans,
                estimate_spans(network, cast(ScreenedSensors, batch.screened)),
                strict=True,
            )
            # Without a history, another unit is no fault.
            for outcome, estimate in [*found][fault == "unit" :]:
                stats, predicted = stats_of(calibration, outcome.residuals), outcome.residuals.predicted
                w_x = float(w_x_of(calibration, estimate.student_codes[None]))
                figures = {"W_r": stats.checks["w_r"], "W_x": w_x, "rmse": outcome.rmse()}
                margin = calibration.constants[stats.kind].margin
                figures["all features"] = margin * calibration.expected_rmse(stats) / predicted
                bounds = {"predicted": predicted, "bound": judge_window(calibration, stats).bound or np.nan}
                rows.append({"fault": fault, **figures, **bounds})
    return pd.DataFrame(rows)


def separation(runs: pd.DataFrame) -> Rows:
    """The runs on which a bound fails, as a whole and by their fault, against all those on which it holds."""
    # The deployed bound already grows with W_r. So the distances are tested on one that ignores them both.
    excess, rows = runs["rmse"] / runs["predicted"], []
    fails = excess > excess[runs["fault"] == "none"].quantile(0.95)
    for fault, own in (("any", runs), *runs.groupby("fault")):
        counted = ~fails | runs.index.isin(own.index)
        areas = {f"AUC of {each}": auc(runs[each][counted], fails[counted]) for each in SCORES}
        rows.append({"fault": fault, "runs": len(own), "failing": fails[counted].sum(), **areas})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=Path, metavar="DIR", help="real networks, as .npz files")
    parser.add_argument("--tasks", type=int, default=300, help="synthetic ones")
    options = parser.parse_args()
    model, sets = load_model(BUNDLED["predictor"]), {"synthetic": unseen_tasks(options.tasks)}
    if options.signals:
        sets["real"] = [task for network in real_networks(options.signals) for task in network.tasks]
    telling, rates = [], []
    for name, tasks in sets.items():
        runs = judged(model, tasks)
        telling += [{"tasks": name} | row for row in separation(runs)]
        for fault, own in runs.groupby("fault"):
            slack = (own["bound"] / own["rmse"]).dropna()
            shares = {"certified": len(slack) / len(own), "certified wrongly": (slack < 1).sum() / len(own)}
            rates.append({"tasks": name, "fault": fault, "runs": len(own), **shares, "bound / RMSE": slack.median()})
    show("Telling where a fixed multiple of the predicted RMSE, which holds on 95% of sound runs, fails:", telling)
    show("The deployed verdict:", rates)


if __name__ == "__main__":
    main()
