"""Whether a short fine-tune keeps the bundled estimator's error: ``python -m benchmarks.finetuning``."""

import argparse
import logging
import warnings

import numpy as np
from lightning.pytorch import Trainer, seed_everything

import lightning_gtl as gtl
from lightning_gtl.certificate.evidence import collect_evidence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--train", type=int, default=800)
    parser.add_argument("--test", type=int, default=200)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    sizes = {"train": options.train, "test": options.test, "validation": 1, "calibration": 0}
    data = gtl.GridDataModule(**sizes, snapshots=8, graphs_per_batch=16, snapshots_per_graph=3)
    quiet: dict = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    before = None
    print(f"Mean RMSE on {options.test} new grids, and the mean of each grid's ratio to the bundled model's")
    for name, steps, teacher, follows in (
        ("bundled", 0, False, True),
        ("a new teacher that follows first", 20, True, True),
        ("a new teacher that teaches at once", 20, True, False),
        ("a new teacher that follows first", options.steps, True, True),
        ("a new teacher that teaches at once", options.steps, True, False),
    ):
        seed_everything(0)
        module = gtl.DualPathModule.from_model("estimator", teacher=teacher)
        module.following_steps *= follows
        trainer = Trainer(
            max_steps=steps, gradient_clip_val=1.0, limit_val_batches=0, enable_model_summary=False, **quiet
        )
        trainer.fit(module, datamodule=data)
        rmse = (
            collect_evidence(module.network.eval(), data._evaluation_batches(data.splits["test"]))
            .student_risk.sqrt()
            .numpy()
        )
        before = rmse if before is None else before
        ratio = rmse / before
        error = ratio.std() / np.sqrt(len(ratio))
        print(f"{name:35} {steps:4} steps  {rmse.mean():.6f} pu  {ratio.mean():.3f} +- {error:.3f}", flush=True)


if __name__ == "__main__":
    main()
