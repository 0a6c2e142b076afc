"""Statistics along the first axis, time, of values that may have gaps."""

import torch
from torch import Tensor


def mean(values: Tensor, dim: int | tuple[int, ...] = 0, otherwise: float = 0.0, pull: float = 1e-6) -> Tensor:
    """Of the values that are not NaN, and of ``pull`` further values that equal ``otherwise``."""
    # Counted in floats, which is several times faster than through a mask.
    return (values.nansum(dim) + pull * otherwise) / ((values * 0 + 1).nansum(dim) + pull)


def shifted(values: Tensor, steps: int) -> Tensor:
    """The values ``steps`` later; at the ends, the nearest."""
    return values[(torch.arange(len(values)) + steps).clamp(0, len(values) - 1)]


def smoothed(values: Tensor, reach: int) -> Tensor:
    """The mean from ``reach`` steps before to as many after. The values have no gaps."""
    totals, times = torch.cat([torch.zeros_like(values[:1]), values]).cumsum(0), torch.arange(len(values))
    first, last = (times - reach).clamp(min=0), (times + reach + 1).clamp(max=len(values))
    return (totals[last] - totals[first]) / (last - first).view(-1, *[1] * (values.dim() - 1))


def autocorrelation(values: Tensor, dim: int | tuple[int, ...] = 0) -> Tensor:
    """At one step, about 0."""
    before, after = values[:-1] + 0 * values[1:], values[1:] + 0 * values[:-1]
    return 2 * (before * after).nansum(dim) / ((before.square() + after.square()).nansum(dim) + 1e-6)


def adjacent(values: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each entry's last earlier and first later value, 0 if it has none, and how many steps away, or infinity."""
    found, times = [], torch.arange(len(values))[:, None]
    for turned in (values, values.flip(0)):
        latest = times.where(~turned.isnan(), -1).cummax(0).values
        latest = torch.cat([torch.full_like(latest[:1], -1), latest[:-1]])
        value = turned.gather(0, latest.clamp(min=0)).where(latest >= 0, 0)
        found.append((value, (times - latest).float().where(latest >= 0, torch.inf)))
    return [found[0], (found[1][0].flip(0), found[1][1].flip(0))]


def bridged(values: Tensor, keep: Tensor | float) -> Tensor:
    """Each entry from the two next to it, for a process with mean 0 that keeps this share over a step."""
    (before, since), (after, until) = adjacent(values)
    left, right = keep**since, keep**until
    return (left * (1 - right**2) * before + right * (1 - left**2) * after) / (1 - (left * right) ** 2)
