"""How the customers' powers may lie on the three phases, as draws with a fixed seed.

An asymmetric load or generator stays on its own phases. Any other is one customer for each 20 kVA of its rating, each
on a random phase. Some customers have three phases, and so less unbalance. Their share differs from draw to draw.
A customer with a single-phase voltmeter is probably on that meter's phase.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.ratings import LARGEST_ON_ONE_PHASE, UNBALANCED, in_service, peak_factors, phase_powers
from lightning_gtl.domains.power.sequences import Sequences, in_phases, phase_weights

# A further draw lies between the 5th lowest and the 5th highest of these with a chance of 95%.
DRAWS = 199
_MOST_CUSTOMERS = 50  # past which the phases even out no further, since whole laterals share one
# The share of single-phase customers is uniform in this range, and clipped to lie between 0 and 1. A net that has
# asymmetric elements says that its others are probably balanced.
_SINGLE_PHASE, _SINGLE_PHASE_BESIDE_STATED = (-0.2, 2.0), (-1.5, 1.0)
_ON_ITS_METERS_PHASE = 0.9
# Of the rating. An asymmetric element's is often too low, unless it was raised from one moment's power to a peak.
USUAL_LEVEL, _STATED_LEVEL, _MOMENTARY_LEVEL = 0.4, 0.7, 0.15
_SCATTER = 0.6  # of the usual power
_POWER_FACTOR = 0.95 + 0.31j


def _stated(net: PandapowerGrid) -> tuple[np.ndarray, ...]:
    """Of each asymmetric element's leg: its node, load-positive rating, whether it feeds, phases, and peak factor."""
    legs = []
    for table, sign in zip(UNBALANCED, (1, -1), strict=True):
        rows = in_service(net.source, table)
        node, power = net.buses.node[net.buses.labels.get_indexer(rows.bus)], phase_powers(rows)
        element, leg = np.nonzero((power != 0) & ((node >= 0) & ~net.grid.slack[node])[:, None])
        is_delta = rows["type"].astype(str).str.lower().to_numpy()[element] == "delta"
        names = np.where(is_delta, np.array(["L1-L2", "L2-L3", "L3-L1"])[leg], np.array(["L1", "L2", "L3"])[leg])
        factor, feeds = peak_factors(table, rows)[element], np.full(len(leg), sign < 0)
        legs.append((node[element], sign * factor * power[element, leg], feeds, phase_weights(names), factor))
    return tuple(map(np.concatenate, zip(*legs, strict=True)))


def _unstated(net: PandapowerGrid, node: np.ndarray, rating: np.ndarray, feeds: np.ndarray) -> tuple[np.ndarray, ...]:
    """The first three, of what else draws or feeds at each node."""
    grid = net.grid
    rest = np.array([grid.load + _POWER_FACTOR * grid.flexible, -grid.generation], complex)
    np.subtract.at(rest, (feeds.astype(int), node), rating)
    kind, at = np.nonzero((np.abs(rest) > 1e-6 * grid.rating) & (grid.rating > 0))
    return at, rest[kind, at], kind == 1


def _random_shares(
    rating: np.ndarray, metered: np.ndarray, single_phase: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """[phases, parts, draws]. ``metered`` [parts, phases] marks the phase of a single-phase voltmeter."""
    count = np.ceil(np.abs(rating) / LARGEST_ON_ONE_PHASE).clip(max=_MOST_CUSTOMERS).astype(np.int64)[:, None]
    is_told = (count == 1) & metered.any(axis=1, keepdims=True)
    chances = np.where(is_told, np.where(metered, _ON_ITS_METERS_PHASE, (1 - _ON_ITS_METERS_PHASE) / 2), 1 / 3)
    on_phases = np.moveaxis(rng.multinomial(count, chances[:, None], (len(count), DRAWS)), -1, 0)
    share = np.linspace(*single_phase, DRAWS).clip(0, 1)
    is_single, extent = rng.random((2, len(count), DRAWS))
    return 1 + (3 * on_phases / count - 1) * np.where(is_single < share, 1, extent * share)


class Customers:
    """Arrays run over the parts of the nodes' ratings: each leg of an asymmetric element, other loads, and generators.

    A phase's power counts three times, so that the mean of the phases is the whole.
    """

    def __init__(self, net: PandapowerGrid, lone: pd.Series, rng: np.random.Generator) -> None:
        """``lone`` is the phase of each single-phase voltmeter, by node."""
        *stated, phases, factor = _stated(net)
        unstated, grid = _unstated(net, *stated), net.grid
        node, rating, feeds = map(np.concatenate, zip(stated, unstated, strict=True))
        is_stated = np.arange(len(node)) < len(phases)
        # In an order that the buses' labels do not decide, since the draws follow it.
        distance = np.abs(grid.respond(grid.rating))[node]
        order = np.lexsort([feeds, np.abs(rating).astype(np.float32), distance.astype(np.float32)])
        self.rating, self.feeds, self.is_stated = rating[order], feeds[order], is_stated[order]
        factor = np.r_[factor, np.ones(len(node) - len(factor))][order]
        self.is_momentary, self.stated_power = factor != 1, self.rating / factor
        self.nodes, self.at = np.unique(node[order], return_inverse=True)
        self.sums = sp.csr_array((np.ones(len(node), np.float32), (self.at, np.arange(len(node)))))

        single_phase = _SINGLE_PHASE_BESIDE_STATED if len(phases) else _SINGLE_PHASE
        self.shares = np.empty((3, len(node), DRAWS), np.complex64)
        self.shares[:, self.is_stated] = 3 * phases[order[self.is_stated]].T[..., None]
        metered = lone.reindex(node[order]).to_numpy(object)[:, None] == np.array(["L1", "L2", "L3"], object)
        others = ~self.is_stated
        self.shares[:, others] = _random_shares(self.rating[others], metered[others], single_phase, rng)
        self.mean_shares = self.shares.mean(axis=2, keepdims=True)

    def on_phases(self, power: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        """[phases, ``nodes``, draws], for each part's ``power`` [parts, draws]."""
        power = power.astype(np.complex64)
        return np.array([self.sums @ (own * power) for own in (self.shares if shares is None else shares)])


def has_stated_unbalance(net: PandapowerGrid) -> bool:
    """Whether an asymmetric element's phases differ."""
    powers = [phase_powers(in_service(net.source, table)) for table in UNBALANCED if len(net.source[table])]
    return any(not np.allclose(each, each[:, :1], rtol=1e-3, atol=0) for each in powers)


def unbalance_std(net: PandapowerGrid, nodes: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """In pu: how far single-phase voltmeters at ``nodes`` may lie from the balanced voltage, before any reading.

    The solver takes readings for independent. So each variance is at least the sum of the meter's covariances with all
    the meters on its phase, and many of those count as few.
    """
    rng, sequences, idle = np.random.default_rng(0), Sequences(net), net.grid.idle_voltage
    # On random phases, which also allows for the customers of one phase drawing more than the others.
    customers = Customers(net, pd.Series(dtype=object), rng)
    level = np.select([customers.is_momentary, customers.is_stated], [_MOMENTARY_LEVEL, _STATED_LEVEL], USUAL_LEVEL)
    power = (customers.rating * level)[:, None] * (1 + _SCATTER * rng.standard_normal((len(level), DRAWS)))
    drawn = (customers.on_phases(power) / idle[customers.nodes, None]).conj()
    moved = in_phases([each[nodes] for each in sequences.readers], sequences.respond(customers.nodes, drawn))
    departure = np.einsum("mp,pmk->mk", phase_weights(phases) - 1 / 3, moved)
    departure = (departure * np.exp(-1j * np.angle(idle[nodes, None]))).real
    # Only meters behind one transformer have more in common than the draws' noise.
    group = pd.MultiIndex.from_arrays([sequences.zone[nodes], phases]).factorize()[0]
    together = np.zeros((group.max() + 1, DRAWS))
    np.add.at(together, group, departure)
    return np.sqrt(np.maximum(np.mean(departure**2, axis=1), np.mean(departure * together[group], axis=1)))
