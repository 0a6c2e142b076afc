"""``gtl predict GRAPH READINGS``."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.certificate.verdict import as_json
from lightning_gtl.cli import stale
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import keep_inputs
from lightning_gtl.cli.predict_mesh import predict_mesh, verdict_line
from lightning_gtl.data.mesh_graphs import is_meshes
from lightning_gtl.data.mesh_tables import TableOptions
from lightning_gtl.deploy.prediction import Prediction
from lightning_gtl.deploy.predictor import Predictor
from lightning_gtl.domains.sensors.readers.graphs import is_npz
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.points import asked_points
from lightning_gtl.domains.sensors.series import Series, checked_series
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import check_folder, replacing
from lightning_gtl.io.netcdf import write_netcdf, xarray
from lightning_gtl.report.page import render_prediction
from lightning_gtl.report.sensor_points import points_table
from lightning_gtl.report.sensor_result import SensorResult
from lightning_gtl.report.tables import write_csv
from lightning_gtl.tables.times import Clock

_REPORTS = ("windows.csv", "findings.csv", "certificate.json", "prediction.html")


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
    covariates: list[str],
    step: str | None,
    angles: bool,
    angle_names: list[str] | None,
    at: Path | None,
    raster: float | None,
    netcdf: bool,
) -> None:
    if is_meshes(graph, chosen=True):
        given: dict[str, object] = {"positions": positions, "step": step}
        given |= {"day-first": day_first is not None, "timezone": timezone}
        given |= {"undirected": undirected, "covariate": covariates, "angles": angles or angle_names}
        given |= {"at": at, "raster": raster is not None, "netcdf": netcdf}
        if flags_given := [f"--{name}" for name, value in given.items() if value]:
            raise InputError(f"{listing(flags_given)} is for sensor networks, and {graph} is a mesh")
        return predict_mesh(graph, readings, history, model, out, TableOptions(columns or (), decimal, missing))
    check_folder(out)
    estimates = ["estimates"] + ["points"] * (at is not None or raster is not None)
    files = [*(name + (".nc" if netcdf else ".csv") for name in estimates), *_REPORTS]
    keep_inputs(inputs := [graph, readings, history, positions, model, at], [out / name for name in files])
    if netcdf:
        xarray()
    flags = angles or _angle_flags(angle_names, columns or [])
    reading = Reading(columns or (), Clock(day_first, timezone), decimal, missing, undirected, covariates, flags, step)
    with plain_warnings() as warned:
        predictor = Predictor.load(model)
        options = {"covariates": covariates or None, "angles": flags or None, "step": step, "at": at, "raster": raster}
        predictor._check_options(options)
        series, past = checked_series(graph, readings, history, positions, reading)
        asked = asked_points(at, raster, series, reading)
        reading.refuse_unused_columns()
        frame = _frame(series, reading)
        found = predictor.predict(
            # An .npz file may have descriptors, which a model of the user's own graphs reads.
            graph if is_npz(graph) else series,
            frame,
            past,
            series.positions if is_npz(graph) else None,
            covariates=series.covariates,
            angles=flags,
            below_limit=None if series.below_limit is None else series.below_limit.reshape(frame.shape),
            at=asked,
        )
    _note_slopes(found, series, reading)
    if found.values.size < series.values[..., 0].size or found.values.shape[1] != len(series.sensors):
        raise InputError("the model predicts for a whole graph, and not for its nodes: use Predictor in Python")
    values, low, high = map(np.atleast_3d, (found.values, found.low, found.high))
    channels = _channels(values.shape[2], series, reading)
    windows, findings = (
        each.replace({"channel": dict(enumerate(channels))}) for each in (found.windows, found.findings)
    )
    result = SensorResult(series, values, low, high, found.certificate, windows, findings, channels, reading.remarks)
    result.shows_angles = bool(np.ravel(flags)[0])
    page = render_prediction(result)

    earlier = stale.predictions(out)
    # Every file, or none.
    with ExitStack() as outputs:
        *arrays, by_window, by_finding, verdict, html = (outputs.enter_context(replacing(out / name)) for name in files)
        if netcdf:
            for each, path in zip(filter(None, (found, found.points)), arrays, strict=True):
                write_netcdf(each.to_xarray(), path)
        else:
            write_csv(result.estimates(), arrays[0], exact=("value", "low", "high", "reading"))
            if found.points:
                write_csv(points_table(found.points), arrays[1], exact=(*found.points.coordinates,))
        for table, path in ((result.windows, by_window), (result.findings, by_finding)):
            write_csv(table, path, exact=("start", "end", "index"))
        verdict.write_text(as_json(found.certificate), encoding="utf-8")
        html.write_text(page, encoding="utf-8")
    stale.remove(earlier, [out / name for name in files], inputs)
    for note in result.notes:
        if note not in warned:
            say(f"Note: {note}")
    if found.points:
        print(f"Wrote {out / files[1]}: {found.points.certificate.reason}")
    _summarise(result, out)


def _angle_flags(names: list[str] | None, columns: list[tuple[str, str]]) -> list[bool] | bool:
    channels = [name for role, name in columns if role == "value"]
    if unknown := [name for name in names or () if name not in channels]:
        raise InputError(f"--angle names a channel: give --column value={unknown[0]} too, or --angles for all values")
    return [name in names for name in channels] if names else False


def _note_slopes(found: Prediction, series: Series, reading: Reading) -> None:
    if found.slopes is None or series.covariates is None:
        return
    for name, slopes in zip(series.covariates, np.atleast_3d(found.slopes).swapaxes(0, 1), strict=True):
        means = listing(f"{each:.3g}" for each in slopes.mean(0))
        effect = f"a mean slope of {means} a unit" if slopes.any() else "no effect that the readings bear out"
        reading.say(f"the covariate {name} has {effect}")


def _channels(count: int, series: Series, reading: Reading) -> list[str]:
    if len(stated := [name for role, name in reading.columns if role == "value"]) == count:
        return stated
    if series.channels is not None and len(series.channels) == count:
        return [*map(str, series.channels)]
    return [f"channel {at}" for at in range(count)] if count > 1 else ["value"]


def _frame(series: Series, reading: Reading) -> pd.DataFrame:
    """So that windows and findings name the files' own times and ids."""
    snapshots, _, count = series.values.shape
    columns = (
        pd.MultiIndex.from_product([series.sensors, _channels(count, series, reading)]) if count > 1 else series.sensors
    )
    return pd.DataFrame(series.values.reshape(snapshots, -1), series.times, columns)


def _summarise(result: SensorResult, out: Path) -> None:
    certificate, (snapshots, sensors, _) = result.certificate, result.values.shape
    print(f"Estimated {snapshots} snapshots at {sensors} sensors, of which {result.read.mean():.0%} were read")
    if len(result.findings):
        kinds = ", ".join(f"{count} {kind}" for kind, count in result.findings["kind"].value_counts().items())
        print(f"Findings: {kinds}: see {out / 'findings.csv'}")
    print(verdict_line(certificate))
    print(f"Open {out / 'prediction.html'} in a browser")
