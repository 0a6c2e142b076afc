"""Active expansion on sensor networks: a model that knows weather alone takes tasks from a pool of every kind."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import seed_everything

import lightning_gtl as gtl
from benchmarks.sensors.ablations import LEARNING_RATE, ratios
from benchmarks.sensors.tasks import unseen_tasks
from benchmarks.sensors.training import trained
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.certificate.windows import calibrate_series
from lightning_gtl.domains.sensors.episodes import trial
from lightning_gtl.domains.sensors.scoring import scored
from lightning_gtl.training.series.certifying import candidates_by_w_r
from lightning_gtl.training.series.tasks import Step


@torch.no_grad()
def rankings(module: gtl.SeriesModule, data: gtl.SyntheticSeriesDataModule, seed: int) -> dict[str, list[int]]:
    """The pool's indices, best first."""
    outcomes = [each for own in data.trials("calibration") for each in scored(module.network, own).outcomes]
    calibration, w_x = calibrate_series(outcomes, outcomes, 0.9, None), []
    for index in data.candidates():
        step = Step.of([data.lesson(("pool", index))])
        w_x.append(calibration.w_x(module.network.read_sites(step.scenes, step.operators)[1][-1]))
    return {
        "none": [],
        "random": np.random.default_rng(seed).permutation(len(w_x)).tolist(),
        "W_x": np.argsort(w_x)[::-1].tolist(),
        "W_r": [index for _, index in sorted(candidates_by_w_r(data, calibration), reverse=True)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("--out", type=Path, default=Path("runs/sensor-expansion"))
    for name, default in (("train", 200), ("pool", 600), ("budget", 150), ("epochs", 4), ("seeds", 3), ("tasks", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    quieten()
    steps, sets = Steps(options.out), {"unseen": [trial(task) for task in unseen_tasks(options.tasks)]}
    sizes = {"train": options.train, "pool": options.pool, "calibration": 30}
    data = gtl.SyntheticSeriesDataModule(gtl.SiteFamily(dynamics=("weather",)), target_family=gtl.SiteFamily(), **sizes)

    def fitted(added: list[int], seed: int) -> gtl.SeriesModule:
        seed_everything(seed, verbose=False)
        data.added = [(0, index) for index in added[: options.budget]]
        return trained(gtl.SeriesModule(pretrained=None, learning_rate=LEARNING_RATE), data, options.epochs)

    def run(seed: int) -> Rows:
        ranked = rankings(first := fitted([], seed), data, seed)
        modules = {name: fitted(order, seed) if order else first for name, order in ranked.items()}
        return [{"chosen by": name} | ratios(module.network, sets)[0] for name, module in modules.items()]

    rows = [row for seed in range(options.seeds) for row in steps.step(f"seed {seed}", run, seed)]
    groups = pd.DataFrame(rows).groupby("chosen by", sort=False)
    cells = groups.mean().map("{:.4f}".format) + groups.std().fillna(0).map(" ± {:.4f}".format)
    steps.table("expansion", cells.reset_index(), "RMSE over that of kriging or, with a history, a shrunk covariance:")


if __name__ == "__main__":
    main()
