"""Path X: sparse readings to the latent."""

from typing import cast

import torch
from torch import Tensor, nn

from lightning_gtl.nn.architecture import Architecture


def _encode(layer: nn.TransformerEncoderLayer, hidden: Tensor, attended: Tensor) -> Tensor:
    """``layer``'s forward pass. In evaluation its own would hold all attention weights, quadratic in the meters."""
    attention = layer.self_attn
    mixed = nn.functional.linear(layer.norm1(hidden), attention.in_proj_weight, attention.in_proj_bias)
    query, key, value = mixed.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind()
    heard = nn.functional.scaled_dot_product_attention(query, key, value, attended[:, None, None])
    hidden = hidden + attention.out_proj(heard.transpose(1, 2).flatten(2))
    return hidden + layer.linear2(layer.linear1(layer.norm2(hidden)).relu())


class Student(nn.Module):
    """A transformer over the metered nodes, a masked mean, and an MLP."""

    def __init__(self, architecture: Architecture, inputs: int) -> None:
        super().__init__()
        width = architecture.width
        self.embed: nn.Module = nn.Linear(inputs, width)
        self.position = None
        if architecture.spectral:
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
        attended = mask | ~mask.any(dim=1, keepdim=True)
        for layer in self.layers:
            hidden = _encode(cast(nn.TransformerEncoderLayer, layer), hidden, attended)
        mean = hidden.where(mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.head(mean).unflatten(0, tokens.shape[:2])
