"""Every use of Lightning's private names. Each says why no public way exists.

tests/test_lightning_private.py pins each one, and checks that no other file has any.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Literal, Protocol
from unittest import mock

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.tuner import lr_finder
from lightning.pytorch.utilities.model_helpers import _restricted_classmethod

Stage = Literal["fit", "validation", "validate", "test", "predict"]  # the second is within a fit
# A plain classmethod in an override of ``load_from_checkpoint`` would no longer refuse a call on an instance.
restricted_classmethod = _restricted_classmethod
# It keeps the rate search's ``lrs`` and ``losses``, and stops the search when the loss diverges.
RateRecorder = lr_finder._LRCallback


class DataSource(Protocol):
    instance: object  # a DataModule, the module, or loaders

    def is_defined(self) -> bool: ...

    def dataloader(self) -> object: ...


class RateCurve(lr_finder._LRFinder):
    """What ``Tuner.lr_find`` returns."""

    def mark(self, index: int | None) -> None:
        """The point that ``plot(suggest=True)`` draws."""
        self._optimal_idx = index


def rate_search_with(curve: type[RateCurve], recorder: type[RateRecorder]) -> AbstractContextManager[object]:
    """Within it, the rate search uses these classes. It takes no rule for its suggestion, and drops all callbacks."""
    return mock.patch.multiple(lr_finder, _LRFinder=curve, _LRCallback=recorder)


def data_source(trainer: Trainer, stage: Stage) -> DataSource:
    """``trainer.train_dataloader`` and its like are filled only after the network has had to be built."""
    within_fit = {"fit": trainer.fit_loop, "validation": trainer.fit_loop.epoch_loop.val_loop}
    loop: Any = within_fit.get(stage) or getattr(trainer, f"{stage}_loop")
    return loop._data_source


def disable_sigterm_handling(trainer: Trainer) -> ExitStack:
    """Until the result is closed. No option turns off Lightning's handler, nor the broadcast of its flag at each step.

    A hook could put our handler back only after a barrier, where Lightning's would start an unmatched collective.
    """
    undo = ExitStack()
    for owner, method in (
        (trainer._signal_connector, "register_signal_handlers"),
        (trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor"),
    ):
        setattr(owner, method, _do_nothing)
        undo.callback(vars(owner).pop, method, None)
    return undo


def _do_nothing() -> None:
    pass


def cluster_environment(trainer: Trainer) -> ClusterEnvironment:
    """Only a parallel strategy shows it, and a job on one device is requeued too."""
    return trainer._accelerator_connector.cluster_environment


def requeue_checkpoint_path(trainer: Trainer) -> str:
    """Where a fit under SLURM that names no checkpoint will look. Only the connector knows the next name."""
    return trainer._checkpoint_connector.hpc_save_path(trainer.default_root_dir)


def checkpoint_in_memory(trainer: Trainer) -> dict[str, Any]:
    """``trainer.save_checkpoint`` writes on the first node alone, and through the user's plugin."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def launched_processes(trainer: Trainer) -> Sequence[object]:
    """The other ranks, in the process that started them. No launcher's class is public."""
    return getattr(trainer.strategy.launcher, "procs", ())


def surround_spawning(context: Callable[[Trainer, Sequence[object]], AbstractContextManager[None]]) -> None:
    """From now on, any Trainer that forks or spawns its ranks does so within ``context(trainer, its arguments)``.

    No hook of a module or a callback runs in the parent, so we cannot give its Trainer a launcher of our own.
    """
    launch = _MultiProcessingLauncher.launch

    @functools.wraps(launch)
    def surrounded(launcher: Any, function: Callable, *args: Any, trainer: Any = None, **kwargs: Any) -> object:
        with ExitStack() as stack:
            if trainer is not None:
                stack.enter_context(context(trainer, args))
            return launch(launcher, function, *args, trainer=trainer, **kwargs)

    _MultiProcessingLauncher.launch = surrounded  # type: ignore[method-assign, assignment]


def switch_wandb_run(logger: WandbLogger, run: str) -> None:
    """Only the logger's constructor takes a run's id, and Lightning starts the logger before it opens a checkpoint."""
    logger._experiment = None
    logger._id = run
    logger._wandb_init["id"] = run
