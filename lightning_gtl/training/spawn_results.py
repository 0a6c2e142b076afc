"""Brings a run's results back to the process that forked or spawned its ranks, such as a notebook's.

Lightning returns the weights alone, and drops those of a network that only the ranks have built.
"""

import inspect
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer

from lightning_gtl.io.tensor_file import KEY
from lightning_gtl.training.averaging import callbacks_of


def _start_method(trainer: Trainer) -> str | None:
    # Lightning has no public name for how a strategy starts its processes.
    return getattr(trainer.strategy.launcher, "_start_method", None)


def prepare_child(trainer: Trainer) -> None:
    if _start_method(trainer):
        # If the parent is terminated, its ranks should save. torch would send them SIGINT.
        torch.multiprocessing._prctl_pr_set_pdeathsig(signal.SIGTERM)  # type: ignore[attr-defined]  # noqa: SLF001
    if _start_method(trainer) == "fork":
        # OpenMP would wait for ever for the parent's threads, which a fork does not copy.
        torch.set_num_threads(1)


def send_back(trainer: Trainer) -> None:
    """All ranks call this, as a stage ends."""
    if not _start_method(trainer):
        return
    checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)  # noqa: SLF001
    launcher = trainer.strategy.launcher
    extras = launcher.get_extra_results  # type: ignore[union-attr]
    vars(launcher)["get_extra_results"] = lambda trainer: extras(trainer) | {KEY: _Parcel(checkpoint)}


class _Parcel:
    """Delivers itself as it is unpickled: no hook of a module or a callback runs in the parent."""

    def __init__(self, checkpoint: object) -> None:
        self._checkpoint = checkpoint

    def __reduce__(self) -> tuple[Callable[[str], None], tuple[str]]:
        # By file, because the parent reads the pipe only after the ranks have ended.
        with tempfile.NamedTemporaryFile(suffix=".ckpt", delete=False) as file:
            torch.save(self._checkpoint, file.file)
        return _deliver, (file.name,)


def _deliver(path: str) -> None:
    checkpoint = torch.load(path, map_location="cpu", weights_only=False)
    Path(path).unlink()
    # In the parent, only the waiting call of the Trainer knows the DataModule.
    frames = (each.frame.f_locals for each in inspect.stack(context=0))
    arguments = next(each for each in frames if isinstance(each.get("self"), Trainer))
    trainer, module = arguments["self"], arguments["self"].lightning_module
    if KEY in checkpoint:
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
    module.trainer = trainer
    for data in (each for each in arguments.values() if isinstance(each, LightningDataModule)):
        trainer.datamodule = data
        if state := checkpoint.get(type(data).__qualname__):
            data.load_state_dict(state)
    for callback in callbacks_of(trainer, Callback):
        if state := checkpoint["callbacks"].get(callback.state_key):
            callback.load_state_dict(state)
