"""Change 3: the decoder's outputs are a Gaussian prior over injections, conditioned on the readings.

``grid.py`` defines the unknowns ``x``. Voltages and currents are linear in them, so every estimate is a state that
obeys Kirchhoff's laws, and only the meters' functions need linearising. A real linear function of the complex ``x`` is
kept as one complex row ``h``, with the value ``Re(h @ x)``.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Observation
from lightning_gtl.nn.network import Prediction, Readout
from lightning_gtl.power.grid import METER_NOISE

# The untrained prior, as shares of the rating; for the slack, in pu.
_LOAD_LEVEL, _GENERATION_LEVEL = 0.5, 0.3
_SCATTER_ACTIVE, _SCATTER_REACTIVE = 0.25, 0.12
_COMMON_LEVEL, _COMMON_REACTIVE = 0.3, 0.1
_SLACK_SPREAD = 0.015
# Learning moves each spread by at most exp(this), so readings can overrule the prior on an unfamiliar grid.
_MAX_LOG_GAIN = 1.0
_STD_FLOOR = 1e-4
_DEPLOYED_ITERATIONS = 3


@dataclass
class _Prior:
    """Over ``x`` [G, S, N]: independent real and imaginary parts, plus common factors."""

    mean: Tensor
    variance: Tensor  # [G, S, N, 2]
    factors: Tensor  # [G, S, F, N] complex, each driven by one real standard normal

    def covariance_with(self, rows: Tensor) -> Tensor:
        """Covariance of each of the linear functions ``rows`` [G, S, M, N] with ``x``, as complex [G, S, M, N]."""
        pairs, factors = _pairs(rows.conj()), _pairs(self.factors)
        covariance = pairs * self.variance.flatten(2)[:, :, None] + pairs @ factors.mT @ factors
        return torch.view_as_complex(covariance.unflatten(-1, (-1, 2)))


def _pairs(values: Tensor) -> Tensor:
    return torch.view_as_real(values.resolve_conj()).flatten(-2)


def _apply(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Each graph's ``matrix`` [G, N, N] on all its ``vectors`` [G, ..., N], without a copy per snapshot."""
    return (vectors.flatten(1, -2) @ matrix.mT).view_as(vectors)


def _prior(decoded: Tensor, physics: dict[str, Tensor]) -> _Prior:
    slack, rating = physics["slack"][:, None], physics["rating"][:, None]
    drawn, fed = -physics["load"][:, None].conj(), physics["generation"][:, None].conj()
    load, generation, active, reactive, voltage = decoded[..., :5].unbind(-1)
    gains = (_MAX_LOG_GAIN * decoded[..., 5:].tanh()).exp().unbind(-1)
    mean = (
        drawn * (_LOAD_LEVEL + _COMMON_LEVEL * load)
        + fed * (_GENERATION_LEVEL + _COMMON_LEVEL * generation)
        + rating * _COMMON_REACTIVE * torch.complex(active, reactive)
        + slack * _SLACK_SPREAD * voltage
    )
    # The slack's angle is the reference, so only its magnitude varies.
    real = rating * _SCATTER_ACTIVE * gains[0] + slack * _SLACK_SPREAD * gains[1]
    imaginary = rating * _SCATTER_REACTIVE * gains[2]
    factors = [
        drawn * _COMMON_LEVEL * gains[3],
        fed * _COMMON_LEVEL * gains[4],
        1j * drawn.abs() * _COMMON_REACTIVE * gains[5],
    ]
    return _Prior(mean, torch.stack([real, imaginary], dim=-1).square(), torch.stack(factors, dim=2))


def _linearised_meters(x: Tensor, observation: Observation) -> tuple[Tensor, Tensor]:
    """What the meters would read at ``x`` [G, S, M, 4], and the derivatives as rows [G, S, M, 4, N]."""
    physics, nodes = observation.physics, observation.metered
    graph = torch.arange(len(nodes), device=nodes.device)[:, None, None]
    du, di = physics["response"][graph, nodes], physics["current"][graph, nodes]
    u = 1 + du @ x[..., None]
    i = physics["idle"][graph, nodes, None] + di @ x[..., None]
    power = -u * i.conj()
    through_u, through_i = i.conj() * du, u.conj() * di
    rows = [u.conj() / u.abs() * du, -1j / u * du, -(through_u + through_i), 1j * (through_u - through_i)]
    return torch.cat([u.abs() - 1, u.angle(), power.real, power.imag], dim=-1), torch.stack(rows, dim=3)


def _posterior_std(prior: _Prior, response: Tensor, explained: Tensor) -> Tensor:
    """Of the voltages' real and imaginary parts. ``explained`` is the whitened readings' covariance with ``x``."""
    real, imaginary = prior.variance.unbind(-1)
    in_phase, across = response.real.square(), response.imag.square()
    parts = [_apply(in_phase, real) + _apply(across, imaginary), _apply(across, real) + _apply(in_phase, imaginary)]
    common, known = (torch.view_as_real(_apply(response, rows)).square().sum(2) for rows in (prior.factors, explained))
    return ((torch.stack(parts, dim=-1) + common - known).clamp(min=0) + _STD_FLOOR**2).sqrt()


class GridConditioning(Readout):
    """An iterated Gaussian update. Training takes one step, from the prior's mean."""

    inputs = 11
    stated_noise: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("stated_noise", torch.tensor(METER_NOISE))
        self.log_noise_gain = nn.Parameter(torch.zeros(len(METER_NOISE)))

    def forward(self, decoded: Tensor, observation: Observation, spread: bool) -> Prediction:
        with torch.autocast(decoded.device.type, enabled=False):
            return self._condition(decoded.to(observation.readings.dtype), observation, spread)

    def _condition(self, decoded: Tensor, observation: Observation, spread: bool) -> Prediction:
        prior, response = _prior(decoded, observation.physics), observation.physics["response"]
        readings = observation.at_meters(observation.readings)
        read = ~readings.isnan()
        noise = observation.at_meters(observation.unit[:, None]) * self.stated_noise * self.log_noise_gain.exp()
        # A gap gets a row of zeros, which changes nothing.
        weight = (read / noise).flatten(2)

        x = prior.mean
        for _ in range(1 if self.training else _DEPLOYED_ITERATIONS):
            point = x.detach()
            expected, rows = _linearised_meters(point, observation)
            rows = rows.flatten(2, 3) * weight[..., None]
            pairs = _pairs(rows.conj())
            innovation = ((readings.nan_to_num() - expected).flatten(2) * weight)[..., None]
            innovation = innovation + pairs @ _pairs(point - prior.mean)[..., None]
            covariance = _pairs(prior.covariance_with(rows))
            gram = pairs @ covariance.mT
            lower = torch.linalg.cholesky_ex(gram + torch.eye(gram.shape[-1], device=gram.device)).L
            whitened = torch.linalg.solve_triangular(lower, innovation, upper=False)
            step = torch.linalg.solve_triangular(lower.mT, whitened, upper=True).mT @ covariance
            x = prior.mean + torch.view_as_complex(step.view(*x.shape, 2))

        prediction = Prediction(
            mean=torch.view_as_real(_apply(response, x)),
            prior=torch.view_as_real(_apply(response, prior.mean)),
            misfit=whitened.square().sum((2, 3)) / read.sum((2, 3)).clamp(min=1),
        )
        if spread:
            explained = torch.linalg.solve_triangular(lower, covariance, upper=False).contiguous()
            prediction.std = _posterior_std(prior, response, torch.view_as_complex(explained.unflatten(-1, (-1, 2))))
        return prediction
