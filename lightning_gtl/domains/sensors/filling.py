"""The steps that fill one channel of a series: its spans, the history that serves them, and each span's estimate."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.domains.sensors.fits import Fits
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.screened import screened_spans
from lightning_gtl.domains.sensors.span_estimates import SpanEstimate, blended, estimate_spans, history_misleads
from lightning_gtl.domains.sensors.spans import FEWEST_SENSORS, ScreenedSpan, screened_history, screened_span
from lightning_gtl.errors import InputError
from lightning_gtl.nn.network import DualPathNetwork

# Priors are fitted span by span. On a large graph, spans and the history are cut to bound the memory.
_LONGEST_SPAN, _SPAN_VALUES = 384, 2**19
_LONGEST_HISTORY, _HISTORY_VALUES = 2048, 2**23
_OUTAGE_MARGIN = 64


class Span(NamedTuple):
    times: slice  # the snapshots that it fills
    rows: np.ndarray  # those that it reads, in their order: the same, unless they have too few sensors


def spans_of(readings: np.ndarray) -> list[Span]:
    """About equal. One with too few sensors, as in an outage, also reads the nearest that has enough."""
    (count, nodes), read = readings.shape, ~np.isnan(readings)
    longest = min(_LONGEST_SPAN, max(1, _SPAN_VALUES // nodes))
    parts = -(-count // longest)
    own = np.split(np.arange(count), np.arange(1, parts) * count // parts)
    sufficient = np.flatnonzero([read[rows].any(0).sum() >= FEWEST_SENSORS for rows in own])
    spans = []
    for index, rows in enumerate(own):
        if len(sufficient):
            lent = own[sufficient[np.abs(sufficient - index).argmin()]]
        else:
            lent = read[:, read.any(0)].argmax(0)[:FEWEST_SENSORS]
        # Some of the time between the two stays, or old readings would seem fresh.
        margin = min(longest // 4, _OUTAGE_MARGIN)
        first = max(rows[0] - margin, min(rows[0], lent[0]))
        last = min(rows[-1] + margin, max(rows[-1], lent[-1]))
        spans.append(Span(slice(int(rows[0]), int(rows[-1]) + 1), np.union1d(np.arange(first, last + 1), lent)))
    return spans


class History(NamedTuple):
    kept: np.ndarray | None
    findings: list[Finding]
    stuck_at: np.ndarray  # [N]: the level of a node whose whole past was left out as stuck, and NaN for the others
    fits: Fits


def in_channel(channel: int, channels: int) -> str:
    """For a message."""
    return f" in channel {channel}" * (channels > 1)


def usable_history(history: History | np.ndarray | None, readings: np.ndarray, channel: str) -> History:
    """Its findings last as long as the ``readings`` [T, N]."""
    if (sensors := int((~np.isnan(readings)).any(0).sum())) < FEWEST_SENSORS:
        raise InputError(
            f"there are too few readings{channel}: {sensors} nodes were read, and it takes {FEWEST_SENSORS}"
        )
    if not isinstance(history, History):
        history = history_of(history, readings.shape[1], channel, remembers=False)
    return history._replace(findings=[each._replace(end=len(readings) - 1) for each in history.findings])


def history_of(history: np.ndarray | None, nodes: int, channel: str, remembers: bool) -> History:
    stuck_at = np.full(nodes, np.nan)
    if history is None:
        return History(None, [], stuck_at, Fits(None, remembers))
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
    findings = [Finding("history", "sensor", each.place, 0, 0, each.evidence, remedy) for each in found]
    return History(kept, findings, stuck_at, Fits(kept, remembers))


class FilledSpan(NamedTuple):
    times: slice
    estimate: SpanEstimate
    limits: tuple[float, float]  # as in ``ScreenedSpan``
    findings: list[Finding]  # their times count from the series' start
    sensors: np.ndarray  # the nodes of the residuals' columns


def filled_span(
    network: DualPathNetwork,
    geometry: Geometry,
    operators: Operators,
    readings: np.ndarray,
    span: Span,
    history: History,
    revise: Callable[[ScreenedSpan, SpanEstimate], tuple[ScreenedSpan, SpanEstimate]],
) -> FilledSpan:
    """``readings`` [T, N] are the whole series'. ``revise`` has the last word on the span's rows."""
    screened, found = revise(*_estimated(network, geometry, operators, readings[span.rows], history))
    first, stop = span.times.start, span.times.stop
    if len(span.rows) > stop - first:
        own = slice(*np.searchsorted(span.rows, [first, stop]))
        parts = {name: getattr(found, name)[own] for name in ("values", "below", "above")}
        found = replace(found, **parts, residuals=found.residuals.window(own))
    findings = [
        each._replace(start=max(first, int(span.rows[each.start])), end=min(stop - 1, int(span.rows[each.end])))
        for each in screened.findings
        if span.rows[each.start] < stop and span.rows[each.end] >= first
    ]
    return FilledSpan(span.times, found, screened.limits, findings, np.flatnonzero(~np.isnan(screened.kept).all(0)))


def _estimated(
    network: DualPathNetwork, geometry: Geometry, operators: Operators, readings: np.ndarray, history: History
) -> tuple[ScreenedSpan, SpanEstimate]:
    fit = history.fits.to(geometry, readings)
    span, bases = screened_span(fit, readings), fit.priors.bases
    (found,) = estimate_spans(network, screened_spans([span], operators, bases), history.stuck_at)
    if found.residuals.with_history and not span.overrun and history_misleads(span, found):
        alone = screened_span(fit.without_history(), span.kept)
        found = blended(span, found, *estimate_spans(network, screened_spans([alone], bases=bases)))
    return span, found
