"""Makes the certificate, the checkpoints and the final weights those of Lightning's weight averaging."""

from typing import TypeVar

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor

Kind = TypeVar("Kind", bound=Callback)
Weights = dict[str, Tensor]


def callbacks_of(trainer: Trainer, *kinds: type[Kind]) -> list[Kind]:
    return [each for each in trainer.callbacks if isinstance(each, kinds)]  # type: ignore[attr-defined]


def put_first(trainer: Trainer, callback: Callback) -> None:
    """In place of any other of its type. Those that ``configure_callbacks`` returns would come last."""
    # A new list, because Lightning may be going through the old one.
    others = (each for each in callbacks_of(trainer, Callback) if type(each) is not type(callback))
    trainer.callbacks = [callback, *others]  # type: ignore[attr-defined]


def averagers(trainer: Trainer) -> list[Callback]:
    return callbacks_of(trainer, WeightAveraging, StochasticWeightAveraging)


def follow_averages(trainer: Trainer) -> None:
    if averagers(trainer) and not callbacks_of(trainer, FollowAverages):
        put_first(trainer, FollowAverages())


def weights_to_store(trainer: Trainer, current: Weights) -> Weights:
    """For a checkpoint of weights alone, about which Lightning asks no callback."""
    checkpoint = {"state_dict": current}
    for averager in callbacks_of(trainer, WeightAveraging):
        averager.on_save_checkpoint(trainer, trainer.lightning_module, checkpoint)
    return checkpoint["state_dict"]


class FollowAverages(Callback):
    """Averagers go first, so that others see the average as training ends. In validation they go last, because
    they take it out again in the hook in which others read it."""

    _trained = False

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, object]) -> None:
        # After a fit, the averager would put the raw weights back for a test too.
        if trainer.state.fn != TrainerFn.FITTING and "current_model_state" in checkpoint:
            checkpoint["current_model_state"] = checkpoint["state_dict"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trained = False
        self._arrange(trainer, first=True)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trained = True
        # It would not come back to life before the next epoch, and would forget its count.
        if trainer.fit_loop.restarted_mid_epoch:
            for averager in callbacks_of(trainer, StochasticWeightAveraging):
                averager.on_train_epoch_start(trainer, pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._keep_constants(trainer, pl_module)
        self._arrange(trainer, first=False)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._arrange(trainer, first=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._keep_constants(trainer, pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A run resumed from its last epoch has nothing to train, and would end with the raw weights.
        if not self._trained:
            for averager in averagers(trainer):
                averager.on_train_end(trainer, pl_module)

    def _arrange(self, trainer: Trainer, first: bool) -> None:
        moved = averagers(trainer)
        others = [each for each in callbacks_of(trainer, Callback) if each not in moved]
        place = others.index(self) + 1 if first else len(others)
        trainer.callbacks = [*others[:place], *moved, *others[place:]]  # type: ignore[attr-defined]

    def _keep_constants(self, trainer: Trainer, module: LightningModule) -> None:
        """Averaging rounds even a constant, and no file would hold what became of one that is not stored."""
        stored = module.state_dict()
        constants = [(buffer, buffer.clone()) for name, buffer in module.named_buffers() if name not in stored]
        for averager in callbacks_of(trainer, WeightAveraging):
            # These two hooks swap the average into the module, and out again.
            WeightAveraging.on_validation_epoch_start(averager, trainer, module)
            for buffer, value in constants:
                buffer.copy_(value)
            WeightAveraging.on_validation_epoch_end(averager, trainer, module)
