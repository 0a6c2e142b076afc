"""The baseline for graph tasks: PyTorch Geometric's GIN, trained from scratch on the same split."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GINConv, global_add_pool

from lightning_gtl.gauge import FinetuneDataModule, GaugeArchitecture
from lightning_gtl.gauge.task_network import Sample

WIDTH, LAYERS, LEARNING_RATE = 64, 4, 3e-3


class GIN(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, WIDTH)
        self.layers = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)))
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))

    def forward(self, sample: Sample) -> Tensor:
        assert sample.members is not None
        edges, z = torch.stack([sample.neighbours.sources, sample.neighbours.targets]), self.entry(sample.x)
        for layer in self.layers:
            z = z + layer(z, edges).relu()
        return self.head(global_add_pool(z, sample.members.targets))


def gin_score(data: FinetuneDataModule, epochs: int) -> float:
    """The test accuracy in percent, or the mean absolute error, after the last epoch, on GAUGE's batches."""
    task, rng = data.fit_inputs(GaugeArchitecture()).task, np.random.default_rng(0)
    network, count = GIN(task.described, task.outputs), len(data.train_dataloader())
    optimizer = torch.optim.Adam(network.parameters(), foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, epochs * count, pct_start=0.1)
    loss = nn.L1Loss() if task.classes is None else nn.CrossEntropyLoss()
    for epoch in range(epochs):
        batches = np.array_split(rng.permutation(data.split.train), count)
        for index in range(count):
            (sample,) = data.step(batches, epoch, index).samples
            optimizer.zero_grad()
            loss(network(sample), sample.y).backward()
            optimizer.step()
            schedule.step()
    (sample,) = data.step([data.split.test], None, 0).samples
    with torch.no_grad():
        outputs = network.eval()(sample)
    return float(
        loss(outputs, sample.y) if task.classes is None else 100 * (outputs.argmax(1) == sample.y).float().mean()
    )
