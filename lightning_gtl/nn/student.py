"""Path X: sparse readings to the latent."""

import torch
from torch import Tensor, nn

from lightning_gtl.nn.architecture import Architecture


class Student(nn.Module):
    """A transformer over the metered nodes, a masked mean, and an MLP."""

    def __init__(self, architecture: Architecture, inputs: int) -> None:
        super().__init__()
        width = architecture.width
        self.embed: nn.Module = nn.Linear(inputs, width)
        self.position = None
        if architecture.form == "paper":
            self.position = nn.Parameter(0.02 * torch.randn(architecture.max_nodes, width))
        else:
            self.embed = nn.Sequential(self.embed, nn.ReLU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, architecture.heads, 2 * width, dropout=0, batch_first=True, norm_first=True
            )
            for _ in range(architecture.student_layers)
        )
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, architecture.latent))

    def forward(self, tokens: Tensor, present: Tensor, node: Tensor) -> Tensor:
        """``tokens`` [G, S, M, inputs], their mask and their node indices [G, S, M] to latents [G, S, latent]."""
        hidden = self.embed(tokens)
        if self.position is not None:
            hidden = hidden + nn.functional.embedding(node, self.position)
        hidden, mask = hidden.flatten(0, 1), present.flatten(0, 1)
        # Attention over no token at all is NaN, so a snapshot without readings attends to its padding.
        padding = ~mask & mask.any(dim=1, keepdim=True)
        for layer in self.layers:
            hidden = layer(hidden, src_key_padding_mask=padding)
        mean = hidden.where(mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.head(mean).unflatten(0, tokens.shape[:2])
