"""What both methods' modules do around a step: the optimizer, the logs, and stopping cleanly."""

import time
import warnings
from pathlib import Path
from typing import IO, Any, Protocol, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from lightning_gtl.data.transfer import Tree, to_device
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import DUAL_PATH
from lightning_gtl.training import averaging, checkpoints, loggers, rate_finder, spawn_results, wandb_run
from lightning_gtl.training.checkpoint_io import CheckedIO
from lightning_gtl.training.hardware import check_trainer
from lightning_gtl.training.lightning_private import restricted_classmethod
from lightning_gtl.training.ranks import gathered
from lightning_gtl.training.schedule import DefaultSchedule, scheduled
from lightning_gtl.training.sources import Padding
from lightning_gtl.training.step_log import StepLog
from lightning_gtl.training.watchdog import CHECK_EVERY, Watchdog

_OPTIMIZERS = "optimizer_classes"


class Counted(Protocol):
    names: list[str]  # of its graphs
    counted: int  # its weight in a logged mean; 0 if it only keeps its rank in step


def log_agreed(module: LightningModule, name: str, value: float, weight: int = 1, shown: bool = False) -> None:
    """Log an epoch's figure that is the same on all ranks, with no collective and no copy to the device."""
    # Together, sync_dist and rank_zero_only tell Lightning that there is nothing left to reduce.
    module.log(
        name,
        torch.tensor(value),
        shown,
        on_step=False,
        on_epoch=True,
        sync_dist=True,
        batch_size=weight,
        rank_zero_only=True,
    )


def trainer_of(module: LightningModule) -> Trainer | None:
    try:
        return module.trainer
    except RuntimeError:  # it is attached to none
        return None


def writes_files(module: LightningModule) -> bool:
    """Of several ranks, only the first does."""
    return trainer_of(module) is None or module.trainer.is_global_zero


def _optimizers(trainer: Trainer) -> list[str]:
    return [type(each).__name__ for each in trainer.optimizers]


class RunGuard(DefaultSchedule):
    """The module's business that must come before any other callback's, or for which a module has no hook."""

    _resumed_optimizers: list[str] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Callbacks are set up before the module is, and those that average its weights copy it then.
        if isinstance(pl_module, GuardedModule):
            check_trainer(trainer)
            pl_module.build()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._resumed_optimizers = checkpoint.get(_OPTIMIZERS)
        if trainer.state.fn == TrainerFn.FITTING:
            wandb_run.rejoin(trainer, checkpoint)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        if self._resumed_optimizers and self._resumed_optimizers != _optimizers(trainer):
            stored, own = listing(self._resumed_optimizers), listing(_optimizers(trainer))
            raise InputError(f"the checkpoint's optimizer is {stored}, not {own}: resume with its run's")

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[_OPTIMIZERS] = _optimizers(trainer)
        wandb_run.remember(trainer, checkpoint)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(pl_module, GuardedModule):
            pl_module.watchdog.signals.release()
            pl_module.step_log.note_batch_end(samples=0)


class GuardedModule(LightningModule):
    _shown: tuple[str, ...] = ()  # in the progress bar
    _method: str | None = DUAL_PATH

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        super().__init__()
        if not (learning_rate > 0 and weight_decay >= 0):
            raise InputError(
                f"learning_rate ({learning_rate}) must be above 0, weight_decay ({weight_decay}) not below"
            )
        self.learning_rate, self._weight_decay, self.watchdog = learning_rate, weight_decay, Watchdog()
        self.step_log = StepLog()
        self._unlogged: tuple[list[str], Tensor, int] | None = None
        self._padding = Padding()
        self._samples, self._started = 0, time.perf_counter()

    @restricted_classmethod
    def load_from_checkpoint(cls, checkpoint_path: PathLike | IO[bytes], *args: Any, **kwargs: Any) -> Self:
        try:
            return checkpoints.load_checked(super().load_from_checkpoint, checkpoint_path, *args, **kwargs)
        except TypeError as error:
            # Lightning hands another module's settings to the constructor before any hook can refuse them.
            if isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file():
                checkpoints.own_entry(checkpoints.read(checkpoint_path, "the checkpoint"), cls._method)
                raise InputError(f"load the checkpoint with the class that wrote it ({error})") from error
            raise

    def configure_callbacks(self) -> list[Callback]:
        self._take_charge()
        return []

    def build(self) -> None:
        """Create the network, if it had to wait for the data."""

    def setup(self, stage: str) -> None:
        self._ensure_built(stage)
        loggers.guard(self.trainer)
        # Lightning remarks on this whenever there is a data module too, although it then does the right thing.
        warnings.filterwarnings("ignore", "You have overridden `transfer_batch_to_device` in `LightningModule` but")
        if stage == "fit":
            self.step_log = StepLog()

    def teardown(self, stage: str) -> None:
        self.watchdog.disarm(self.trainer)
        spawn_results.send_back(self.trainer)

    def transfer_batch_to_device(self, batch: Tree, device: torch.device, dataloader_idx: int) -> Tree:
        batch = to_device(batch, device)
        if trainer_of(self) and self.trainer.training:
            self.step_log.note_batch()
        return batch

    def on_fit_start(self) -> None:
        if self.watchdog.searching:  # a tuner's callback has just run, and its steps are not the fit's
            self.step_log = StepLog()
        resumed = self.trainer.ckpt_path and Path(self.trainer.ckpt_path).name
        if len(set(gathered(self.trainer, resumed))) > 1:
            raise InputError(
                "the ranks resume from different checkpoints: put the run's folder on a shared file system"
            )

    def on_train_start(self) -> None:
        self.watchdog.signals.patient = True
        wandb_run.note_used(self.trainer)
        # The tuners run without the Trainer's callbacks.
        self.watchdog.searching = not averaging.callbacks_of(self.trainer, RunGuard)
        self.step_log.resume_clock()
        self._unlogged = None
        self._samples, self._started = 0, time.perf_counter()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        norm = torch.nn.utils.get_total_norm([each.grad for each in self.parameters() if each.grad is not None])
        self.watchdog.note_gradients(self.trainer, norm)
        self.step_log.note_update(self.trainer, optimizer, norm)

    def on_train_epoch_start(self) -> None:
        # Only now, so that the last epoch's logs and checkpoints were written.
        if self.watchdog.stopping:
            self.watchdog.leave(self.trainer)
        self.step_log.resume_clock()
        self._unlogged = None
        self._samples, self._started = 0, time.perf_counter()

    def on_train_batch_end(self, outputs: object, batch: Counted, batch_index: int) -> None:
        self._samples += self._samples_in(batch)
        self.step_log.note_batch_end(self._samples_in(batch))
        trainer = self.trainer
        step, within = divmod(batch_index + 1, trainer.accumulate_grad_batches)
        last = trainer.is_last_batch or batch_index + 1 >= trainer.num_training_batches
        ending = last or trainer.global_step == trainer.max_steps
        if not (ending or trainer.should_stop or (not within and step % CHECK_EVERY == 1)):
            return
        (names, sums, graphs), self._unlogged = self._unlogged or ([], 0, 0), None
        rate = self._samples / (time.perf_counter() - self._started)
        rate, counted, *totals = self.watchdog.check(trainer, rate, graphs, sums, self.step_log.unread(self.device))
        self.step_log.write(trainer, totals[len(names) or 1 :], ending)
        for name, total in zip(names, totals, strict=False):
            log_agreed(self, f"train/{name}", total / max(counted, 1), round(counted), name in self._shown)
        if ending:
            log_agreed(self, "train/samples_per_second", rate)
        # A run resumed from its epoch's last batch would skip that epoch's validation.
        elif self.watchdog.stopping:
            self.watchdog.save(trainer)
            self.watchdog.leave(trainer)

    def on_train_epoch_end(self) -> None:
        if self.watchdog.stopping:
            self.watchdog.save(self.trainer)

    def on_test_start(self) -> None:
        self._padding = Padding()

    def on_predict_start(self) -> None:
        self._padding = Padding()

    def on_validation_start(self) -> None:
        self._padding = Padding()
        self.watchdog.check(self.trainer)

    def on_validation_end(self) -> None:
        self.step_log.resume_clock()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return scheduled(self.default_optimizer())

    def default_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.trainable(), self.learning_rate, weight_decay=self._weight_decay, foreach=True)

    def trainable(self) -> list[torch.nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """After this, its ``state_dict`` is final. With weight averaging, those are not the module's weights."""
        self.watchdog.check_alone()
        if trainer_of(self) and "optimizer_states" not in checkpoint:
            checkpoint["state_dict"] = averaging.weights_to_store(self.trainer, checkpoint["state_dict"])

    def _ensure_built(self, stage: str) -> None:
        """A subclass with a ``configure_callbacks`` of its own need not call ours."""
        check_trainer(self.trainer)
        if not self.watchdog.signals.listening:
            self._take_charge()
            self.build()
            for averager in averaging.averagers(self.trainer):
                averager.setup(self.trainer, self, stage)

    def _take_charge(self) -> None:
        trainer = self.trainer
        self.watchdog.signals.release()
        self.watchdog = Watchdog()
        self.watchdog.arm(trainer)
        spawn_results.prepare_child(trainer)
        trainer.strategy.checkpoint_io = CheckedIO(trainer.strategy.checkpoint_io)
        averaging.follow_averages(trainer)
        rate_finder.adapt_finders(trainer)
        wandb_run.note_free(trainer)
        averaging.put_first(trainer, RunGuard())

    def _samples_in(self, batch: Any) -> int:
        return batch.counted

    @torch.compiler.disable
    def _record(self, losses: dict[str, Tensor], batch: Counted, stage: str) -> None:
        sums = torch.stack(list(losses.values())).detach().mean(1) * batch.counted
        if stage == "train":
            self.watchdog.note_losses(self.trainer, batch.names, losses["loss"].detach())
            self.step_log.note_loss(sums[list(losses).index("loss")], batch.counted)
            # Logging every batch would take a tenth of a small model's step.
            _, earlier, graphs = self._unlogged or ([], 0, 0)
            self._unlogged = list(losses), earlier + sums, graphs + batch.counted
            return
        # Lightning averages the ranks' batch sizes as integers, which is exact only for multiples of their number.
        size = batch.counted * self.trainer.world_size
        for name, mean in zip(losses, sums / max(batch.counted, 1), strict=True):
            self.log(f"{stage}/{name}", mean, name in self._shown, on_epoch=True, sync_dist=True, batch_size=size)


class DeployableModule(GuardedModule):
    """What ``gtl fit`` trains."""

    has_student = True

    def save_model(self, path: PathLike) -> None:
        raise NotImplementedError
