"""Tests a network on the very graph that it is asked about, with no truth: by readings that it was not shown."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gtl.data.observation import Screened
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.network import DualPathNetwork

_FOLDS = 4
# So many hidden readings in a snapshot can show, by so many standard errors, that the network does harm.
_FEWEST_TELLING, _STANDARD_ERRORS = 32, 2


class _Hidden(NamedTuple):
    """Each is [G, S, N, Y]."""

    errors: Tensor  # NaN but at the hidden readings
    variance: Tensor  # that the network predicts for them
    correction: Tensor  # what it adds to the domain's start


def checked_by_hiding(network: DualPathNetwork, screened: Screened, posterior: Posterior, snapshots: int) -> Posterior:
    """For a network of node latents whose target is the signal. Any other's ``posterior`` is returned as it is.

    The misfit becomes the mean squared error at the hidden sensors, in predicted variances. Over as many ``snapshots``
    as a verdict takes, each sensor is hidden at least once. Where the errors clearly show that the domain's own start
    is better, as kriging is among far more sensors than in training, the estimate moves back towards it.
    """
    domain = network.domain
    if screened.pyramid is None or not network.channels.reconstructs or domain.screens_on_host:
        return posterior
    folds = _folds(screened, screened.pyramid.sweep)
    turns = [_hidden(network, screened, folds == fold) for fold in range(0, _FOLDS, min(snapshots, _FOLDS))]
    errors, variance, correction = (torch.cat(each, dim=2) for each in zip(*turns, strict=True))
    # A channel that is not the target's keeps the screen's residuals. A snapshot of a few sensors may have neither.
    by_channel = (
        (errors.square() / variance).nanmean(2).where(domain.is_signal > 0, screened.residuals.square().nanmean(2))
    )
    misfit = by_channel.nanmean(2).nan_to_num(1.0, torch.inf)
    misfit = misfit if posterior.misfit is None else misfit.where(domain.is_signal.any(), posterior.misfit)
    mean = posterior.mean.lerp(_start(network, screened), _harmful_share(errors, correction))
    return replace(posterior, mean=mean, misfit=misfit)


def _folds(screened: Screened, sweep: Tensor) -> Tensor:
    """[G, S, M]: each fold has sensors from all over the graph, and they move on by one fold a snapshot."""
    places = screened.at_meters(sweep[:, None, :, None])[..., 0].where(screened.present, sweep.shape[1])
    return (places.argsort(dim=2).argsort(dim=2) + screened.times[..., None]) % _FOLDS


def _hidden(network: DualPathNetwork, screened: Screened, turn: Tensor) -> _Hidden:
    domain, readings, turn = network.domain, screened.readings, turn & screened.present
    hidden = torch.zeros_like(readings[..., 0], dtype=torch.bool).scatter(2, screened.metered, turn)[..., None]
    others = replace(screened, readings=readings.masked_fill(hidden, torch.nan), present=screened.present & ~turn)
    others = domain.screen(others)
    blind = network.deployed(others)[1]
    std = domain.target_scaling.std.expand_as(readings) if blind.std is None else blind.std
    errors = (readings - blind.mean).where(hidden & (domain.is_signal > 0), torch.nan)
    return _Hidden(errors, std.square() + domain.meter_variance, blind.mean - _start(network, others))


def _start(network: DualPathNetwork, screened: Screened) -> Tensor:
    """The estimate of a decoder that gives zeros."""
    zeros = screened.readings.new_zeros(*screened.readings.shape[:3], network.domain.outputs)
    return network.domain.condition(zeros, screened).mean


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
