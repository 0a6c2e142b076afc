"""Memory of one certified epoch over graphs that stream from disk: ``python -m benchmarks.streaming``."""

import argparse
import logging
import resource
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import lightning_gtl as gtl

NODES, SNAPSHOTS, CHORDS, IN_A_FILE = 16, 400, 8, 250
TINY = gtl.Architecture(latent=4, width=8, heads=1, teacher_channels=4, teacher_layers=1, student_layers=1)


def write(path: Path, seed: int) -> None:
    """Rings with random chords, so that nearly every graph has a topology of its own, and smoothed noise on them."""
    rng, ring = np.random.default_rng(seed), np.arange(NODES)
    operators = np.zeros((IN_A_FILE, NODES, NODES), np.float32)
    operators[:, ring, ring - 1] = 1
    operators[np.arange(IN_A_FILE)[:, None], *rng.integers(NODES, size=(2, IN_A_FILE, CHORDS))] = 1
    operators = np.maximum(operators, operators.mT) + np.eye(NODES, dtype=np.float32)
    states = rng.standard_normal((IN_A_FILE, SNAPSHOTS, NODES), np.float32) @ operators @ operators
    np.savez(path, operators=operators, states=states[..., None])


class Stream(IterableDataset[gtl.Graph]):
    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __iter__(self) -> Iterator[gtl.Graph]:
        worker = get_worker_info()
        for path in self.files[worker.id :: worker.num_workers] if worker else self.files:
            with np.load(path) as file:
                for operator, state in zip(file["operators"], file["states"], strict=True):
                    yield gtl.Graph(sp.csr_array(operator), state.copy(), descriptors=operator.sum(1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / f"{seed}.npz" for seed in range(1 + options.graphs // IN_A_FILE)]
        for seed, path in enumerate(files):
            write(path, seed)
        stored, collate = sum(path.stat().st_size for path in files[1:]), gtl.Collate(gtl.Meters(), 1)
        train = DataLoader(Stream(files[1:]), 128, collate_fn=collate, num_workers=options.workers)
        callback, started = gtl.CertificateCallback(), time.process_time()
        quiet: dict = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = Trainer(max_epochs=1, callbacks=callback, enable_model_summary=False, **quiet)
        trainer.fit(gtl.DualPathModule(TINY), train, DataLoader(Stream(files[:1]), 128, collate_fn=collate))
    own, worker = (
        resource.getrusage(each).ru_maxrss * 1024 for each in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    logged = trainer.callback_metrics
    trained = logged["expansion/training_graphs"]
    print(f"Streamed {options.graphs} graphs, {stored / 1e9:.2f} GB, and trained on {trained:.0f}")
    print(f"Peak memory {(own + options.workers * worker) / 1e9:.2f} GB, in {time.process_time() - started:.0f} CPU s")
    print(f"{logged['certificate/conformal_pass_rate']:.0%} of the validation graphs are within their bound")


if __name__ == "__main__":
    main()
