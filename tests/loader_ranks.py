"""What each of two processes runs for test_evaluation.py: ``python -m tests.loader_ranks RUN OUT``."""

import os
import sys
from pathlib import Path

import torch

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.gauge import FinetuneDataModule, FinetuneModule
from tests.gauge.graphs import planted
from tests.support import TINY
from tests.test_own_loaders import Seen, certificate, loader, rings, trainer_with

GRAPHS = rings(range(40, 45))


def both_ranks(run, out):
    found, layout = {}, {"devices": 2, "strategy": "ddp"}
    for name, options in (("alone", {"teacher": False}), ("unweighted", {"objective": gtl.Objective(teacher=0)})):
        module, seen, callback = gtl.DualPathModule(gtl.Architecture(**TINY), **options), Seen(), certificate()
        trainer = trainer_with(seen, callback, **layout)
        trainer.fit(
            module, loader(rings(range(8, 17)), batch_size=2, shuffle=True), loader(rings(range(20, 29)), batch_size=1)
        )
        trainer.save_checkpoint(out / f"{name}.ckpt")
        found[name] = {
            "seen": [name for name, _ in seen.train],
            "margin": module.calibration.constants["series"].margin,
        }
    found["test"] = trainer.test(module, loader(GRAPHS, batch_size=2), verbose=False)[0]
    found["predicted"] = [each["name"] for batch in trainer.predict(module, loader(GRAPHS)) for each in batch]
    found["nodes"] = trainer_with(**layout).predict(FinetuneModule(), FinetuneDataModule(planted(nodes=31), shots=2))
    two = ["--trainer.devices=2", "--trainer.strategy=ddp"]
    found["exit"] = main(["predict", "--config", str(run / "config.yaml"), "--out", str(out / "predictions"), *two])
    torch.save(found, out / f"rank-{os.environ.get('LOCAL_RANK', 0)}.pt")


if __name__ == "__main__":
    both_ranks(*map(Path, sys.argv[1:]))
