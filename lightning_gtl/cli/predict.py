"""``gtl predict GRAPH READINGS``."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.certificate.verdict import as_json
from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.outputs import keep_inputs
from lightning_gtl.deploy.predictor import Predictor
from lightning_gtl.domains.sensors.readers.graphs import is_npz
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.series import Series, checked_series
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder, replacing
from lightning_gtl.report.page import render_prediction
from lightning_gtl.report.sensor_result import SensorResult
from lightning_gtl.report.tables import write_csv
from lightning_gtl.tables.times import Clock

_FILES = ("estimates.csv", "windows.csv", "findings.csv", "certificate.json", "prediction.html")


def predict(
    graph: Path,
    readings: Path,
    history: Path | None,
    positions: Path | None,
    model: Path | None,
    out: Path,
    columns: list[tuple[str, str]] | None,
    day_first: bool | None,
    timezone: str | None,
    decimal: str | None,
    missing: list[float],
    undirected: bool,
) -> None:
    check_folder(out)
    keep_inputs([graph, readings, history, positions, model], [out / name for name in _FILES])
    reading = Reading(columns or (), Clock(day_first, timezone), decimal, missing, undirected)
    with plain_warnings() as warned:
        predictor = Predictor.load(model)
        series, past = checked_series(graph, readings, history, positions, reading)
        reading.refuse_unused_columns()
        # An .npz file may have descriptors, which a model of the user's own graphs reads.
        network = graph if is_npz(graph) else series
        found = predictor.predict(network, _frame(series, reading), history=past, positions=series.positions)
    if found.values.size < series.values[..., 0].size or found.values.shape[1] != len(series.sensors):
        raise InputError("the model predicts for a whole graph, and not for its nodes: use Predictor in Python")
    values, low, high = map(np.atleast_3d, (found.values, found.low, found.high))
    channels = _channels(values.shape[2], reading)
    windows, findings = (
        each.replace({"channel": dict(enumerate(channels))}) for each in (found.windows, found.findings)
    )
    result = SensorResult(series, values, low, high, found.certificate, windows, findings, channels, reading.remarks)
    page = render_prediction(result)

    # Every file, or none.
    with ExitStack() as outputs:
        *tables, verdict, html = (outputs.enter_context(replacing(out / name)) for name in _FILES)
        for table, path in zip((result.estimates(), result.windows, result.findings), tables, strict=True):
            write_csv(table, path, exact=("value", "low", "high", "reading", "start", "end", "index"))
        verdict.write_text(as_json(found.certificate), encoding="utf-8")
        html.write_text(page, encoding="utf-8")
    for note in result.notes:
        if note not in warned:
            print(f"Note: {note}")
    _summarise(result, out)


def _channels(count: int, reading: Reading) -> list[str]:
    if len(stated := [name for role, name in reading.columns if role == "value"]) == count:
        return stated
    return [f"channel {at}" for at in range(count)] if count > 1 else ["value"]


def _frame(series: Series, reading: Reading) -> pd.DataFrame:
    """So that windows and findings name the files' own times and ids."""
    snapshots, _, count = series.values.shape
    columns = pd.MultiIndex.from_product([series.sensors, _channels(count, reading)]) if count > 1 else series.sensors
    return pd.DataFrame(series.values.reshape(snapshots, -1), series.times, columns)


def _summarise(result: SensorResult, out: Path) -> None:
    certificate, (snapshots, sensors, _) = result.certificate, result.values.shape
    print(f"Estimated {snapshots} snapshots at {sensors} sensors, of which {result.read.mean():.0%} were read")
    if len(result.findings):
        kinds = ", ".join(f"{count} {kind}" for kind, count in result.findings["kind"].value_counts().items())
        print(f"Findings: {kinds}: see {out / 'findings.csv'}")
    bound = "" if certificate.bound is None else f" to an RMSE of {certificate.bound:.3g}"
    if certificate.bound_unread is not None:
        bound = f" to an RMSE of {certificate.bound_unread:.3g} at the unread values"
    print(f"Certificate: {certificate.verdict}{bound}: {certificate.reason}")
    print(f"Open {out / 'prediction.html'} in a browser")
