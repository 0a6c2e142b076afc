"""A moved open point: a tie that the net has open is closed, and a line on its loop is open in its place."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from lightning_gtl.domains.power.diagnosis.account import Account
from lightning_gtl.domains.power.diagnosis.hypotheses import CHANCES, Hypothesis, Suspect
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.rewiring import Tie, with_tie, without_line
from lightning_gtl.domains.power.diagnosis.transfers import Transfer
from lightning_gtl.domains.power.solver.likelihood import Fit
from lightning_gtl.domains.power.solver.system import System

# These bound the solves, whatever the grid's size.
_MOST_TIES, _SAMPLED, _REFINED, _FINALISTS, _NAMED = 12, 6, 2, 6, 3
_NO_LINE = -1  # the loop stays closed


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

    def _search(self, account: Account, base: Fit, window: int) -> tuple[list[tuple[int, int]], int]:
        """The best pairs of a tie and a line in one window, from coarse to fine along each loop; and how many exist."""
        pulls = [abs(np.diff(base.power[window, tie.nodes, 1])[0]) for tie in self.ties]
        loops = {tie: self._loop(self.ties[tie]) for tie in np.argsort(pulls)[::-1][:_MOST_TIES].tolist()}
        alone, evidence = account.only(slice(window, window + 1)), dict[tuple[int, int], float]()

        def best_of(tie: int, lines: list[int]) -> int:
            for line in lines:
                if (tie, line) not in evidence:
                    evidence[tie, line] = self._account(alone, tie, line).fit().evidence[0]
            return max(lines, key=lambda line: evidence[tie, line])

        def sampled(lines: list[int]) -> list[int]:
            return (
                lines
                if len(lines) <= _SAMPLED
                else [lines[k * (len(lines) - 1) // (_SAMPLED - 1)] for k in range(_SAMPLED)]
            )

        coarse = {tie: evidence[tie, best_of(tie, [_NO_LINE, *sampled(loop)])] for tie, loop in loops.items()}
        for tie in sorted(coarse, key=coarse.__getitem__)[-_REFINED:]:
            loop = loops[tie]
            while len(loop) > _SAMPLED:
                centre, reach = loop.index(best_of(tie, sampled(loop))), -(-len(loop) // _SAMPLED)
                loop = loop[max(0, centre - reach) : centre + reach + 1]
            best_of(tie, [_NO_LINE, *loop])
        pairs = len(self.ties) * np.mean([len(loop) + 1 for loop in loops.values()])
        return sorted(evidence, key=evidence.__getitem__, reverse=True)[:_FINALISTS], int(pairs)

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

    def hypotheses(self, account: Account, base: Fit, window: int) -> Iterator[Hypothesis]:
        """The best few. They share their suspects and their odds, since they are hard to tell apart."""
        if not self.ties:
            return
        pairs, count = self._search(account, base, window)
        accounts = [self._account(account, *pair) for pair in pairs]
        found = [Hypothesis("switch", each, each.fit().evidence - base.evidence, 0.0, []) for each in accounts]
        ranks = np.array([each.rank for each in found])
        log_prior = np.log(CHANCES["switch"] / count) + logsumexp(ranks - ranks.max())
        suspects = self._suspects(pairs, softmax(ranks))
        yield from (replace(each, log_prior=log_prior, suspects=suspects) for each in found)
