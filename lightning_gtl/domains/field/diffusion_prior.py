"""A learned Gaussian prior for a signal on any graph, conditioned on the readings exactly."""

import torch
from torch import Tensor, nn

from lightning_gtl.data.observation import Observation
from lightning_gtl.domains.field.spreading import Walks
from lightning_gtl.inference.gaussian import GaussianUpdate

# Its few numbers must cross orders of magnitude at the rate that suits the network's many.
_PACE = 10.0


class DiffusionPrior(nn.Module):
    """Each channel is a constant, plus white noise under a filter ``sum_k c_k P^k`` of the random walk P.

    The coefficients are positive, and learned with the constant's and the meters' spread. All is dense in the nodes.
    """

    def __init__(self, steps: int, channels: int) -> None:
        super().__init__()
        self.filter = nn.Parameter(torch.zeros(channels, steps + 1))
        self.spreads = nn.Parameter(torch.zeros(3, channels))

    def forward(self, values: Tensor, observation: Observation[Walks]) -> tuple[Tensor, Tensor, Tensor]:
        """The posterior's mean, standard deviation and residuals, for standardised ``values`` [G, S, N, X]."""
        with torch.autocast(values.device.type, enabled=False):
            size, constant, noise = (_PACE * self.spreads).exp()
            response = size[:, None] * (_PACE * self.filter).softmax(-1)
            filters = torch.einsum("xk,gknm->gxnm", 3 * response, self._powers(observation)).double()
            covariance = filters @ filters.mT + (0.3 * constant[:, None, None]).square()

            found = observation.at_meters(values).transpose(2, 3).double()  # [G, S, X, M]
            read, meters = ~found.isnan(), observation.metered[:, :, None].expand_as(found)
            graph, channel = (torch.arange(count, device=values.device) for count in covariance.shape[:2])
            cross = covariance[graph[:, None, None, None], channel[:, None], meters] * read[..., None]
            among = cross.gather(-1, meters[..., None, :].expand(*meters.shape, -1)) * read[..., None, :]
            jitter = ((0.05 * noise[:, None]).square() + 1e-6).expand_as(found)
            update = GaussianUpdate(among + torch.diag_embed(jitter), found.nan_to_num())
            variance = covariance.diagonal(dim1=-2, dim2=-1)[:, None] - update.explained(cross)
            with torch.no_grad():
                residuals = (values * 0).scatter_add(2, meters.mT, update.residuals().mT.float())
            return update.shift(cross).mT.float(), (variance.clamp(min=0) + 1e-6).sqrt().mT.float(), residuals

    def _powers(self, observation: Observation[Walks]) -> Tensor:
        """[G, steps + 1, N, N]. A walk from a lone node stays there."""
        (rows, columns), steps = observation.physics
        graphs, nodes = observation.node_mask.shape
        walk = steps.new_zeros(graphs * nodes * nodes).index_copy_(0, rows * nodes + columns % nodes, steps)
        walk = walk.view(graphs, nodes, nodes)
        walk = walk + torch.diag_embed((walk.sum(-1) == 0).to(walk.dtype))
        powers = [torch.eye(nodes, device=walk.device).expand_as(walk), walk]
        while len(powers) < self.filter.shape[1]:
            powers.append(powers[-1] @ walk)
        return torch.stack(powers, dim=1)
