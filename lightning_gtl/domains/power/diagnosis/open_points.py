"""A moved open point: a tie that the net has open is closed, and a line on its loop is open in its place."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from lightning_gtl.domains.power.diagnosis.account import Account, distance
from lightning_gtl.domains.power.diagnosis.hypotheses import CHANCES, Hypothesis, Suspect
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.rewiring import Tie, with_tie, without_line
from lightning_gtl.domains.power.diagnosis.transfers import Transfer
from lightning_gtl.domains.power.solver.likelihood import Fit
from lightning_gtl.domains.power.solver.system import System

# These bound the solves, whatever the grid's size.
_MOST_TIES, _SAMPLED, _REFINED, _FINALISTS, _NAMED = 12, 8, 2, 6, 3
# The lines tried where a reading is surprising. The likelihood jumps wherever a meter changes sides.
_THOROUGH = 160
# A pair whose log likelihood in one window is this far below the best, or the net's, is not tried in the others.
_RULED_OUT = 6.0
_NO_LINE = -1  # the loop stays closed


class _Rival(NamedTuple):
    """As one window sees it."""

    pair: tuple[int, int]  # the tie that is closed, and the line that is open
    gain: float
    distance: float
    log_prior: float  # with that of the neighbouring lines which were not tried


def _sampled(first: int, last: int, count: int = _SAMPLED) -> list[int]:
    """Places on a loop. They lie closest at its ends, where a move is hardest to see."""
    if last - first < count:
        return list(range(first, last + 1))
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return np.unique(first + np.round(shares * (last - first)).astype(int)).tolist()


def _finalists(rivals: list[_Rival], is_odd: bool) -> list[_Rival]:
    """The likeliest, and those that add most to the expected error."""
    best = max(each.gain for each in rivals)
    left = [each for each in rivals if each.gain > max(best, 0) - _RULED_OUT]
    likeliest = sorted(rivals if is_odd else left, key=lambda each: -each.gain)
    costliest = sorted(left, key=lambda each: -np.exp(each.gain - best + each.log_prior) * each.distance**2)
    return list(dict.fromkeys(likeliest[:_FINALISTS] + costliest[:_FINALISTS]))


class OpenPoints:
    def __init__(self, record: Record) -> None:
        self.record, self._closed, net = record, dict[int, System](), record.net.source
        self._switches = switches = net.switch.reset_index(drop=True)
        on_lines = switches[switches.et == "l"].assign(line=lambda rows: net.line.index.get_indexer(rows.element))
        self._shut, self._open = (
            on_lines[on_lines.closed == state].reset_index().groupby("line")["index"].first().to_dict()
            for state in (True, False)
        )

    @cached_property
    def ties(self) -> list[Tie]:
        network, lines, switches = self.record.net, self.record.net.source.line, self._switches
        found, buses = [], network.buses
        for line in sorted({*self._open, *np.flatnonzero(~lines.in_service.astype(bool))}):
            row, ends = lines.iloc[line], buses.labels.get_indexer(network.line.buses[:, line])
            ohms = complex(row.r_ohm_per_km, row.x_ohm_per_km) * row.length_km / row.parallel
            name = ("switch", self._open[line]) if line in self._open else ("line", line)
            if abs(ohms) > 0:
                found.append(Tie(*name, line, buses.fused[ends], buses.kilovolts[ends[0]] ** 2 / ohms))
        stiff = 30 * np.median(np.abs(network.grid.admittance.data))
        for row in switches[(switches.et == "b") & ~switches.closed.astype(bool)].itertuples():
            found.append(
                Tie("switch", row.Index, -1, buses.fused[buses.labels.get_indexer([row.bus, row.element])], stiff)
            )
        idle = network.grid.idle_voltage
        return [
            tie for tie in found if tie.nodes.min() >= 0 and np.ptp(tie.nodes) and abs(np.diff(idle[tie.nodes])) < 0.2
        ]

    def _loop(self, tie: Tie) -> list[int]:
        """Its lines in their order; those with a switch, if any has one."""
        tree = self.record.net.tree
        lines = [line for line in tree.line[tree.between(*tie.nodes)].tolist() if line >= 0]
        return [line for line in lines if line in self._shut] or lines

    def _account(self, account: Account, tie: int, line: int) -> Account:
        if tie not in self._closed:
            self._closed[tie] = with_tie(self.record, self.ties[tie])
        closed = self._closed[tie]
        return replace(account, system=closed if line == _NO_LINE else without_line(self.record, closed, line))

    def _search(self, account: Account, base: Fit, window: int, is_odd: bool) -> list[_Rival]:
        """From coarse to fine along each loop."""
        pulls = [abs(np.diff(base.power[window, tie.nodes, 1])[0]) for tie in self.ties]
        loops = {tie: self._loop(self.ties[tie]) for tie in np.argsort(pulls)[::-1][:_MOST_TIES].tolist()}
        alone, fits = account.only(slice(window, window + 1)), dict[tuple[int, int], Fit]()

        def evidence(tie: int, line: int) -> float:
            if (tie, line) not in fits:
                fits[tie, line] = self._account(alone, tie, line).fit()
            return float(fits[tie, line].evidence[0])

        count = max(_SAMPLED, is_odd * _THOROUGH // len(loops))
        sampled = {tie: _sampled(0, len(loop) - 1, count) for tie, loop in loops.items()}
        coarse = {
            tie: max(evidence(tie, line) for line in (_NO_LINE, *(loop[place] for place in sampled[tie])))
            for tie, loop in loops.items()
        }
        for tie in sorted(coarse, key=coarse.__getitem__)[-_REFINED:]:
            loop, places = loops[tie], sampled[tie]
            while places and len(places) <= places[-1] - places[0]:
                best = int(np.argmax([evidence(tie, loop[k]) for k in places]))
                places = _sampled(places[max(best - 1, 0)], places[min(best + 1, len(places) - 1)])
            for place in places:
                evidence(tie, loop[place])

        stands_for = Counter((tie, _NO_LINE) for tie in loops)
        for tie, loop in loops.items():
            tried = np.flatnonzero([(tie, line) in fits for line in loop])
            stands_for.update((tie, loop[tried[np.abs(tried - place).argmin()]]) for place in range(len(loop)))
        chance = CHANCES["switch"] * len(loops) / len(self.ties) / stands_for.total()
        return [
            _Rival(
                pair,
                fit.evidence[0] - base.evidence[window],
                float(distance(fit.voltage[0], base.voltage[window])),
                np.log(chance * stands_for[pair]),
            )
            for pair, fit in fits.items()
        ]

    def _suspects(self, pairs: list[tuple[int, int]], chances: np.ndarray) -> list[Suspect]:
        totals, ways = Counter[tuple[str, int]](), dict[tuple[str, int], str]()
        for (tie, line), chance in zip(pairs, chances, strict=True):
            named = {self.ties[tie][:2]: "closed"}
            if line != _NO_LINE:
                named[("switch", self._shut[line]) if line in self._shut else ("line", line)] = "open"
            ways |= named
            totals.update(dict.fromkeys(named, chance))
        remedy = "check its state, and correct the net or give states"
        return [
            (
                *name,
                f"the readings fit a moved open point; this is {ways[name]} in {chance:.0%} of the best fits",
                remedy,
            )
            for name, chance in totals.most_common(_NAMED)
        ]

    def explaining(self, account: Account, base: Fit, transfer: Transfer, moved: int) -> list[Hypothesis]:
        """By tie, best first: the net that gives the transfer, if it holds in window ``moved`` of the two about it."""
        network, tree = self.record.net, self.record.net.tree
        carried = np.array([tree.sums(power) for power in base.power[..., 0]])
        # The power that has moved follows the feeders' load from one window to the other.
        totals = np.abs(carried[:, transfer.heads]).sum(axis=1)
        carried = carried[1 - moved] * totals.mean() / totals[1 - moved]
        # The line that opens is on the feeder that has more load in the stated net than in the other.
        head, pairs = transfer.heads[1 - moved], []
        for tie in transfer.ties:
            below = {line: max(network.line.node[:, line], key=tree.first.item) for line in self._loop(self.ties[tie])}
            misses = {
                line: abs(carried[node] - transfer.power) for line, node in below.items() if tree.behind(head, node)
            }
            if misses:
                pairs.append((tie, min(misses, key=misses.__getitem__)))
        found, evidence = [], f"{transfer.power:.2g} MW passes at once from one feeder's head to its neighbour's"
        for pair in pairs:
            other = self._account(account, *pair)
            gains = (other.fit().evidence - base.evidence) * (np.arange(2) == moved)
            suspects = [
                (sort, place, evidence, remedy) for sort, place, _, remedy in self._suspects([pair], np.ones(1))
            ]
            found.append(Hypothesis("switch", other, gains, 0.0, suspects))
        return sorted(found, key=lambda each: -each.gains[moved])

    def hypothesis(self, account: Account, base: Fit, window: int, is_odd: bool) -> Hypothesis | None:
        """The likeliest net, with the odds of all that are left. It names their suspects if a reading ``is_odd``."""
        if not self.ties or not (rivals := _finalists(self._search(account, base, window, is_odd), is_odd)):
            return None
        found, distances = [], []
        for rival in rivals:
            other = self._account(account, *rival.pair)
            fit = other.fit()
            found.append(Hypothesis("switch", other, fit.evidence - base.evidence, rival.log_prior, []))
            # A net that has no solution has no odds either.
            distances.append(np.nan_to_num(distance(fit.voltage, base.voltage)))
        ranks, odds = np.transpose([(each.rank, each.odds) for each in found])
        best = found[np.argmax([each.rank - each.log_prior for each in found])]
        return replace(
            best,
            log_prior=best.log_prior + logsumexp(odds) - best.odds,
            suspects=self._suspects([each.pair for each in rivals], softmax(ranks)) if is_odd else [],
            spread=np.sqrt(softmax(ranks) @ np.square(distances)),
        )
