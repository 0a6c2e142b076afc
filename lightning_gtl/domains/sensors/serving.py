"""A sensor network's whole series: its spans and channels."""

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from lightning_gtl.certificate.findings import findings_table
from lightning_gtl.certificate.risk import w_x_of
from lightning_gtl.data.graph import Structure
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.serving import Serving
from lightning_gtl.domains.sensors.filling import filled_span, spans_of, usable_history
from lightning_gtl.domains.sensors.geometry import Geometry, Operators
from lightning_gtl.domains.sensors.series import Series, checked_series
from lightning_gtl.domains.sensors.verdicts import JudgedSpan, judge_span, misfits, series_certificate, windows_table
from lightning_gtl.errors import InputError
from lightning_gtl.io.graph_files import Fields
from lightning_gtl.nn.network import DualPathNetwork

_MOST_CODES = 4096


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
            usable_history(None if history is None else history[..., channel], values[..., channel], name)
            for channel, name in enumerate(names)
        ]
        findings = [each.findings for each in histories]
        judged = [list[JudgedSpan]() for _ in names]
        geometry = Geometry(structure.operator, structure.positions)
        operators = Operators.of([geometry.flow], [] if history is None else [geometry.flow])
        work = [(channel, span) for channel in range(count) for span in spans_of(values[..., channel])]
        mean, low, high = np.empty((3, *values.shape))
        for channel, span in tqdm(work, desc="Predicting", unit="span", delay=3, leave=False, disable=len(work) == 1):
            filled = filled_span(network, geometry, operators, values[..., channel], span, histories[channel])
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
