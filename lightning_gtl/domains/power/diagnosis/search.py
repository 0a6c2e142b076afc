"""The diagnosis of a whole series: block by block, accept the best hypothesis until none beats the net as stated."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.windows import windows
from lightning_gtl.domains.power.diagnosis import hypotheses, meter_faults
from lightning_gtl.domains.power.diagnosis.account import Account, distance, typical
from lightning_gtl.domains.power.diagnosis.clocks import find_lag
from lightning_gtl.domains.power.diagnosis.hypotheses import Hypothesis
from lightning_gtl.domains.power.diagnosis.open_points import OpenPoints
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.transfers import SIDE, Transfer, find_transfers
from lightning_gtl.domains.power.solver.likelihood import Fit

WINDOW, _BLOCK, _MOST_FAULTS, _STRIDE = 16, 12, 3, 4
# Log odds: to be accepted, and to be allowed for in the bound beside the best.
_ACCEPTED, _POSSIBLE = 2.0, -2.0
# Below these log odds, the squared distance to a moved open point, or to offset angles, counts in proportion to them.
_IN_FULL = -2.5
# In standard deviations: a surprise that calls for the costly hypotheses, among a few meters; and a tap that is named.
_SURPRISING, _CLEAR_SHIFT = 2.0, 3.0
_LEAST_SHIFT = 0.005
# The share of a snapshot's readings that a window's mean must have, to stand for it.
_HEARD = 0.5
# The log odds that the net is as stated before a step, and not after it.
_RIGHT_AT_FIRST = 1.0
_LONE_VOLTMETER = "; if one side has a single voltmeter, that may be biased instead"
_TAP_REMEDY = f"correct tap_pos, or give the positions as states{_LONE_VOLTMETER}"
_KNOWN_RATIO_REMEDY = f"the tap is logged or has no changer: check the log and the rated voltages{_LONE_VOLTMETER}"


@dataclass
class Diagnosis:
    findings: list[Finding]
    effect: np.ndarray  # by snapshot: how far the voltages would move if the faults were mended, as an RMS
    doubt: np.ndarray  # the same for faults that are unlikely but not ruled out, weighted by their odds


class _Search:
    def __init__(self, record: Record, lags: np.ndarray) -> None:
        self.record, self.lags, self.usable = record, lags, record.is_plausible.copy()
        self.found = Diagnosis([], effect=np.zeros(len(record.values)), doubt=np.zeros(len(record.values)))
        self.named = np.zeros(record.values.shape, bool)
        self.uneven = np.zeros(len(record.values), bool)  # where the fixed prior is far from the feeders' loads
        self.readings = self.usable.sum(axis=1).mean()  # in a snapshot

    @cached_property
    def open_points(self) -> OpenPoints:
        return OpenPoints(self.record)

    def run(self, spans: list[slice]) -> Diagnosis:
        record = self.record
        for meter, finding in (*meter_faults.stuck_meters(record), *meter_faults.unlisted_power(record)):
            self.found.findings.append(finding)
            times = slice(*np.searchsorted(record.at, [finding.start, finding.end + 1]))
            self.named[times, meter] = True
            self.usable[times, meter] &= finding.kind != "stuck"
        for span in spans:
            # A stuck meter's error changes within a window, so a typical snapshot would miss it.
            if (self.usable[span] != record.is_plausible[span]).any():
                some = np.arange(span.start, span.stop)[::_STRIDE]
                moved = distance(*(record.screened(some, 0, each).voltage for each in (True, self.usable[some])))
                self.found.effect[span] = np.sqrt(np.mean(moved**2))
        for block in windows(len(spans), _BLOCK):
            self._block(spans[block])
        if record.on_branch.any() and len(record.values) >= 2 * SIDE:
            for transfer in find_transfers(record, self.open_points.ties):
                self._transfer(transfer)
        return self.found

    def _transfer(self, transfer: Transfer) -> None:
        """The step shows that the net is wrong on one side of it. The likelihood tells on which, if it can."""
        record, first, sides = self.record, transfer.after.start, (transfer.before, transfer.after)
        last_before, first_after = record.at[first - 1 : first + 1]
        switches = (each for each in self.found.findings if each.kind == "switch")
        if any(each.start - WINDOW <= first_after and last_before <= each.end + WINDOW for each in switches):
            return
        spans = [slice(first - SIDE, first), slice(first, first + SIDE)]
        account, _ = typical(record, spans, self.usable[first - SIDE : first + SIDE])
        base, rivals = account.fit(in_full=True), {}
        for moved in (0, 1):
            if found := self.open_points.explaining(account, base, transfer, moved):
                rivals[moved] = found[0]
        odds = {moved: each.gains[moved] + _RIGHT_AT_FIRST * moved for moved, each in rivals.items()}
        for moved, rival in rivals.items():
            if odds[moved] > max(odds.values()) + _POSSIBLE:
                self._allow([sides[moved]], distance(rival.account.fit().voltage, base.voltage)[[moved]])
            if odds[moved] == max(odds.values()):
                self._name(rival, sides[moved])

    def _name(self, hypothesis: Hypothesis, times: slice) -> None:
        self.found.findings += [
            Finding(hypothesis.kind, element, position, *self.record.ends(times), evidence, remedy, rank)
            for rank, (element, position, evidence, remedy) in enumerate(hypothesis.suspects)
        ]

    def _block(self, spans: list[slice]) -> None:
        record, times, findings = self.record, slice(spans[0].start, spans[-1].stop), self.found.findings
        before = len(findings)
        if lag := find_lag(record, times, self.usable[times], self.lags):
            findings += lag.findings
            self._allow([times], np.array([lag.effect]))
            self.named[times, lag.meters], self.usable[times, lag.meters] = True, False
        account, disputed = typical(record, spans, self.usable[times])
        self._explain(account, spans, disputed)
        # Where the net is in doubt, a meter that disagrees with it is not.
        if len(findings) == before:
            for span in windows(times.stop - times.start, 3 * WINDOW):
                own = slice(times.start + span.start, times.start + span.stop)
                explained, is_uneven = self.named[own].sum(0) > 0, bool(self.uneven[own].any())
                findings += meter_faults.disagreeing(record, own, explained, is_uneven)

    def _allow(self, spans: list[slice], effects: np.ndarray, is_possible: bool = True) -> None:
        allowed = self.found.effect if is_possible else self.found.doubt
        for span, effect in zip(spans, effects, strict=True):
            allowed[span] = np.maximum(allowed[span], effect)

    def _hypotheses(self, account: Account, base: Fit) -> Iterator[Hypothesis]:
        record, judged = self.record, account.weight > 0
        judged[:, record.row[record.is_customers_power], 2:] = False
        surprise = np.where(judged, base.left_out[..., 0] / base.left_out[..., 1].clip(min=1e-300), 0) ** 2
        is_odd = surprise.max() > _SURPRISING**2 + 2 * np.log(judged.sum(axis=(1, 2)).max() + 1)
        yield from hypotheses.biased_meters(record, account, base)
        yield from hypotheses.offset_angles(account, base)
        worst_voltage = int(surprise[..., 0].sum(0).argmax()) if is_odd else None
        yield from hypotheses.wrong_impedances(record, account, base, worst_voltage)
        yield from hypotheses.uneven_feeders(record, account, base)
        if is_odd:
            yield from hypotheses.moved_taps(record, account, base)
            yield from hypotheses.unmetered_power(record, account, base)
        window = int(surprise.sum(axis=(1, 2)).argmax())
        # Meters that come and go are in no window's mean, which would then leave open what the snapshots rule out.
        is_heard = np.count_nonzero(account.weight[window]) >= _HEARD * self.readings
        if (is_odd or is_heard) and (moved := self.open_points.hypothesis(account, base, window, is_odd)):
            yield moved

    def _allow_for(self, rival: Hypothesis, best: Hypothesis | None, base: Fit, spans: list[slice]) -> None:
        own, behind_best = rival.windows, np.inf if best is None else rival.rank - best.rank
        is_possible = min(rival.odds, behind_best) > _POSSIBLE
        if rival.spread is not None:
            # Many of its accounts look alike to the meters, so it is seldom ruled out, and counts by its odds.
            share = np.exp(min(max(rival.odds, rival.rank), behind_best, _IN_FULL) - _IN_FULL)
            self._allow(spans[own], np.sqrt(share) * rival.spread[own], is_possible)
        elif is_possible and rival is not best:
            self._allow(spans[own], distance(rival.account.only(own).fit().voltage, base.voltage[own]))

    def _explain(self, account: Account, spans: list[slice], differs: np.ndarray) -> None:
        """``differs`` tells the windows in which the account is already not the estimate's."""
        base = account.fit(in_full=True)
        for _ in range(_MOST_FAULTS):
            rivals = [*self._hypotheses(account, base)]
            best = max((each for each in rivals if each.odds > _ACCEPTED), key=lambda each: each.rank, default=None)
            for rival in rivals:
                self._allow_for(rival, best, base, spans)
            if best is None:
                break
            own, differs = best.windows, differs.copy()
            differs[own] = True
            self._name(best, times := slice(spans[own][0].start, spans[own][-1].stop))
            self.uneven[times] |= best.kind == "usage"
            if best.account.system is not account.system:
                # Another net holds in these windows. Those before and after are a case of their own.
                for rest in (slice(0, own.start), slice(own.stop, len(spans))):
                    if spans[rest]:
                        self._explain(account.only(rest), spans[rest], differs[rest])
                account, spans, differs = best.account.only(own), spans[own], differs[own]
                base = account.fit(in_full=True)
                break
            account = account.spliced(best.account, own)
            base = account.fit(in_full=True)
        estimate = np.array([self.record.voltage[span].mean(0) for span in spans])
        self._allow(spans, differs * distance(base.voltage, estimate))
        self.found.findings += self._taps(account, base, spans)

    def _taps(self, account: Account, base: Fit, spans: list[slice]) -> Iterator[Finding]:
        shift, variance, changers = base.taps[..., 0], base.taps[..., 1], self.record.net.changers
        clear = account.free & (np.abs(shift) > np.maximum(_LEAST_SHIFT, _CLEAR_SHIFT * np.sqrt(variance)))
        for window, bank in zip(*clear.nonzero(), strict=True):
            for changer in np.flatnonzero(self.record.rows.bank == bank).tolist():
                change = (1 + shift[window, bank]) ** (2 * changers.tapped[changer] - 1) - 1
                evidence = f"the ratio averages {change:+.1%} from the net's in the first window"
                remedy = _KNOWN_RATIO_REMEDY if self.record.rows.witnesses[bank] else _TAP_REMEDY
                yield Finding("tap", *changers.elements[changer], *self.record.ends(spans[window]), evidence, remedy)


def diagnose(record: Record, window: np.ndarray, lags: np.ndarray) -> Diagnosis:
    """``window`` numbers each snapshot's. Those of which the record has only a small part are joined."""
    edges = [0]
    for edge in np.flatnonzero(np.diff(window)) + 1:
        if min(edge - edges[-1], len(window) - edge) >= WINDOW // 2:
            edges.append(int(edge))
    return _Search(record, lags).run([slice(*ends) for ends in pairwise([*edges, len(window)])])
