"""The verdicts on a sensor network's spans and windows, the certificate of its whole series, and their findings."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.findings import Finding
from lightning_gtl.certificate.reasons import Kind, Verdict
from lightning_gtl.certificate.verdict import Certificate, certificate_of
from lightning_gtl.certificate.windows import combine, judge_window, pooled_bound, windows
from lightning_gtl.deploy.prediction import WINDOW_COLUMNS
from lightning_gtl.domains.sensors.residuals import SpanResiduals
from lightning_gtl.domains.sensors.risk import stats_of

# Shares of the windows. A long series is not refused for a few odd ones.
_TOLERATED: dict[Kind, float] = {"refused": 0.05, "undecided": 0.25}
_FEWEST_FOR_A_LAW = 8


class Judged(NamedTuple):
    """A verdict on some snapshots of one channel. Its bound is on their unread values."""

    times: slice
    unread: int
    verdict: Verdict
    w_r: float | None = None
    shift: float = 0.0


class JudgedSpan(NamedTuple):
    whole: Judged
    windows: list[Judged]
    w_x: float | None


def _judged(calibration: Calibration | None, residuals: SpanResiduals, first: int) -> Judged:
    times = slice(first, first + len(residuals.variance))
    if calibration is None:
        return Judged(times, residuals.unread, Verdict.of("no_calibration"))
    stats = stats_of(calibration, residuals)
    w_r = None if stats.checks["too_few_readings"] else stats.checks["w_r"]
    return Judged(times, residuals.unread, judge_window(calibration, stats), w_r, stats.checks["shift"])


def judge_span(calibration: Calibration | None, residuals: SpanResiduals, first: int, w_x: float | None) -> JudgedSpan:
    """Windows share their span's refusal, unless some of them explain it and the others are ordinary."""
    whole, parts = _judged(calibration, residuals, first), windows(len(residuals.variance))
    if len(parts) == 1:
        return JudgedSpan(whole, [whole], w_x)
    own = [_judged(calibration, residuals.window(times), first + times.start) for times in parts]
    if calibration is not None and whole.verdict.verdict == "refused":
        shifts = [each.shift for each in own if each.verdict.verdict != "refused"]
        ordinary = calibration.constants[residuals.kind].limits["shift"] / 2
        if not (len(own) / 2 <= len(shifts) < len(own) and np.mean(shifts) <= ordinary):
            own = [each._replace(verdict=whole.verdict, w_r=whole.w_r) for each in own]
    return JudgedSpan(whole, own, w_x)


def misfits(
    calibration: Calibration, residuals: SpanResiduals, span: JudgedSpan, sensors: np.ndarray
) -> Iterator[Finding]:
    """Shifts of the network, and ``sensors`` whose residuals have another law than any sound sensor's."""
    constants = calibration.constants[residuals.kind]
    limit = constants.limits["sensor_w_r"]
    for own, (times, _, verdict, *_) in zip(windows(len(residuals.variance)), span.windows, strict=True):
        if verdict.code == "unlike_history":
            evidence, _, remedy = verdict.reason.partition(": ")
            yield Finding("shift", "network", None, times.start, times.stop - 1, evidence, remedy)
        elif own.stop - own.start >= _FEWEST_FOR_A_LAW:
            distances = residual_law.distance(residuals.residuals[own], np.array(constants.residual_law))
            remedy = "it was kept, since a local event looks the same: check the sensor, and mask it if it is at fault"
            for place in np.flatnonzero(distances > limit):
                evidence = (
                    f"its residuals are unlike those calibrated on (W_r {distances[place]:.3g}, limit {limit:.3g})"
                )
                yield Finding("misfit", "sensor", int(sensors[place]), times.start, times.stop - 1, evidence, remedy)


def windows_table(spans: Sequence[JudgedSpan], labels: pd.Index, nodes: int) -> pd.DataFrame:
    rows = []
    for times, unread, found, w_r, _ in (each for span in spans for each in span.windows):
        bound = found.bound and found.bound * math.sqrt(unread / (times.stop - times.start) / nodes)
        numbers = np.array([bound, found.bound, w_r], float)
        rows.append((labels[times.start], labels[times.stop - 1], found.verdict, *numbers, found.reason))
    return pd.DataFrame(rows, columns=WINDOW_COLUMNS)


def series_certificate(
    calibration: Calibration | None, channels: Sequence[Sequence[JudgedSpan]], labels: pd.Index, nodes: int
) -> Certificate:
    """As elsewhere, a squared error is summed over the channels."""
    spans = [span for own in channels for span in own]
    parts = [each for span in spans for each in span.windows]
    verdicts = [each.verdict for each in parts]
    bounded = [[each for span in own for each in _bounded(span)] for own in channels]
    unread_bounds = np.array(
        [pooled_bound([(each.verdict.bound or 0, each.unread) for each in own]) for own in bounded]
    )
    if all(bounded):
        shares = [sum(span.whole.unread for span in own) / (nodes * len(labels)) for own in channels]
        whole = max((each for own in bounded for each in own), key=lambda each: each.w_r or 0).verdict
        whole = whole._replace(bound=math.sqrt(np.dot(unread_bounds**2, shares)))
    else:
        whole = next(each for kind in _TOLERATED for each in verdicts if each.verdict == kind)
    verdict = combine(whole, verdicts, lambda index: f"from {labels[parts[index].times.start]}", _TOLERATED)
    worst = max(spans, key=lambda span: span.whole.w_r or 0.0)
    measured = {"w_x": worst.w_x, "w_r": worst.whole.w_r}
    if verdict.bound is not None:
        measured["bound_unread"] = float(np.linalg.norm(unread_bounds))
        verdict = verdict.adding(", and the bound leaves them out" * any(each.bound is None for each in verdicts))
    return certificate_of(verdict, calibration, **measured)


def _bounded(span: JudgedSpan) -> list[Judged]:
    """The whole if it is certified, since its bound is the tighter; or else those of its windows that are."""
    parts = [span.whole] if span.whole.verdict.bound is not None else span.windows
    return [each for each in parts if each.verdict.bound is not None]
