"""Distances between empirical laws, batched over graphs.

All take samples ``x`` [G, n, d] and ``y`` [G, m, d], or one ``y`` [m, d] for all graphs, and return [G] in float64.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

PROJECTIONS = 128
_BLUR = 0.05
_SINKHORN_PAIRS = 2**21
_RIDGE = 1e-2
_MOST_REFERENCE_POINTS = 2048


def directions(dimension: int) -> Tensor:
    """Unit vectors [dimension, PROJECTIONS]. Stored calibrations rely on them, and RandomState's stream is frozen."""
    normal = torch.from_numpy(np.random.RandomState(0).standard_normal((dimension, PROJECTIONS)))
    return normal / normal.norm(dim=0)


def _sorted(values: Tensor) -> Tensor:
    """Along the last axis. NumPy's sort is several times the faster, where it can serve."""
    if values.requires_grad or not values.is_cpu:
        return values.sort().values
    return torch.from_numpy(np.sort(values.contiguous().numpy()))


def sliced_wasserstein(x: Tensor, y: Tensor) -> Tensor:
    """Sliced W2: exact along each of 128 fixed directions, for any two sample sizes. A lower bound of W2."""
    axes = directions(x.shape[-1]).to(x.device)
    x, y = (_sorted((sample.double() @ axes).mT) for sample in (x, y))
    n, m = x.shape[-1], y.shape[-1]
    # The i-th smallest x meets y's quantiles from i/n to (i+1)/n. Their mean and spread give the whole cost.
    edges = torch.arange(n + 1, device=x.device) * m
    whole = (edges // n).clamp(max=m - 1)
    below, within = (each.gather(-1, whole.expand(*y.shape[:-1], -1)) for each in (y.cumsum(-1) - y, y))
    met = below.addcmul(within, (edges - whole * n).double() / n).diff() * (n / m)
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


def nearest_cost(x: Tensor, y: Tensor) -> Tensor:
    """The cost of moving each point of x to its nearest in y: a lower bound of W2 that lets y's masses go free."""
    y = y.float().expand(len(x), -1, -1)
    costs = [torch.cdist(own, other).amin(1).square().mean().sqrt() for own, other in zip(x.float(), y, strict=True)]
    return torch.stack(costs).double()


def whitening(y: Tensor) -> Tensor:
    """[d, d]: gives the samples ``y`` [..., d] a unit covariance, but for directions in which they hardly vary."""
    values, vectors = torch.linalg.eigh(torch.atleast_2d(y.flatten(0, -2).double().T.cov()))
    return vectors / (values.clamp(min=0) + _RIDGE * values.mean().clamp(min=1e-30)).sqrt()


def measure(name: str, by_node: bool) -> Callable[[Tensor, Tensor], Tensor]:
    """The named distance. Laws ``by_node`` are whitened by y."""
    if not by_node:
        return MEASURES[name]

    def whitened(x: Tensor, y: Tensor) -> Tensor:
        transform = whitening(y)
        return MEASURES[name](x.double() @ transform, y.double() @ transform)

    return whitened


def pooled_law(latents: Tensor, by_node: bool) -> Tensor:
    """[m, d] of graphs' ``latents`` [G, n, d]. Laws over nodes are thinned."""
    pooled = latents.flatten(0, 1)
    if not by_node:
        return pooled
    return pooled[torch.from_numpy(np.random.RandomState(0).permutation(len(pooled))[:_MOST_REFERENCE_POINTS])]


def own_distances(latents: Tensor, name: str, by_node: bool) -> Tensor:
    """Of each reference graph's ``latents`` [G, n, d] from their pooled law.

    Among nodes a graph would meet its own points, so each half of the graphs is measured against the other.
    """
    distance = measure(name, by_node)
    if not by_node or len(latents) < 2:
        return distance(latents, pooled_law(latents, by_node))
    first, second = latents.tensor_split(2)
    return torch.cat([distance(first, pooled_law(second, by_node)), distance(second, pooled_law(first, by_node))])


DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sliced": sliced_wasserstein,
    "sinkhorn": sinkhorn_wasserstein,
}
# This one calibrates nothing: it finds unfamiliar geometry best, but lets more wrong bounds pass.
MEASURES = DISTANCES | {"nearest": nearest_cost}
