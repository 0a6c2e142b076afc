"""A sensor network's whole series: its spans and channels, and the verdict on them all."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.findings import Finding, findings_table
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.certificate.windows import SeriesCalibration, Stretch, Verdict, windows
from lightning_gtl.data.series import Series
from lightning_gtl.deploy.prediction import WINDOW_COLUMNS, Prediction
from lightning_gtl.deploy.sensor_file import SensorModel
from lightning_gtl.errors import InputError
from lightning_gtl.fields.sensors.geometry import Geometry, Operators
from lightning_gtl.fields.sensors.past import FEWEST_SNAPSHOTS
from lightning_gtl.fields.sensors.spans import FEWEST_SENSORS, fill, interval, read_span

# Priors are fitted span by span. On a large graph, spans and the history are cut to bound the memory.
_LONGEST_SPAN, _SPAN_VALUES, _GAPPY_WORK = 384, 2**19, 2**25
_LONGEST_HISTORY, _HISTORY_VALUES = 2048, 2**23
_REFUSED_SHARE = 0.25
_UNCALIBRATED = Verdict(
    "undecided", "no_calibration", "the model has no calibration: train it with CertificateCallback", None, None
)


class _Judged(NamedTuple):
    """A verdict on some snapshots of one channel."""

    times: slice
    verdict: Verdict
    unread: int
    w_x: float = math.nan


def _spans(readings: np.ndarray) -> list[slice]:
    """About equal. One with too few sensors joins the one before it."""
    (count, nodes), read = readings.shape, ~np.isnan(readings)
    lacking = min(int(read.any(0).sum() - read.sum(1).min()), 400)
    longest = min(
        _LONGEST_SPAN, max(1, _SPAN_VALUES // nodes), max(FEWEST_SNAPSHOTS, _GAPPY_WORK // (2 * nodes * lacking + 1))
    )
    parts = -(-count // longest)
    starts = [
        times.start
        for index in range(parts)
        if read[times := slice(count * index // parts, count * (index + 1) // parts)].any(0).sum() >= FEWEST_SENSORS
    ]
    return [slice(*ends) for ends in pairwise([0, *starts[1:], count])]


def _usable(history: np.ndarray | None, readings: np.ndarray, channel: str) -> np.ndarray | None:
    if (sensors := int((~np.isnan(readings)).any(0).sum())) < FEWEST_SENSORS:
        raise InputError(
            f"there are too few readings{channel}: {sensors} nodes were read, and it takes {FEWEST_SENSORS}"
        )
    if history is None:
        return None
    if (count := len(kept := history[~np.isnan(history).all(1)])) < FEWEST_SNAPSHOTS:
        raise InputError(
            f"the history is too short{channel}: it has {count} snapshots, and it takes {FEWEST_SNAPSHOTS}"
        )
    return kept[-min(_LONGEST_HISTORY, max(64, _HISTORY_VALUES // kept.shape[1])) :]


@torch.inference_mode()
def predicted_series(model: SensorModel, series: Series, history: np.ndarray | None) -> Prediction:
    """Each channel is filled by itself."""
    (network, calibration), channels = model, range(series.values.shape[2])
    names = [f" in channel {each}" * (len(channels) > 1) for each in channels]
    pasts = [
        _usable(None if history is None else history[..., each], series.values[..., each], names[each])
        for each in channels
    ]
    geometry = Geometry(series.operator, series.positions)
    operators = Operators.of([geometry.flow], [] if history is None else [geometry.flow])
    work = [(channel, times) for channel in channels for times in _spans(series.values[..., channel])]
    values, low, high = np.empty((3, *series.values.shape))
    wholes, parts, findings = list[_Judged](), [list[_Judged]() for _ in channels], [list[Finding]() for _ in channels]
    for channel, times in tqdm(work, desc="Predicting", unit="span", delay=3, leave=False):
        span, bases = read_span(geometry, series.values[times, :, channel], pasts[channel])
        filled = fill(network, span, operators, bases)
        if not np.isfinite(filled.values + filled.below + filled.above).all():
            raise InputError(f"the model gave NaN or infinity on these readings{names[channel]}")
        scale = calibration.limits(filled.stretch).interval_scale if calibration else 1.0
        values[times, :, channel] = filled.values
        low[times, :, channel], high[times, :, channel] = interval(filled, span, scale)
        whole, *own = _judged(calibration, filled.stretch, times.start)
        wholes.append(whole._replace(w_x=calibration.w_x(filled.codes)) if calibration else whole)
        parts[channel] += own
        found = span.findings + (
            list(_unfit(calibration, filled.stretch, span.kept, whole.verdict)) if calibration else []
        )
        findings[channel] += [
            each._replace(start=each.start + times.start, end=each.end + times.start) for each in found
        ]
    tables = (
        [_windows_table(each, series) for each in parts],
        [findings_table(each, series.times, series.sensors) for each in findings],
    )
    by_window, by_finding = (pd.concat(each, keys=channels, names=["channel"]).reset_index(0) for each in tables)
    columns = slice(int(len(channels) == 1), None)
    certificate = _certificate(
        calibration, wholes, [each for own in parts for each in own], len(series.sensors) * len(values)
    )
    return Prediction(
        values,
        low,
        high,
        None,
        certificate,
        *(each.iloc[:, columns].reset_index(drop=True) for each in (by_window, by_finding)),
    )


def _judged(calibration: SeriesCalibration | None, stretch: Stretch, first: int) -> Iterator[_Judged]:
    """The whole span, then its windows. They share its refusal, and a lone window shares its bound."""
    count = len(stretch.variance)
    whole, parts = calibration.judge(stretch, False) if calibration else _UNCALIBRATED, windows(count)
    for times in (slice(0, count), *parts):
        shared = not calibration or times == slice(0, count) or whole.code == "unlike_history"
        verdict = whole if shared or not calibration else calibration.judge(stretch[times], True)
        unread = int(np.count_nonzero(~np.isnan(stretch.variance[times])))
        yield _Judged(slice(first + times.start, first + times.stop), verdict, unread)


def _unfit(calibration: SeriesCalibration, stretch: Stretch, kept: np.ndarray, whole: Verdict) -> Iterator[Finding]:
    """Sensors that passed the screen, but whose residuals have another law than any sound sensor's."""
    if whole.code == "unlike_history":
        evidence, _, remedy = whole.reason.partition(": ")
        yield Finding("shift", "network", None, 0, len(kept) - 1, evidence, remedy)
        return
    limits, sensors = calibration.limits(stretch), np.flatnonzero(~np.isnan(kept).all(0))
    for times in windows(len(kept)) if len(kept) >= FEWEST_SNAPSHOTS else ():
        distances = residual_law.distance(stretch.residuals[times], np.array(limits.law))
        for place in np.flatnonzero(distances > limits.sensor_w_r):
            figures = f"W_r {distances[place]:.3g}, limit {limits.sensor_w_r:.3g}"
            evidence = f"its residuals are unlike those calibrated on ({figures})"
            remedy = "it was kept, since a local event looks the same: check the sensor, and mask it if it is at fault"
            yield Finding("misfit", "sensor", int(sensors[place]), times.start, times.stop - 1, evidence, remedy)


def _windows_table(parts: list[_Judged], series: Series) -> pd.DataFrame:
    rows = []
    for times, (verdict, _, reason, unread_bound, w_r), unread, _ in parts:
        bound = unread_bound and unread_bound * math.sqrt(unread / (times.stop - times.start) / len(series.sensors))
        rows.append(
            (series.times[times.start], series.times[times.stop - 1], verdict, bound, unread_bound, w_r, reason)
        )
    return pd.DataFrame(rows, columns=WINDOW_COLUMNS).astype(dict.fromkeys(("bound", "bound_unread", "w_r"), float))


def _certificate(
    calibration: SeriesCalibration | None, wholes: list[_Judged], parts: list[_Judged], places: int
) -> Certificate:
    """``places`` counts nodes times snapshots. As elsewhere, an error is summed over the channels."""
    worst = max(wholes, key=lambda each: (each.verdict.verdict != "certified", each.verdict.w_r or 0))
    verdict, code, reason, _, w_r = worst.verdict
    if calibration is None:
        return Certificate(verdict, reason, code=code)
    found = Certificate(verdict, reason, None, calibration.level, "sliced", w_x=worst.w_x, code=code, w_r=w_r)
    refused = [each for each in parts if each.verdict.verdict == "refused"]
    if verdict != "certified":
        if len(wholes) == 1:
            return found
        others = f"; {len(parts) - len(refused)} of {len(parts)} windows are not refused"
        return replace(found, reason=f"in snapshots {worst.times.start + 1} to {worst.times.stop}, {reason}{others}")
    if len(refused) > _REFUSED_SHARE * len(parts):
        reason = f"in {len(refused)} of {len(parts)} windows, {refused[0].verdict.reason}"
        return replace(found, verdict="refused", code="misfit_in_windows", reason=reason)
    channels = sum(each.times.start == 0 for each in wholes)
    squares = sum((each.verdict.bound_unread or 0) ** 2 * each.unread for each in wholes)
    unread = sum(each.unread for each in wholes) / channels
    return replace(found, bound_pu=math.sqrt(squares / places), bound_unread=math.sqrt(squares / max(unread, 1)))
