"""The verdicts on a grid's estimate: the calibration's, with what the findings add."""

import numpy as np
import pandas as pd
import torch

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.latent_verdict import judge_whole, latent_distance, window_stats
from lightning_gtl.certificate.reasons import Verdict
from lightning_gtl.certificate.verdict import Certificate, certificate_of
from lightning_gtl.certificate.windows import combine, judge_window
from lightning_gtl.deploy.settings import torch_defaults
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.power.serving.estimation import Estimation
from lightning_gtl.errors import listing

# The share of the windows that may be refused by chance.
_ODD_WINDOWS = 0.05
# A fault's effect is itself an estimate.
_EFFECT_MARGIN = 2.0
# A doubt below this share of the bound would widen it by 6% at most, which is less than the calibration can resolve.
_SLIGHT = 0.35
_NAMES = {
    "switch": "a moved open point",
    "impedance": "wrong impedances",
    "clock": "a clock that is off",
    "tap": "a moved tap",
    "shunt": "a switched shunt",
    "stuck": "a stuck meter",
    "bias": "a biased meter",
    "generation": "unlisted generation",
    "load": "unlisted load",
}
# No bound is given where one of these moves the voltages by more than the bound without it.
_UNBOUNDED = ("switch", "impedance", "clock")
_DOUBTED = ", and the bound is wider because the readings do not rule out a fault"
_COVERS = "; the bound is on the RMSE of the balanced voltages, not on any one phase, bus or flow"
# These causes hold for every window.
_OF_THE_WHOLE = ("not_finite", "w_x", "signs_reversed")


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


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _as_calibrated(calibration: Calibration, variance: np.ndarray, misfit: np.ndarray, w_x: float | None) -> Verdict:
    """On a window's solved snapshots, before any finding."""
    if not len(misfit):
        return Verdict.of("no_estimate")
    return judge_window(calibration, window_stats(calibration, variance, misfit, w_x, singly=True), GridDomain)


def _allowing_for(found: Verdict, kinds: list[str], effect: float, doubt: float) -> Verdict:
    if found.bound is None:
        return found.adding(f"; the findings name {_named(kinds)}" if kinds else "")
    effect = max(effect, doubt * (doubt > _SLIGHT * found.bound))
    widened = found._replace(bound=float(np.hypot(found.bound, effect)))
    if kinds:
        return widened.adding(f", and the bound allows for {_named(kinds)}")
    return widened.adding(_DOUBTED * (effect > _SLIGHT * found.bound))


def _with_ranges(found: Verdict, unsettled: np.ndarray) -> Verdict:
    """A range ends within two standard deviations, so the bound holds wherever in it a regulator or a shunt stands."""
    if found.bound is None or not unsettled.any():
        return found
    return found._replace(bound=float(np.hypot(found.bound, _EFFECT_MARGIN * np.sqrt(unsettled.mean()))))


def _with_findings(found: Verdict, kinds: list[str], effect: float, doubt: float, alive: np.ndarray) -> Verdict:
    if dead := [name for name in dict.fromkeys(alive) if name]:
        return Verdict.of("dead_element_is_live", elements=listing(dead, 3))
    if "outage" in kinds:
        return Verdict.of("outage")
    unbounded = [kind for kind in kinds if kind in _UNBOUNDED]
    if unbounded and found.bound is not None and effect > found.bound:
        return Verdict.of("fault_found", faults=_named(unbounded))
    return _allowing_for(found, kinds, effect, doubt)


@torch_defaults()
def verdicts(estimation: Estimation) -> tuple[Certificate, pd.DataFrame]:
    """``result.certificate`` and ``result.windows``."""
    calibration, solved, spans = estimation.stated.model.calibration, estimation.solved, estimation.windows
    unit = float(np.nanmax(np.abs(estimation.stated.idle_voltage)))
    latents = torch.from_numpy(estimation.signals("latent")[solved])
    variance = unit**2 * estimation.signals("variance")
    misfit = estimation.signals("misfit")
    whole, measured = judge_whole(calibration, latents, variance[solved], misfit[solved], GridDomain)
    if estimation.signs_reversed:
        whole = Verdict.of("signs_reversed")
    parts = [whole] * len(spans)
    if calibration is not None and whole.cause not in _OF_THE_WHOLE:
        # Consecutive snapshots are too alike for a law of their own, so W_x is the whole series'.
        w_x = measured["w_x"] or latent_distance(calibration, latents)
        parts = [
            _as_calibrated(calibration, variance[span][solved[span]], misfit[span][solved[span]], w_x) for span in spans
        ]
    unsettled = unit**2 * estimation.signals("unsettled")
    whole = _with_ranges(whole, unsettled[solved])
    parts = [_with_ranges(each, unsettled[span][solved[span]]) for each, span in zip(parts, spans, strict=True)]
    effect, doubt = (_EFFECT_MARGIN * unit * each for each in (estimation.effect, estimation.doubt))
    parts = [
        _with_findings(each, kinds, _rms(effect[span]), _rms(doubt[span]), estimation.live_but_dead[span])
        for each, kinds, span in zip(parts, _kinds(estimation, spans), spans, strict=True)
    ]
    starts = estimation.table.times[[span.start for span in spans]]
    refused = [each for each in parts if each.verdict == "refused"]
    if whole.cause == "too_few_snapshots" or (len(parts) == 1 and (refused or whole.verdict == "refused")):
        whole = (refused or parts)[0]
    else:
        kinds = [each.kind for each in estimation.findings]
        whole = _allowing_for(whole, kinds, _rms(effect[solved]), _rms(doubt[solved]))
        decisive = ["dead_element_is_live"] + ["outage"] * estimation.sure_outage
        whole = combine(whole, parts, lambda index: f"from {starts[index]}", {"refused": _ODD_WINDOWS}, decisive)
    if whole.bound is not None:
        whole = whole.adding(_COVERS)
    table = {
        "start": starts,
        "end": estimation.table.times[[span.stop - 1 for span in spans]],
        "verdict": [each.verdict for each in parts],
        "bound_pu": np.array([each.bound for each in parts], dtype=float),
        "reason": [each.reason for each in parts],
    }
    return certificate_of(whole, calibration, **measured), pd.DataFrame(table)
