"""``gtl validate``, ``test`` and ``predict``: a run's config and checkpoint, with LightningCLI's options."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from lightning.pytorch import LightningDataModule
from lightning.pytorch.cli import LightningArgumentParser

from lightning_gtl.cli import runs
from lightning_gtl.cli.fit import FitCLI
from lightning_gtl.cli.notices import warn
from lightning_gtl.cli.predictions import PredictionWriter
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder
from lightning_gtl.io.tensor_file import DUAL_PATH, GAUGE
from lightning_gtl.io.yaml_files import read_yaml
from lightning_gtl.nn.registry import import_named
from lightning_gtl.training import checkpoints
from lightning_gtl.training.base import DeployableModule
from lightning_gtl.training.datamodules import GraphDataModule
from lightning_gtl.training.gauge.adaptation import FinetuneModule
from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule
from lightning_gtl.training.gauge.pretraining import PretrainDataModule, PretrainModule
from lightning_gtl.training.path_module import PathModule

# By a key that only their configs have under "data".
_GAUGE_RUNS = {"graph": (FinetuneModule, FinetuneDataModule), "graphs": (PretrainModule, PretrainDataModule)}


class _PredictCLI(FitCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--out", type=str, metavar="DIR", help="Default: predictions, beside the run's files.")


def restore(module: PathModule, checkpoint: dict[str, Mapping]) -> None:
    """Without the data, and without the files that the run started from. A config may import code."""
    parts = [module.hparams.get("student"), *(module.hparams.get("architecture") or {}).values()]
    for part in (each for each in parts if isinstance(each, dict) and "class_path" in each):
        import_named(part["class_path"].rpartition(".")[0])
    module.on_load_checkpoint(checkpoint)
    module.load_state_dict(checkpoint["state_dict"])


def _configured(command: str, arguments: list[str]) -> tuple[runs.RunCLI, Path]:
    """With the run's folder."""
    arguments = runs.with_config_paths(arguments)
    configs = [Path(each) for flag, each in pairwise(arguments) if flag in ("--config", "-c")]
    if not arguments or not arguments[0].startswith("-"):
        other = ", or a sensor network: gtl predict GRAPH READINGS --out DIR" if command == "predict" else ""
        raise InputError(f"name a run's config, as in: gtl {command} --config runs/quick/config.yaml{other}")
    stored = read_yaml(configs[0], f"the config {configs[0]}") if configs else None
    data = stored.get("data") if isinstance(stored, dict) and "class_path" not in (stored.get("model") or {}) else None
    if gauge := next((kinds for key, kinds in _GAUGE_RUNS.items() if isinstance(data, dict) and key in data), None):
        if command == "predict":
            raise InputError("gtl gauge finetune writes its own predictions.csv: for other graphs, use Gauge.load")
        cli = runs.parsed(runs.RunCLI, f"gtl {command}", *gauge, arguments, subclasses=False)
    else:
        kind = _PredictCLI if command == "predict" else FitCLI
        cli = runs.parsed(kind, f"gtl {command}", DeployableModule, LightningDataModule, arguments, subclasses=True)
    # The run may have been moved.
    beside = [path.parent for path in configs if (path.parent / runs.CHECKPOINT).exists()]
    return cli, beside[0] if beside else Path(cli.trainer.default_root_dir)


def evaluate(command: str, arguments: list[str]) -> None:
    with runs.quietly():
        cli, folder = _configured(command, arguments)
        trainer, module, data, path = cli.trainer, cli.model, cli.datamodule, cli.config["ckpt_path"]
        if path == runs.LAST and not (path := checkpoints.newest([folder], warn)):
            raise InputError(f"{folder} holds no checkpoint")
        checkpoint = checkpoints.read(path := path or folder / runs.CHECKPOINT, "the checkpoint")
        checkpoints.own_entry(checkpoint, DUAL_PATH if isinstance(module, DeployableModule) else GAUGE)
        if isinstance(module, PathModule):
            restore(module, checkpoint)
            if isinstance(data, GraphDataModule) and command != "predict":
                data._draw_for(module._generation())
                module._leave_out_trained(data)
        options = {}
        if command == "predict":
            check_folder(out := Path(cli.config["out"] or folder / "predictions"))
            trainer.callbacks.append(PredictionWriter(out))  # type: ignore[attr-defined]
            options = {"return_predictions": False}
        with runs.as_the_ranks_end():
            found = getattr(trainer, command)(module, datamodule=data, ckpt_path=path, weights_only=True, **options)
        if command != "predict" and not found:
            raise InputError(f"the run has no data to {command} on")
