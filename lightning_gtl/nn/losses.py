"""The training objective of section 4.3, with its optional terms."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.errors import InputError
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.noise import seeded_normal

if TYPE_CHECKING:
    from lightning_gtl.nn.network import DualPathNetwork

_LIPSCHITZ_STEP = 0.05


@dataclass(frozen=True)
class Objective:
    """Weights of the loss terms. The student's reconstruction has weight 1.

    On grids, each snapshot's error is divided by its posterior standard deviation under the screen's fixed
    prior, so that an easy grid counts as much as a hard one.

    Args:
        consistency: Weight of the cosine plus Euclidean consistency, lambda_c.
        euclidean: Weight of the Euclidean part within it, gamma.
        regulariser: Weight of the latents' squared norms, lambda_r.
        noise: Standard deviation of the noise injected into the student's standardised readings.
        local: Weight of local consistency, equation 11.
        local_radius: Snapshots of one graph are neighbours within this RMS distance of standardised targets.
        lipschitz: Weight of the decoder's squared slope along a random latent direction.
        prior: On grids, weight of the true injections' negative log-likelihood under the prior.
        likelihood: If a variance is predicted, weight of the Gaussian negative log-likelihood that scales it.
        teacher: Weight of the teacher's reconstruction, and of its part in ``prior`` and ``likelihood``. At 0 its
            latent is not decoded, and it learns from the consistency alone.
        ceiling: If above 0, a graph whose reconstruction loss is k times this counts 1 / k in that loss and in
            ``likelihood``. For data with faults that no model could see.
        interval: On sensor networks, weight of the interval score. They take only this, ``consistency`` and
            ``likelihood``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> module = gtl.DualPathModule(objective=gtl.Objective(consistency=0.1, lipschitz=1e-4))
    """

    consistency: float = 0.03
    euclidean: float = 0.01
    regulariser: float = 1e-5
    noise: float = 0.02
    local: float = 0.0
    local_radius: float = 0.5
    lipschitz: float = 0.0
    prior: float = 0.1
    likelihood: float = 0.1
    teacher: float = 1.0
    ceiling: float = 0.0
    interval: float = 0.02

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not value >= 0:
                raise InputError(f"the objective's {name} must not be negative: {value}")

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """The weighted sum, of the terms' own shape."""
        weights = {"student": 1.0, "error": 1.0, **asdict(self)}
        return torch.stack([weights[name] * value for name, value in terms.items()]).sum(0)


def squared_error(estimate: Tensor, target: Tensor, batch: Batch, scale: Tensor | float = 1.0) -> Tensor:
    """Per graph [G]: summed over channels, averaged over the nodes and snapshots with a known target."""
    return batch.target_mean((batch.at_known(estimate - target) / scale).square())


def consistency(student: Tensor, teacher: Tensor, euclidean: float) -> Tensor:
    """Equation 10, for each pair of latents."""
    angular = 1 - nn.functional.cosine_similarity(student, teacher, dim=-1)
    return angular + euclidean * (student - teacher).square().sum(-1)


def _by_graph(values: Tensor, batch: Batch) -> Tensor:
    """The mean of a value for each latent: [G, S], or [G, S, N]."""
    return (values if values.dim() == 2 else batch.node_mean(values)).mean(1)


def local_consistency(latent: Tensor, batch: Batch, scale: Tensor, radius: float) -> Tensor:
    """Equation 11 per graph, with its other snapshots as possible neighbours."""
    if latent.dim() == 4:
        # So that a squared distance is the mean over the nodes.
        latent = (latent * (batch.node_mask / batch.node_mask.sum(1, keepdim=True)).sqrt()[:, None, :, None]).flatten(2)
    entries = batch.node_mask.sum(1) * batch.target.shape[-1]
    near = batch.target_distances(scale).square() <= radius**2 * entries[:, None, None]
    return ((latent[:, :, None] - latent[:, None]).square().sum(-1) * near).sum(-1).mean(1)


def _slope_probes(latent: Tensor, seeds: Tensor) -> dict[str, Tensor]:
    """A step in a random direction, for a finite difference: attention has no double backward."""
    places = -1 - torch.arange(latent.shape[1], device=latent.device)[None]  # the readings' noise takes those from 0
    direction = nn.functional.normalize(seeded_normal(seeds, places, latent.shape[-1]), dim=-1)
    direction = direction if latent.dim() == 3 else direction[:, :, None]
    return {"here": latent.detach().to(direction.dtype), "there": latent.detach() + _LIPSCHITZ_STEP * direction}


def _error_scale(domain: Domain, posterior: Posterior) -> Tensor:
    return domain.target_scaling.std if posterior.scale is None else posterior.scale


def _latent_terms(domain: Domain, objective: Objective, latent: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Each path adds to these. The regulariser is there at any weight, so that DDP finds no parameter unused."""
    terms = {"regulariser": _by_graph(latent.square().sum(-1), batch)}
    if objective.local and latent.shape[1] == batch.target.shape[1]:
        terms["local"] = local_consistency(latent, batch, domain.target_scaling.std, objective.local_radius)
    return terms


def _posterior_terms(domain: Domain, objective: Objective, posterior: Posterior, batch: Batch) -> dict[str, Tensor]:
    """Each decoded path adds to these."""
    scale, terms = domain.target_scaling.std, {}
    if objective.prior and (loss := domain._prior_loss(posterior, batch)) is not None:
        terms["prior"] = loss
    if posterior.std is not None and posterior.log_probability is None:
        errors = batch.at_known(domain._errors(posterior, batch.target))
        terms["likelihood"] = batch.target_mean((errors / posterior.std).square() / 2 + (posterior.std / scale).log())
    return terms


def _reconstruction(domain: Domain, posterior: Posterior, batch: Batch) -> Tensor:
    if posterior.log_probability is not None:
        return -batch.target_mean(posterior.log_probability * batch.target)
    return squared_error(posterior.mean, batch.target, batch, _error_scale(domain, posterior))


def _scored_on(batch: Batch, snapshots: int) -> Batch:
    """With the target known in the first ``snapshots`` alone."""
    if snapshots == batch.target.shape[1]:
        return batch
    first = torch.arange(batch.target.shape[1], device=batch.target.device)[:, None, None] < snapshots
    known = batch.node_mask[:, None, :, None].expand_as(batch.target) if batch.known is None else batch.known
    return replace(batch, known=known & first)


def loss_terms(
    network: "DualPathNetwork", objective: Objective, batch: Batch, following: bool = False
) -> tuple[dict[str, Tensor], Posterior]:
    """The unweighted terms [G], in standardised units, and the deployed path's posterior.

    A teacher that is ``following`` learns the student's latents, and gives no gradient to any other part.
    """
    domain, screened, paths = network.domain, network.screen(batch), {}
    batch = replace(batch, screened=screened)
    if network.teacher is not None:
        paths["teacher"] = network.encode_state(batch)
    if network.student is not None:
        paths["student"] = network.encode_readings(screened, objective.noise * network.training, batch.seeds)
    # The deployed path goes first, since the variances that matter are its own.
    deployed = next(reversed(paths))
    latents = {deployed: paths[deployed]} | (paths if objective.teacher else {})
    if objective.lipschitz:
        latents |= _slope_probes(paths[deployed], batch.seeds)
    posteriors = dict(zip(latents, network.posteriors([*latents.values()], screened), strict=True))

    terms: dict[str, Tensor] = {}
    for path, latent in paths.items():
        scored = _scored_on(batch, latent.shape[1])
        with torch.set_grad_enabled(torch.is_grad_enabled() and not (following and path == "teacher")):
            if path in posteriors:
                terms[path] = _reconstruction(domain, posteriors[path], scored)
            own = _posterior_terms(domain, objective, posteriors[path], scored) if path in posteriors else {}
        if path == "teacher" and objective.teacher != 1:
            own = {name: objective.teacher * value for name, value in own.items()}
        for name, value in (_latent_terms(domain, objective, latent, batch) | own).items():
            terms[name] = terms.get(name, 0) + value
    if objective.ceiling:
        share = (objective.ceiling / terms[deployed].detach()).clamp(max=1)
        terms |= {name: share * terms[name] for name in (*paths, "likelihood") if name in terms}
    if len(paths) == 2:
        student = paths["student"].detach() if following else paths["student"]
        student = student[:, : paths["teacher"].shape[1]]
        terms["consistency"] = _by_graph(consistency(student, paths["teacher"], objective.euclidean), batch)
    if objective.lipschitz:
        here, there = posteriors["here"], posteriors["there"]
        terms["lipschitz"] = squared_error(there.mean, here.mean, batch, _error_scale(domain, here) * _LIPSCHITZ_STEP)
    return {name: value.float() for name, value in terms.items()}, posteriors[deployed]
