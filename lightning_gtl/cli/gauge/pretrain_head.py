"""``gtl gauge pretrain-head``."""

from pathlib import Path

from lightning_gtl.cli.gauge.running import configured
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import keep_inputs
from lightning_gtl.cli.runs import CONFIG, MODEL, quietly, train
from lightning_gtl.io.tensor_file import GAUGE
from lightning_gtl.report.tables import write_files
from lightning_gtl.training.gauge.episodes import EpisodeDataModule, EpisodeModule


def pretrain_head(graphs: list[Path], model: Path | None, out: Path | None, settings: list[str]) -> None:
    flags = {"data.graphs": graphs, "model.pretrained": model, "trainer.default_root_dir": out}
    with quietly():
        cli = configured("pretrain-head", EpisodeModule, EpisodeDataModule, settings, flags)
        keep_inputs([cli.config["model.pretrained"]], [Path(cli.trainer.default_root_dir) / MODEL])
        with plain_warnings():
            _ = cli.datamodule.graphs  # refuses bad data before a log folder is made
        train(cli, GAUGE, _write_outputs)


def _write_outputs(module: EpisodeModule, folder: Path, settings: str | None) -> None:
    write_files(folder, {CONFIG: settings or "", MODEL: module.frozen().save})
    say(f"Wrote {folder / MODEL}")
