"""A small run of each kind of module, for the tests of Lightning's idioms."""

from functools import cache

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.gauge import (
    FinetuneDataModule,
    FinetuneModule,
    GaugeArchitecture,
    PretrainDataModule,
    PretrainModule,
)
from tests.gauge.graphs import TINY as TINY_GAUGE
from tests.gauge.graphs import planted
from tests.support import TINY
from tests.toy_domain import ring

each_kind = pytest.mark.parametrize("kind", ["dual", "pretrain", "finetune"])
both_methods = pytest.mark.parametrize("kind", ["dual", "finetune"])


@cache
def rings():
    return [ring(nodes, nodes) for nodes in range(8, 30)]


def small(kind, pool=0, **options):
    """A module and its data, with four steps an epoch."""
    torch.manual_seed(0)
    if kind == "dual":
        sizes = {"validation": 3, "calibration": 7 - pool, "pool": pool, "evaluation_snapshots": 4}
        data = gtl.GraphDataModule(rings(), gtl.Meters((0.4, 0.6)), graphs_per_batch=3, **sizes)
        return gtl.DualPathModule(gtl.Architecture(**TINY), **options), data
    if kind == "pretrain":
        data = PretrainDataModule(planted(60), batch_size=8, steps_per_epoch=4)
        return PretrainModule(GaugeArchitecture(**TINY_GAUGE), **options), data
    return FinetuneModule(**options), FinetuneDataModule(planted(60), shots=4, validation=0.2, batch_size=3)


def certificate(**options):
    return gtl.CertificateCallback(level=0.7, reference_graphs=4, **options)


def trained(module):
    return torch.cat([each.detach().flatten() for each in module.trainable()])


class Steps(Callback):
    """The rate of each step, and the weights after it."""

    def __init__(self):
        self.rates, self.weights, self.batches = [], [], []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.weights.append(trained(module))
        self.batches.append(batch)


def command(kind, folder, *options):
    if kind == "fit":
        sizes = {"train": 8, "sizes": [12], "snapshots": 4, "validation": 2, "calibration": 19, "graphs_per_batch": 4}
        data = {"class_path": "lightning_gtl.GraphonDataModule", "init_args": sizes}
        start = ["fit", f"--data={data}", "--model=DualPathModule", "--model.architecture.width=16"]
    else:
        np.savez(graph := folder.with_name("graph.npz"), **planted(60))
        start = ["gauge", kind, str(graph)]
        start += ["--data.steps_per_epoch=2", "--model.architecture.width=16"] * (kind == "pretrain")
        start += ["--data.batch_size=30"] * (kind == "finetune")
    settings = ["--trainer.max_epochs=2", "--trainer.accelerator=cpu", f"--trainer.default_root_dir={folder}"]
    return main([*start, *settings, *options])
