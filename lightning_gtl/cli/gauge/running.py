"""What ``gtl gauge pretrain``, ``pretrain-head`` and ``finetune`` share."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.outputs import keep_inputs
from lightning_gtl.cli.runs import CONFIG, LOGS, MODEL, RunCLI, Writer, parsed, train, with_config_paths
from lightning_gtl.io.tensor_file import GAUGE

# Any other flag is a setting of the data.
_SETTINGS = {"model": "model.pretrained", "out": "trainer.default_root_dir"}


class _GaugeCLI(RunCLI):
    def missing_callbacks(self, given: list[Callback]) -> list[Callback]:
        keepers = [each for each in given if isinstance(each, ModelCheckpoint)]
        logs = Path(self.config_init["trainer"]["default_root_dir"] or ".").resolve() / LOGS
        # A resumed run remembers its best score only if that checkpoint's folder is the same.
        for keeper in keepers:
            keeper.dirpath = keeper.dirpath or (str(logs / "best") if keeper.monitor else None)
        only_best = keepers and all(each.monitor for each in keepers)
        return [ModelCheckpoint(logs / "checkpoints", save_on_train_epoch_end=True)] if only_best else []


def configured(command: str, module: type, data: type, settings: list[str], flags: Mapping[str, object]) -> RunCLI:
    """The cpu config, then the user's configs and settings, then those of ``flags`` that were given."""
    keys = {_SETTINGS.get(flag, f"data.{flag}"): value for flag, value in flags.items()}
    given = [f"--{key}={_as_setting(value)}" for key, value in keys.items() if value not in (None, [])]
    # --print_config shows only what comes before it.
    last = [each for each in settings if each.startswith("--print_config")]
    arguments = ["--config", "cpu", *(each for each in settings if each not in last), *given, *last]
    return parsed(
        _GaugeCLI, f"gtl gauge {command}", module, data, with_config_paths(arguments, f"gauge/{command}"), False
    )


def run(cli: RunCLI, read_data: Callable[[], object], write: Writer, files: Sequence[str] = (MODEL, CONFIG)) -> None:
    inputs = [cli.config.get(key) for key in ("model.pretrained", "data.graph", "data.features")]
    keep_inputs(inputs, [Path(cli.trainer.default_root_dir) / name for name in files])
    with plain_warnings():
        read_data()  # refuses bad data before a log folder is made
    train(cli, GAUGE, write)


def _as_setting(value: object) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    if isinstance(value, list):
        return json.dumps([*map(_as_setting, value)])
    # Settings are YAML, which would take a folder named 2024 for a number.
    return f"./{value}" if isinstance(value, Path) and len(value.parts) == 1 and not value.is_absolute() else str(value)
