"""A GAUGE encoder as the dual path's teacher."""

import torch
from torch import Tensor, nn

from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.kernels import SparseOperator

BUNDLED = "bundled"


class GaugeTeacher(nn.Module):
    """For ``Architecture(teacher={"class_path": "lightning_gtl.gauge.GaugeTeacher"})``.

    It reads which nodes the operator joins, and not how strongly.

    Args:
        inputs: Complex channels of a node. The dual path gives it.
        latent: The latent's dimension. The dual path gives it.
        pretrained: A GAUGE model file, or "bundled", whose backbone is used frozen. Default: a small one, trained
            with the rest.

    Examples:
        >>> from lightning_gtl import Architecture
        >>> teacher = {"class_path": "lightning_gtl.gauge.GaugeTeacher", "init_args": {"pretrained": "bundled"}}
        >>> architecture = Architecture(teacher=teacher)
    """

    def __init__(self, inputs: int, latent: int, pretrained: str | None = None) -> None:
        super().__init__()
        if pretrained is None:
            self.backbone = Backbone(GaugeArchitecture(width=32, rank=2))
        else:
            self.backbone = Gauge.load(None if pretrained == BUNDLED else pretrained).backbone
        width = self.backbone.architecture.width
        self.entry = nn.Linear(2 * inputs, self.backbone.architecture.inputs)
        self.nodes = nn.Sequential(nn.Linear(2 * width, width), nn.GELU())
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, latent))

    def forward(self, x: Tensor, operator: SparseOperator, edge_index: Tensor, ptr: Tensor) -> Tensor:
        """A latent for each graph of a batch.

        Args:
            x: [nodes, inputs], complex and scaled.
            operator: Not read.
            edge_index: [2, edges].
            ptr: [graphs + 1], where each graph's nodes start.

        Returns:
            [graphs, latent].

        Examples:
            >>> import torch
            >>> from lightning_gtl.gauge import GaugeTeacher
            >>> x, edge_index = torch.randn(3, 2, dtype=torch.cfloat), torch.tensor([[0, 1], [1, 2]])
            >>> GaugeTeacher(inputs=2, latent=8)(x, None, edge_index, torch.tensor([0, 3])).shape
            torch.Size([1, 8])
        """
        sources, targets = edge_index[:, edge_index[0] != edge_index[1]]
        encoded = self.backbone(
            self.entry(torch.view_as_real(x).flatten(1)), Neighbours.from_edges(sources, targets, len(x))
        )
        rows = self.nodes(torch.cat([encoded.initial, encoded.final], dim=1))
        return self.head(Neighbours(ptr, torch.arange(len(x), device=x.device)).mean(rows))
