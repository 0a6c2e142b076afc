"""``--optimizer`` and ``--lr_scheduler``. LightningCLI would build them before the network exists."""

from functools import partial

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningCLI, instantiate_class
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from lightning_gtl.errors import blaming
from lightning_gtl.training.base import GuardedModule

Choice = dict[str, dict[str, object]]


def choose_optimizers(module: GuardedModule, optimizer: Namespace | None, scheduler: Namespace | None) -> None:
    """As in LightningCLI, an optimizer without a scheduler keeps its rate."""
    if optimizer and "init_args.lr" in optimizer:
        # The rate finder and gtl expand change it there.
        module.learning_rate = module.hparams["learning_rate"] = optimizer["init_args.lr"] or module.learning_rate
    if optimizer or scheduler:
        choices = (each.as_dict() if each else None for each in (optimizer, scheduler))
        vars(module)["configure_optimizers"] = partial(_configured, module, *choices)


def _configured(module: GuardedModule, chosen: Choice | None, scheduler: Choice | None) -> OptimizerLRScheduler:
    with blaming("--optimizer", TypeError, ValueError):
        if chosen is None:
            optimizer = module.default_optimizer()
        else:
            settings = chosen.get("init_args", {}) | chosen.get("dict_kwargs", {})
            settings |= {"lr": module.learning_rate} if "lr" in settings else {}
            optimizer = instantiate_class(module.trainable(), chosen | {"init_args": settings})
    with blaming("--lr_scheduler", TypeError, ValueError):
        return LightningCLI.configure_optimizers(
            module, optimizer, instantiate_class(optimizer, scheduler) if scheduler else None
        )
