"""The teacher-access screen of section 6.2.2: which candidate graphs the training set does not cover."""

from torch import Tensor

from lightning_gtl.certificate.distances import DISTANCES


def uncovered(
    candidates: Tensor, reference: Tensor, distance: str, threshold: float | None, quantile: float
) -> list[int]:
    """Indices of the candidates whose W_s is past the threshold, the farthest first.

    Both sets are the teacher's latents [G, n, d]. With no ``threshold``, the reference graphs' own ``quantile`` is it.
    """
    pooled = reference.flatten(0, 1)
    if threshold is None:
        threshold = float(DISTANCES[distance](reference, pooled).quantile(quantile))
    w_s, order = DISTANCES[distance](candidates, pooled).sort(descending=True, stable=True)
    return order[w_s > threshold].tolist()
