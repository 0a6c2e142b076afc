"""What each part of the sensor networks' model adds, over several seeds, on unseen synthetic and real networks."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from lightning.pytorch import seed_everything

import lightning_gtl as gtl
from benchmarks.sensors.scoring import MODEL, batch_of, errors_of
from benchmarks.sensors.tasks import CONDITIONS, geometric_mean, real_networks, unseen_tasks
from benchmarks.sensors.training import trained
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.data.batch import Batch
from lightning_gtl.deploy.model_file import build_network
from lightning_gtl.domains.sensors.domain import CHANNELS
from lightning_gtl.domains.sensors.network import general
from lightning_gtl.nn.network import DualPathNetwork

LEARNING_RATE = 0.006
VARIANTS: dict[str, dict] = {
    "whole": {},
    "without Chebyshev filters": {"architecture": gtl.SeriesArchitecture(order=1)},
    "without the learned teacher": {"architecture": gtl.SeriesArchitecture(teacher=False)},
    "without the consistency loss": {"consistency": 0.0},
}
# Errors are given over those of these fixed estimates: without a history, and with one.
RIVALS = "kriging", "shrunk covariance"


def ratios(network: DualPathNetwork, sets: dict[str, list[Batch]]) -> Rows:
    row = {}
    for name, batches in sets.items():
        found = [errors_of(network, each) for each in batches]
        for index, (condition, rival) in enumerate(zip(CONDITIONS, RIVALS, strict=True)):
            shares = [(each[index][MODEL] + 1e-9) / (each[index][rival] + 1e-9) for each in found]
            row[f"{name}, {condition}"] = geometric_mean(np.sqrt(shares))
    return [row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("--signals", type=Path, metavar="DIR", help="real networks, as .npz files")
    parser.add_argument("--out", type=Path, default=Path("runs/sensor-ablations"))
    for name, default in (("train", 3000), ("epochs", 3), ("seeds", 3), ("tasks", 150)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    quieten()
    steps, data = Steps(options.out), gtl.SyntheticSeriesDataModule(train=options.train)
    sets = {"synthetic": [batch_of(task) for task in unseen_tasks(options.tasks)]}
    if options.signals:
        sets["real"] = [batch_of(task) for each in real_networks(options.signals) for task in each.tasks]

    def run(variant: str, seed: int) -> Rows:
        seed_everything(seed, verbose=False)
        module = gtl.SeriesModule(pretrained=None, learning_rate=LEARNING_RATE, **VARIANTS[variant])
        return ratios(trained(module, data, options.epochs).network, sets)

    # An untrained decoder gives zeros, so its seed does not matter.
    untrained = build_network(general(gtl.SeriesArchitecture()), CHANNELS, teacher=True, student=True)
    rows = [{"model": "untrained"} | ratios(untrained, sets)[0]]
    for seed in range(options.seeds):
        rows += [{"model": name} | steps.step(f"{name} {seed}", run, name, seed)[0] for name in VARIANTS]
    steps.table("runs", rows)
    groups = pd.DataFrame(rows).groupby("model", sort=False)
    cells = groups.mean().map("{:.4f}".format) + groups.std().fillna(0).map(" ± {:.4f}".format)
    steps.table("ablations", cells.reset_index(), f"RMSE over that of {' or, with a history, of the '.join(RIVALS)}:")


if __name__ == "__main__":
    main()
