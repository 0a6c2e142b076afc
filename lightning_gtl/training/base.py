"""What both methods' modules do around a step: the schedule, the logs, and stopping cleanly."""

import math
import time
import warnings
from pathlib import Path
from typing import Any, Protocol

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_gtl.data.transfer import Tree, to_device
from lightning_gtl.errors import InputError
from lightning_gtl.training import loggers
from lightning_gtl.training.hardware import check_trainer
from lightning_gtl.training.ranks import gathered
from lightning_gtl.training.step_log import StepLog
from lightning_gtl.training.watchdog import CHECK_EVERY, Watchdog

_WARM_UP = 0.05
_FINAL_RATE = 0.01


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


class GuardedModule(LightningModule):
    _shown: tuple[str, ...] = ()  # in the progress bar

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        super().__init__()
        if not (learning_rate > 0 and weight_decay >= 0):
            raise InputError(
                f"learning_rate ({learning_rate}) must be above 0, weight_decay ({weight_decay}) not below"
            )
        self.learning_rate, self._weight_decay, self._watchdog = learning_rate, weight_decay, Watchdog()
        self.step_log = StepLog()
        self._unlogged: tuple[list[str], Tensor, int] | None = None
        self._samples, self._started = 0, time.perf_counter()

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        loggers.guard(self.trainer)
        # Lightning remarks on this whenever there is a data module too, although it then does the right thing.
        warnings.filterwarnings("ignore", "You have overridden `transfer_batch_to_device` in `LightningModule` but")
        self._watchdog = Watchdog()
        if stage == "fit":
            self.step_log = StepLog()
            self._watchdog.listen_to_slurm(self.trainer)

    def transfer_batch_to_device(self, batch: Tree, device: torch.device, dataloader_idx: int) -> Tree:
        batch = to_device(batch, device)
        if self._trainer is not None and self.trainer.training:
            self.step_log.note_batch()
        return batch

    def on_fit_start(self) -> None:
        resumed = self.trainer.ckpt_path and Path(self.trainer.ckpt_path).name
        if len(set(gathered(self.trainer, resumed))) > 1:
            raise InputError(
                "the ranks resume from different checkpoints: put the run's folder on a shared file system"
            )

    def on_train_start(self) -> None:
        self._watchdog.arm(self.trainer)
        self.step_log.resume_clock()
        self._unlogged = None
        self._samples, self._started = 0, time.perf_counter()
        # A checkpoint from within an epoch restores the logged sums but not their counts. Nothing public resets them.
        self.trainer._logger_connector.reset_results()  # noqa: SLF001

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        norm = torch.nn.utils.get_total_norm([each.grad for each in self.parameters() if each.grad is not None])
        self._watchdog.note_gradients(self.trainer, norm)
        self.step_log.note_update(self.trainer, optimizer, norm)

    def on_train_epoch_start(self) -> None:
        # Only now, so that the last epoch's logs and checkpoints were written.
        if self._watchdog.stopping:
            self._watchdog.leave(self.trainer)
        self.step_log.resume_clock()
        self._unlogged = None
        self._samples, self._started = 0, time.perf_counter()

    def on_train_batch_end(self, outputs: object, batch: Counted, batch_index: int) -> None:
        self._samples += self._samples_in(batch)
        self.step_log.note_batch_end(self._samples_in(batch))
        trainer = self.trainer
        step, within = divmod(batch_index + 1, trainer.accumulate_grad_batches)
        ending = batch_index + 1 >= trainer.num_training_batches or trainer.global_step == trainer.max_steps
        if not (ending or trainer.should_stop or (not within and step % CHECK_EVERY == 1)):
            return
        (names, sums, graphs), self._unlogged = self._unlogged or ([], 0, 0), None
        rate = self._samples / (time.perf_counter() - self._started)
        rate, counted, *totals = self._watchdog.check(trainer, rate, graphs, sums, self.step_log.unread(self.device))
        self.step_log.write(trainer, totals[len(names) or 1 :], ending)
        for name, total in zip(names, totals, strict=False):
            log_agreed(self, f"train/{name}", total / max(counted, 1), round(counted), name in self._shown)
        if ending:
            log_agreed(self, "train/samples_per_second", rate)
        # A run resumed from its epoch's last batch would skip that epoch's validation.
        elif self._watchdog.stopping:
            self._watchdog.save(trainer)
            self._watchdog.leave(trainer)

    def on_train_epoch_end(self) -> None:
        if self._watchdog.stopping:
            self._watchdog.save(self.trainer)

    def on_validation_start(self) -> None:
        self._watchdog.check(self.trainer)

    def on_validation_end(self) -> None:
        self.step_log.resume_clock()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(parameters, self.learning_rate, weight_decay=self._weight_decay, foreach=True)

    def on_train_batch_start(self, batch: Counted, batch_index: int) -> None:
        # By epochs, not by a step count fixed at the start, which goes stale when the training set grows.
        trainer, shares = self.trainer, []
        if trainer.max_epochs is not None and trainer.max_epochs > 0:
            shares.append(
                (trainer.current_epoch + (batch_index + 0.5) / trainer.num_training_batches) / trainer.max_epochs
            )
        if trainer.max_steps > 0:
            shares.append((trainer.global_step + 0.5) / trainer.max_steps)
        if shares:
            done = max(shares)
            decay = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * done)) / 2
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = self.learning_rate * min(done / _WARM_UP, decay)

    def on_save_checkpoint(self, checkpoint: dict[str, object]) -> None:
        self._watchdog.check_alone()

    def _samples_in(self, batch: Any) -> int:
        return batch.counted

    @torch.compiler.disable
    def _record(self, losses: dict[str, Tensor], batch: Counted, stage: str) -> None:
        sums = torch.stack(list(losses.values())).detach().mean(1) * batch.counted
        if stage == "train":
            self._watchdog.note_losses(self.trainer, batch.names, losses["loss"].detach())
            self.step_log.note_loss(sums[list(losses).index("loss")], batch.counted)
            # Logging every batch would take a tenth of a small model's step.
            _, earlier, graphs = self._unlogged or ([], 0, 0)
            self._unlogged = list(losses), earlier + sums, graphs + batch.counted
            return
        # Lightning averages the ranks' batch sizes as integers, which is exact only for multiples of their number.
        size = batch.counted * self.trainer.world_size
        for name, mean in zip(losses, sums / max(batch.counted, 1), strict=True):
            self.log(f"{stage}/{name}", mean, name in self._shown, on_epoch=True, sync_dist=True, batch_size=size)
