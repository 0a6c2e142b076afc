"""What a sensor network's model is trained on. Every term counts only values that were not read."""

from typing import cast

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import INTERVAL_LEVEL
from lightning_gtl.data.batch import Batch
from lightning_gtl.domains.sensors.screened import ScreenedSensors, SensorPosterior

# Past this multiple of its task's mean, a squared error grows only linearly: one outlier may not decide a step.
_OUTLIER = 100.0


def _filled(like: Tensor, values: list[float]) -> Tensor:
    """On its device, with no copy from the host."""
    return torch.stack([like.new_full((), each) for each in values])


def loss_terms(posterior: SensorPosterior, student: Tensor, teacher: Tensor, batch: Batch) -> dict[str, Tensor]:
    """By row, weighted so that their mean is that over the tasks. The codes are [G, N, code].

    "error" is the mean squared error, over that of the fixed estimates' mix.
    """
    screened = cast(ScreenedSensors, batch.screened)
    size = _filled(posterior.mean, screened.reference_errors).sqrt()[:, None, None, None]
    error = batch.at_known(batch.target - posterior.mean) / size
    std, below, above = (each / size for each in (cast(Tensor, posterior.std), posterior.below, posterior.above))
    squared = 2 * torch.nn.functional.huber_loss(error, torch.zeros_like(error), "none", _OUTLIER**0.5)
    # The Gaussian deviance, whose best variance is the mean squared error under any law.
    surprise = (error.detach() / std).square()
    tamed = surprise.where(surprise < _OUTLIER, _OUTLIER * (1 + (surprise.clamp(min=_OUTLIER) / _OUTLIER).log()))
    missed = (error.detach() - above).relu() + (-error.detach() - below).relu()
    interval = (above + below + missed / ((1 - INTERVAL_LEVEL) / 2)) / std.detach().clamp(min=0.1)
    by_value = {"error": squared, "likelihood": tamed + 2 * std.log(), "interval": interval}
    terms = {name: batch.target_mean(values) for name, values in by_value.items()}

    # The student's codes without the history learn the teacher's with it.
    counts = screened.rows_by_task
    pairs = zip(student.split(counts), teacher.detach().split(counts), strict=True)
    gaps = torch.cat([(own[0] - taught[-1]).square().mean(-1).expand(len(own), -1) for own, taught in pairs])
    terms["consistency"] = batch.node_mean(gaps[:, None])[:, 0]
    weights = _filled(gaps, [sum(counts) / len(counts) / count for count in counts for _ in range(count)])
    return {name: (weights * values).float() for name, values in terms.items()}
