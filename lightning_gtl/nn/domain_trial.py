"""Tries a domain on one batch before training, where its mistakes would be broadcast away or show only as NaN."""

import torch
from torch import Tensor

from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.errors import InputError
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.domain import Domain


def _check(subject: str, value: object, axes: str, shape: tuple[int, ...], gaps: bool = False) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = list(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise InputError(f"{subject} must be a tensor [{axes}], here {list(shape)}, not {found}")
    if not (gaps or value.isfinite().all()):
        raise InputError(f"{subject} must be finite, at unread nodes and on padding too")


@torch.no_grad()
def try_domain(domain: Domain, observation: Observation) -> None:
    own, signal = type(domain).__name__, observation.readings.shape
    _check(f"{own}.describe's result", observation.descriptors, "G, N, P", observation.descriptors.shape)
    if not isinstance(screened := domain.screen(observation), Screened):
        raise InputError(f"{own}.screen must return Screened.of(observation, ...), not a {type(screened).__name__}")
    _check(f"{own}.screen's readings", screened.readings, "G, S, N, X", signal, gaps=True)
    _check(f"{own}.screen's clues", screened.clues, "G, S, N, clue_channels", (*signal[:3], domain.clue_channels))
    if torch.float64 in (screened.readings.dtype, screened.clues.dtype):
        raise InputError(f"{own}.screen's readings and clues are for the student, and must not be float64")

    if not isinstance(found := domain.condition(torch.zeros(*signal[:3], domain.outputs), screened), Posterior):
        raise InputError(f"{own}.condition must return a Posterior, not a {type(found).__name__}")
    target = (*signal[:3], domain.channels.target)
    _check(f"{own}.condition's mean", found.mean, "G, S, N, Y", target)
    for name, axes, shape in (
        ("std", "G, S, N, Y", target),
        ("residuals", "G, S, N, X", signal),
        ("misfit", "G, S", signal[:2]),
    ):
        if (value := getattr(found, name)) is not None:
            _check(f"{own}.condition's {name}", value, axes, shape, gaps=name == "residuals")
    if found.std is not None and not (found.std > 0).all():
        raise InputError(f"{own}.condition's std must be above 0, at read nodes and on padding too")
