"""Path S: the dense state to the latent, through complex Chebyshev filters."""

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.kernels import ComplexChebConv
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.pooling import attention_pool


class TeacherInput(nn.Module):
    """What any teacher reads: the scaled state, and in "anchored" the descriptors."""

    def __init__(self, architecture: Architecture, data: Channels) -> None:
        super().__init__()
        self.reads_descriptors = not architecture.spectral
        self.inputs = data.state + data.descriptors * self.reads_descriptors
        self.scaling = Standardizer(2 * data.state)
        self.backend = "auto"

    def features(self, batch: Batch, descriptors: Tensor) -> Tensor:
        """Complex [rows, inputs], from the batch's state and scaled ``descriptors`` [G, N, P]."""
        x = torch.view_as_complex(self.scaling(torch.view_as_real(batch.state).flatten(1)).unflatten(1, (-1, 2)))
        if not self.reads_descriptors:
            return x
        return torch.cat([x, descriptors[:, None].expand(*batch.target.shape[:3], -1).flatten(0, 2)[batch.slot]], dim=1)


class StateEmbedding(TeacherInput):
    """For a teacher of your own: each node's standardised state, mapped linearly to the architecture's ``latent``.

    Args:
        architecture, data: The network's ``architecture`` and ``channels``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> def teacher_of(network):
        ...     return gtl.StateEmbedding(network.architecture, network.channels)
    """

    def __init__(self, architecture: Architecture, data: Channels) -> None:
        super().__init__(architecture, data)
        self.linear = nn.Linear(2 * data.state, architecture.latent, bias=False)

    def forward(self, batch: Batch, snapshots: int | None = None) -> Tensor:
        """[G, S, N, latent], of the first ``snapshots`` or of all."""
        rows, shape = self.scaling(torch.view_as_real(batch.state).flatten(1)), batch.target.shape[:3]
        state = rows.new_zeros(shape.numel(), rows.shape[1]).index_copy(0, batch.slot, rows).unflatten(0, shape)
        return self.linear(state[:, :snapshots])


class Teacher(TeacherInput):
    """A Chebyshev stack, attention pooling over the nodes, and an MLP."""

    def __init__(self, architecture: Architecture, data: Channels) -> None:
        super().__init__(architecture, data)
        channels, width = architecture.teacher_channels, architecture.width
        self.layers = nn.ModuleList(
            ComplexChebConv(channels if depth else self.inputs, channels, architecture.terms)
            for depth in range(architecture.teacher_layers)
        )
        self.attention = nn.Linear(2 * channels, architecture.heads, bias=False)
        self.head = nn.Sequential(
            nn.Linear(2 * channels * architecture.heads, width), nn.GELU(), nn.Linear(width, architecture.latent)
        )

    def forward(self, batch: Batch, descriptors: Tensor) -> Tensor:
        """Latents [G, S, latent]."""
        x = self.features(batch, descriptors)
        for layer in self.layers:
            x = layer(x, batch.state_operator, self.backend)
        rows = torch.view_as_real(x).flatten(1)
        return self.head(attention_pool(rows, self.attention(rows), batch))
