"""The teacher-access screen of section 6.2.2: which candidate graphs the training set does not cover."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gtl.certificate.distances import measure, own_distances, pooled_law, whitening

# Graphs measured at once, which bounds the memory of their projections.
_CHUNK = 1024


@dataclass(frozen=True)
class Coverage:
    """A graph is uncovered if its W_s is past the threshold, or with none past the reference graphs' own quantile.

    Latents are [n, d] for a candidate, and [G, n, d] for the reference graphs. ``by_node`` says that they are nodes'.
    """

    distance: str
    threshold: float | None
    quantile: float
    by_node: bool = False

    def w_s(self, candidates: Mapping[str, Tensor], reference: Tensor) -> dict[str, float]:
        if not candidates:
            return {}
        distance, law = measure(self.distance, self.by_node), pooled_law(reference, self.by_node)
        found = torch.cat([distance(chunk, law) for chunk in torch.stack([*candidates.values()]).split(_CHUNK)])
        return dict(zip(candidates, found.tolist(), strict=True))

    def uncovered(self, w_s: Mapping[str, float], reference: Tensor) -> list[str]:
        """The farthest first."""
        limit = self.threshold
        if limit is None:
            limit = float(own_distances(reference, self.distance, self.by_node).quantile(self.quantile))
        return sorted((name for name in w_s if w_s[name] > limit), key=lambda name: (-w_s[name], name))


def varied(candidates: Mapping[str, Tensor], reference: Tensor, count: int) -> list[str]:
    """One by one, the graph whose node latents lie farthest from the reference's and from those chosen before it."""
    names, law = sorted(candidates), pooled_law(reference, by_node=True)
    transform = whitening(law).float()
    points = torch.stack([candidates[name] for name in names]) @ transform
    gaps = torch.stack([torch.cdist(own, law @ transform).amin(1) for own in points])
    chosen: list[int] = []
    while len(chosen) < min(count, len(names)):
        costs = gaps.square().mean(1)
        costs[chosen] = -1
        chosen.append(int(costs.argmax()))
        gaps = gaps.minimum(torch.cdist(points.flatten(0, 1), points[chosen[-1]]).amin(1).view_as(gaps))
    return [names[index] for index in chosen]
