"""From the verdicts on spans and their windows to the certificate of a whole series, and its findings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.certificate.windows import SeriesCalibration, Stretch, Verdict, windows

WINDOW_COLUMNS = ["start", "end", "verdict", "bound", "bound_unread", "w_r", "reason"]
# Shares of the windows. A long series is not refused for a few odd ones.
_TOLERATED = {"refused": 0.05, "undecided": 0.25}
_FEWEST_FOR_A_LAW = 8
_UNCALIBRATED = Verdict(
    "undecided", "no_calibration", "the model has no calibration: train it with CertificateCallback", None, None
)


class Judged(NamedTuple):
    """A verdict on some snapshots of one channel."""

    times: slice
    verdict: Verdict
    unread: int


class JudgedSpan(NamedTuple):
    whole: Judged
    windows: list[Judged]
    w_x: float | None


def judge_span(calibration: SeriesCalibration | None, stretch: Stretch, first: int, w_x: float | None) -> JudgedSpan:
    """Windows share their span's refusal, unless some of them explain it and the others are ordinary."""

    def judged(times: slice, verdict: Verdict) -> Judged:
        unread = int(np.count_nonzero(~np.isnan(stretch.variance[times])))
        return Judged(slice(first + times.start, first + times.stop), verdict, unread)

    whole, parts = calibration.judge(stretch, False) if calibration else _UNCALIBRATED, windows(len(stretch.variance))
    verdicts = [whole] * len(parts)
    if calibration and len(parts) > 1:
        own = [calibration.judge(stretch.window(times), True) for times in parts]
        rest = [
            stretch.window(times).shift for times, each in zip(parts, own, strict=True) if each.verdict != "refused"
        ]
        explained = (
            len(parts) / 2 <= len(rest) < len(parts) and np.mean(rest) <= calibration.limits(stretch).shift[0] / 2
        )
        verdicts = own if whole.verdict != "refused" or explained else verdicts
    return JudgedSpan(judged(slice(0, len(stretch.variance)), whole), [*map(judged, parts, verdicts)], w_x)


def misfits(
    calibration: SeriesCalibration, stretch: Stretch, span: JudgedSpan, sensors: np.ndarray
) -> Iterator[Finding]:
    """Shifts of the network, and ``sensors`` whose residuals have another law than any sound sensor's."""
    limits = calibration.limits(stretch)
    for own, (times, verdict, _) in zip(windows(len(stretch.variance)), span.windows, strict=True):
        if verdict.code == "unlike_history":
            evidence, _, remedy = verdict.reason.partition(": ")
            yield Finding("shift", "network", None, times.start, times.stop - 1, evidence, remedy)
        elif own.stop - own.start >= _FEWEST_FOR_A_LAW:
            distances = residual_law.distance(stretch.residuals[own], np.array(limits.law))
            remedy = "it was kept, since a local event looks the same: check the sensor, and mask it if it is at fault"
            for place in np.flatnonzero(distances > limits.sensor_w_r):
                figures = f"W_r {distances[place]:.3g}, limit {limits.sensor_w_r:.3g}"
                evidence = f"its residuals are unlike those calibrated on ({figures})"
                yield Finding("misfit", "sensor", int(sensors[place]), times.start, times.stop - 1, evidence, remedy)


def windows_table(spans: Sequence[JudgedSpan], labels: pd.Index, nodes: int) -> pd.DataFrame:
    rows = []
    for times, (verdict, _, reason, unread_bound, w_r), unread in (each for span in spans for each in span.windows):
        bound = unread_bound and unread_bound * math.sqrt(unread / (times.stop - times.start) / nodes)
        rows.append((labels[times.start], labels[times.stop - 1], verdict, bound, unread_bound, w_r, reason))
    return pd.DataFrame(rows, columns=WINDOW_COLUMNS).astype(dict.fromkeys(("bound", "bound_unread", "w_r"), float))


def series_certificate(level: float | None, channels: Sequence[Sequence[JudgedSpan]], places: int) -> Certificate:
    """``places`` counts nodes times snapshots. As elsewhere, a squared error is summed over the channels."""
    spans = [span for own in channels for span in own]
    parts, worst = [each.verdict for span in spans for each in span.windows], max(spans, key=_w_r)
    if level is None:
        return Certificate(_UNCALIBRATED.verdict, _UNCALIBRATED.reason, code=_UNCALIBRATED.code)
    found = Certificate("undecided", "", None, level, "sliced", w_x=worst.w_x, w_r=worst.whole.verdict.w_r)
    bounded = [[each for span in own for each in _bounded(span)] for own in channels]
    for kind, share in _TOLERATED.items():
        if len(odd := [each for each in parts if each.verdict == kind]) > share * len(parts) * all(bounded):
            where = f"in {len(odd)} of {len(parts)} windows, " * (len(odd) < len(parts))
            return replace(found, verdict=odd[0].verdict, code=odd[0].code, reason=where + odd[0].reason)
    _, code, reason, *_ = max((each.verdict for own in bounded for each in own), key=lambda each: each.w_r or 0)
    if left := sum(each.verdict != "certified" for each in parts):
        reason += f"; the bound leaves out {left} of {len(parts)} windows, which are not certified"
    squares = [_mean_square(own) for own in bounded]
    shares = [sum(span.whole.unread for span in own) / places for own in channels]
    bound, unread = math.sqrt(np.dot(squares, shares)), math.sqrt(sum(squares))
    return replace(found, verdict="certified", code=code, reason=reason, bound_pu=bound, bound_unread=unread)


def _w_r(span: JudgedSpan) -> float:
    return span.whole.verdict.w_r or 0.0


def _bounded(span: JudgedSpan) -> list[Judged]:
    """The whole if it is certified, since its bound is the tighter; or else those of its windows that are."""
    parts = [span.whole] if span.whole.verdict.verdict == "certified" else span.windows
    return [each for each in parts if each.verdict.verdict == "certified"]


def _mean_square(parts: Sequence[Judged]) -> float:
    total = sum((each.verdict.bound_unread or 0) ** 2 * each.unread for each in parts)
    return total / max(sum(each.unread for each in parts), 1)
