"""The teacher-access screen of section 6.2.2: which candidate graphs the training set does not cover."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gtl.certificate.distances import DISTANCES

# Graphs measured at once, which bounds the memory of their projections.
_CHUNK = 1024


@dataclass(frozen=True)
class Coverage:
    """A graph is uncovered if its W_s is past the threshold, or with none past the reference graphs' own quantile.

    All latents are the teacher's: [n, d] for a candidate, and [G, n, d] for the reference graphs.
    """

    distance: str
    threshold: float | None
    quantile: float

    def w_s(self, candidates: Mapping[str, Tensor], reference: Tensor) -> dict[str, float]:
        found = self._drift(torch.stack([*candidates.values()]), reference).tolist() if candidates else []
        return dict(zip(candidates, found, strict=True))

    def uncovered(self, w_s: Mapping[str, float], reference: Tensor) -> list[str]:
        """The farthest first."""
        limit = self.threshold
        if limit is None:
            limit = float(self._drift(reference, reference).quantile(self.quantile))
        return sorted((name for name in w_s if w_s[name] > limit), key=lambda name: (-w_s[name], name))

    def _drift(self, graphs: Tensor, reference: Tensor) -> Tensor:
        return torch.cat([DISTANCES[self.distance](chunk, reference.flatten(0, 1)) for chunk in graphs.split(_CHUNK)])
