"""The study's sizes, data and models."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import lightning_gtl as gtl
from benchmarks.study import Study

RATE, RATES = 0.3, (0.1, 0.2, 0.3, 0.4, 0.5)
_SMALL = gtl.Architecture(width=48, heads=2, latent=24, student_layers=1, teacher_channels=16)


@dataclass(frozen=True)
class Size:
    train: int
    tests: int
    pool: int
    added: int
    epochs: dict[str, int]  # before expansion, and as many after it
    paper_rate: float
    scored_snapshots: int
    seeds: int
    ablation_epochs: int
    ablation_pool: int
    history: int = 2000


SIZES = {
    "smoke": Size(16, 3, 16, 8, {"paper": 1, "anchored": 1}, 1e-3, 1, 1, 2, 8, 400),
    "cpu": Size(1000, 100, 10000, 2000, {"paper": 10, "anchored": 3}, 1e-3, 4, 3, 4, 500),
    "paper": Size(1000, 100, 10000, 2000, {"paper": 20, "anchored": 20}, 5e-6, 32, 3, 40, 10000),
}


def module(size: Size, form: str, kind: Any = gtl.DualPathModule, **objective: float) -> Any:
    """``form`` is "paper", "anchored", or "direct", which is "anchored" without conditioning."""
    if form == "paper":
        architecture = gtl.Architecture(form="paper", latent=128, max_nodes=38)
        return kind(
            architecture, objective=gtl.Objective(**{"consistency": 1.0} | objective), learning_rate=size.paper_rate
        )
    architecture = replace(_SMALL, conditioning=form == "anchored")
    return kind(architecture, objective=gtl.Objective(**objective), learning_rate=3e-3)


def feeders(size: Size, pool: int, seed: int = 0, **options: Any) -> gtl.FeederDataModule:
    counts = {
        "train": size.train,
        "pool": pool,
        "test": size.tests,
        "calibration": max(19, size.tests),
        "validation": 8,
    }
    return gtl.FeederDataModule(**counts | options, angles=1.0, snapshots=16, test_metering=RATE, seed=seed)  # type: ignore[arg-type]


def expanded(
    study: Study, name: str, form: str, data: gtl.FeederDataModule, epochs: int, added: int, seed: int = 0
) -> Any:
    """Trains, screens the pool once, and trains as long again. As in the paper, about 75% of it counts as uncovered."""
    callback = gtl.CertificateCallback(expansion_budget=added, expand_every=epochs, coverage_quantile=0.25)
    return study.train(name, partial(module, SIZES[study.size], form), data, 2 * epochs, seed, callback, epochs)
