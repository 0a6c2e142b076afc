"""Distances between empirical laws, batched over graphs.

Both take samples ``x`` [G, n, d] and ``y`` [G, m, d], or one ``y`` [m, d] for all graphs, and return [G] in float64.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

PROJECTIONS = 128
_BLUR = 0.05
_SINKHORN_PAIRS = 2**21


def directions(dimension: int) -> Tensor:
    """Unit vectors [dimension, PROJECTIONS]. Stored calibrations rely on them, and RandomState's stream is frozen."""
    normal = torch.from_numpy(np.random.RandomState(0).standard_normal((dimension, PROJECTIONS)))
    return normal / normal.norm(dim=0)


def sliced_wasserstein(x: Tensor, y: Tensor) -> Tensor:
    """Sliced W2: exact along each of 128 fixed directions, for any two sample sizes. A lower bound of W2."""
    axes = directions(x.shape[-1]).to(x.device)
    x, y = ((sample.double() @ axes).mT.sort().values for sample in (x, y))
    n, m = x.shape[-1], y.shape[-1]
    # The i-th smallest x meets y's quantiles from i/n to (i+1)/n. Their mean and spread give the whole cost.
    edges = torch.arange(n + 1, device=x.device) * m
    whole = (edges // n).clamp(max=m - 1)
    integral = (y.cumsum(-1) - y)[..., whole] + y[..., whole] * (edges - whole * n).double() / n
    met = integral.diff() * n / m
    cost = (x - met).square().mean(-1) + y.square().mean(-1) - met.square().mean(-1)
    return cost.mean(-1).clamp(min=0).sqrt()


def sinkhorn_wasserstein(x: Tensor, y: Tensor) -> Tensor:
    """W2 by geomloss's Sinkhorn solver."""
    from geomloss import SamplesLoss

    # Debiasing would solve y against itself, which dwarfs the rest; the small blur keeps the bias small instead.
    solver = SamplesLoss("sinkhorn", p=2, blur=_BLUR, scaling=0.9, debias=False, backend="tensorized")
    x, y = x.double(), y.double().expand(len(x), -1, -1)
    chunk = max(1, _SINKHORN_PAIRS // (x.shape[1] * y.shape[1]))
    distances = []
    for some_x, some_y in zip(x.split(chunk), y.split(chunk), strict=True):
        # The cost to the nearest neighbour is a lower bound of W2. In that unit one blur suits every graph.
        gaps = torch.cdist(some_x, some_y).square()
        unit = torch.maximum(gaps.amin(1).mean(1), gaps.amin(2).mean(1))
        unit = torch.maximum(unit, 1e-6 * gaps.amax((1, 2))).sqrt()
        if not unit.any():
            distances.append(unit)
            continue
        centre, divisor = some_y.mean(1, keepdim=True), unit.where(unit > 0, 1)[:, None, None]
        # geomloss switches gradients on as it returns; this block restores the caller's mode.
        with torch.no_grad():
            half_squared = solver(((some_x - centre) / divisor).float(), ((some_y - centre) / divisor).float())
        distances.append(unit * (2 * half_squared).clamp(min=0).sqrt())
    return torch.cat(distances)


DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sliced": sliced_wasserstein,
    "sinkhorn": sinkhorn_wasserstein,
}
