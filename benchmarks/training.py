"""What training's parts cost in configs/quick.yaml: simulating feeders, certifying an epoch, and screening a pool."""

import tempfile
import time
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

import lightning_gtl as gtl
from benchmarks.scenes import Scene, show, show_machine
from lightning_gtl.certificate.coverage import Coverage
from lightning_gtl.certificate.evidence import teacher_latents
from lightning_gtl.cli import fit
from lightning_gtl.domains.power.feeders import generate_feeders


class Stopwatch(Callback):
    """Notes the time at each epoch's start, and just before and after the certificate."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.validated: list[float] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        self.starts.append(time.perf_counter())

    def on_validation_epoch_end(self, *_: Any) -> None:
        self.validated.append(time.perf_counter())


def simulation() -> None:
    rng, family = np.random.default_rng(0), gtl.FeederFamily()
    net = next(generate_feeders(1, 1, family, seed=1)).to_pandapower()
    start = time.perf_counter()
    count = sum(1 for _ in generate_feeders(1000, 32, family, seed=0))
    middle = time.perf_counter()
    Scene.by_pandapower(net, 32, rng)
    ours, theirs = middle - start, count * (time.perf_counter() - middle)
    show("1,000 feeders of 32 snapshots", [{"seconds": ours, "runpp's time over ours, from one feeder": theirs / ours}])


def certification_and_screening() -> None:
    with tempfile.TemporaryDirectory() as folder, fit.quietly():
        options = {"default_root_dir": folder, "max_epochs": 3, "num_sanity_val_steps": 0, "enable_progress_bar": False}
        cli = fit.configure(["--config=quick", "--data.pool=0", *(f"--trainer.{k}={v}" for k, v in options.items())])
        trainer: Any = cli.trainer
        watch = Stopwatch()
        trainer.callbacks = [watch, fit.certificate_callback(trainer), watch]
        trainer.fit(cli.model, datamodule=cli.datamodule)
    # The first epoch pays for imports.
    before, after = np.reshape(watch.validated, (-1, 2))[1:].T
    epoch, certificate = np.mean(before - watch.starts[::2][1:]), np.mean(after - before)
    show("An epoch", [{"seconds": epoch, "certificate, seconds": certificate, "added": certificate / epoch}])

    data, network = cli.datamodule, cli.model.network.eval()
    pool = gtl.FeederDataModule(train=1, validation=1, calibration=0, test=0, pool=10000, snapshots=16).splits["pool"]
    start = time.perf_counter()
    sets = (pool, data._sample_of_training(0, 64))
    candidates, reference = (teacher_latents(network, data._evaluation_batches(each)) for each in sets)
    law, coverage = torch.stack([*reference.values()]), Coverage("sliced", threshold=None, quantile=0.9)
    found = coverage.uncovered(coverage.w_s(candidates, law), law)
    show("Screening 10,000 simulated candidates", [{"seconds": time.perf_counter() - start, "uncovered": len(found)}])


if __name__ == "__main__":
    show_machine()
    simulation()
    certification_and_screening()
