"""A sensor network's whole series: its spans and channels."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate.findings import findings_table
from lightning_gtl.certificate.reasons import Verdict
from lightning_gtl.certificate.risk import w_x_of
from lightning_gtl.certificate.verdict import certificate_of
from lightning_gtl.data.graph import Structure
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.serving import Serving
from lightning_gtl.domains.sensors.filling import History, filled_span, in_channel, spans_of, usable_history
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.prepared import PreparedSite
from lightning_gtl.domains.sensors.readers.averaging import angle_channels
from lightning_gtl.domains.sensors.readers.covariates import covariate_names, warn_of_extremes
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.points import Asked, asked_points
from lightning_gtl.domains.sensors.screen import screen_record
from lightning_gtl.domains.sensors.series import Series, checked_series, checked_site
from lightning_gtl.domains.sensors.steps.channel import Options, Steps
from lightning_gtl.domains.sensors.steps.refit import Refit
from lightning_gtl.domains.sensors.verdicts import JudgedSpan, judge_span, misfits, series_certificate, windows_table
from lightning_gtl.errors import InputError
from lightning_gtl.io.graph_files import Fields
from lightning_gtl.io.silence import FILTERS_LOCK
from lightning_gtl.nn.network import DualPathNetwork

_MOST_CODES = 4096


class _Site(Structure):
    """A series' graph, which its reader has checked, with its labels and what was asked of it."""

    prepared: PreparedSite | None = None

    def __init__(self, series: Series, history: np.ndarray | None, options: Options, asked: Asked | None) -> None:
        self.operator, self.positions, self.history = series.operator, series.positions, history
        self.series, self.options, self.asked = series, options, asked


class SensorServing(Serving):
    def check_options(self, given: Fields) -> None:
        if given.get("descriptors") is not None:
            raise InputError("a model of sensor networks takes no descriptors: give coordinates as positions")

    def prepare(self, network: DualPathNetwork, graph: object, given: Fields) -> PreparedSite:
        self.check_options(given)
        return PreparedSite(graph, _history_in(graph, given), given.get("positions"), _reading(given))

    def site(self, network: DualPathNetwork, graph: object, given: Fields) -> tuple[Structure, pd.Index]:
        self.check_options(given)
        found, history, _ = checked_site(graph, _history_in(graph, given), given.get("positions"), Reading())
        if history is not None:
            history = np.stack([screen_record(each)[0] for each in history.transpose(2, 0, 1)], axis=2)
        positions = found.positions if found.positions is not None and np.ptp(found.positions, axis=0).any() else None
        return Structure(found.operator, None, None, found.name, positions, history), found.sensors

    def inputs(
        self, network: DualPathNetwork, graph: object, readings: object, given: Fields
    ) -> tuple[Structure, np.ndarray]:
        self.check_options(given)
        reading, prepared = _reading(given), graph if isinstance(graph, PreparedSite) else None
        series, history = checked_series(
            prepared.network if prepared else graph,
            readings,
            _history_in(graph, given),
            given.get("positions"),
            reading,
            given.get("covariates"),
            given.get("below_limit"),
        )
        history = prepared.history_for(series) if prepared else history
        options = Options(angle_channels(reading.angles, series.values.shape[2]), below_limit=series.below_limit)
        if series.covariates is not None:
            if options.is_angle.all():
                raise InputError("angles take no covariates: leave those out")
            options.covariates = series.covariates.to_numpy()
            warn_of_extremes(series.covariates, series.values, history, reading)
        if asked := asked_points(given.get("at"), given.get("raster"), series, reading):
            options.points = asked.points
        site = _Site(series, history, options, asked)
        site.prepared = prepared
        return site, series.values

    @torch.inference_mode()
    def predict(self, model: Model, structure: Structure, values: np.ndarray) -> Prediction:
        """Each channel is filled by itself."""
        (network, calibration), (snapshots, nodes, count), history = model, values.shape, structure.history
        names = [in_channel(each, count) for each in range(count)]
        site = structure if isinstance(structure, _Site) else None
        options = site.options if site else Options(np.zeros(count, dtype=bool))
        steps = [Steps(options, values, history, channel) for channel in range(count)]
        prepared, histories = site.prepared if site else None, list[History]()
        for channel, own in enumerate(steps):
            # A history of angles is unwrapped about each call's readings, so no fit to it lasts.
            kept = prepared.screened_history(channel) if prepared and not options.is_angle[channel] else own.history
            histories.append(usable_history(kept, own.readings, names[channel]))
        findings = [each.findings for each in histories]
        judged = [list[JudgedSpan]() for _ in names]
        geometry = prepared.geometry if prepared else Geometry(structure.operator, structure.positions)
        taught = [] if history is None else [geometry.flow]
        operators = prepared.operators if prepared else Operators.of([geometry.flow], taught)
        work = [(channel, span) for channel in range(count) for span in spans_of(values[..., channel])]
        mean, low, high = estimates = np.empty((3, *values.shape))
        refit = Refit(network, geometry, operators)
        for channel, span in tqdm(work, desc="Predicting", unit="span", delay=3, leave=False, disable=len(work) == 1):
            own, past = steps[channel], histories[channel]
            revise = partial(own.revise, refit, past.kept, span)
            filled = filled_span(network, geometry, operators, own.readings, span, past, revise)
            times, found = filled.times, filled.estimate
            if not np.isfinite(found.values + found.below + found.above).all():
                raise InputError(f"the model gave NaN or infinity on these readings{names[channel]}")
            scale = calibration.constants[found.residuals.kind].interval_scale[0] if calibration else 1.0
            mean[times, :, channel] = found.values
            low[times, :, channel] = (found.values - scale * found.below).clip(*filled.limits)
            high[times, :, channel] = (found.values + scale * found.above).clip(*filled.limits)
            codes = found.student_codes[None, :: -(-nodes // _MOST_CODES)]
            w_x = float(w_x_of(calibration, codes)) if calibration else None
            judged[channel].append(verdicts := judge_span(calibration, found.residuals, times.start, w_x))
            findings[channel] += filled.findings
            if calibration:
                findings[channel] += misfits(calibration, found.residuals, verdicts, filled.sensors)
        for channel, own in enumerate(steps):
            own.finish(estimates[..., channel])
        labels = site.series.times if site else pd.RangeIndex(snapshots)
        ids = site.series.sensors if site else pd.RangeIndex(nodes)
        certificate = series_certificate(calibration, judged, labels, nodes)
        with FILTERS_LOCK:
            by_window = _by_channel([windows_table(each, labels, nodes) for each in judged])
            by_finding = _by_channel([findings_table(each, labels, ids) for each in findings])
            prediction = Prediction(mean, low, high, None, certificate, by_window, by_finding)
            return _completed(prediction, site, steps) if site else prediction


def _history_in(graph: object, given: Fields) -> object:
    return graph.history if isinstance(graph, Structure) and given.get("history") is None else given.get("history")


def _reading(given: Fields) -> Reading:
    angles = cast(bool, given.get("angles")) if np.any(given.get("angles")) else False
    return Reading(covariates=covariate_names(given.get("covariates")), angles=angles, step=given.get("step"))


def _completed(found: Prediction, site: _Site, steps: list[Steps]) -> Prediction:
    """With its labels, its slopes and its points."""
    series, points = site.series, None
    time = {"time": ("time", series.times)}
    channel = {"channel": ("channel", pd.RangeIndex(len(steps)))}
    if series.channels is not None and len(series.channels) == len(steps):
        channel = {"channel": ("channel", series.channels)}
    if site.asked:
        arrays = np.stack([each.at_points for each in steps], -1).reshape(3, -1, *site.asked.shape, len(steps))
        mean, low, high = arrays
        certificate = certificate_of(Verdict.of("not_nodes"), None)
        points = Prediction(mean, low, high, None, certificate, coordinates=time | site.asked.coordinates | channel)
    coordinates = time | {"sensor": ("sensor", series.sensors)} | channel
    coordinates |= {name: ("sensor", pd.Index(each)) for name, each in series.coordinates.items()}
    slopes = None if series.covariates is None else np.stack([each.slopes for each in steps], -1)
    return replace(found, slopes=slopes, points=points, coordinates=coordinates)


def _by_channel(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=range(len(tables)), names=["channel"]).reset_index(0).reset_index(drop=True)
