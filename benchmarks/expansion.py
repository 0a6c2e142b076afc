"""Does the W_s screen choose better graphs than chance? Both add the same number to the same trained model.

The training family has short feeders without much PV. The pool mostly repeats it, but one candidate in ten is a long
feeder with a lot of PV, which is the uncovered part.
"""

import argparse
import copy
import logging
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer, seed_everything

import lightning_gtl as gtl
from benchmarks.scenes import show, show_machine
from lightning_gtl.certificate.evidence import collect_evidence
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.training.certificate_adapters import BuiltIn

OLD = gtl.FeederFamily(buses=(14, 24), pv_share=0.1)
UNCOVERED = gtl.FeederFamily(buses=(30, 38), pv_share=0.5, pv_size=(2.0, 4.0))
TRAIN, POOL, BUDGET, TEST = 400, 600, 60, 100
BASE_EPOCHS, TUNING_EPOCHS = 14, 8


def graphs(family: gtl.FeederFamily, count: int, seed: int) -> list[gtl.Graph]:
    feeders = generate_feeders(count, 16, family, seed)
    return [each.grid.graph(each.voltage, each.demand, meter_slack=False) for each in feeders]


def trainer(epochs: int, **options: Any) -> Trainer:
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(max_epochs=epochs, gradient_clip_val=1, num_sanity_val_steps=0, **off, **options)  # type: ignore[arg-type]


def one_seed(seed: int, conditioning: bool) -> list[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    sizes = {"train": TRAIN, "pool": POOL * 9 // 10, "validation": 8, "calibration": 19, "test": TEST}
    old, new = graphs(OLD, sum(sizes.values()), seed), graphs(UNCOVERED, POOL // 10 + TEST, seed)
    old = [old[index] for index in rng.permutation(len(old))]
    splits = {name: [old.pop() for _ in range(size)] for name, size in sizes.items()}
    splits["pool"] += new[TEST:]
    wanted = {graph.name for graph in new[TEST:]}

    def data(**changes: list[gtl.Graph]) -> gtl.FeederDataModule:
        module = gtl.FeederDataModule(seed=seed)
        module.splits = splits | changes
        return module

    def scored(method: str, module: gtl.DualPathModule, added: list[gtl.Graph]) -> dict[str, Any]:
        row = {"seed": seed, "method": method, "added from the uncovered part": sum(g.name in wanted for g in added)}
        for part, members in (("old part", splits["test"]), ("uncovered part", new[:TEST])):
            risk = collect_evidence(module.network.eval(), screened._evaluation_batches(members)).student_risk
            row[part] = float(risk.mean().sqrt())
        return row

    seed_everything(seed, verbose=False)
    sizing = gtl.Architecture(
        conditioning=conditioning, width=48, heads=2, latent=24, student_layers=1, teacher_channels=16
    )
    base, screened = gtl.DualPathModule(sizing, learning_rate=3e-3), data()
    callback = gtl.CertificateCallback(expansion_budget=BUDGET)
    trainer(BASE_EPOCHS, limit_val_batches=0).fit(base, datamodule=screened)
    subject = BuiltIn(trainer(1), base.eval(), screened, callback.reference_graphs)
    law, pool = subject.evidence("reference").teacher_latents, {graph.name: graph for graph in splits["pool"]}
    farthest = callback.coverage.uncovered(callback.coverage.w_s(subject.pool(), law), law)[:BUDGET]
    choices = {
        "W_s screen": [graph for name, graph in pool.items() if name in farthest],
        "random": [splits["pool"][index] for index in rng.choice(POOL, BUDGET, replace=False)],
    }
    rows = [scored("before", base, [])]
    for method, added in choices.items():
        module = gtl.DualPathModule(sizing, learning_rate=3e-3, objective=replace(gtl.Objective(), lipschitz=1e-4))
        module.network = copy.deepcopy(base.network).train()
        trainer(TUNING_EPOCHS, limit_val_batches=0).fit(module, datamodule=data(train=splits["train"] + added))
        rows.append(scored(method, module, added))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conditioning", action="store_true", help="use the Gaussian update too")
    conditioning = parser.parse_args().conditioning
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    show_machine()
    rows = pd.DataFrame([row for seed in range(3) for row in one_seed(seed, conditioning)])
    show("RMSE by seed", rows)
    show("Mean", rows.drop(columns="seed").groupby("method", sort=False).mean().reset_index())


if __name__ == "__main__":
    main()
