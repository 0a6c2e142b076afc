"""Does the rate that ``Tuner.lr_find`` suggests, with its defaults, train as well as the default rate?"""

import logging
import tempfile
import warnings
from itertools import product
from typing import Any

import pandas as pd
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.tuner import Tuner

import lightning_gtl as gtl
from benchmarks.scenes import show, show_machine

STEPS, SEEDS = 100, 2
PROBLEMS = {
    "heat": lambda: gtl.SimulationDataModule("heat", train=100, nodes=200),
    "feeders": lambda: gtl.FeederDataModule(train=64, validation=20, calibration=20, test=0, pool=0),
    "graphons": lambda: gtl.GraphonDataModule(train=64, sizes=(20, 40), validation=20, calibration=20),
}


def trainer(folder: str) -> Trainer:
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(max_steps=STEPS, check_val_every_n_epoch=STEPS, default_root_dir=folder, **off)  # type: ignore[arg-type]


def one_fit(problem: str, rate: str, seed: int, folder: str) -> dict[str, Any]:
    seed_everything(seed, verbose=False)
    module, data, run = gtl.DualPathModule(), PROBLEMS[problem](), trainer(folder)
    if rate == "suggested":
        Tuner(run).lr_find(module, datamodule=data)
    before = trainer(folder).validate(module, datamodule=data, verbose=False)[0]["val/rmse"]
    run.fit(module, datamodule=data)
    after = trainer(folder).validate(module, datamodule=data, verbose=False)[0]["val/rmse"]
    return {"problem": problem, "rate": rate, "peak": module.learning_rate, "before": before, "after": after}


def main() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    show_machine()
    with tempfile.TemporaryDirectory() as folder:
        cases = product(PROBLEMS, ("default", "suggested"), range(SEEDS))
        show("Validation RMSE, seed by seed", pd.DataFrame([one_fit(*case, folder) for case in cases]))


if __name__ == "__main__":
    main()
