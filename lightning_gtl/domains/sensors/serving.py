"""A sensor network's whole series: its spans and channels."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate.findings import Finding, findings_table
from lightning_gtl.certificate.risk import w_x_of
from lightning_gtl.data.graph import Structure
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.serving import Serving
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.screened import screened_spans
from lightning_gtl.domains.sensors.series import Series, checked_series
from lightning_gtl.domains.sensors.span_estimates import SpanEstimate, blended, estimate_spans
from lightning_gtl.domains.sensors.spans import FEWEST_SENSORS, ScreenedSpan, read_span, screened_history
from lightning_gtl.domains.sensors.verdicts import JudgedSpan, judge_span, misfits, series_certificate, windows_table
from lightning_gtl.errors import InputError
from lightning_gtl.inference.tiles import MOST_NODES, MOST_SENSORS
from lightning_gtl.io.graph_files import Fields
from lightning_gtl.nn.network import DualPathNetwork

_MOST_CODES = 4096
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


def _estimated(
    network: DualPathNetwork, geometry: Geometry, operators: Operators, readings: np.ndarray, history: _History
) -> tuple[ScreenedSpan, SpanEstimate]:
    span, bases = read_span(geometry, readings, history.kept)
    (found,) = estimate_spans(network, screened_spans([span], operators, bases), history.stuck_at)
    if found.residuals.with_history and found.residuals.misfit < _CALM and not span.overrun:
        alone, bases = read_span(geometry, span.kept, None)
        found = blended(found, *estimate_spans(network, screened_spans([alone], bases=bases)))
    return span, found


class _Site(Structure):
    """A series' graph, which its reader has checked, with the labels of its snapshots and nodes."""

    def __init__(self, series: Series, history: np.ndarray | None) -> None:
        self.operator, self.positions, self.history = series.operator, series.positions, history
        self.times, self.sensors = series.times, series.sensors


class SensorServing(Serving):
    def inputs(
        self, network: DualPathNetwork, graph: object, readings: object, given: Fields
    ) -> tuple[Structure, np.ndarray]:
        if given.get("descriptors") is not None:
            raise InputError("a model of sensor networks takes no descriptors: give coordinates as positions")
        history = (
            graph.history if isinstance(graph, Structure) and given.get("history") is None else given.get("history")
        )
        series, history = checked_series(graph, readings, history, given.get("positions"))
        return _Site(series, history), series.values

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=False)
    def predict(self, model: Model, structure: Structure, values: np.ndarray) -> Prediction:
        """Each channel is filled by itself."""
        (network, calibration), (snapshots, nodes, count), history = model, values.shape, structure.history
        names = [f" in channel {each}" * (count > 1) for each in range(count)]
        histories = [
            _usable(None if history is None else history[..., channel], values[..., channel], name)
            for channel, name in enumerate(names)
        ]
        findings = [each.findings for each in histories]
        judged = [list[JudgedSpan]() for _ in names]
        geometry = Geometry(structure.operator, structure.positions)
        operators = Operators.of([geometry.flow], [] if history is None else [geometry.flow])
        work = [(channel, times) for channel in range(count) for times in _spans(values[..., channel])]
        mean, low, high = np.empty((3, *values.shape))
        for channel, times in tqdm(work, desc="Predicting", unit="span", delay=3, leave=False, disable=len(work) == 1):
            span, found = _estimated(network, geometry, operators, values[times, :, channel], histories[channel])
            if not np.isfinite(found.values + found.below + found.above).all():
                raise InputError(f"the model gave NaN or infinity on these readings{names[channel]}")
            scale = calibration.constants[found.residuals.kind].interval_scale[0] if calibration else 1.0
            mean[times, :, channel] = found.values
            low[times, :, channel] = (found.values - scale * found.below).clip(*span.limits)
            high[times, :, channel] = (found.values + scale * found.above).clip(*span.limits)
            codes = found.student_codes[None, :: -(-nodes // _MOST_CODES)]
            w_x = float(w_x_of(calibration, codes)) if calibration else None
            first = times.start
            judged[channel].append(verdicts := judge_span(calibration, found.residuals, first, w_x))
            findings[channel] += [
                each._replace(start=each.start + first, end=each.end + first) for each in span.findings
            ]
            if calibration:
                sensors = np.flatnonzero(~np.isnan(span.kept).all(0))
                findings[channel] += misfits(calibration, found.residuals, verdicts, sensors)
        labels = structure.times if isinstance(structure, _Site) else pd.RangeIndex(snapshots)
        ids = structure.sensors if isinstance(structure, _Site) else pd.RangeIndex(nodes)
        certificate = series_certificate(calibration, judged, labels, nodes)
        by_window = _by_channel([windows_table(each, labels, nodes) for each in judged])
        by_finding = _by_channel([findings_table(each, labels, ids) for each in findings])
        return Prediction(mean, low, high, None, certificate, by_window, by_finding)


def _by_channel(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=range(len(tables)), names=["channel"]).reset_index(0).reset_index(drop=True)
