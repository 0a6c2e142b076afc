"""A sensor network's whole series: its spans and channels."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate.findings import Finding, findings_table
from lightning_gtl.certificate.series_verdict import JudgedSpan, judge_span, misfits, series_certificate, windows_table
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.sensor_file import SensorModel
from lightning_gtl.domains.sensors.series import Series
from lightning_gtl.domains.sensors.spans import FEWEST_SENSORS, blended, fill, interval, read_span, screened_history
from lightning_gtl.errors import InputError
from lightning_gtl.inference.tiles import MOST_NODES, MOST_SENSORS

# Priors are fitted span by span. On a large graph, spans and the history are cut to bound the memory.
_LONGEST_SPAN, _SPAN_VALUES, _GAPPY_WORK = 384, 2**19, 2**25
_LONGEST_HISTORY, _HISTORY_VALUES = 2048, 2**23
_MOST_LACKING_IN_A_TILE = 48
# Below this share of the squared errors that the history expects, it is of another and wilder regime.
_CALM = 0.05


def _spans(readings: np.ndarray) -> list[slice]:
    """About equal. One with too few sensors joins the one before it."""
    (count, nodes), read = readings.shape, ~np.isnan(readings)
    lacking = (sensors := int(read.any(0).sum())) - int(read.sum(1).min())
    if nodes > MOST_NODES or sensors > MOST_SENSORS:
        lacking = min(lacking, _MOST_LACKING_IN_A_TILE)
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


class _History(NamedTuple):
    kept: np.ndarray | None
    findings: list[Finding]
    stuck_at: np.ndarray  # [N]: the level of a node whose whole past was left out as stuck, and NaN for the others


def _usable(history: np.ndarray | None, readings: np.ndarray, channel: str) -> _History:
    if (sensors := int((~np.isnan(readings)).any(0).sum())) < FEWEST_SENSORS:
        raise InputError(
            f"there are too few readings{channel}: {sensors} nodes were read, and it takes {FEWEST_SENSORS}"
        )
    stuck_at = np.full(readings.shape[1], np.nan)
    if history is None:
        return _History(None, [], stuck_at)
    if (count := len(kept := history[~np.isnan(history).all(1)])) < FEWEST_SNAPSHOTS:
        raise InputError(
            f"the history is too short{channel}: it has {count} snapshots, and it takes {FEWEST_SNAPSHOTS}"
        )
    recent = kept[-min(_LONGEST_HISTORY, max(64, _HISTORY_VALUES // kept.shape[1])) :]
    kept, found = screened_history(recent)
    for each in found:
        if each.kind == "stuck" and np.isnan(kept[:, each.place]).all():
            stuck_at[each.place] = recent[each.start, each.place]
    remedy = "such values were left out of the history"
    findings = [Finding("history", "sensor", each.place, 0, len(readings) - 1, each.evidence, remedy) for each in found]
    return _History(kept, findings, stuck_at)


@torch.inference_mode()
@torch.autocast("cpu", enabled=False)
def predicted_series(model: SensorModel, series: Series, history: np.ndarray | None) -> Prediction:
    """Each channel is filled by itself."""
    (network, calibration), (snapshots, nodes, count) = model, series.values.shape
    pasts, findings, names = [], [], [f" in channel {each}" * (count > 1) for each in range(count)]
    for channel, name in enumerate(names):
        past = _usable(None if history is None else history[..., channel], series.values[..., channel], name)
        pasts.append(past)
        findings.append(past.findings)
    geometry = Geometry(series.operator, series.positions)
    operators = Operators.of([geometry.flow], [] if history is None else [geometry.flow])
    work = [(channel, times) for channel in range(count) for times in _spans(series.values[..., channel])]
    (values, low, high), judged = np.empty((3, *series.values.shape)), [list[JudgedSpan]() for _ in names]
    for channel, times in tqdm(work, desc="Predicting", unit="span", delay=3, leave=False, disable=len(work) == 1):
        span, bases = read_span(geometry, series.values[times, :, channel], pasts[channel].kept)
        filled = fill(network, span, operators, bases, pasts[channel].stuck_at)
        if filled.stretch.with_past and filled.stretch.misfit < _CALM and not span.overrun:
            alone, bases = read_span(geometry, span.kept, None)
            filled = blended(filled, fill(network, alone, bases=bases))
        if not np.isfinite(filled.values + filled.below + filled.above).all():
            raise InputError(f"the model gave NaN or infinity on these readings{names[channel]}")
        scale = calibration.limits(filled.stretch).interval_scale if calibration else 1.0
        values[times, :, channel] = filled.values
        low[times, :, channel], high[times, :, channel] = interval(filled, span, scale)
        first, w_x = times.start, calibration.w_x(filled.codes) if calibration else None
        judged[channel].append(verdicts := judge_span(calibration, filled.stretch, first, w_x))
        findings[channel] += [each._replace(start=each.start + first, end=each.end + first) for each in span.findings]
        if calibration:
            sensors = np.flatnonzero(~np.isnan(span.kept).all(0))
            findings[channel] += misfits(calibration, filled.stretch, verdicts, sensors)
    certificate = series_certificate(calibration.level if calibration else None, judged, nodes * snapshots)
    by_window = _by_channel([windows_table(each, series.times, nodes) for each in judged])
    by_finding = _by_channel([findings_table(each, series.times, series.sensors) for each in findings])
    return Prediction(values, low, high, None, certificate, by_window, by_finding)


def _by_channel(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=range(len(tables)), names=["channel"]).reset_index(0).reset_index(drop=True)
