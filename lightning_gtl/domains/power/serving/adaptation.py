"""A site's prior from its past readings: the draws that ``learn_site`` asks for."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import SERIES
from lightning_gtl.certificate.reasons import REASONS
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.serving.bound_model import BoundModel
from lightning_gtl.domains.power.serving.snapshots import Update
from lightning_gtl.domains.power.serving.variants import Part
from lightning_gtl.domains.power.site import ROUNDS, SitePrior, learn_site, perturbation
from lightning_gtl.domains.power.slack_law import slack_law
from lightning_gtl.domains.power.solver.passes import NO_BRANCHES, condition_loosely
from lightning_gtl.domains.power.solver.work import SHIFT
from lightning_gtl.errors import InputError

FEWEST = 32
# Snapshots that are used, and buses times snapshots. A longer past is sampled at random.
_MOST_SNAPSHOTS, _MOST_VALUES = 3000, 2_000_000


class _Past:
    """Some snapshots in one state of the grid, screened once."""

    def __init__(self, bound: BoundModel, table: Readings, snapshots: np.ndarray) -> None:
        self.bound, self.rows, self.chunks = bound, bound.rows(table), []
        for chunk in bound.chunks(len(snapshots)):
            values, std = self.rows.of(table, snapshots[chunk])
            prior, weight, found = cast(
                Update, bound.solver.solve(self.rows.system, values, std, False, screen=self.rows.screen)[1]
            )
            # A snapshot that does not fit the net would teach its fault.
            calibration = bound.model.calibration
            limit = np.inf if calibration is None else 2 * calibration.constants[SERIES].limits["misfit"]
            if (sound := weight.any(axis=(1, 2)) & (found.misfit <= limit)).any():
                self.chunks.append([each[sound] for each in (prior, values, weight, found.voltage, found.taps)])

    def draws(self, site: SitePrior | None, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Powers [snapshots, buses, 2], NaN at a dead bus."""
        net, system = self.bound.net, self.rows.system
        node, grid = net.buses.node, net.grid
        site = None if site is None else site.moved(node >= 0, node[node >= 0], len(grid.slack))
        for prior, values, weight, voltage, taps in self.chunks:
            prior = prior if site is None else site.blended(prior, grid.slack)
            noise = rng.standard_normal(values.shape) / np.sqrt(np.where(weight > 0, weight, np.inf))
            # In opposite pairs, so that chance does not pass for a correlation.
            for moved, misread in ((step := perturbation(prior, rng), noise), (-step, -noise)):
                problem = prior + moved, values + misread, weight, (voltage, taps)
                u, shifts, *_ = condition_loosely(system, *problem, False, NO_BRANCHES)
                power = grid.power(u * grid.idle_voltage, shifts[:, self.rows.bank[net.changers.live], SHIFT])
                power = net.buses.at_buses(power * (grid.rating > 0))
                yield np.stack([power.real, power.imag + 0 * power.real], axis=-1)

    def slack_voltages(self, site: SitePrior, buses: np.ndarray) -> Iterator[np.ndarray]:
        """[snapshots, ``buses``, 2]: estimates of the deviations from the set points, and their variances."""
        node, slack = self.bound.net.buses.node, self.bound.net.grid.slack
        site = site.moved(node >= 0, node[node >= 0], len(slack))
        for prior, values, weight, *start in self.chunks:
            problem = site.blended(prior, slack), values, weight, tuple(start)
            u, _, variance, _ = condition_loosely(self.rows.system, *problem, True, NO_BRANCHES)
            yield np.stack([u.real - 1, variance[..., 0]], axis=-1)[:, node[buses]]


def _with_slack_law(site: SitePrior, pasts: list[_Past]) -> SitePrior:
    nets = [past.bound.net for past in pasts]
    buses = np.flatnonzero(np.all([net.grid.slack[net.buses.node] & (net.buses.node >= 0) for net in nets], axis=0))
    if len(buses):
        found = np.concatenate([each for past in pasts for each in past.slack_voltages(site, buses)])
        site.slack_law[buses] = slack_law(found[..., 0], found[..., 1])
    return site


def adapted(parts: list[Part], table: Readings) -> SitePrior:
    """By bus, from the ``parts`` of a model that has no site of its own."""
    rng, buses, pasts = np.random.default_rng(0), len(table.places.buses), []
    chosen = np.zeros(len(table.times), dtype=bool)
    chosen[rng.permutation(len(chosen))[: max(4 * FEWEST, min(_MOST_SNAPSHOTS, _MOST_VALUES // buses))]] = True
    for bound, snapshots, *_ in parts:
        if bound is not None and len(own := snapshots[chosen[snapshots]]):
            if len(own) >= FEWEST and bound.signs_seem_reversed(table, bound.rows(table), own):
                raise InputError(f"the history cannot be used: {REASONS['signs_reversed'].words}")
            pasts.append(_Past(bound, table, own))
    sound = sum(len(chunk[0]) for past in pasts for chunk in past.chunks)
    if sound < max(FEWEST, chosen.sum() / 2):
        raise InputError(
            f"a history needs {FEWEST} snapshots that fit the net, and most of its own must: {sound} of {chosen.sum()} "
            "do. Estimate it, and see its findings"
        )
    with tqdm(total=ROUNDS, desc="Adapting", unit="round", delay=2) as bar:

        def draw(site: SitePrior | None) -> np.ndarray:
            powers = np.concatenate([each for past in pasts for each in past.draws(site, rng)])
            bar.update()
            return powers

        return _with_slack_law(learn_site(draw, rng), pasts)
