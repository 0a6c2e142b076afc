"""What the dashboard costs in configs/quick.yaml: steps with and without it, and its share of a whole run."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from unittest import mock

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from benchmarks.scenes import show, show_machine
from lightning_gtl.certificate import evidence
from lightning_gtl.cli import fit
from lightning_gtl.training import loggers, step_log
from lightning_gtl.training.baselines import BaselineErrors

_ROUNDS, _STEPS = 5, 32
_OPTIONS = {"enable_progress_bar": False, "enable_checkpointing": False, "log_every_n_steps": 10}
_HOOKS = ("note_batch", "note_loss", "note_update", "note_batch_end", "unread", "write")


def _loggers(folder: str) -> dict[str, Logger]:
    return {"CSV": CSVLogger(folder), "TensorBoard": TensorBoardLogger(folder), "W&B": WandbLogger(save_dir=folder)}


def _nothing(*_: object) -> torch.Tensor:
    return torch.zeros(0)


class _Steps(Callback):
    def on_train_epoch_start(self, *_: object) -> None:
        self._start = time.perf_counter()

    def on_train_end(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start


def steps(folder: str) -> None:
    """The same steps in turns. Without the dashboard, the step log's hooks do nothing."""
    cli, clock = fit.configure(["--config=quick", "--data.pool=0"]), _Steps()
    kinds: dict[str, Logger | bool] = {"none": False, **_loggers(folder)}
    times: dict[str, list[float]] = {name: [] for name in kinds}
    for _ in range(1 + _ROUNDS):
        for name, logger in kinds.items():
            with ExitStack() as patches:
                for hook in () if logger else _HOOKS:
                    patches.enter_context(mock.patch.object(step_log.StepLog, hook, _nothing))
                limits = {"max_steps": _STEPS, "limit_val_batches": 0, "enable_model_summary": False}
                Trainer(logger=logger, callbacks=clock, **_OPTIONS | limits).fit(cli.model, cli.datamodule)  # type: ignore[arg-type]
            times[name].append(clock.seconds)
    rows = []
    for name, own in times.items():
        ratios = [each / bare for each, bare in zip(own[1:], times["none"][1:], strict=True)]
        spread = {"over none": median(ratios), "least": min(ratios), "most": max(ratios)}
        rows.append({"logger": name, "ms a step": 1000 * median(own[1:]) / _STEPS, **spread})
    show(f"{_ROUNDS} rounds of {_STEPS} steps", rows)


def whole_run(folder: str) -> None:
    """Of one epoch: the CPU time within the dashboard's functions, with all three loggers at once."""
    spent, within = Counter[str](), list[str]()

    def timed(part: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            within.append(part)
            start, result = time.process_time(), function(*arguments, **options)
            within.pop()
            spent[part] += 0 if within else time.process_time() - start  # type: ignore[assignment]
            return result

        return call

    parts: dict[str, list[tuple[object, str]]] = {
        "steps": [(step_log.StepLog, hook) for hook in _HOOKS],
        "untrained model, baselines, scores": [
            (BaselineErrors, "note_untrained"),
            (BaselineErrors, "of_baselines"),
            (evidence, "score"),
        ],
        "charts and words": [(loggers, name) for name in ("publish_charts", "publish_text", "alert")],
    }
    options = _OPTIONS | {"max_epochs": 1}
    cli = fit.configure(["--config=quick", *(f"--trainer.{key}={value}" for key, value in options.items())])
    cli.trainer.loggers = [*_loggers(folder).values()]
    cli.datamodule.setup("fit")
    with ExitStack() as patches:
        for part, members in parts.items():
            for owner, name in members:
                patches.enter_context(mock.patch.object(owner, name, timed(part, getattr(owner, name))))
        start = time.process_time()
        cli.trainer.fit(cli.model, cli.datamodule)
    total = time.process_time() - start
    show(
        f"A run of {total:.0f} s", [{"part": part, "seconds": own, "share": own / total} for part, own in spent.items()]
    )


if __name__ == "__main__":
    os.environ["WANDB_MODE"] = "offline"
    show_machine()
    with tempfile.TemporaryDirectory() as logs, fit.quietly():
        steps(logs)
        whole_run(logs)
        WandbLogger(save_dir=logs).experiment.finish()
