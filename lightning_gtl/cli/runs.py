"""LightningCLI as every training command uses it: bundled configs, short errors, logs and resuming."""

import argparse
import logging
import re
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

import yaml
from jsonargparse import get_loader, set_loader
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException

from lightning_gtl.cli.notices import warn
from lightning_gtl.cli.optimizers import choose_optimizers
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder, naming_full_disk
from lightning_gtl.io.yaml_files import check_yaml, read_yaml
from lightning_gtl.training import checkpoints, wandb_run
from lightning_gtl.training.averaging import callbacks_of
from lightning_gtl.training.hardware import automatic_accelerator, check_strategy, check_trainer
from lightning_gtl.training.signals import exit_terminated

CONFIG, CHECKPOINT, MODEL = "config.yaml", "final.ckpt", "model.safetensors"
LAST, LOGS = "last", "logs"
OVERLAYS = ("eight-gpus", "multi-node", "one-cpu", "wandb")  # they lie on top of any command's config
# Takes the module, the run's folder, and the text of its config if it has one.
Module = TypeVar("Module", bound=LightningModule)
Writer = Callable[[Module, Path, str | None], None]
# Advice that does not apply: batches are cheap to build, and metrics are logged by the epoch.
_NOISE = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*LeafSpec",
    "SWA is currently only supported every epoch",
    "GPU available but not used",
    ".*in eval mode at the start of training",
    ".*args parameter is intended",
    ".*Total length of `list` across ranks is zero",
)
# Lightning's notices that tell a command's user nothing.
_NOTICES = re.compile(r"Seed set to|GPU available: False|TPU available: False|.? ?Tip: |`Trainer.fit` stopped: `max_")
_NOTICE_LOGGERS = (
    "lightning.pytorch.utilities.rank_zero",
    "lightning.fabric.utilities.rank_zero",
    "lightning.fabric.utilities.seed",
)


class RunCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            default=None,
            help="A checkpoint to resume from, or 'last' for the run's newest, if it has one.",
        )
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()

    def after_instantiate_classes(self) -> None:
        choose_optimizers(self.model, self.config_init.get("optimizer"), self.config_init.get("lr_scheduler"))

    def missing_callbacks(self, given: list[Callback]) -> list[Callback]:
        return []

    def before_instantiate_classes(self) -> None:
        # Lightning would first ask for the package or the hardware that the strategy needs.
        strategy = self.config["trainer.strategy"]
        check_strategy(getattr(strategy, "class_path", strategy).rpartition(".")[2])

    def instantiate_trainer(self, **kwargs: object) -> Trainer:
        settings = self.config_init["trainer"]
        if settings["accelerator"] == "auto":
            kwargs["accelerator"] = automatic_accelerator()
        # The summary would be a table of one row.
        if settings["enable_model_summary"] is None:
            kwargs["enable_model_summary"] = False
        logs = Path(settings["default_root_dir"] or Path.cwd())
        if settings["logger"] in (None, True):
            kwargs["logger"] = CSVLogger(logs, name=LOGS)
        callbacks = settings["callbacks"] or []
        callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
        callbacks += self.missing_callbacks(callbacks)
        # Lightning prefers rich's bar where it is installed, which tears beside the tqdm bars of other long work.
        if settings["enable_progress_bar"] is not False and not any(
            isinstance(each, ProgressBar) for each in callbacks
        ):
            callbacks.append(TQDMProgressBar(refresh_rate=20))
        if settings["enable_checkpointing"] is not False and not any(
            isinstance(each, Checkpoint) for each in callbacks
        ):
            # Other loggers would move the checkpoints to folders of their own, where a restarted job cannot find them.
            folder = None if "logger" in kwargs else logs / LOGS / "checkpoints"
            callbacks.append(ModelCheckpoint(folder, save_on_train_epoch_end=True))
        return super().instantiate_trainer(**kwargs, callbacks=callbacks)


CLI = TypeVar("CLI", bound=RunCLI)


def _config_path(name: str, folder: str) -> str:
    """A file, or else a bundled config of that name in the folder."""
    bundled = {
        entry.name.removesuffix(".yaml"): str(entry)
        for entry in files("lightning_gtl.configs").joinpath(folder).iterdir()
        if entry.name.endswith(".yaml")
    }
    bundled |= {each: str(files("lightning_gtl.configs") / f"{each}.yaml") for each in OVERLAYS}
    path = name if Path(name).is_file() else bundled.get(name.removesuffix(".yaml"))
    if path is None:
        raise InputError(f"the config {name} is neither a file nor a bundled config ({', '.join(sorted(bundled))})")
    read_yaml(Path(path), f"the config {name}")
    return path


def with_config_paths(arguments: list[str], folder: str = "") -> list[str]:
    split = [part for each in arguments for part in (each.split("=", 1) if each.startswith("--config=") else [each])]
    return [
        _config_path(each, folder) if before in ("--config", "-c") else each
        for before, each in zip(["", *split], split, strict=False)
    ]


def on_one_device(config: Path) -> list[str]:
    """Arguments that open a finished run's config on this machine, whatever it was trained on."""
    arguments = with_config_paths(["--config", str(config)])
    stored = read_yaml(config, f"the config {config}")
    if not (isinstance(stored, dict) and all(isinstance(stored.get(part), dict) for part in ("trainer", "model"))):
        raise InputError(f"{config} is not the config of a run")
    settings = {"devices": 1, "num_nodes": 1, "strategy": "auto", "plugins": "null", "sync_batchnorm": False}
    if stored["trainer"].get("accelerator") != "cpu":
        settings["accelerator"] = "auto"
        if not CUDAAccelerator.is_available():
            settings["precision"] = "32-true"
    if stored["model"].get("init_args", {}).get("backend") == "triton":
        arguments.append("--model.backend=auto")
    return arguments + [f"--trainer.{key}={value}" for key, value in settings.items()]


def _innermost(message: str) -> str:
    """jsonargparse lists every type that a value failed to be. Keep the first line and the causes."""
    lines = [line.strip(" -") for line in message.splitlines()]
    chatter = ("Does not validate", "Subtypes:", "Errors:", "Given value", "Expected a <class 'NoneType'>")
    return " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(chatter)))[:600]


@contextmanager
def _limited_yaml() -> Iterator[None]:
    """A config may name further files, which jsonargparse opens by itself."""
    load = get_loader("yaml")

    def checked(text: str) -> object:
        check_yaml(text, "a part of the config")
        return load(text)

    set_loader("yaml", checked, (yaml.YAMLError,))
    try:
        yield
    finally:
        set_loader("yaml", load, (yaml.YAMLError,))


@_limited_yaml()
def parsed(kind: type[CLI], command: str, module: type, data: type, arguments: list[str], subclasses: bool) -> CLI:
    try:
        return kind(
            module,
            data,
            subclass_mode_model=subclasses,
            subclass_mode_data=subclasses,
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={"prog": command, "exit_on_error": False},
            args=arguments,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
    except ModuleNotFoundError as error:
        hint = " Install it with: pip install 'lightning-gtl[wandb]'" if "wandb" in str(error) else ""
        raise InputError(f"the config needs a package that is missing: {str(error).splitlines()[0]}{hint}") from error
    except (argparse.ArgumentError, TypeError, ValueError) as error:
        if "Requirement 'wandb" in str(error):
            raise InputError("the config logs to W&B, which is missing: pip install 'lightning-gtl[wandb]'") from error
        raise InputError(_innermost(str(error))) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Without Lightning's needless advice, and with its refusals of a setting as ours."""

    def is_news(record: logging.LogRecord) -> bool:
        return not _NOTICES.match(record.getMessage())

    with warnings.catch_warnings(), ExitStack() as filters:
        for logger in map(logging.getLogger, _NOTICE_LOGGERS):
            logger.addFilter(is_news)
            filters.callback(logger.removeFilter, is_news)
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        try:
            yield
        except MisconfigurationException as error:
            raise InputError(str(error)) from error


def _start_loggers(trainer: Trainer) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger) and trainer.is_global_zero:
            try:
                _ = logger.experiment
            except Exception as error:  # no key, no network, no such project
                raise InputError(f"W&B cannot start ({str(error)[:200]}): log in, or set WANDB_MODE=offline") from error


class WriteOutputs(Callback):
    """Writes them within the fit: there, SIGTERM waits for them, and ranks that were spawned still exist."""

    def __init__(self, write: Writer, config: str | None) -> None:
        self._write, self._config = write, config

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.global_step:
            raise InputError("nothing was trained, so no model was written: raise max_epochs or max_steps")
        # A run resumed from its last epoch has had no training to end.
        for callback in callbacks_of(trainer, Callback):
            if hasattr(callback, "_catch_up"):
                callback._catch_up(trainer, pl_module)
        with naming_full_disk(path := (folder := Path(trainer.default_root_dir)) / CHECKPOINT):
            trainer.save_checkpoint(path, weights_only=False)
        if trainer.is_global_zero:
            self._write(pl_module, folder, self._config)


@contextmanager
def as_the_ranks_end() -> Iterator[None]:
    """torch wraps whatever ends a spawned or forked rank."""
    try:
        yield
    except ProcessExitedException as error:
        if error.exit_code in (128 + signal.SIGTERM, -signal.SIGTERM):
            exit_terminated()
        raise
    except ProcessRaisedException as error:
        if found := re.search(r"^lightning_gtl\.errors\.InputError: (.*)\s*\Z", str(error), re.MULTILINE):
            raise InputError(found[1]) from error
        raise


def train(cli: RunCLI, method: str | None, write: Writer[Module], with_config: bool = True) -> None:
    """Fit, from the start or from the config's checkpoint. Then write ``final.ckpt``, and on rank 0 ``write``."""
    trainer, folder, resume = cli.trainer, Path(cli.trainer.default_root_dir), cli.config["ckpt_path"]
    check_folder(folder)
    check_trainer(trainer)
    if resume == LAST:
        given = (getattr(each, "dirpath", None) for each in trainer.checkpoint_callbacks)
        resume = checkpoints.newest([folder / LOGS, *map(Path, filter(None, given))], rank_zero_only(warn))
    wandb_run.note_free(trainer)
    if resume is not None:
        checkpoints.own_entry(checkpoint := checkpoints.read(resume, "the checkpoint"), method)
        wandb_run.rejoin(trainer, checkpoint)
    _start_loggers(trainer)
    if not trainer.fast_dev_run:  # type: ignore[attr-defined]
        config = config_text(cli) if with_config else None
        trainer.callbacks.append(WriteOutputs(write, config))  # type: ignore[attr-defined]
    with as_the_ranks_end(), naming_full_disk(folder / LOGS):
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=resume, weights_only=True)
    if trainer.fast_dev_run and trainer.is_global_zero:  # type: ignore[attr-defined]
        print("The fast_dev_run went through, and wrote nothing.")


def config_text(cli: RunCLI) -> str:
    settings = cli.config.clone()
    settings["ckpt_path"] = None
    return cli.parser.dump(settings, skip_none=False)
