"""Statistics along the first axis, time, of values that may have gaps."""

import torch
from torch import Tensor

ALL = (0, 1)  # the axes of time and of the nodes


def mean(values: Tensor, dim: int | tuple[int, ...] = 0, otherwise: float = 0.0, pull: float = 1e-6) -> Tensor:
    """Of the values that are not NaN, and of ``pull`` further values that equal ``otherwise``."""
    # Counted in floats, which is several times faster than through a mask.
    return (values.nansum(dim) + pull * otherwise) / ((values * 0 + 1).nansum(dim) + pull)


def shifted(values: Tensor, steps: int) -> Tensor:
    """The values ``steps`` later; at the ends, the nearest."""
    return values[(torch.arange(len(values)) + steps).clamp(0, len(values) - 1)]


def smoothed(values: Tensor, reach: int) -> Tensor:
    """The mean from ``reach`` steps before to as many after. The values have no gaps."""
    totals = torch.cat([torch.zeros_like(values[:1]), values]).cumsum(0)
    times = torch.arange(len(values))
    first, last = (times - reach).clamp(min=0), (times + reach + 1).clamp(max=len(values))
    return (totals[last] - totals[first]) / (last - first).view(-1, *[1] * (values.dim() - 1))


def autocorrelation(values: Tensor, dim: int | tuple[int, ...] = 0) -> Tensor:
    """At one step, about 0."""
    before, after = values[:-1] + 0 * values[1:], values[1:] + 0 * values[:-1]
    return 2 * (before * after).nansum(dim) / ((before.square() + after.square()).nansum(dim) + 1e-6)


def previous(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each entry's last earlier value, or 0, and how many steps away that is, or infinity."""
    times = torch.arange(len(values))[:, None]
    latest = times.where(~values.isnan(), -1).cummax(0).values
    latest = torch.cat([torch.full_like(latest[:1], -1), latest[:-1]])
    value = values.gather(0, latest.clamp(min=0)).where(latest >= 0, 0)
    return value, (times - latest).float().where(latest >= 0, torch.inf)


def following(values: Tensor) -> tuple[Tensor, Tensor]:
    value, steps = previous(values.flip(0))
    return value.flip(0), steps.flip(0)


def bridged(values: Tensor, correlation: Tensor | float) -> Tensor:
    """Each entry's mean given the two next to it, for an AR(1) process with mean 0."""
    (before, since), (after, until) = previous(values), following(values)
    left, right = correlation**since, correlation**until
    return (left * (1 - right**2) * before + right * (1 - left**2) * after) / (1 - (left * right) ** 2)
