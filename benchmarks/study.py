"""What the studies share: a folder whose finished steps are not repeated, and training that resumes."""

import argparse
import json
import logging
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from matplotlib.figure import Figure

import lightning_gtl as gtl
from benchmarks.scenes import show, show_machine
from lightning_gtl.certificate.diagnostics import jacobian_lipschitz
from lightning_gtl.certificate.evidence import collect_evidence
from lightning_gtl.certificate.risk import calibrate
from lightning_gtl.certificate.verification import verify
from lightning_gtl.io.files import replacing
from lightning_gtl.training import checkpoints
from lightning_gtl.training.hardware import automatic_accelerator

Rows = list[dict[str, Any]]


def quieten() -> None:
    """A study starts dozens of Trainers, and each would repeat Lightning's advice."""
    warnings.simplefilter("ignore")
    for name in ("lightning", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.ERROR)


class Steps:
    def __init__(self, out: Path) -> None:
        self.out = out

    def step(self, name: str, work: Callable[..., Rows], *arguments: Any) -> Rows:
        path = self.out / "steps" / f"{name}.json"
        if not path.exists():
            started, rows = time.perf_counter(), work(*arguments)
            with replacing(path) as scratch:
                scratch.write_text(json.dumps(rows, default=lambda value: value.item()))
            print(f"{name}: {time.perf_counter() - started:.0f} s", flush=True)
        return json.loads(path.read_text())

    def table(self, name: str, rows: Any, title: str | None = None) -> None:
        with replacing(self.out / f"{name}.csv") as scratch:
            pd.DataFrame(rows).to_csv(scratch, index=False, float_format="%.5g")
        if title:
            show(title, rows)

    def figure(self, name: str, figure: Figure) -> None:
        with replacing(self.out / f"{name}.png") as scratch:
            figure.savefig(scratch, format="png", dpi=120)


class Study(Steps):
    def __init__(self, description: str | None, name: str) -> None:
        parser = argparse.ArgumentParser(description=description, epilog="Run it again to resume it.")
        parser.add_argument("--size", choices=("smoke", "cpu", "paper"), default="cpu")
        parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs") / name)
        options = parser.parse_args()
        super().__init__(options.out)
        self.size, marker = options.size, options.out / "steps" / "study.txt"
        if marker.exists() and marker.read_text() != f"{name} {self.size}":
            parser.error(f"{self.out} holds the run '{marker.read_text()}': choose another --out")
        with replacing(marker) as scratch:
            scratch.write_text(f"{name} {self.size}")
        quieten()
        show_machine()

    def train(
        self,
        name: str,
        build: Callable[[], Any],
        data: gtl.GraphDataModule,
        epochs: int,
        seed: int = 0,
        callback: Callback | None = None,
        validate_every: int | None = None,
    ) -> Any:
        """The trained module, on the CPU. Without a ``callback`` it is never validated."""
        seed_everything(seed, verbose=False)
        folder, module = self.out / "steps" / name, build()
        saving = ModelCheckpoint(folder, save_on_train_epoch_end=True)
        trainer = Trainer(
            max_epochs=epochs,
            accelerator=automatic_accelerator(),
            devices=1,
            logger=False,
            gradient_clip_val=1.0,
            num_sanity_val_steps=0,
            limit_val_batches=1 if callback else 0,
            check_val_every_n_epoch=validate_every or epochs,
            enable_model_summary=False,
            enable_progress_bar=self.size == "paper",
            callbacks=[saving, *filter(None, [callback]), *[TQDMProgressBar(20)] * (self.size == "paper")],
        )
        trainer.fit(module, datamodule=data, ckpt_path=checkpoints.newest([folder]))
        return module.cpu().eval()


@torch.no_grad()
def certified(module: LightningModule, data: gtl.GraphDataModule, graphs: list[gtl.Graph], epoch: int) -> Rows:
    """The certificate's terms on each test graph, each row with the constants. Those come from calibration graphs."""
    network: Any = module.network
    sets = data._sample_of_training(epoch, 64), data.splits["calibration"], graphs
    reference, held_out, unseen = (collect_evidence(network, data._evaluation_batches(each)) for each in sets)
    found = verify(calibrate(reference, held_out, "sliced", 0.95), reference, held_out, unseen, tolerance=1.0)
    probe = data._evaluation_batches(data.splits["calibration"][:8])
    probe.snapshots = 1
    summary = found.summary | {"jacobian_lipschitz": jacobian_lipschitz(network, probe)}
    constants = {
        "teacher_floor": summary["teacher_risk"],
        "w_c": summary["w_c"],
        "k": summary["teacher_access_lipschitz"],
    }
    constants |= {f"k_p{percent}": summary[f"required_lipschitz_p{percent}"] for percent in (90, 99)}
    rows = pd.DataFrame(found.graphs).assign(**constants, k_jacobian=summary["jacobian_lipschitz"])
    rows["teacher_access_pass"], rows["deployment_pass"] = (
        rows.risk <= rows[key] for key in ("teacher_access_bound", "risk_bound")
    )
    rows["conformal_pass"] = rows.risk**0.5 <= rows.rmse_bound
    return rows.to_dict("records")


def stacked_bound(axes: Any, graphs: pd.DataFrame) -> None:
    """The teacher-access bound's terms against graph size, with each graph's risk: the paper's figures 8 and 9a."""
    means = graphs.groupby("nodes")[["teacher_floor", "k", "k_p90", "k_p99", "w_s", "w_x"]].mean()
    terms = means.teacher_floor, means.k * means.w_s, means.k * means.w_x
    axes.stackplot(
        means.index, *terms, labels=["teacher's risk", "K W_s", "K W_x"], colors=["#ddd", "#cfe3f3", "#fbe3c0"]
    )
    for percent, style in ((90, ":"), (99, "--")):
        bound = means.teacher_floor + means[f"k_p{percent}"] * (means.w_s + means.w_x)
        axes.plot(bound, style, color="#777", label=f"at K's {percent}th percentile")
    for holds, marker, colour, label in (
        (True, "o", "#0072b2", "within its bound"),
        (False, "x", "#d55e00", "past it"),
    ):
        own = graphs[graphs.teacher_access_pass == holds]
        axes.scatter(own.nodes, own.risk, 12, colour, marker=marker, label=label)
    axes.set(xlabel="nodes", ylabel="risk", yscale="log")
