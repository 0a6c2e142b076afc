"""True events are kept, faults are set aside, and the bound allows for what cannot be told apart."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from benchmarks.sensors.events import EVENTS, case
from benchmarks.sensors.speed import cloud
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.repeats import unanimous
from lightning_gtl.domains.sensors.screen import screen, screen_record
from lightning_gtl.domains.sensors.spans import priors_for, screened_history
from tests.sites import site

SITE = site()
SENSORS = np.flatnonzero(SITE.read)
# Sensors, from the first one outwards.
NEAREST = SENSORS[np.linalg.norm(SITE.positions[SENSORS] - SITE.positions[SENSORS[0]], axis=1).argsort()]
with_and_without = pytest.mark.parametrize("history", [None, SITE.history], ids=["alone", "history"])


@pytest.fixture(scope="module")
def predict():
    predictor = gtl.Predictor.load()
    return lambda readings, history=None: predictor.predict(SITE.graph, readings, history, SITE.positions)


def error(found, readings, truth):
    return np.sqrt(np.mean((found.values - truth)[found.values != readings] ** 2))


def share_set_aside(kind):
    """Of the readings that it touched, on six sites with and without their history."""
    aside = []
    for drawn in (case(kind, seed) for seed in range(6)):
        neighbours = priors_for(Geometry(drawn.site.graph, drawn.site.positions), drawn.readings).neighbours()
        for history in (None, screened_history(drawn.history)[0]):
            aside.append(np.isnan(screen(neighbours, drawn.readings, history).kept[drawn.touched]))
    return np.concatenate(aside).mean()


@pytest.mark.parametrize("kind", EVENTS)
def test_true_events_are_kept(kind):
    assert share_set_aside(kind) <= 0.01


@pytest.mark.parametrize(("kind", "least"), [("gap_codes", 1), ("spikes", 0.8), ("stuck", 0.7)])
def test_faults_are_set_aside(kind, least):
    assert share_set_aside(kind) >= least


@with_and_without
@pytest.mark.parametrize("times", [slice(20, 26), slice(63, 64)], ids=["earlier", "newest"])
def test_a_storm_reaches_the_unread_nodes(predict, history, times):
    truth = SITE.truth.copy()
    truth[times] += 800
    found = predict(np.where(SITE.read, truth, np.nan), history)
    np.testing.assert_array_equal(found.values[:, SENSORS], truth[:, SENSORS])
    np.testing.assert_allclose(found.values[times], truth[times], rtol=0.2)


@with_and_without
@pytest.mark.parametrize("count", [2, 7, 20])
def test_zeros_that_neighbours_share_are_kept_and_the_bound_covers_an_outage_of_the_feed(predict, history, count):
    readings = SITE.readings
    readings[20:32, NEAREST[:count]] = 0
    found = predict(readings, history)
    np.testing.assert_array_equal(found.values[:, SENSORS], readings[:, SENSORS])
    assert set(found.findings.query("kind == 'doubted'")["index"]) == set(NEAREST[:count])
    assert (found.certificate.bound_unread or np.inf) > SITE.error(found.values)


@with_and_without
def test_the_bound_allows_for_a_lone_reading_having_been_true(predict, history):
    readings = SITE.readings
    readings[9, SENSORS[3]] += 500
    found = predict(readings, history)
    assert abs(found.values[9, SENSORS[3]] - SITE.truth[9, SENSORS[3]]) < 10
    assert found.certificate.bound_unread > error(found, readings, np.where(SITE.read, readings, SITE.truth))


@with_and_without
def test_a_plume_at_one_sensor_is_kept_for_its_shape(predict, history):
    readings = SITE.readings
    readings[20:40, SENSORS[3]] += 400 * np.exp(-np.arange(20) / 4)
    np.testing.assert_array_equal(predict(readings, history).values[:, SENSORS], readings[:, SENSORS])


@pytest.mark.parametrize(("code", "snapshots"), [(9999, 1), (999.9, 64), (-200, 64), (0, 64), (65535, 64)])
def test_codes_for_a_gap_count_as_gaps(predict, code, snapshots):
    readings = SITE.readings[:snapshots]
    gaps = (np.random.default_rng(0).random(readings.shape) < 0.25) & SITE.read
    found, plain = (predict(np.where(gaps, each, readings)) for each in (code, np.nan))
    np.testing.assert_allclose(found.values, plain.values, atol=0.5)
    assert found.certificate.bound_unread == pytest.approx(plain.certificate.bound_unread, rel=0.1)


def test_an_unread_zone_keeps_the_level_of_its_history(predict):
    zone = np.isin(np.arange(50), np.flatnonzero(~SITE.read)[:6])
    found, plain = (predict(SITE.readings, SITE.history - drop * zone) for drop in (900, 0))
    assert found.findings.empty
    assert SITE.error(found.values + 900 * zone) < 1.2 * SITE.error(plain.values)


def test_a_reservoir_stays_in_the_history_and_the_bound_allows_for_a_dead_node(predict):
    history, truth, node = SITE.history.copy(), SITE.truth.copy(), np.flatnonzero(~SITE.read)[0]
    history[:, node] = 120
    assert screen_record(history)[1] == []
    history[:, node] = truth[:, node] = 0
    found = predict(SITE.readings, history)
    assert found.certificate.bound_unread > error(found, SITE.readings, truth)


def test_the_bound_holds_on_plain_noise_past_the_calibrated_sizes():
    graph, positions, _ = cloud(2000)
    truth, unread = np.random.default_rng(0).standard_normal((8, 2000)), np.arange(2000) % 2 == 0
    readings = np.where(unread, np.nan, truth)
    found = gtl.Predictor.load().predict(graph, readings, positions=positions)
    assert 1 < found.certificate.bound_unread / error(found, readings, truth) < 1.6


@with_and_without
def test_the_callers_torch_settings_change_nothing(predict, history):
    plain = predict(SITE.readings, history).values
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(predict(SITE.readings, history).values, plain)
    torch.set_default_dtype(torch.float64)
    try:
        found = gtl.Predictor.load().predict(SITE.graph, SITE.readings, history, SITE.positions)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(found.values, plain, atol=1e-4)


def test_the_screen_needs_no_filter_of_warnings():
    record = np.where(np.random.default_rng(0).random((300, 50)) < 0.3, np.nan, SITE.history)
    record[:, :5], record[7], record[:, 9] = np.nan, np.nan, 0
    with warnings.catch_warnings(action="error"):
        before = list(warnings.filters)
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(screen_record, [record] * 8))
        assert warnings.filters == before
    assert {each.place for _, findings in found for each in findings} == {9}


def test_a_storm_that_drives_all_sensors_to_their_last_nine_is_not_certified_away(predict):
    truth = SITE.truth.copy()
    truth[20:26] = 999.9
    readings = np.where(SITE.read, truth, np.nan)
    found = predict(readings)
    assert found.certificate.bound_unread > error(found, readings, truth)


def test_awkward_records_raise_no_error_and_alter_no_reading():
    rng = np.random.default_rng(0)
    for _ in range(200):
        snapshots, nodes = rng.choice([1, 2, 9, 40]), rng.choice([4, 5, 12])
        values = (rng.standard_normal((30 + snapshots, nodes)) * rng.choice([0, 0.3, 30])).round()
        for level in rng.choice([0, 7, -999, 1e30, np.nan], rng.integers(4)):
            values[(rng.random((len(values), 1)) < rng.random()) & (rng.random(nodes) < 1.5 * rng.random())] = level
        neighbours = sp.csr_array(2 - 2 * np.eye(nodes))
        with warnings.catch_warnings(action="error"):
            for history in (None, screen_record(values[:30])[0]):
                kept = screen(neighbours, values[30:], history).kept
                assert (np.isnan(kept) | (kept == values[30:])).all()


@pytest.mark.parametrize(
    "history",
    [50 + 20 * (SITE.history - 50), SITE.levels + 30 * np.random.default_rng(0).standard_normal((300, 50))],
    ids=["scaled", "noise"],
)
def test_a_history_far_wilder_than_the_present_does_not_hurt(predict, history):
    assert SITE.error(predict(SITE.readings, history).values) < 1.03 * SITE.error(predict(SITE.readings).values)


def test_a_history_far_wilder_than_the_present_keeps_its_zones(predict):
    zone = np.arange(50) == np.flatnonzero(~SITE.read)[0]
    found = predict(SITE.readings, SITE.levels + 20 * (SITE.history - SITE.levels) - 3000 * zone)
    np.testing.assert_allclose(found.values[:, zone], SITE.truth[:, zone] - 3000, rtol=0.1)


def test_a_feeds_zeros_are_doubted_among_so_many_sensors_that_rounded_values_tie():
    values = (12 + np.random.default_rng(0).standard_normal((10, 2000))).round(2)
    values[3:5] = 0
    assert unanimous(values).all(axis=1).tolist() == [False] * 3 + [True] * 2 + [False] * 5


def test_the_bound_on_a_large_network_of_noise_is_above_that_noise():
    graph, positions, _ = cloud(400)
    rng = np.random.default_rng(0)
    values = 300 + 100 * np.sin(np.arange(248)[:, None] / 8) + 17 * rng.standard_normal((248, 400))
    readings = np.where(np.arange(400) % 2, values[200:], np.nan)
    found = gtl.Predictor.load().predict(graph, readings, values[:200], positions)
    assert 17 < error(found, readings, values[200:]) < found.certificate.bound_unread < 24
