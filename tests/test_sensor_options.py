"""Covariates, angles, detection limits and points, on arrays."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.steps.angles import look_like_angles, wrapped
from lightning_gtl.domains.sensors.steps.trend import fit_trend
from tests.sites import site

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SITE = site(now=24, past=60)
READ, UNREAD = SITE.read, ~SITE.read
HEIGHT = np.random.default_rng(1).uniform(200, 2200, 50)
LAPSE = -0.03 * (1 + 0.6 * np.sin(np.arange(84) / 3))[:, None]
PAST, AIR = SITE.history + LAPSE[:60] * HEIGHT, SITE.truth + LAPSE[60:] * HEIGHT


@pytest.fixture(scope="module")
def predict():
    predictor = gtl.Predictor.load()

    def predict(truth, history=None, read=READ, **options):
        return predictor.predict(SITE.graph, np.where(read, truth, np.nan), history, SITE.positions, **options)

    return predict


@pytest.fixture(scope="module")
def level_ground(predict):
    return predict(SITE.truth)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def covered(found, truth):
    return (found.low <= truth) & (truth <= found.high)


def test_a_lapse_rate_that_varies_is_found_among_useless_covariates(predict, level_ground):
    found = predict(AIR, covariates=np.c_[np.random.default_rng(2).random((50, 6)), HEIGHT, np.ones(50)])
    error = rmse((found.values - AIR)[:, UNREAD])
    assert error < 1.2 * SITE.error(level_ground.values)
    assert error < found.certificate.bound_unread < 2 * error
    coverage = covered(level_ground, SITE.truth)[:, UNREAD].mean()
    assert covered(found, AIR)[:, UNREAD].mean() == pytest.approx(coverage, abs=0.03)
    np.testing.assert_allclose(found.slopes[:, 6], LAPSE[60:, 0], atol=0.004)
    assert not np.delete(found.slopes, 6, axis=1).any()
    for each in (found.values, found.low, found.high):
        np.testing.assert_array_equal(each[:, READ], AIR[:, READ])


def test_useless_covariates_change_nothing(predict, level_ground):
    found = predict(SITE.truth, covariates=np.random.default_rng(3).random((50, 30)))
    np.testing.assert_array_equal(found.values, level_ground.values)
    assert found.certificate == level_ground.certificate


def test_a_covariate_serves_the_nodes_without_a_past(predict, level_ground):
    has_past = READ | (np.arange(50) < 10)
    plain, found = (predict(AIR, np.where(has_past, PAST, np.nan), covariates=each) for each in (None, HEIGHT))
    np.testing.assert_array_equal(found.values[:, has_past], plain.values[:, has_past])
    assert rmse((found.values - AIR)[:, ~has_past]) < 1.2 * SITE.error(level_ground.values)
    assert rmse((found.values - AIR)[:, UNREAD]) < found.certificate.bound_unread


def test_a_sensor_is_not_flattered_by_a_slope_that_it_alone_gives():
    marked = np.arange(50) == np.flatnonzero(READ)[0]
    trend = fit_trend(Geometry(SITE.graph, SITE.positions), SITE.readings + 40 * marked, 1.0 * marked[:, None])
    assert trend.parts[0].flattery[0, marked] == pytest.approx(40, rel=0.2)


def test_a_summit_is_no_fault_and_a_stuck_sensor_is(predict):
    summit, stuck = np.flatnonzero(READ)[:2]
    height = np.where(np.arange(50) == summit, 9000, HEIGHT / 4)
    truth = SITE.truth - 0.03 * height
    for snapshots in (4, 24):
        assert summit in predict(truth[:snapshots]).findings.query("kind != 'misfit'")["index"].tolist()
        found = predict(truth[:snapshots], covariates=height)
        np.testing.assert_array_equal(found.values[:, summit], truth[:snapshots, summit])
        assert found.findings.query("kind != 'misfit'").empty
    readings = np.where(np.arange(50) == stuck, truth[0], truth)
    found = predict(readings, covariates=height)
    assert found.findings.query("kind != 'misfit'")[["kind", "index"]].values.tolist() == [["stuck", stuck]]


def test_a_height_far_beyond_the_sensors_is_named_and_widens_the_bound(predict):
    peak = np.flatnonzero(UNREAD)[0]
    height = np.where(np.arange(50) == peak, 8000, HEIGHT)
    truth = SITE.truth - 0.03 * height
    with pytest.warns(UserWarning, match=f"covariate 0 of {peak} lies far outside"):
        found = predict(truth, covariates=height)
    assert covered(found, truth)[:, peak].all()
    assert found.values[:, peak].max() < truth[:, READ].min(1).max()
    assert rmse((found.values - truth)[:, UNREAD]) < found.certificate.bound_unread


def test_rain_keeps_its_floor_and_its_dry_days(predict):
    rain = (SITE.truth - 65 + 0.015 * HEIGHT).clip(0) * (np.arange(24) % 3 > 0)[:, None]
    plain, found = predict(rain), predict(rain, covariates=HEIGHT)
    assert found.low.min() == 0
    assert rmse(found.values[::3]) < 0.1 * rain.std()
    assert rmse(found.values - rain) < 0.7 * rmse(plain.values - rain)


def test_a_trend_on_a_tiled_network():
    rng = np.random.default_rng(0)
    places, height = pd.DataFrame(rng.random((900, 2)), columns=["x", "y"]), rng.random(900)
    truth = np.sin(5 * places["x"].to_numpy() + np.arange(2)[:, None]) + 3 * height + rng.normal(0, 0.1, (2, 900))
    readings, at = np.where(np.arange(900) < 600, truth, np.nan), np.c_[places + 1e-4, height][600:]
    found = gtl.Predictor.load().predict(places, readings, covariates=height, at=at)
    assert rmse((found.values - truth)[:, 600:]) < 0.14
    assert rmse(found.points.values - truth[:, 600:]) < 0.14


@pytest.mark.parametrize("with_history", [False, True])
def test_the_wind_from_the_north_is_estimated_as_that_from_the_south(predict, with_history):
    def wind(centre, **options):
        past, truth = ((4 * (each - 50) + centre).round() % 360 for each in (SITE.history, SITE.truth))
        return predict(truth, past if with_history else None, **options), truth

    (north, truth), (south, opposite) = wind(0, angles=True), wind(180, angles=True)
    np.testing.assert_allclose(wrapped(north.values - south.values + 180), 0, atol=0.05)
    error = rmse(wrapped(north.values - truth)[:, UNREAD])
    assert error < 1.05 * rmse((wind(180)[0].values - opposite)[:, UNREAD])
    assert error < north.certificate.bound_unread < 2 * error
    assert covered(north, north.values + wrapped(truth - north.values))[:, UNREAD].mean() > 0.9
    assert 0 <= north.values.min() <= north.values.max() <= 360
    np.testing.assert_array_equal(north.values[:, READ], truth[:, READ])


def test_a_vortex_beside_a_speed_and_a_code(predict):
    vortex = np.degrees(np.arctan2(*(SITE.positions - 0.5).T)) + np.random.default_rng(0).normal(0, 3, (8, 50))
    truth = np.stack([SITE.truth[:8], wrapped(vortex)], axis=2)
    given = truth.copy()
    given[3, READ.argmax(), 1] = 999
    with pytest.warns(UserWarning, match="999 is no angle"):
        found = predict(given, read=READ[:, None], angles=[False, True], at=[[0.5, 0.1]])
    assert np.median(np.abs(wrapped(found.values - truth)[:, UNREAD, 1])) < 8
    assert np.abs(wrapped(found.points.values[:, 0, 1] - 180)).mean() < 10
    np.testing.assert_array_equal(found.values[..., 0], predict(SITE.truth[:8]).values)


def test_angles_that_wrap_are_recognised(predict):
    with pytest.warns(UserWarning, match=r"angles=True \(--angles\)"):
        predict(4 * (SITE.truth - 50) % 360)
    rng = np.random.default_rng(0)
    for other in (rng.uniform(0, 360, (24, 50)), 350.0 * (SITE.truth > 50), 4 * (SITE.truth - 50) + 180):
        assert not look_like_angles(other)


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_values_below_a_limit_are_bounds(predict, share):
    truth = np.exp((SITE.truth - 50) / 8)
    limit = np.quantile(truth, share)
    below = READ & (truth < limit)
    found = predict(truth.clip(min=limit), below_limit=below)
    assert 0 <= found.low.min() < found.values[below].min()
    assert found.high[below].max() <= limit
    assert covered(found, truth)[below].mean() > 0.85
    assert rmse((found.values - truth)[below]) < rmse(limit / 2 - truth[below])
    error = rmse((found.values - truth)[:, UNREAD])
    assert error < rmse((predict(truth, read=READ & ~below).values - truth)[:, UNREAD])
    assert error < found.certificate.bound_unread
    assert "stuck" not in found.findings["kind"].tolist()
    np.testing.assert_array_equal(found.values[READ & ~below], truth[READ & ~below])


def test_bounds_alone_get_wide_intervals_and_no_certificate(predict):
    found = predict(np.full((8, 50), 2.0), below_limit=np.ones((8, 50), bool))
    assert found.certificate.code == "no_variation"
    assert 0 <= found.low.min() <= found.low.max() < 0.2
    assert found.high.min() > 1.8


def test_values_above_a_range_are_bounds(predict):
    above = READ & (SITE.truth > 54)
    found = predict(SITE.truth.clip(max=54), below_limit=-1 * above)
    assert found.low[above].min() >= 54
    assert rmse((found.values - SITE.truth)[above]) < 0.8 * rmse(SITE.truth[above] - 54)


def test_points_do_as_well_as_nodes_and_leave_those_alone(level_ground):
    stations, predictor = pd.DataFrame(np.c_[SITE.positions, HEIGHT], columns=["x", "y", "h"]), gtl.Predictor.load()
    plain, found = (predictor.predict(stations[READ], AIR[:, READ], covariates="h", at=at) for at in (None, stations))
    assert found.certificate == plain.certificate
    np.testing.assert_array_equal(found.points.values[:, READ], AIR[:, READ])
    assert rmse((found.points.values - AIR)[:, UNREAD]) < 1.2 * SITE.error(level_ground.values)
    assert 0.9 < covered(found.points, AIR)[:, UNREAD].mean() < 0.995
    assert (found.points.certificate.code, found.points.certificate.bound) == ("not_nodes", None)


def test_xarray_in_and_out(predict):
    xarray = pytest.importorskip("xarray")
    times, ids = pd.date_range("2025-01-01", periods=24, freq="h"), [f"s{each}" for each in range(50)]
    places = {name: ("station", each) for name, each in zip("xyh", [*SITE.positions.T, HEIGHT], strict=True)}
    data = xarray.Dataset({"air": (("station", "time"), np.where(READ, AIR, np.nan).T)}, places)
    data = data.assign_coords(time=times, station=ids)
    terrain = xarray.DataArray(
        [[500, 1500, np.nan], [500, 900, 900]], {"y": [0.4, 0.41], "x": [0.5, 0.501, 0.6]}, name="h"
    )
    with pytest.warns(UserWarning, match="1 of the points have an empty covariate"):
        found = gtl.Predictor.load().predict(data, data["air"], covariates="h", at=terrain.T)
    nodes, raster = found.to_xarray(), found.points.to_xarray()["value"]
    assert nodes["value"].sel(sensor=ids[READ.argmax()], time=times[5]) == AIR[5, READ.argmax()]
    assert nodes.attrs["bound_unread"] == found.certificate.bound_unread
    assert raster.dims == ("time", "y", "x")
    np.testing.assert_allclose(raster[:, 0, 1] - raster[:, 0, 0], 1000 * LAPSE[60:, 0], atol=4)
    assert raster[:, 0, 2].isnull().all()
    np.testing.assert_array_equal(gtl.Predictor.load().predict(data, data, covariates=data["h"]).values, found.values)


def test_the_missing_extra_is_named(level_ground, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(gtl.InputError, match=r"lightning-gtl\[xarray\]"):
        level_ground.to_xarray()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"covariates": HEIGHT[1:]}, r"graph's 50 nodes, not of shape \(49,\)"),
        ({"covariates": np.where(np.arange(50) == 7, np.nan, HEIGHT)}, "of the sensor 7 is not known"),
        ({"covariates": np.ones((50, 65))}, "65 covariates, past the limit"),
        ({"covariates": "height"}, "column for the covariate height"),
        ({"covariates": HEIGHT, "angles": True}, "angles take no covariates"),
        ({"angles": [True, False]}, "each of the 1 channels"),
        ({"angles": True, "below_limit": np.ones((24, 50))}, "an angle has no detection limit"),
        ({"below_limit": np.full((24, 50), 0.7)}, "hold True or 1"),
        ({"step": "1h"}, "a positive number, as the times are numbers"),
        ({"at": [0.5, 0.5]}, r"must be \[points, 2\]"),
        ({"at": [[0.5, np.nan]]}, "point 1 lacks a coordinate"),
        ({"at": pd.DataFrame({"lat": [1.0], "lon": [1.0]})}, "need x and y"),
        ({"at": [[0, 0]], "raster": 0.1}, "not both"),
        ({"raster": 1e-300}, "points, past the limit"),
        ({"raster": 0}, "must be a positive number"),
    ],
)
def test_bad_options_are_refused(predict, options, cause):
    with pytest.raises(gtl.InputError, match=cause):
        predict(SITE.truth, **options)


@pytest.mark.parametrize("name", ["covariates", "angles", "below_limit", "step", "at", "raster"])
def test_other_models_refuse_the_options(name):
    predictor = gtl.Predictor.load(Path(__file__).parent / "fixtures/format-1/any-graph.safetensors")
    with pytest.raises(gtl.InputError, match=f"only a model of sensor networks.* takes {name}"):
        predictor.predict(SITE.graph, SITE.readings, **{name: True})
