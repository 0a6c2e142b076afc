"""``gtl gauge pretrain``."""

from pathlib import Path

from lightning_gtl.cli.gauge.running import configured, run
from lightning_gtl.cli.runs import CONFIG, MODEL, quietly
from lightning_gtl.report.tables import write_files
from lightning_gtl.training.gauge.pretraining import PretrainDataModule, PretrainModule


@quietly()
def pretrain(settings: list[str], **flags: object) -> None:
    cli = configured("pretrain", PretrainModule, PretrainDataModule, settings, flags)
    run(cli, lambda: cli.datamodule.bind(cli.model.network.architecture), _write_outputs)


def _write_outputs(module: PretrainModule, folder: Path, settings: str | None) -> None:
    logged = {name: float(value) for name, value in module.trainer.callback_metrics.items()}
    write_files(folder, {CONFIG: settings or "", MODEL: module.save_model})
    if "train/dirichlet" in logged:
        print(f"Dirichlet loss {logged['train/dirichlet']:.3g}, effective rank {logged['train/effective_rank']:.3g}")
    print(f"Wrote {folder / MODEL}")
