"""Loss, learning rate, gradient norm and speed by step. The values stay on the device until the watchdog reads it."""

import math
import time
from dataclasses import dataclass, field

import psutil
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_gtl.kernels.timing import Stopwatch
from lightning_gtl.report.curves import Curves
from lightning_gtl.report.metrics import BACKEND
from lightning_gtl.training import loggers
from lightning_gtl.training.utilisation import Utilisation


@dataclass
class _Step:
    """Of the optimizer, so with all its accumulated batches."""

    losses: list[Tensor] = field(default_factory=list)  # each summed over its batch's graphs
    graphs: int = 0
    number: int = 0
    learning_rate: float = math.nan
    gradient_norm: Tensor | float = math.nan


@dataclass
class _Window:
    """What has passed since the last read of the device."""

    steps: list[_Step] = field(default_factory=list)
    samples: int = 0
    seconds: float = 0.0
    waiting: float = 0.0


class StepLog:
    """The module calls these in the order in which they stand."""

    def __init__(self) -> None:
        self.curves, self.utilisation, self._backend = Curves(), Utilisation(), ""
        self._step, self._window, self._stopwatch, self._since = _Step(), _Window(), Stopwatch(), time.perf_counter()

    def __reduce__(self) -> tuple[type["StepLog"], tuple[()]]:
        """A copy of the module starts afresh: CUDA's events cannot be copied."""
        return StepLog, ()

    def resume_clock(self) -> None:
        """After anything that is no training step, such as validation."""
        self._since = time.perf_counter()

    def note_batch(self) -> None:
        self._window.waiting += time.perf_counter() - self._since
        # The step whose flops are counted is slowed by that, and is eager even if all later ones are compiled.
        Stopwatch.running = None if self.utilisation.counting else self._stopwatch

    def note_loss(self, total: Tensor, graphs: int) -> None:
        self._step.losses.append(total)
        self._step.graphs += graphs

    def note_update(self, trainer: Trainer, optimizer: torch.optim.Optimizer, gradient_norm: Tensor) -> None:
        step, self._step = self._step, _Step()
        step.number, step.gradient_norm = trainer.global_step, gradient_norm
        step.learning_rate = float(optimizer.param_groups[0]["lr"])
        self._window.steps.append(step)

    def note_batch_end(self, samples: int) -> None:
        Stopwatch.running = None
        self._window.samples += samples
        self._lap()

    def unread(self, device: torch.device) -> Tensor:
        """A vector, to be summed over the ranks and given to ``write``. Filled in on the device: a copy would wait."""
        steps = self._window.steps
        counts = [torch.full((), each, device=device) for each in (self._window.samples, *(s.graphs for s in steps))]
        losses = [sum(step.losses[1:], step.losses[0]) if step.losses else counts[0] * math.nan for step in steps]
        return torch.stack([*counts, *losses, *(torch.as_tensor(step.gradient_norm) for step in steps)])

    def write(self, trainer: Trainer, sums: list[float], ending: bool) -> None:
        """The loggers get the first step, each ``log_every_n_steps``-th, and an epoch's last."""
        self._lap()
        window, self._window = self._window, _Window()
        in_layers, count = self._stopwatch.take(), len(window.steps)
        share = self.utilisation.take(window.seconds)
        if not (count and trainer.is_global_zero):
            return
        graphs, losses, norms = (sums[1 + part * count :][:count] for part in range(3))
        rows = [
            {
                "step": step.number,
                "step/loss": loss / max(counted, 1),
                "step/learning_rate": step.learning_rate,
                "step/gradient_norm": norm / trainer.world_size,
            }
            for step, counted, loss, norm in zip(window.steps, graphs, losses, norms, strict=True)
        ]
        # Under a loss scaler an overflow is ordinary.
        rows = [{name: value for name, value in row.items() if math.isfinite(value)} for row in rows]
        speed = {
            "speed/samples_per_second": sums[0] / window.seconds,
            "speed/step_ms": 1000 * window.seconds / count,
            "speed/data_wait_ms": 1000 * window.waiting / count,
            **({"speed/cheb_conv_ms": 1000 * in_layers / count} if self._stopwatch.backends else {}),
            **share,
            **_memory(trainer.strategy.root_device),
        }
        self.curves.add(rows, {"step": rows[-1]["step"]} | speed)
        if (backend := " and ".join(sorted(self._stopwatch.backends))) != self._backend:
            self._backend = self.curves.backend = backend
            loggers.publish_text(trainer, BACKEND, backend)
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        due = [
            row
            for row in rows
            if every and (not row["step"] or (row["step"] + 1) % every == 0 or (ending and row is rows[-1]))
        ]
        for row in due:
            metrics = row | {"epoch": trainer.current_epoch} | (speed if row is due[-1] else {})
            number = int(metrics.pop("step"))
            for logger in trainer.loggers:
                logger.log_metrics(metrics, number)

    def _lap(self) -> None:
        now = time.perf_counter()
        self._window.seconds, self._since = self._window.seconds + now - self._since, now


def _memory(device: torch.device) -> dict[str, float]:
    found = {"speed/host_memory_mb": psutil.Process().memory_info().rss / 1e6}
    if device.type == "cuda":
        found["speed/device_memory_mb"] = torch.cuda.max_memory_allocated(device) / 1e6
    return found
