"""Covariates, angles, detection limits, repeats, steps and points, in files and DataFrames."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.series import checked_series, read_series

PAIR = pd.DataFrame({"x": [0, 1], "y": [0, 0]}, ["a", "b"])
nan = np.nan


@pytest.fixture(params=["file", "frame"])
def read(request, tmp_path):
    def read(text, **settings):
        (source := tmp_path / "readings.csv").write_text(text, encoding="utf-8")
        if request.param == "frame":
            source = pd.read_csv(io.StringIO(text), sep=None, engine="python", index_col=0, parse_dates=[0])
        return checked_series(PAIR, source, source if settings.pop("past", 0) else None, reading=Reading(**settings))

    return read


def test_bounds_as_they_are_written(read):
    text = "time;a;b\n2025-01-13;<0,7;1,5\n2025-01-14;< 0,25;>20\n2025-01-15;<=1;\u22640,5\n"
    with pytest.warns(UserWarning, match="overlaps"):
        series, past = read(text, past=True)
    assert series.values[..., 0].tolist() == [[0.7, 1.5], [0.25, 20], [1, 0.5]]
    assert series.below_limit[..., 0].tolist() == [[1, 0], [1, -1], [1, 1]]
    assert past[..., 0].tolist() == [[0.35, 1.5], [0.125, 20], [0.5, 0.25]]


def test_a_bound_needs_its_number(read):
    with pytest.raises(gtl.InputError, match="'<LOD', which states no detection limit"):
        read("time,a,b\n2025-01-13,<0.7,<LOD\n")


def test_training_takes_half_the_limit():
    (series,) = read_series(pd.DataFrame({"a": ["<0.8", "2"], "b": ["1", "3"]}), PAIR)
    assert series.values[..., 0].tolist() == [[0.4, 1], [2, 3]]


@pytest.mark.parametrize(("angles", "mean"), [(False, 190), (True, 10)])
def test_repeats_are_averaged(read, angles, mean):
    with pytest.warns(UserWarning, match="averaged"):
        series, _ = read("time,a,b\n2025-01-13,350,0.1\n2025-01-13,30,\n2025-01-14,5,6\n", angles=angles)
    np.testing.assert_allclose(series.values[..., 0], [[mean, 0.1], [5, 6]])


def test_a_step_averages_and_leaves_empty_snapshots(read):
    rows = "00:07,1,<1", "00:31,2,<3", "00:59,6,", "02:00,<1,5", "02:11,2.5,"
    series, _ = read("time,a,b\n" + "".join(f"2025-01-13 {row}\n" for row in rows), step="1h")
    assert series.times.equals(pd.date_range("2025-01-13", periods=3, freq="h"))
    np.testing.assert_array_equal(series.values[..., 0], [[3, 2], [nan, nan], [1.5, 5]])
    assert series.below_limit[..., 0].tolist() == [[0, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize(("step", "cause"), [("15", "such as 15min"), ("soon", "such as"), ("1ns", "past the limit")])
def test_bad_steps(read, step, cause):
    with pytest.raises(gtl.InputError, match=cause):
        read("time,a,b\n2025-01-13,1,2\n2025-01-14,3,4\n", step=step)


@pytest.fixture
def air(tmp_path, monkeypatch):
    """The truth at 24 stations, of which the first 16 are read."""
    monkeypatch.chdir(tmp_path)
    rng, ids = np.random.default_rng(0), pd.Index([f"s{each}" for each in range(24)], name="id")
    stations = pd.DataFrame([47, 8, 200] + rng.random((24, 3)) * [1, 1, 2000], ids, ["lat", "lon", "Elevation (m)"])
    latitude, _, height = stations.to_numpy().T
    values = 20 + np.sin(3 * latitude + np.arange(6)[:, None]) - 0.0065 * height + rng.normal(0, 0.1, (6, 24))
    truth = pd.DataFrame(values.round(2), pd.date_range("2025-01-13", periods=6, freq="h", name="time"), ids)
    stations.to_csv("stations.csv")
    stations[16:].add([1e-3, 0, 0]).to_csv("places.csv")
    truth.iloc[:, :16].to_csv("air.csv")
    # The page has tests of its own, and takes most of the time.
    monkeypatch.setattr("lightning_gtl.cli.predict.render_prediction", lambda result: "")
    return truth


def predict(readings, *options):
    return main(["predict", "stations.csv", readings, "--out", "found", *options])


def written(name, column="value"):
    return pd.read_csv(f"found/{name}.csv")[column].to_numpy().reshape(6, -1)


@pytest.mark.parametrize("option", ["--covariate=elevation", "--column=z=elevation"])
def test_the_height_serves_stations_and_points(air, capsys, option):
    assert predict("air.csv", option, "--at", "places.csv") == 0
    for found in (written("estimates")[:, 16:], written("points")):
        assert np.abs(found - air.to_numpy()[:, 16:]).mean() < 0.2
    assert written("points", "point")[0].tolist() == air.columns[16:].tolist()
    assert "a mean slope of -0.006" in capsys.readouterr().out


def test_a_raster_as_csv_and_as_netcdf(air):
    xarray = pytest.importorskip("xarray")
    assert predict("air.csv", "--raster=0.25") == 0
    table = pd.read_csv("found/points.csv", parse_dates=["time"]).set_index(["time", "latitude", "longitude"])
    assert predict("air.csv", "--raster=0.25", "--netcdf") == 0
    raster, nodes = (xarray.load_dataset(f"found/{name}.nc") for name in ("points", "estimates"))
    assert raster["latitude"].values.tolist() == [47, 47.25, 47.5, 47.75, 48]
    xarray.testing.assert_allclose(raster, table.to_xarray())
    np.testing.assert_array_equal(nodes["value"].sel(sensor="s3"), air["s3"])
    assert main(["predict", "found/estimates.nc", "air.csv", "--out=again", "--at=found/points.nc"]) == 0
    np.testing.assert_allclose(pd.read_csv("again/points.csv")["value"], table["value"])


def test_one_channel_of_angles_and_one_with_limits(air):
    wind, amount = (5 * (air - 12)).round() % 360, air.mask(air < 10, 10)
    table = pd.concat({"dir": wind, "pm": amount.astype(object).mask(air < 10, "<10")}, axis=1)
    table.stack(future_stack=True).query("id < 's5'").to_csv("both.csv")
    assert predict("both.csv", "--column=value=pm", "--column=value=dir", "--angle=dir") == 0
    values, marked = written("estimates"), written("estimates", "below_limit")[:, ::2] == 1
    np.testing.assert_array_equal(marked, (air < 10) & (air.columns < "s5"))
    assert values[:, ::2][marked].max() < 10
    assert np.abs((values[:, 1::2] + 180) % 360 - 180).max() < 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--covariate=slope"], "column for the covariate slope"),
        (["--covariate=id"], "id in line 2 is 's0', not a number"),
        (["--angle=dir"], "--column value=dir"),
        (["--raster=0.0001"], "past the limit of 1,000,000"),
        (["--at=air.csv"], "air.csv: it needs the columns x and y"),
        (["--step=1h", f"--model={Path(__file__).parent}/fixtures/format-1/any-graph.safetensors"], "takes step"),
    ],
)
def test_bad_options_write_nothing(air, capsys, options, cause):
    assert predict("air.csv", *options) == 2
    assert cause in capsys.readouterr().err
    assert not Path("found").exists()
