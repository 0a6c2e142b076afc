"""Brings a run's results back to the process that forked or spawned its ranks, such as a notebook's.

Lightning returns the weights alone, and drops those of a network that only the ranks have built.
"""

import multiprocessing
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer

from lightning_gtl.io.tensor_file import KEY
from lightning_gtl.training import lightning_private
from lightning_gtl.training.averaging import callbacks_of

# An attribute of the Trainer, which each rank gets a copy of.
_RESULTS_FILE = "gtl_results_file"


def prepare_child(trainer: Trainer) -> None:
    if not hasattr(trainer, _RESULTS_FILE):
        return
    # If the parent is terminated, its ranks should save. torch would send them SIGINT.
    torch.multiprocessing._prctl_pr_set_pdeathsig(signal.SIGTERM)  # type: ignore[attr-defined]  # noqa: SLF001
    if multiprocessing.get_start_method() == "fork":
        # OpenMP would wait for ever for the parent's threads, which a fork does not copy.
        torch.set_num_threads(1)


def send_back(trainer: Trainer) -> None:
    """All ranks call this, as a stage ends."""
    if path := getattr(trainer, _RESULTS_FILE, None):
        checkpoint = lightning_private.checkpoint_in_memory(trainer)
        if trainer.local_rank == 0:
            torch.save(checkpoint, path)


@contextmanager
def _receiving(trainer: Trainer, arguments: Sequence[object]) -> Iterator[None]:
    """In the parent. A run with no module or callback of ours sends nothing back, and is left as it is."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "results.ckpt"
        setattr(trainer, _RESULTS_FILE, path)
        try:
            yield
        finally:
            delattr(trainer, _RESULTS_FILE)
        if path.exists():
            _restore(trainer, arguments, torch.load(path, map_location="cpu", weights_only=False))


def _restore(trainer: Trainer, arguments: Sequence[object], checkpoint: dict[str, Any]) -> None:
    module = trainer.lightning_module
    if KEY in checkpoint:
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
    module.trainer = trainer
    for data in (each for each in arguments if isinstance(each, LightningDataModule)):
        trainer.datamodule = data  # type: ignore[attr-defined]
        if state := checkpoint.get(type(data).__qualname__):
            data.load_state_dict(state)
    for callback in callbacks_of(trainer, Callback):
        if state := checkpoint["callbacks"].get(callback.state_key):
            callback.load_state_dict(state)


lightning_private.surround_spawning(_receiving)
