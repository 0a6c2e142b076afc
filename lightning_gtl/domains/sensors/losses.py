"""What a sensor network's model is trained on. Every term counts only values that were not read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import INTERVAL_LEVEL
from lightning_gtl.domains.sensors.episodes import Lesson
from lightning_gtl.domains.sensors.network import Estimate

# Past this multiple of its task's mean, a squared error grows only linearly: one freak may not decide a step.
_FREAK = 100.0


def _terms(found: Estimate, truth: Tensor, size: float) -> Tensor:
    known = ~truth.isnan()
    error = truth.nan_to_num() - found.mean
    squared = torch.nn.functional.huber_loss(error / size**0.5, torch.zeros_like(error), "none", _FREAK**0.5) * 2
    error, tail = error.detach(), (1 - INTERVAL_LEVEL) / 2
    # The Gaussian deviance, whose best variance is the mean squared error under any law.
    surprise = (error / found.std).square()
    deviance = (
        surprise.where(surprise < _FREAK, _FREAK * (1 + (surprise.clamp(min=_FREAK) / _FREAK).log()))
        + 2 * (found.std / size**0.5).log()
    )
    missed = (error - found.above).relu() + (-error - found.below).relu()
    interval = (found.above + found.below + missed / tail) / found.std.detach().clamp(min=0.1 * size**0.5)
    return (torch.stack([squared, deviance, interval]) * known).sum((1, 2)) / known.sum()


def loss_terms(lessons: Sequence[Lesson], estimates: Sequence[Estimate], consistency: float) -> dict[str, Tensor]:
    """By lesson. ``estimates`` are in the order of the lessons' scenes.

    "error" is the mean squared error, over that of the fitted priors.
    """
    rows, waiting = [], iter(estimates)
    for each in lessons:
        found = [next(waiting) for _ in each.scenes]
        own = torch.stack(
            [_terms(estimate, each.truth, size) for estimate, size in zip(found, each.sizes, strict=True)]
        )
        predicted, taught = found[0].student_codes, found[-1].teacher_codes
        gap = (predicted - (predicted if taught is None else taught).detach()).square().mean()
        rows.append(torch.cat([own.mean(0), gap[None]]))
    error, likelihood, interval, gap = torch.stack(rows).unbind(1)
    loss = error + 0.1 * likelihood + 0.02 * interval + consistency * gap
    return {"error": error, "likelihood": likelihood, "interval": interval, "consistency": gap, "loss": loss}
