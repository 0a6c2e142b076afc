"""What the bundled model of sensor networks sets aside, names and refuses, and what it leaves alone."""

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.sensors.filling import spans_of
from lightning_gtl.domains.sensors.past import Summary
from lightning_gtl.domains.sensors.screen import screen_record
from lightning_gtl.domains.sensors.spans import _floor
from tests.sites import site

SITE, LONG = site(), site(now=320)
SENSORS = np.flatnonzero(SITE.read)
with_and_without = pytest.mark.parametrize("history", [None, SITE.history], ids=["alone", "history"])


@pytest.fixture(scope="module")
def predict():
    return gtl.Predictor.load().predict


def named(found):
    return found.findings[["kind", "index", "start", "end"]].to_numpy().tolist()


@with_and_without
@pytest.mark.parametrize(
    ("kind", "count", "times", "fault"),
    [
        ("stuck", 2, slice(32, 64), lambda values: 50.0),
        ("stuck", 8, slice(0, 64), lambda values: 0.0),
        ("stuck", 12, slice(0, 64), lambda values: values[0]),
        ("wild", 2, slice(32, 64), lambda values: values - 60),
        ("wild", 5, slice(9, 10), lambda values: -999.0),
    ],
    ids=["stuck", "dead", "mostly frozen", "offset", "a code for a gap"],
)
def test_faulty_sensors_are_named_and_set_aside(predict, history, kind, count, times, fault):
    faulty, readings = SENSORS[:count], SITE.readings
    readings[times, faulty] = fault(readings[times, faulty])
    found = predict(SITE.graph, readings, history)
    assert named(found) == [[kind, each, times.start, times.stop - 1] for each in faulty]
    readings[times, faulty] = np.nan
    assert SITE.error(found.values) < 1.03 * SITE.error(predict(SITE.graph, readings, history).values)


def test_a_network_that_is_all_frozen_is_refused(predict):
    found = predict(SITE.graph, np.tile(SITE.readings[0], (64, 1)), SITE.history)
    assert found.certificate.verdict == "refused"
    assert set(found.findings.query("kind == 'stuck'")["index"]) == set(SENSORS)


def test_one_bad_sensor_in_a_live_snapshot_is_named(predict):
    readings = SITE.readings[:1]
    readings[0, SENSORS[4]] = 0
    found = predict(SITE.graph, readings, SITE.history)
    assert (named(found), found.certificate.verdict) == ([["wild", SENSORS[4], 0, 0]], "certified")


@pytest.mark.parametrize(("times", "value"), [(5, -9999), (5, 9.97e36), (slice(None), 0)])
def test_faults_in_the_history_are_named_and_left_out(predict, times, value):
    history, node = SITE.history.copy(), np.flatnonzero(~SITE.read)[0]
    history[times, node] = value
    found = predict(SITE.graph, SITE.readings, history)
    assert named(found) == [["history", node, 0, 63]]
    history[times, node] = np.nan
    np.testing.assert_allclose(found.values, predict(SITE.graph, SITE.readings, history).values)


@pytest.mark.parametrize(
    "record",
    [
        np.repeat(SITE.history[:25], 12, axis=0),
        np.round((SITE.history - 50) * np.geomspace(0.01, 1, 50) + 20),
        np.maximum(SITE.history - 58, 0) ** 2,
        np.minimum(SITE.history, 47),
        np.random.default_rng(0).poisson(np.exp((SITE.history - 50) / 5) * np.geomspace(0.001, 300, 50)) * 1.0,
    ],
    ids=["slow loggers", "coarse", "rain", "a ceiling", "counts"],
)
def test_sound_records_are_left_alone(record):
    assert screen_record(record)[1] == []


def test_gaussian_values_seldom_get_a_floor():
    draws = (site(seed, nodes=10, now=snapshots).truth for seed in range(50) for snapshots in (1, 8, 64))
    assert np.mean([np.isfinite(_floor(Summary.of(each))) for each in draws]) < 0.03


@pytest.mark.parametrize("history", [SITE.history, np.where(SITE.read, np.nan, SITE.history)], ids=["own", "others"])
def test_another_unit_than_the_historys_is_refused(predict, history):
    assert predict(SITE.graph, SITE.readings, history).certificate.verdict == "certified"
    found = predict(SITE.graph, 1.609 * SITE.readings, history)
    assert (found.certificate.verdict, found.certificate.code) == ("refused", "unlike_history")
    assert found.certificate.bound_unread is None
    assert set(found.windows["verdict"]) == {"refused"}
    assert "shift" in set(found.findings["kind"])


def test_a_unit_that_changes_on_the_way_refuses_its_windows_and_the_series(predict):
    readings = LONG.readings
    readings[288:] *= 1.609
    found = predict(LONG.graph, readings, LONG.history)
    assert found.windows["start"].tolist() == list(range(0, 320, 32))
    assert found.windows["verdict"].tolist() == ["certified"] * 9 + ["refused"]
    assert ["shift", None, 288, 319] in named(found)
    assert (found.certificate.verdict, found.certificate.reason[:15]) == ("refused", "1 of 10 windows")


def test_a_long_series_is_certified_without_its_one_odd_window(predict):
    longer = site(now=768)
    readings = longer.readings
    readings[:32] *= 1.609
    found = predict(longer.graph, readings, longer.history)
    assert "1 of 24 windows are not certified, and the bound leaves them out" in found.certificate.reason
    assert np.sqrt(np.mean((found.values - longer.truth)[32:, ~longer.read] ** 2)) < found.certificate.bound_unread


def test_a_feed_that_stops_or_never_varies_is_undecided(predict):
    readings = LONG.readings
    readings[40:] = np.nan
    assert predict(LONG.graph, readings).certificate.code == "too_few_readings"
    assert predict(LONG.graph, 0 * LONG.readings).certificate.code == "no_variation"


def test_an_empty_snapshot_does_not_cut_a_large_graphs_series_short():
    readings = np.tile(np.where(np.arange(5000) % 5, np.nan, 1.0), (300, 1))
    readings[7] = np.nan
    assert min(each.times.stop - each.times.start for each in spans_of(readings)) >= 32


def test_a_history_that_overlaps_the_readings_gets_a_warning(predict):
    frame = pd.DataFrame(SITE.history, pd.date_range("2025-01-01", periods=300, freq="h"))
    with pytest.warns(UserWarning, match="overlaps"):
        predict(SITE.graph, frame.iloc[-8:, :20], frame)
