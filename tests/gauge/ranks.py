"""What each process of the distributed test runs: ``python -m tests.gauge.ranks FOLDER``."""

import json
import os
import sys
from pathlib import Path

import torch
from lightning.pytorch import Callback

from lightning_gtl.gauge import (
    FinetuneDataModule,
    FinetuneModule,
    GaugeArchitecture,
    PretrainDataModule,
    PretrainModule,
)
from lightning_gtl.gauge.sampling import seeded
from lightning_gtl.training.schedule import scheduled
from tests.gauge.graphs import TINY, planted, rings_and_paths
from tests.support import fitted


class AllAtOnce(PretrainModule):
    """One backward pass through every graph's activations."""

    def training_step(self, batch, batch_index):
        with seeded(batch.seed, self.device):
            losses = [self._terms_of(sample)[0]["loss"] for sample in batch.samples]
        return sum(weight * loss for weight, loss in zip(batch.weights, losses, strict=True))


class Steps(Callback):
    def __init__(self):
        self.gradients, self.losses = [], []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.gradients.append(torch.cat([each.grad.flatten() for each in module.parameters()]))

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.losses.append(float(outputs["loss"]))


def steps_of(kind, form, **options):
    torch.manual_seed(0)
    module, steps = kind(GaugeArchitecture(form, **TINY, dropout=0.2), learning_rate=1e-12), Steps()
    data = PretrainDataModule([planted(9), planted(60, seed=1), planted(seed=2)], batch_size=8, steps_per_epoch=2)
    fitted(module, data, max_epochs=1, callbacks=steps, **options)
    return steps


def flat(module):
    return torch.cat([each.flatten() for each in module.parameters() if each.requires_grad]).tolist()


def runs(ranks, **options):
    options |= {"enable_progress_bar": True}
    torch.manual_seed(0)
    module = PretrainModule(GaugeArchitecture(**TINY))
    found = {"untouched": flat(module)}
    fitted(
        module,
        PretrainDataModule([planted(), planted(9, seed=1)], validation=planted(seed=2), batch_size=16),
        **options,
    )
    found["pretrained"] = flat(module)

    # Five graphs in global batches of 2, 2 and 1, so one rank has none in the last. SGD keeps rounding errors small.
    torch.manual_seed(0)
    graphs, module = rings_and_paths(12), FinetuneModule(dirichlet_weight=0, learning_rate=0.5)
    module.configure_optimizers = lambda: scheduled(torch.optim.SGD(module.trainable()))
    data = FinetuneDataModule(graphs, batch_size=2 // ranks)
    data.split = data.split._make([torch.arange(5).numpy(), data.split.validation, torch.arange(5, 12).numpy()])
    tested = fitted(module, data, **options).test(module, datamodule=data)[0]
    return found | {"weights": flat(module), "accuracy": tested["test/accuracy"]}


if __name__ == "__main__":
    layout = {"strategy": "ddp", "devices": 1, "num_nodes": 2}
    found = runs(2, **layout)
    for kind in (PretrainModule, AllAtOnce):
        found[kind.__name__] = steps_of(kind, "published", accumulate_grad_batches=2, **layout).gradients[0].tolist()
    (Path(sys.argv[1]) / f"rank-{os.environ['NODE_RANK']}.json").write_text(json.dumps(found))
