from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor


@dataclass
class Posterior:
    """What a ``Domain`` makes of the decoder's outputs and the readings, for G graphs of S snapshots and N nodes.

    Only ``mean`` is required. Without a ``std``, all intervals of a channel are equally wide.

    Attributes:
        mean: In the target's own units. For classes, their probabilities.
        std: Its standard deviation, or None if the domain predicts none.
        residuals: Each reading minus what the other readings predict for it, in standard deviations. NaN where there
            is no reading, or no such prediction. Default: the screen's.
        misfit: The mean squared residual, near 1 if the readings fit. With it, the certificate can refuse bad readings.
        scale: Divides the reconstruction error, in place of the target's standard deviation.
        log_probability: For classes.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import torch
        >>> mean = torch.zeros(2, 4, 30, 1)  # 2 graphs, 4 snapshots, 30 nodes, 1 channel
        >>> posterior = gtl.Posterior(mean, std=torch.ones_like(mean))
    """

    mean: Float[Tensor, "G S N Y"]
    std: Float[Tensor, "G S N Y"] | None = None
    residuals: Float[Tensor, "G S N X"] | None = None
    misfit: Float[Tensor, "G S"] | None = None
    scale: Float[Tensor, "#G #S 1 #Y"] | None = None
    log_probability: Float[Tensor, "G S N Y"] | None = None
