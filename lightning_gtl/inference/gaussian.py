import torch
from jaxtyping import Float
from torch import Tensor


class GaussianUpdate:
    """Conditions a Gaussian prior on R readings, exactly and differentiably, without a wait for the device.

    Leading axes broadcast. To pad, give a reading the innovation 0, a variance above 0, and no covariance.

    Args:
        covariance: Of the readings under the prior, their noise included.
        innovation: The readings minus their prior mean.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import torch
        >>> prior = torch.tensor([[1.0, 0.5], [0.5, 1.0]])  # the first of two values reads 2, without noise
        >>> update = gtl.GaussianUpdate(prior[:1, :1], torch.tensor([2.0]))
        >>> update.shift(prior[:1]).tolist(), (prior.diagonal() - update.explained(prior[:1])).tolist()
        ([2.0, 1.0], [0.0, 0.75])
    """

    def __init__(self, covariance: Float[Tensor, "*#batch R R"], innovation: Float[Tensor, "*#batch R"]) -> None:
        self._lower = torch.linalg.cholesky_ex(covariance).L
        self._weights = torch.linalg.solve_triangular(self._lower.mT, self._white(innovation[..., None]), upper=True)

    def shift(self, cross: Float[Tensor, "*#batch R K"]) -> Float[Tensor, "*#batch K"]:
        """How far the readings move the mean of K values, whose prior covariance with them is ``cross``."""
        return (cross * self._weights).sum(-2)

    def explained(self, cross: Float[Tensor, "*#batch R K"]) -> Float[Tensor, "*#batch K"]:
        """How much they take off those values' variances."""
        return self._white(cross).square().sum(-2)

    def residuals(self) -> Float[Tensor, "*batch R"]:
        """Each reading minus its mean given all the others, over that prediction's standard deviation."""
        return self._weights[..., 0] * self._precisions().rsqrt()

    def left_out_errors(self) -> Float[Tensor, "*batch R"]:
        """Each reading minus its mean given all the others."""
        return self._weights[..., 0] / self._precisions()

    def _precisions(self) -> Tensor:
        return self.explained(torch.diag_embed(torch.ones_like(self._lower[..., 0])))

    def _white(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._lower, columns, upper=False)
