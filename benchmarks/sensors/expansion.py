"""Active expansion on sensor networks: a model that knows weather alone takes tasks from a pool of every kind."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import seed_everything

import lightning_gtl as gtl
from benchmarks.sensors.ablations import LEARNING_RATE, ratios
from benchmarks.sensors.scoring import batch_of
from benchmarks.sensors.tasks import unseen_tasks
from benchmarks.sensors.training import trained
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.certificate.coverage import Coverage
from lightning_gtl.certificate.distances import sliced_wasserstein
from lightning_gtl.certificate.risk import risk_model_of
from lightning_gtl.data.batch import Batch

_REFERENCE_TASKS = 64


@torch.no_grad()
def rankings(module: gtl.DualPathModule, data: gtl.SyntheticSeriesDataModule, seed: int) -> dict[str, list[str]]:
    """The pool's names, best first."""
    network, risk_model = module.network, risk_model_of(module.network.domain)
    trained_on, pool = (
        data._evaluation_batches(each) for each in (data._sample_of_training(0, _REFERENCE_TASKS), data._candidates())
    )

    def codes(batch: Batch) -> torch.Tensor:
        return network.encode_readings(network.screen(batch))[-1, 0, :, : network.architecture.latent]

    reference = torch.cat([codes(batch) for batch in trained_on])
    w_x = {batch.names[-1]: float(sliced_wasserstein(codes(batch)[None], reference)) for batch in pool}
    law = torch.stack([*risk_model.screening_samples(network, trained_on).values()])
    w_r = Coverage("sliced", 0, 0).w_s(risk_model.screening_samples(network, pool), law)
    return {
        "none": [],
        "random": np.random.default_rng(seed).permutation([*w_x]).tolist(),
        "W_x": sorted(w_x, key=w_x.__getitem__, reverse=True),
        "W_r": sorted(w_r, key=w_r.__getitem__, reverse=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("--out", type=Path, default=Path("runs/sensor-expansion"))
    for name, default in (("train", 200), ("pool", 600), ("budget", 150), ("epochs", 4), ("seeds", 3), ("tasks", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    quieten()
    steps, sets = Steps(options.out), {"unseen": [batch_of(task) for task in unseen_tasks(options.tasks)]}
    sizes = {"train": options.train, "pool": options.pool, "calibration": 30}
    data = gtl.SyntheticSeriesDataModule(gtl.SiteFamily(dynamics=("weather",)), target_family=gtl.SiteFamily(), **sizes)

    def fitted(added: list[str], seed: int) -> gtl.DualPathModule:
        seed_everything(seed, verbose=False)
        data.load_state_dict({"additions": [(0, added[: options.budget])]})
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
