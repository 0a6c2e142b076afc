"""The verdicts on a grid's estimate: one for each window, and one for the whole."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.evidence import Signals
from lightning_gtl.certificate.verdict import Certificate, judge, latent_distance
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.power.serving.estimation import Estimation
from lightning_gtl.errors import listing

REVERSED = (
    "the readings fit the grid better with their signs reversed: P and Q are load-positive, "
    "or with generation_positive (--generation-positive) the opposite"
)
# The share of the windows that may be refused by chance.
_ODD_WINDOWS = 0.05
# A fault's effect is itself an estimate.
_EFFECT_MARGIN = 2.0
_NAMES = {
    "switch": "a moved open point",
    "impedance": "wrong impedances",
    "clock": "a clock that is off",
    "tap": "a moved tap",
    "stuck": "a stuck meter",
    "bias": "a biased meter",
    "generation": "unlisted generation",
    "load": "unlisted load",
}
# No bound is given where one of these moves the voltages by more than the bound without it.
_UNBOUNDED = ("switch", "impedance", "clock")


class _Verdict(NamedTuple):
    verdict: str
    code: str
    reason: str
    bound_pu: float | None = None


def _kinds(estimation: Estimation, spans: list[slice]) -> list[list[str]]:
    """By window, those of the findings that reach into it."""
    stops, kinds = [span.stop for span in spans], [dict[str, None]() for _ in spans]
    for finding in estimation.findings:
        first, last = np.searchsorted(stops, [finding.start, finding.end], side="right")
        for own in kinds[first : last + 1]:
            own[finding.kind] = None
    return [list(each) for each in kinds]


def _named(kinds: list[str]) -> str:
    return listing(name for kind, name in _NAMES.items() if kind in kinds)


def _as_calibrated(calibration: Calibration, variance: np.ndarray, misfit: np.ndarray, w_x: float | None) -> _Verdict:
    """On a window's solved snapshots, before any finding."""
    count, size, (variances, misfits) = len(misfit), calibration.snapshots, map(torch.from_numpy, (variance, misfit))
    if not count:
        return _Verdict("undecided", "too_few_snapshots", "no snapshot has an estimate")
    limit = calibration.misfit_limit * np.sqrt(max(1, size / count))
    if count < size and calibration.alone:
        limit = min(limit, max(calibration.alone[1], calibration.misfit_limit))
    if not misfit.mean() <= limit:
        evidence = f"misfit {misfit.mean():.3g}, limit {limit:.3g}"
        return _Verdict(
            "refused", "misfit", f"the readings do not fit the grid ({evidence}): check {GridDomain.hypotheses}"
        )
    if count >= size:
        signals = Signals(torch.empty(0), variances.mean(0, keepdim=True), misfits.mean(0, keepdim=True))
        bound = calibration.rmse_bound(signals, torch.tensor([w_x], dtype=torch.float64))
    elif calibration.alone:
        bound = calibration.alone[0] * calibration.expected_alone(variances, misfits).square().mean().sqrt()
    else:
        reason = f"a verdict needs at least {size} snapshots, and there are {count}"
        return _Verdict("undecided", "too_few_snapshots", reason)
    return _Verdict("certified", "like_calibration", "the readings fit the grid", float(bound))


def _with_findings(found: _Verdict, kinds: list[str], effect: float, alive: np.ndarray) -> _Verdict:
    if dead := [name for name in dict.fromkeys(alive) if name]:
        reason = f"{listing(dead, 3)} is dead in the net, but its readings are not: check the switch states"
        return _Verdict("refused", "dead_element_is_live", reason)
    if "outage" in kinds:
        return _Verdict("refused", "outage", "the readings show an outage that the net does not have: see the findings")
    unbounded = [kind for kind in kinds if kind in _UNBOUNDED]
    if found.bound_pu is None:
        return found._replace(reason=f"{found.reason}; the findings name {_named(kinds)}") if kinds else found
    if unbounded and effect > found.bound_pu:
        return _Verdict("refused", "fault_found", f"the readings show {_named(unbounded)}: see the findings")
    reason = f"{found.reason}, and the bound allows for {_named(kinds)}" if kinds else found.reason
    return found._replace(reason=reason, bound_pu=float(np.hypot(found.bound_pu, effect)))


def _overall(
    whole: Certificate, found: list[_Verdict], starts: pd.Index, estimation: Estimation, effect: float
) -> Certificate:
    """From the verdict that the calibration alone gives."""
    refused = [index for index, each in enumerate(found) if each.verdict == "refused"]
    codes = ["dead_element_is_live"] + ["outage"] * estimation.sure_outage
    decisive, kinds = [k for k in refused if found[k].code in codes], [each.kind for each in estimation.findings]
    if whole.code == "too_few_snapshots" or (len(found) == 1 and (refused or whole.verdict == "refused")):
        return replace(whole, **found[(refused or [0])[0]]._asdict())
    if decisive or (whole.verdict == "certified" and len(refused) > _ODD_WINDOWS * len(found)):
        first = (decisive or refused)[0]
        reason = f"{len(refused)} of {len(found)} windows are refused, and from {starts[first]} {found[first].reason}"
        code = found[first].code.replace("misfit", "misfit_in_windows")
        return replace(whole, verdict="refused", code=code, reason=reason, bound_pu=None)
    if whole.bound_pu is None:
        return replace(whole, reason=f"{whole.reason}; the findings name {_named(kinds)}") if kinds else whole
    reason = f"{whole.reason}, and the bound allows for {_named(kinds)}" if kinds else whole.reason
    reason += f"; {len(refused)} of {len(found)} windows are refused" * bool(refused)
    return replace(whole, reason=reason, bound_pu=float(np.hypot(whole.bound_pu, effect)))


def verdicts(estimation: Estimation) -> tuple[Certificate, pd.DataFrame]:
    """``result.certificate`` and ``result.windows``."""
    (network, calibration), solved, times = estimation.stated.model, estimation.solved, estimation.table.times
    unit = float(np.nanmax(np.abs(estimation.stated.idle_voltage)))
    latent, variance, misfit = map(estimation.signals, ("latent", "variance", "misfit"))
    latents, variances, misfits = (torch.from_numpy(each[solved]) for each in (latent, variance, misfit))
    whole = judge(calibration, latents, variances, misfits, network.domain, unit, failing_windows=1.0)
    if estimation.signs_reversed:
        whole = replace(whole, verdict="refused", code="signs_reversed", reason=REVERSED, bound_pu=None)
    spans = estimation.windows
    if calibration is None or whole.code in ("not_finite", "unlike_calibration", "signs_reversed"):
        found = [_Verdict(whole.verdict, whole.code, whole.reason)] * len(spans)
    else:
        # Consecutive snapshots are too alike for a law of their own, so W_x is the whole series'.
        w_x = whole.w_x
        if w_x is None and solved.sum() >= calibration.snapshots:
            w_x = float(latent_distance(calibration, latents))
        found = [
            _as_calibrated(calibration, unit**2 * variance[span][solved[span]], misfit[span][solved[span]], w_x)
            for span in spans
        ]
    kinds, effect = _kinds(estimation, spans), _EFFECT_MARGIN * unit * estimation.effect
    found = [
        _with_findings(each, own, float(np.sqrt(np.mean(effect[span] ** 2))), estimation.live_but_dead[span])
        for each, own, span in zip(found, kinds, spans, strict=True)
    ]
    starts, ends = times[[span.start for span in spans]], times[[span.stop - 1 for span in spans]]
    whole = _overall(whole, found, starts, estimation, float(np.sqrt(np.mean(effect[solved] ** 2))))
    table = pd.DataFrame(found).astype({"bound_pu": float}).assign(start=starts, end=ends)
    return whole, table[["start", "end", "verdict", "bound_pu", "reason"]]
