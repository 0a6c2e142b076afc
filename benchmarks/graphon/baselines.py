"""PyTorch Geometric's networks, and estimators that learn nothing. All see the readings that the dual path sees."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch_geometric import nn as pyg

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.transfer import to_device
from lightning_gtl.domains.field.graphons import diffuse
from lightning_gtl.training.schedule import DefaultSchedule, scheduled

LAYERS, HEADS = 3, 4
CONVOLUTIONS: dict[str, Any] = {
    "gcn": lambda width: pyg.GCNConv(width, width),
    "gat": lambda width: pyg.GATConv(width, width // HEADS, HEADS),
    "graphsage": lambda width: pyg.SAGEConv(width, width),
    "chebnet": lambda width: pyg.ChebConv(width, width, 4),
    "graph-transformer": lambda width: pyg.TransformerConv(width, width // HEADS, HEADS),
    "mlp": lambda width: nn.Linear(width, width),
}


class Baseline(LightningModule):
    """Residual layers on each node's reading, its mask and the descriptors. "mlp" gets the descriptors alone."""

    def __init__(self, method: str, width: int, learning_rate: float, spread: float) -> None:
        super().__init__()
        self.method, self.learning_rate, self.spread = method, learning_rate, spread
        self.embed, self.output = (
            nn.Linear(5, width),
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)),
        )
        self.layers = nn.ModuleList(CONVOLUTIONS[method](width) for _ in range(LAYERS))

    def forward(self, batch: Batch) -> Tensor:
        """Errors by row, in standard deviations of the training signals."""
        values = batch.readings / self.spread
        read = torch.cat([values.nan_to_num(), ~values.isnan()], dim=-1) * (self.method != "mlp")
        described = (batch.descriptors - batch.descriptors.new_tensor([0.5, 0.5, 2.5]))[:, None]
        hidden = self.embed(torch.cat([read, described.expand(*read.shape[:3], -1)], dim=-1).flatten(0, 2)[batch.slot])
        edges = batch.state_operator.edge_index
        for layer in self.layers:
            hidden = hidden + nn.functional.gelu(layer(hidden) if self.method == "mlp" else layer(hidden, edges))
        return self.output(hidden)[:, 0] - batch.target.flatten()[batch.slot] / self.spread

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return to_device(batch, device)

    def training_step(self, batch: Batch) -> Tensor:
        return torch.segment_reduce(self(batch).square(), "mean", offsets=batch.pointers).mean()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """With the dual path's schedule."""
        return scheduled(torch.optim.AdamW(self.parameters(), self.learning_rate))

    def configure_callbacks(self) -> DefaultSchedule:
        return DefaultSchedule()


def without_learning(graph: Graph, readings: np.ndarray, noise: float) -> dict[str, np.ndarray]:
    """Estimates [snapshots, N]. The posterior knows the generator, so no method can beat it on average."""
    laplacian = graph.operator.toarray()
    response = diffuse(sp.csr_array(np.diag(laplacian.diagonal()) - laplacian), np.eye(graph.nodes))
    covariance = response @ response.T
    # The small ridge sends a component without a meter to the signal's mean of 0.
    laplacian += 1e-9 * np.eye(graph.nodes)
    harmonic, posterior = readings.copy(), np.empty_like(readings)
    for values, filled, mean in zip(readings, harmonic, posterior, strict=True):
        gap, read = np.isnan(values), ~np.isnan(values)
        filled[gap] = np.linalg.solve(laplacian[np.ix_(gap, gap)], -laplacian[np.ix_(gap, read)] @ values[read])
        among = covariance[np.ix_(read, read)] + noise**2 * np.eye(read.sum())
        mean[:] = covariance[:, read] @ np.linalg.solve(among, values[read])
    return {"constant": np.zeros_like(readings), "harmonic": harmonic, "posterior": posterior}
