"""The default learning rate: a warm-up, then a cosine decay over the run."""

import math
from typing import cast
from weakref import WeakSet

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_gtl.training.averaging import callbacks_of

_WARM_UP = 0.05
_FINAL_RATE = 0.01
# Where an epoch has no length, and the run no number of steps.
_WARM_UP_STEPS = 100
_unscheduled: WeakSet[Optimizer] = WeakSet()


def _decay(done: float) -> float:
    return _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * done)) / 2


def _shares_of_time(trainer: Trainer) -> list[float]:
    """Of ``max_time``, by rank 0's clock: ranks with rates of their own would drift apart."""
    shares = []
    for timer in callbacks_of(trainer, Timer):
        if (remaining := timer.time_remaining()) is not None:
            shares.append(min(1.0, (spent := timer.time_elapsed()) / max(spent + remaining, 1e-9)))
    return trainer.strategy.broadcast(shares) if shares else shares


def _share_of_peak(trainer: Trainer, batch_index: int) -> float:
    epochs, batches, shares = max(trainer.max_epochs or 0, 0), trainer.num_training_batches, _shares_of_time(trainer)
    if epochs and batches < math.inf:
        shares.append((trainer.current_epoch + (batch_index + 0.5) / batches) / epochs)
    if trainer.max_steps > 0:
        shares.append((trainer.global_step + 0.5) / trainer.max_steps)
    if shares:
        return min(max(shares) / _WARM_UP, _decay(max(shares)))
    if epochs:
        return min((trainer.global_step + 0.5) / _WARM_UP_STEPS, _decay((trainer.current_epoch + 0.5) / epochs))
    return 1.0


class WarmCosine(LRScheduler):
    """Goes by the trainer's place in its epochs, since a count of steps goes stale when the training set grows.

    So it has no state of its own. The peak is the module's ``learning_rate``, which the rate finder may change.
    """

    def __init__(self, optimizer: Optimizer, module: LightningModule) -> None:
        self._module, self.share = module, 1.0
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        added = (group.setdefault("initial_lr", group["lr"]) for group in self.optimizer.param_groups[1:])
        return [peak * self.share for peak in (cast(float, self._module.learning_rate), *added)]

    def step(self, epoch: int | None = None) -> None:
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, object]:
        return {}

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        pass


class DefaultSchedule(Callback):
    """Adds ``WarmCosine``, and tells it the place before each step: only then is the epoch's length known.

    It does nothing once another scheduler has taken over.
    """

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        configs = trainer.lr_scheduler_configs
        for optimizer in trainer.optimizers:
            if optimizer in _unscheduled and all(each.scheduler.optimizer is not optimizer for each in configs):
                configs.append(LRSchedulerConfig(WarmCosine(optimizer, pl_module), interval="step"))
            _unscheduled.discard(optimizer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A tuner may have made the optimizers anew.
        DefaultSchedule.on_fit_start(self, trainer, pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_batch_start(trainer, pl_module, None, 0)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, WarmCosine):
                config.scheduler.share = _share_of_peak(trainer, batch_idx)
                config.scheduler.step()


def scheduled(optimizer: Optimizer) -> Optimizer:
    """Marks it for ``DefaultSchedule``. It stays bare, as subclasses build on what ``configure_optimizers`` gives."""
    _unscheduled.add(optimizer)
    return optimizer
