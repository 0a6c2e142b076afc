"""Weighted means of the readings along and against the edges, which stay linear in them, for the decoder to weigh."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_gtl.domains.sensors.features import SnapshotClues, SpanFeatures
from lightning_gtl.domains.sensors.geometry import Operators
from lightning_gtl.kernels import cheb_conv

# L, L^2 and L^3 in Chebyshev terms.
_POWERS = (0.0, 0.5, 0.0), (1.0, 0.0, 0.75), (0.0, 0.5, 0.0), (0.0, 0.0, 0.25)
_HEADS = 2
_RESIDUALS = [SnapshotClues._fields.index(name) for name in ("previous_residual", "next_residual")]
_SIGNALS = 1 + len(_RESIDUALS)  # with the values
_MEANS = 2 * len(_POWERS[0]) * _HEADS
DIFFUSED = _MEANS * _SIGNALS
_UNREAD_TRUST = 0.03


class GatedDiffusion(nn.Module):
    """Means over 1 to 3 hops, by a learned trust in each node: of the values, and of the residuals a step each way."""

    filters: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.trust, self.summary = nn.Linear(width, _HEADS), nn.Linear(DIFFUSED + _MEANS, width)
        nn.init.normal_(self.trust.weight, std=0.02)
        identity = torch.eye(_HEADS * (1 + _SIGNALS), dtype=torch.float32)
        filters = torch.einsum("kh,cd->kchd", identity.new_tensor(_POWERS), identity)
        self.register_buffer("filters", filters.flatten(2).contiguous(), persistent=False)

    def forward(self, scenes: Sequence[SpanFeatures], operators: Operators, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The means [T, all nodes, DIFFUSED] as departures from the reference, and ``hidden`` with their summary."""
        trust = (3 * (self.trust(hidden).float() / 3).tanh()).exp()
        with torch.autocast(hidden.device.type, enabled=False):
            inputs = torch.cat([_inputs(each) for each in scenes], dim=1)
            read, reference, gain, signals = inputs.split([1, 1, 1, 1 + _SIGNALS], dim=2)
            weighted = ((trust * (read + _UNREAD_TRUST))[..., None] * signals[:, :, None]).flatten(2)
            walks = operators.along, operators.against
            sums = [cheb_conv(weighted, each, self.filters.float(), activation=False) for each in walks]
            mass, values, before, after = torch.cat(sums, dim=2).unflatten(2, (_MEANS, -1)).unbind(3)
            total = mass.clamp(min=0) + 1e-3
            departures = ((values - reference * mass) / total * gain).asinh()
            means = torch.cat([departures, before / total, after / total], dim=2)
        return means, hidden + self.summary(torch.cat([means, (total + 0.01).log() / 2 + 1], dim=2))


def _inputs(span: SpanFeatures) -> Tensor:
    """Values are in each node's own scale, which the gain turns into the reference's standard deviations."""
    read, prior = ~span.values.isnan(), span.prior
    reference = (span.reference - prior.centre) / prior.scale
    filled = ((span.values - prior.centre) / prior.scale).where(read, reference)
    gain = prior.scale / span.deviation
    residuals = (span.snapshot_clues[..., index].float() for index in _RESIDUALS)
    return torch.stack([read.float(), reference, gain, torch.ones_like(filled), filled, *residuals], dim=2)
