"""``gtl fit``: LightningCLI's options, and the files of a finished run."""

import json
from itertools import pairwise
from pathlib import Path

from lightning.pytorch import Callback, LightningDataModule, Trainer

from lightning_gtl.certificate.answer import plural
from lightning_gtl.cli.notices import say
from lightning_gtl.cli.runs import (
    CHECKPOINT,
    CONFIG,
    MODEL,
    OVERLAYS,
    RunCLI,
    parsed,
    quietly,
    train,
    with_config_paths,
)
from lightning_gtl.errors import InputError
from lightning_gtl.io.tensor_file import DUAL_PATH
from lightning_gtl.report.tables import Content, write_files
from lightning_gtl.training import series_module  # noqa: F401 (a config may name its classes in short)
from lightning_gtl.training.base import DeployableModule
from lightning_gtl.training.callback import CertificateCallback
from lightning_gtl.training.datamodules import GraphDataModule


class FitCLI(RunCLI):
    def missing_callbacks(self, given: list[Callback]) -> list[Callback]:
        needed = self.model.has_student and not any(isinstance(each, CertificateCallback) for each in given)
        return [CertificateCallback()] if needed else []


def configure(arguments: list[str]) -> FitCLI:
    if not arguments:
        raise InputError("name a config, as in: gtl fit --config quick; or your files: gtl fit --data.graphs FOLDER")
    arguments = with_config_paths(_completed(arguments))
    return parsed(FitCLI, "gtl fit", DeployableModule, LightningDataModule, arguments, subclasses=True)


def _completed(arguments: list[str]) -> list[str]:
    """--data.graphs alone starts from the config for such data. Overlays and flags lie on top of it."""
    split = [part for each in arguments for part in (each.split("=", 1) if each.startswith("-") else [each])]
    configs = {name for flag, name in pairwise(split) if flag in ("--config", "-c")}
    is_alone = "--data.graphs" in split and configs <= {*OVERLAYS}
    return ["--config", "own-graphs"] * is_alone + arguments


def certificate_callback(trainer: Trainer) -> CertificateCallback:
    return next(each for each in trainer.callbacks if isinstance(each, CertificateCallback))  # type: ignore[attr-defined]


def _write_outputs(module: DeployableModule, folder: Path, config: str | None) -> None:
    files: dict[str, Content] = {CONFIG: config} if config else {}
    report = certificate_callback(module.trainer).report if module.has_student else None
    if report is None:
        write_files(folder, files)
        print(f"Wrote {folder / CHECKPOINT}, for StudentModule's teacher_checkpoint")
        return
    files["certificate.json"] = json.dumps(report, indent=1) + "\n"
    files["report.html"] = certificate_callback(module.trainer).write_report
    write_files(folder, files | {MODEL: module.save_model})
    if config is None:
        (folder / CONFIG).unlink(missing_ok=True)
    held = report["summary"]["conformal_pass_rate"]
    say(
        report["answer"]["headline"],
        report["answer"]["detail"],
        f"The bound holds on {held:.0%} of the unseen {plural(report['noun'])} (target {report['level']:.0%}).",
        f"Wrote model.safetensors, certificate.json and report.html into {folder}",
    )


def run(cli: FitCLI, with_config: bool = True) -> None:
    if cli.model.has_student:
        certificate_callback(cli.trainer)._prints_answer = False
    train(cli, DUAL_PATH, _write_outputs, with_config)


def fit(arguments: list[str]) -> GraphDataModule:
    """Train, write the outputs, and return the data that the run used."""
    with quietly():
        cli = configure(arguments)
        run(cli)
    return cli.datamodule
