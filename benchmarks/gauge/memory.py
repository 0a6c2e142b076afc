"""The memory that a pre-training step of the published form adds, by the number of graphs."""

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from benchmarks.gauge.speed import apart
from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.kernels.bench.measuring import peak_bytes
from lightning_gtl.training.gauge.pretraining import PretrainDataModule, PretrainModule
from lightning_gtl.training.gauge.steps import Step

SIZE, NODES, DEGREE = GaugeArchitecture("published", 128, 8, 2, 2, 0.01, 1.0, 0.1), 4000, 10


class AllAtOnce(PretrainModule):
    def training_step(self, batch: Step, batch_index: int) -> Tensor:
        return torch.stack([self._terms_of(sample)[0]["loss"] for sample in batch.samples]).sum()


def added(kind: type[PretrainModule], graphs: int) -> tuple[float, float]:
    """Bytes, and the nodes of one graph's batch."""
    rng, device = np.random.default_rng(0), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    graph = {"x": rng.standard_normal((NODES, 16)), "edge_index": rng.integers(NODES, size=(2, NODES * DEGREE // 2))}
    data = PretrainDataModule([graph] * graphs, batch_size=256, fanouts=[20, 10], steps_per_epoch=1)
    data.bind(SIZE)
    trainer = Trainer(accelerator=device.type, devices=1, max_epochs=1, barebones=True)
    peak = peak_bytes(lambda: trainer.fit(kind(SIZE), datamodule=data), device)
    return peak, next(iter(data.train_dataloader())).samples[0].neighbours.nodes


def main() -> None:
    for graphs in (1, 2, 8):
        (ours, nodes), (theirs, _) = (apart(added, kind, graphs) for kind in (PretrainModule, AllAtOnce))
        print(f"{graphs} graphs of {nodes} nodes: {ours / 1e9:.2f} GB, against {theirs / 1e9:.2f} GB all at once")


if __name__ == "__main__":
    main()
