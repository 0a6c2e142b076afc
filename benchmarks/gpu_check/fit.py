"""A short certified fit with expansion, whose steps are the same on any number of ranks, or GAUGE's pre-training."""

import argparse
from pathlib import Path
from typing import cast

import numpy as np
import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

import lightning_gtl as gtl
from lightning_gtl.gauge import Gauge, GaugeArchitecture, PretrainDataModule, PretrainModule
from lightning_gtl.gauge.fewshot.tasks import synthetic
from lightning_gtl.report.contents import Report

_EPOCHS, _STEPS_AN_EPOCH, _GRAPHS_A_STEP = 3, 8, 8


class _Start(Callback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.weights = _weights(pl_module)


def fit(data: str, result: Path, ranks: int, ddp: str | None, precision: str) -> None:
    seed_everything(0, verbose=False)
    each = max(_GRAPHS_A_STEP // ranks, 1)
    pool = each * ranks
    module = _module(data, "triton" if ddp == "cuda" else "reference")
    # The whole pool joins, so that rounding cannot change which graphs do.
    certificate = gtl.CertificateCallback(
        coverage_threshold=0, expansion_budget=pool, expand_every=2, expansion_lipschitz=0, reference_graphs=16
    )
    start = _Start()
    trainer = Trainer(
        accelerator=ddp or "cpu",
        devices=ranks if ddp else 1,
        strategy="ddp" if ddp else "auto",
        precision=precision,  # type: ignore[arg-type]
        plugins=[LightningEnvironment()],  # starts its own ranks, also under SLURM
        max_epochs=_EPOCHS,
        gradient_clip_val=1.0,
        callbacks=[start] if data == "gauge" else [start, certificate],
        default_root_dir=result.with_suffix(""),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, datamodule=_data(data, _STEPS_AN_EPOCH * pool, pool, each if ddp else pool))
    update = _weights(module) - start.weights
    if not trainer.strategy.reduce_boolean_decision(torch.equal(trainer.strategy.broadcast(update), update)):
        raise SystemExit("the ranks end with different weights")
    if trainer.is_global_zero:
        module.save_model(model := result.with_suffix(".safetensors"))
        if data == "gauge":
            Gauge.load(model)
            figures, graphs = {"Dirichlet loss": float(trainer.callback_metrics["train/dirichlet"])}, 1
        else:
            (gtl.Estimator if data in ("grids", "feeders") else gtl.Predictor).load(model)
            figures, graphs = _certified(cast(Report, certificate.report))
        over = f"{torch.distributed.get_backend()} on {trainer.world_size}" if ddp else "cpu"
        torch.save({"figures": figures, "update": update, "over": over, "graphs": graphs}, result)
        print(", ".join(f"{name} {value:.4g}" for name, value in figures.items()))


def _certified(report: Report) -> tuple[dict[str, float], int]:
    """The figures to compare, and how many graphs the training set grew to."""
    last = report["history"][-1]
    figures = {
        "RMSE": last["val/rmse"],
        "bound": torch.tensor(report["graphs"]["rmse_bound"]).mean().item(),
        "W_x": report["summary"]["w_x"],
    }
    return figures, int(last["expansion/training_graphs"])


def _module(kind: str, backend: str) -> gtl.DualPathModule | PretrainModule:
    if kind == "gauge":
        return PretrainModule(GaugeArchitecture(width=32, rank=4))
    if kind == "sensors":
        return gtl.SeriesModule()
    architecture = gtl.Architecture(latent=16, width=32, heads=2, teacher_channels=16, student_layers=1)
    # Each device would draw other noise.
    return gtl.DualPathModule(architecture, objective=gtl.Objective(noise=0), learning_rate=0.003, backend=backend)


def _data(kind: str, train: int, pool: int, graphs_per_batch: int) -> LightningDataModule:
    if kind == "gauge":
        graph = synthetic(np.random.default_rng(0), "homophily")
        return PretrainDataModule([graph], batch_size=4 * graphs_per_batch, steps_per_epoch=_STEPS_AN_EPOCH)
    sizes = {"train": train, "pool": pool, "validation": 20, "calibration": 20, "test": 0}
    if kind == "sensors":
        return gtl.SyntheticSeriesDataModule(reference=20, batch_size=graphs_per_batch, **sizes)  # type: ignore[arg-type]
    options = {"graphs_per_batch": graphs_per_batch, "snapshots": 8, "evaluation_snapshots": 8, **sizes}
    if kind == "graphons":
        return gtl.GraphonDataModule(sizes=(24, 40, 150), **options)  # type: ignore[arg-type]
    if kind == "grids":
        return gtl.GridDataModule(buses=(10, 60), **options)  # type: ignore[arg-type]
    return gtl.FeederDataModule(**options)  # type: ignore[arg-type]


def _weights(module: LightningModule) -> Tensor:
    return torch.cat([parameter.detach().flatten().cpu() for parameter in module.parameters()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=("graphons", "grids", "feeders", "sensors", "gauge"))
    parser.add_argument("result", type=Path)
    parser.add_argument("--ranks", type=int, default=1, help="sets the global batch, also without --ddp")
    parser.add_argument("--ddp", choices=("cpu", "cuda"), help="the ranks' device; default: one CPU process")
    parser.add_argument("--precision", default="32-true")
    fit(**vars(parser.parse_args()))
