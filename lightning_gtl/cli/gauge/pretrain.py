"""``gtl gauge pretrain``."""

import json
from pathlib import Path

from lightning_gtl.cli.gauge.running import configured
from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.runs import CONFIG, MODEL, quietly, train
from lightning_gtl.io.tensor_file import GAUGE
from lightning_gtl.report.tables import write_files
from lightning_gtl.training.gauge.pretraining import PretrainDataModule, PretrainModule


def pretrain(
    graphs: list[Path],
    features: list[Path] | None,
    decimal: str | None,
    columns: list[tuple[str, str]] | None,
    out: Path | None,
    settings: list[str],
) -> None:
    flags: dict[str, object] = {
        "data.graphs": graphs,
        "data.features": features,
        "data.decimal": decimal,
        "trainer.default_root_dir": out,
    }
    flags["data.columns"] = columns and json.dumps(dict(columns))
    with quietly():
        cli = configured("pretrain", PretrainModule, PretrainDataModule, settings, flags)
        with plain_warnings():
            cli.datamodule.bind(cli.model.network.architecture)  # refuses bad data before a log folder is made
        train(cli, GAUGE, _write_outputs)


def _write_outputs(module: PretrainModule, folder: Path, settings: str | None) -> None:
    logged = {name: float(value) for name, value in module.trainer.callback_metrics.items()}
    write_files(folder, {CONFIG: settings or "", MODEL: module.save_model})
    if "train/dirichlet" in logged:
        print(f"Dirichlet loss {logged['train/dirichlet']:.3g}, effective rank {logged['train/effective_rank']:.3g}")
    print(f"Wrote {folder / MODEL}")
