"""Rival accounts of the windows. Each knows by how much it raises their log likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.special import logsumexp

from lightning_gtl.domains.power.angle_reference import offset_odds
from lightning_gtl.domains.power.diagnosis.account import Account, distance
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.rewiring import with_scaled_lines
from lightning_gtl.domains.power.solver.likelihood import Fit
from lightning_gtl.domains.power.solver.regimes import feeding_end
from lightning_gtl.domains.power.solver.system import FLEXIBLE, LOAD_P
from lightning_gtl.domains.power.solver.unlisted import listed_range

# How alike two windows' errors are: the ratings are wrong in the same way in both.
_PERSISTENCE = 0.4
# In log odds, for a fault that begins or ends among the windows.
_ONSET = 2.0
# The chance of each kind, shared among its candidates.
CHANCES = {"tap": 0.1, "switch": 0.03, "impedance": 0.03, "bias": 0.03, "gain": 0.003, "power": 0.01, "usage": 0.3}
# A ratio that is logged, or has no changer, is this much less likely to be off.
_KNOWN_RATIO = 0.03
_BIAS, _GAIN_ERROR, _METERS_TRIED = 0.012, 0.5, 3  # a bias is in pu or radians
# Impedances are tried in steps of this factor. One step is within what any net is wrong by.
_STEP, _MOST_STEPS = 2 ** (1 / 3), 6
# The shares of the others' load, for its rating, at which a quiet feeder is tried.
_QUIET = (0.4, 0.16)
# The offset at which angles are tried, in radians, and the least share of the best window's information in any other.
_TURN, _FAINTEST = 0.002, 1e-3
Suspect = tuple[str, int | None, str, str]  # element, position, evidence and remedy


@dataclass
class Hypothesis:
    kind: str
    account: Account
    gains: np.ndarray  # by window
    log_prior: float
    suspects: list[Suspect]  # the likeliest first; none if it is not worth naming
    # By window, if it stands for several accounts: the RMS of their distances from the account that it rivals.
    spread: np.ndarray | None = None

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        start, stop = np.triu_indices(len(self.gains) + 1, 1)
        running = np.r_[0, self.gains.cumsum()]
        return start, stop, running[stop] - running[start], _ONSET * (1 * (start > 0) + (stop < len(self.gains)))

    @cached_property
    def odds(self) -> float:
        """The log odds against the net as stated, in the windows that speak most for it."""
        start, stop, gain, onsets = self._spans
        return float((gain / (1 + (stop - start - 1) * _PERSISTENCE) - onsets).max() + self.log_prior)

    @cached_property
    def windows(self) -> slice:
        start, stop, gain, onsets = self._spans
        best = (gain - onsets).argmax()
        return slice(start[best], stop[best])

    @cached_property
    def rank(self) -> float:
        """Against other hypotheses, all windows count: a bias is steady, and a wrong impedance follows the load."""
        _, _, gain, onsets = self._spans
        return float((gain - onsets).max() / np.sqrt(len(self.gains)) + self.log_prior)


def moved_taps(record: Record, account: Account, base: Fit) -> Iterator[Hypothesis]:
    """The likeliest transformer alone, and with all that share its high side. They are named later, by their shifts."""
    odds = np.where(account.free, -np.inf, base.taps[..., 2])
    if odds.size and odds.max() > -3:
        high = np.array([feeding_end(account.system, trafo) for trafo in range(odds.shape[1])])
        best = odds.max(0).argmax()
        for trafos in {(best,), tuple(np.flatnonzero(high == high[best]))}:
            freed = replace(account, free=account.free | np.isin(np.arange(len(high)), trafos))
            log_prior = np.log(CHANCES["tap"] / len(np.unique(high)))
            log_prior += np.log(_KNOWN_RATIO) * record.rows.witnesses[list(trafos)].all()
            yield Hypothesis("tap", freed, freed.fit().evidence - base.evidence, log_prior, [])


def biased_meters(record: Record, account: Account, base: Fit) -> Iterator[Hypothesis]:
    """A voltage's magnitude or angle with an offset, or a substation's or a feeder's meter with a wrong factor."""
    for chosen, unit, scale in (
        (record.is_voltmeter, "pu", 1.0),
        (record.kind == 1, "degrees", 180 / np.pi),
        (~record.is_customers_power & (record.kind >= 2), "", 1.0),
    ):
        meters, is_voltage = np.flatnonzero(chosen), bool(unit)
        cells = slice(None), record.row[meters], record.kind[meters]
        (deviation, std), read = np.moveaxis(base.left_out[cells], -1, 0), account.weight[cells] > 0
        basis = read * np.nan_to_num(1.0 if is_voltage else account.values[cells])
        score, information = (basis * each / np.where(read, std, 1) ** 2 for each in (deviation, basis))
        surprise = np.nan_to_num(score / np.sqrt(information.clip(min=1e-300)))
        for column in np.argsort(-(surprise**2).sum(0))[:_METERS_TRIED]:
            own = surprise[:, column] * np.sign(surprise[:, column].sum())
            if own.max() < 2:
                continue
            clear, width = own > own.max() / 3, _BIAS if is_voltage else _GAIN_ERROR
            size = score[clear, column].sum() / information[clear, column].sum()
            density = 1 / (np.pi * width * (1 + (size / width) ** 2))
            chance = CHANCES["bias" if is_voltage else "gain"] / len(meters)
            chance *= min(1, density * np.sqrt(2 * np.pi / information[:, column].max()))
            values, meter = account.values.copy(), meters[column]
            values[:, record.row[meter], record.kind[meter]] -= size * basis[:, column]
            element, position, quantity = record.rows.describe(record.place[meter], record.kind[meter])
            amount = f"{scale * size:+.2g} {unit}" if is_voltage else f"{size:+.0%} of itself"
            evidence = f"{quantity} is off by {amount} from what the other readings predict"
            suspect = element, position, evidence, "calibrate the meter, or check its transformer's ratio and its place"
            gains = size * score[:, column] - size**2 * information[:, column] / 2
            yield Hypothesis("bias", replace(account, values=values), gains, np.log(chance), [suspect])


def offset_angles(account: Account, base: Fit) -> Iterator[Hypothesis]:
    """An offset of all angles that was too small for any one snapshot to show. It widens the bound, and is no fault."""
    if not account.weight[..., 1].any():
        return

    def less(offset: np.ndarray) -> Account:
        return replace(account, values=account.values - np.reshape(offset, (-1, 1, 1)) * [0, 1, 0, 0])

    turned = [less(np.array(way * _TURN)).fit() for way in (1, -1)]
    ahead, behind = (each.evidence - base.evidence for each in turned)
    score, information = (ahead - behind) / (2 * _TURN), -(ahead + behind) / _TURN**2
    if information.max() > 0:
        variance = 1 / information.clip(min=_FAINTEST * information.max())
        offset, response = score * variance, distance(turned[0].voltage, base.voltage) / _TURN
        spread, log_prior = response * np.sqrt(offset**2 + variance), offset_odds(0.0, variance.min())
        yield Hypothesis("bias", less(offset), score * offset / 2, log_prior, [], spread)


def _best_factor(record: Record, account: Account, base: Fit, head: int | None, lines: np.ndarray) -> Hypothesis:
    scaled, where = with_scaled_lines(record, lines), "the lines" if head is None else "this line and those behind it"
    scopes = 1 if head is None else 2 * record.net.line.live.sum() / lines.sum()

    @cache
    def tried(steps: int, by_length: bool) -> Hypothesis:
        factor, what = _STEP**steps, "length" if by_length else "impedance"
        other = replace(account, system=scaled(factor, factor if by_length else 1))
        evidence = f"the readings fit best if {where} have {factor:.2g} times the stated {what}"
        suspects = [("line", head, evidence, "check the lengths, types and units of the lines")] * (abs(steps) > 1)
        log_prior = np.log(CHANCES["impedance"] / _MOST_STEPS / scopes)
        return Hypothesis("impedance", other, other.fit().evidence - base.evidence, log_prior, suspects)

    found = []
    # A wrong length changes a cable's charging too. That takes a solve only if there is much of it.
    charging = np.abs(record.net.line.admittance[0][:, lines].sum()) > 0.002 * record.net.grid.rating.sum()
    for way, by_length in product((-1, 1), {False, bool(charging)}):
        # Outwards for as long as that helps.
        best = 0.0
        for steps in range(1, _MOST_STEPS + 1):
            found.append(tried(way * steps, by_length))
            if (gain := found[-1].rank - found[-1].log_prior) <= best + 0.5:
                break
            best = gain
    return max(found, key=lambda each: each.rank)


def wrong_impedances(record: Record, account: Account, base: Fit, worst_row: int | None) -> Iterator[Hypothesis]:
    """All lines by one factor, and those of the feeder on which the worst voltmeter stands."""
    tree, line = record.net.tree, record.net.line
    if line.live.any():
        yield _best_factor(record, account, base, None, line.live)
    heads = [] if worst_row is None else [node for node in tree.upwards(worst_row) if tree.line[node] >= 0]
    if heads and (own := line.live & tree.behind(heads[-1], line.node).any(0)).sum() < 0.8 * line.live.sum():
        yield _best_factor(record, account, base, int(tree.line[heads[-1]]), own)


def uneven_feeders(record: Record, account: Account, base: Fit) -> Iterator[Hypothesis]:
    """In each window, one feeder may be far busier or quieter than the rest: shops have other hours than homes.

    Within the ratings that is no fault. It widens the bound, and keeps a fault from being named for it.
    """
    tree, nodes = record.net.tree, np.arange(len(account.system.order))
    heads = np.flatnonzero((tree.line >= 0) & (tree.line[tree.parent] < 0))
    if len(heads) < 2 or (account.usage != 1).any():
        return
    rating = account.system.rating
    pulls = np.array([tree.sums(slope * rating[:, LOAD_P])[heads] for slope in base.power[..., 1]])
    excess = base.power[..., 0] - rating[:, LOAD_P].clip(min=0) - rating[:, FLEXIBLE]
    within_ratings = np.array([(tree.sums(each)[heads] <= 0).all() for each in excess])
    busiest, quietest = (tree.behind(heads[each, None], nodes) for each in (pulls.argmax(1), pulls.argmin(1)))
    usage, gains = account.usage.copy(), np.zeros(len(account))
    for quiet, share in product((~busiest, quietest), _QUIET):
        tried = np.where(quiet, share, 1)
        gain = (replace(account, usage=tried).fit().evidence - base.evidence) * within_ratings
        usage[gain > gains] = tried[gain > gains]
        gains = np.maximum(gains, gain)
    log_prior = np.log(CHANCES["usage"] / (2 * len(heads) * len(_QUIET)))
    yield Hypothesis("usage", replace(account, usage=usage), gains, log_prior, [])


def _section(record: Record, account: Account, node: int) -> np.ndarray:
    """The unmetered nodes that share this one's feeder, from the nearest branch meter or transformer on."""
    system, tree, nodes = account.system, record.net.tree, np.arange(len(account.system.order))
    metered = {frozenset(ends) for ends in system.terminal[account.weight[:, len(nodes) :, 2].any(0)].tolist()}
    for top in tree.upwards(node):
        parent = tree.parent[top]
        if frozenset((top, parent)) in metered or system.slack[parent] or parent in system.trafo[:, :2]:
            break
    return nodes[tree.behind(top, nodes) & ~system.slack & ~account.weight[:, nodes, 2].any(0)]


def _past_the_section(record: Record, account: Account, node: int, kind: str) -> bool:
    """Whether the listed customers about this node could not account for the power, even all at their ratings."""
    section, grid = _section(record, account, node), record.net.grid
    drawn = account.fit(in_full=True).power[:, section, 0].sum(axis=1)
    listed = np.r_[grid.load[section].real, -grid.generation[section].real]
    way = 1 if kind == "load" else -1
    return bool((way * drawn).max() > (way * listed).clip(min=0).sum() + grid.flexible[section].sum())


def unmetered_power(record: Record, account: Account, base: Fit) -> Iterator[Hypothesis]:
    """Load or generation, past the ratings, at one bus whose power is not read."""
    system, buses = account.system, record.net.buses.node
    bus = np.flatnonzero((buses >= 0) & ~system.slack[buses] & ~account.weight[:, buses, 2].any(0))
    if not (len(bus) and system.rated):
        return
    node, (power, slope, curvature) = buses[bus], np.moveaxis(base.power[:, buses[bus]], -1, 0)
    variance = np.maximum(3 * system.unit[node], 0.03 * system.rating[:, -1].sum()) ** 2
    shrink = 1 + variance * curvature.clip(min=0)
    added, (low, high) = variance * slope / shrink, listed_range(system.rating, node).T
    for kind, beyond in (("generation", power + added < low), ("load", power + added > high)):
        gains = (np.where(beyond, added * slope, 0) - np.log(shrink)) / 2
        totals = gains.clip(min=0).sum(0) / np.sqrt(len(gains))
        if beyond[:, best := totals.argmax()].any():
            loose = account.loose.copy()
            loose[:, node[best]] += variance[best]
            log_prior = np.log(CHANCES["power"] / len(bus)) + logsumexp(totals - totals[best])
            peak = np.abs(added[beyond[:, best], best]).max()
            evidence = f"the readings fit best with up to {peak:.2g} MW more {kind} at or near this bus"
            suspect = "bus", int(bus[best]), evidence, f"look for {kind} that the net does not list, or a wrong rating"
            other = replace(account, loose=loose)
            # A feeder of shops has other hours than one of homes. That widens the bound, but it is no fault.
            suspects: list[Suspect] = [suspect] * _past_the_section(record, other, node[best], kind)
            yield Hypothesis(kind, other, gains[:, best], log_prior, suspects)
