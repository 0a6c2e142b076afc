"""The teacher-access screen of section 6.2.2: which candidate graphs the training set does not cover."""

import torch
from torch import Tensor

from lightning_gtl.certificate.distances import DISTANCES

# Graphs measured at once, which bounds the memory of their projections.
_CHUNK = 1024


def drift(graphs: Tensor, reference: Tensor, distance: str) -> Tensor:
    """W_s [G]. Both sets are the teacher's latents [G, n, d]."""
    return torch.cat([DISTANCES[distance](chunk, reference.flatten(0, 1)) for chunk in graphs.split(_CHUNK)])


def uncovered(w_s: Tensor, reference: Tensor, distance: str, threshold: float | None, quantile: float) -> list[int]:
    """Indices of the candidates whose ``w_s`` is past the threshold, the farthest first.

    With no ``threshold``, the reference graphs' own ``quantile`` is it.
    """
    if threshold is None:
        threshold = float(drift(reference, reference, distance).quantile(quantile))
    w_s, order = w_s.sort(descending=True, stable=True)
    return order[w_s > threshold].tolist()
