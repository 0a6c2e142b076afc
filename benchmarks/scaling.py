"""Training throughput on 1 and 2 processes, the wait for data, and memory against data size."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback

from benchmarks.scenes import show, show_machine
from lightning_gtl.cli import fit
from lightning_gtl.training.loader import Loader

_ROUNDS = 2


class Stopwatch(Callback):
    """Times the last epoch's training batches, and the loader within them."""

    def __init__(self) -> None:
        self.waited = self.started = self.stopped = 0.0
        plain = Loader.__iter__

        def timed(loader: Loader) -> Any:
            asked = time.perf_counter()
            for batch in plain(loader):
                self.waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()

        Loader.__iter__ = timed  # type: ignore[method-assign]

    def on_train_epoch_start(self, *_: Any) -> None:
        self.waited, self.started = 0.0, time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self.stopped = time.perf_counter()
        self.share = self.waited / (self.stopped - self.started)


def measure(out: Path, options: list[str]) -> None:
    with fit.quietly():
        cli = fit.configure(
            [*options, f"--trainer.default_root_dir={out.parent}", "--trainer.enable_progress_bar=false"]
        )
        trainer: Any = cli.trainer
        trainer.callbacks.append(watch := Stopwatch())
        trainer.fit(cli.model, datamodule=cli.datamodule)
    if trainer.is_global_zero:
        found = {
            "samples per second": float(trainer.callback_metrics["train/samples_per_second"]),
            "step, ms": 1e3 * (watch.stopped - watch.started) / trainer.num_training_batches,
            "waiting for data": watch.share,
            "gradient, MB": sum(4e-6 * each.numel() for each in cli.model.parameters()),
            "peak RSS, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9,
        }
        out.write_text(json.dumps(found))


def in_new_process(*options: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        out, one_thread = Path(folder) / "found.json", {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-m", "benchmarks.scaling", "measure", f"--out={out}", *options]
        done = subprocess.run(command, env=os.environ | one_thread, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(out.read_text())


def throughput() -> None:
    """Each process keeps the config's batch, so the global batch doubles."""
    rows = []
    small = ["--data.pool=0", "--data.validation=20", "--data.calibration=20", "--trainer.max_epochs=2"]
    for config in ("quick", "estimator"):
        runs: dict[int, list[dict[str, float]]] = {1: [], 2: []}
        for count in [1, 2] * _ROUNDS:
            layout = [f"--trainer.devices={count}", "--trainer.accelerator=cpu", "--data.train=1200"]
            runs[count].append(in_new_process(f"--config={config}", *small, *layout))
        means = {count: {key: np.mean([run[key] for run in own]) for key in own[0]} for count, own in runs.items()}
        for count, mean in means.items():
            ratio = mean["samples per second"] / means[1]["samples per second"]
            rows.append({"config": config, "processes": count, "speed-up": ratio, **mean})
    show(f"One thread a process, mean of {_ROUNDS} runs in turns", rows)


def memory() -> None:
    rows = []
    for graphs in (10_000, 100_000):
        options = ["--config=quick", f"--data.train={graphs}", "--trainer.max_epochs=1", "--data.snapshots_per_graph=1"]
        found = in_new_process(
            *options, "--data.graphs_per_batch=96", "--trainer.accelerator=cpu", "--trainer.devices=1"
        )
        rows.append({"graphs": graphs, "peak RSS, GB": found["peak RSS, GB"]})
    show("One certified epoch on feeders of 32 snapshots", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=["throughput", "memory", "measure"])
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    chosen, for_fit = parser.parse_known_args()
    if chosen.part == "measure":
        measure(chosen.out, for_fit)
    else:
        show_machine()
        throughput() if chosen.part == "throughput" else memory()
