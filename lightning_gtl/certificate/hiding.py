"""Tests a network on the very graph that it is asked about, with no truth: by readings that it was not shown."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_gtl.data.observation import Screened
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.network import DualPathNetwork

_FOLDS = 4
# So many hidden readings in a snapshot can show, by so many standard errors, that the network does harm.
_FEWEST_TELLING, _STANDARD_ERRORS = 32, 2


def checked_by_hiding(network: DualPathNetwork, screened: Screened, posterior: Posterior) -> Posterior:
    """For a network of node latents whose target is the signal. Any other's ``posterior`` is returned as it is.

    The misfit becomes the mean squared error at the hidden sensors, in predicted variances. And where those clearly
    show that the domain's own start is better, as kriging is among far more sensors than in training, the estimate
    moves back towards it.
    """
    domain, readings = network.domain, screened.readings
    if screened.pyramid is None or not network.channels.reconstructs or domain.screens_on_host:
        return posterior
    turn = _turn(screened, screened.pyramid.sweep)
    hidden = torch.zeros_like(readings[..., 0], dtype=torch.bool).scatter(2, screened.metered, turn)[..., None]
    others = replace(screened, readings=readings.masked_fill(hidden, torch.nan), present=screened.present & ~turn)
    others = domain.screen(others)
    blind = network.deployed(others)[1]
    errors = (readings - blind.mean).where(hidden & (domain.is_signal > 0), torch.nan)

    std = domain.target_scaling.std if blind.std is None else blind.std
    variance = std.square() + domain.meter_variance * screened.unit[:, None].square()
    # A snapshot of a few sensors may have hidden none.
    misfit = (errors.square() / variance).nanmean((2, 3)).nan_to_num(1.0, torch.inf)
    misfit = misfit.where(domain.is_signal.any(), 0 if posterior.misfit is None else posterior.misfit)

    neutral = readings.new_zeros(*readings.shape[:3], domain.outputs)
    harm = _harmful_share(errors, blind.mean - domain.condition(neutral, others).mean)
    return replace(posterior, mean=posterior.mean.lerp(domain.condition(neutral, screened).mean, harm), misfit=misfit)


def _turn(screened: Screened, sweep: Tensor) -> Tensor:
    """[G, S, M]: each snapshot hides a quarter of its sensors, from all over the graph, and the next one the next."""
    places = screened.at_meters(sweep[:, None, :, None])[..., 0].where(screened.present, sweep.shape[1])
    ranks = places.argsort(dim=2).argsort(dim=2)
    return ((ranks + screened.times[..., None]) % _FOLDS == 0) & screened.present


def _harmful_share(errors: Tensor, correction: Tensor) -> Tensor:
    """[G, S, 1, Y]: the share of the ``correction`` to take back, by the ``errors``, which may be NaN."""
    known = ~errors.isnan()
    errors, correction = errors.where(known, 0), correction.where(known, 0)
    size = correction.square().sum(2, keepdim=True).clamp(min=1e-30)
    share = -(errors * correction).sum(2, keepdim=True) / size
    standard_error = ((errors + share * correction) * correction).norm(dim=2, keepdim=True) / size
    # The garrote: nothing within so many standard errors, and nearly all of a share far past them.
    clear = (share - (_STANDARD_ERRORS * standard_error).square() / share.clamp(min=1e-12)).clamp(0, 1)
    return clear.where(known.sum(2, keepdim=True) >= _FEWEST_TELLING, 0)
