"""``gtl gauge pretrain-head``."""

from pathlib import Path

from lightning_gtl.cli.gauge.running import configured, run
from lightning_gtl.cli.notices import say
from lightning_gtl.cli.runs import CONFIG, MODEL, quietly
from lightning_gtl.report.tables import write_files
from lightning_gtl.training.gauge.episodes import EpisodeDataModule, EpisodeModule


@quietly()
def pretrain_head(settings: list[str], **flags: object) -> None:
    cli = configured("pretrain-head", EpisodeModule, EpisodeDataModule, settings, flags)
    run(cli, lambda: cli.datamodule.graphs, _write_outputs)


def _write_outputs(module: EpisodeModule, folder: Path, settings: str | None) -> None:
    write_files(folder, {CONFIG: settings or "", MODEL: module.frozen().save})
    say(f"Wrote {folder / MODEL}")
