"""The shared decoder in its two forms.

Both map latents [G, S, latent] and node features [G, S or 1, N, inputs] to node outputs [G, S, N, outputs].
"""

import torch
from torch import Tensor, nn

from lightning_gtl.nn.architecture import Architecture


class QueryDecoder(nn.Module):
    """The paper's: a learned query per node index, attending to the latent as its one memory token."""

    def __init__(self, architecture: Architecture, inputs: int, outputs: int) -> None:
        super().__init__()
        width = architecture.width
        self.memory = nn.Linear(architecture.latent, width)
        self.queries = nn.Parameter(torch.randn(architecture.max_nodes, width))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, architecture.heads, 2 * width, dropout=0, activation="gelu", batch_first=True
            )
            for _ in range(architecture.decoder_layers)
        )
        self.output = nn.Linear(width, outputs)

    def forward(self, latent: Tensor, features: Tensor, node_mask: Tensor) -> Tensor:
        memory = self.memory(latent).flatten(0, 1)[:, None]
        hidden = self.queries[: node_mask.shape[1]].expand(len(memory), -1, -1)
        padding = (~node_mask).repeat_interleave(latent.shape[1], dim=0)
        for layer in self.layers:
            hidden = layer(hidden, memory, tgt_key_padding_mask=padding)
        return self.output(hidden).unflatten(0, latent.shape[:2])


class AnchoredDecoder(nn.Module):
    """An MLP on each node's features, scaled and shifted by the latent. No node sees another, or its own index."""

    def __init__(self, architecture: Architecture, inputs: int, outputs: int) -> None:
        super().__init__()
        width = architecture.width
        self.embed = nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))
        self.modulation = nn.Linear(architecture.latent, 2 * width * architecture.decoder_layers)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(architecture.decoder_layers))
        self.output = nn.Linear(width, outputs)
        # A zero output is the domain's neutral guess, so training starts from there.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, latent: Tensor, features: Tensor, node_mask: Tensor) -> Tensor:
        hidden = self.embed(features)
        modulation = self.modulation(latent)[:, :, None].chunk(len(self.layers), dim=-1)
        for layer, both in zip(self.layers, modulation, strict=True):
            scale, shift = both.chunk(2, dim=-1)
            hidden = hidden + nn.functional.relu(layer(hidden) * (1 + scale) + shift)
        return self.output(hidden)
