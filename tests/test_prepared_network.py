"""``Predictor.prepare``: the answers of ``predict``, without its fits."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.sensors import fits, repeats
from lightning_gtl.domains.sensors.past import Past, Summary
from tests import golden
from tests.sites import site

SITE = site(nodes=60, now=48)
SENSORS = np.flatnonzero(SITE.read)


@pytest.fixture(scope="module")
def predictor():
    return gtl.Predictor.load()


@pytest.fixture
def fitted(monkeypatch):
    """The count of sensors in each fit that is made."""
    counts, make = [], fits.SensorFit

    def counted(geometry, readings, past, is_sensor):
        counts.append(int(is_sensor.sum()))
        return make(geometry, readings, past, is_sensor)

    monkeypatch.setattr(fits, "SensorFit", counted)
    return counts


def assert_same(found, expected):
    for name in ("values", "low", "high"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-6)
    assert found.certificate.code == expected.certificate.code
    pd.testing.assert_frame_equal(found.windows, expected.windows)
    pd.testing.assert_frame_equal(found.findings, expected.findings)


@pytest.mark.parametrize("name", ["plain", "plain+", "unplaced+", "channels+", "tiles+", "stuck history+"])
def test_each_call_gives_what_predict_does_whatever_came_before(predictor, name):
    graph, readings, history, positions = golden.sensor_inputs(name)
    prepared = predictor.prepare(graph, history, positions)
    spiked = readings[2:3].copy()
    spiked[0, np.flatnonzero(~np.isnan(readings[2]).reshape(len(readings[2]), -1)[:, 0])[1]] += 200
    for each in (1000 * readings[:1], readings[1:2], spiked, readings[:4], readings[:8]):
        assert_same(prepared.predict(each), predictor.predict(graph, each, history, positions))


def test_a_live_snapshot_is_screened_and_another_unit_is_refused(predictor):
    prepared, snapshot = predictor.prepare(SITE.graph, SITE.history, SITE.positions), SITE.readings[:1]
    assert prepared.predict(snapshot).certificate.verdict == "certified"
    assert prepared.predict(1.8 * snapshot + 32).certificate.code == "unlike_history"
    snapshot[0, SENSORS[3]] = -9999
    found = prepared.predict(snapshot)
    assert found.findings[["kind", "index"]].to_numpy().tolist() == [["wild", SENSORS[3]]]
    assert found.low[0, SENSORS[3]] < SITE.truth[0, SENSORS[3]] < found.high[0, SENSORS[3]]


def test_only_a_new_sensor_or_an_outage_costs_a_fit(predictor, fitted):
    prepared, count = predictor.prepare(SITE.graph, SITE.history), len(SENSORS)
    for time, silent in enumerate([[0, 1], [0, 1, 2], [2], [], [5, 7], range(4, count), [1], range(4, count)]):
        snapshot = SITE.readings[time : time + 1]
        snapshot[0, SENSORS[[*silent]]] = np.nan
        assert np.isfinite(prepared.predict(snapshot).values).all()
    assert fitted == [count - 2, count, 4]


def test_sensors_that_come_and_go_are_served_as_well_as_by_a_fit_of_their_own(predictor):
    prepared, readings = predictor.prepare(SITE.graph, SITE.history, SITE.positions), SITE.readings
    prepared.predict(readings[:1])
    readings[np.random.default_rng(0).random(readings.shape) < 0.12] = np.nan
    errors, bounds = np.empty((2, 24, 2))
    for time in range(24):
        snapshot = readings[time : time + 1]
        pair = prepared.predict(snapshot), predictor.predict(SITE.graph, snapshot, SITE.history, SITE.positions)
        errors[time] = [np.sqrt(np.mean((each.values - SITE.truth[time])[np.isnan(snapshot)] ** 2)) for each in pair]
        bounds[time] = [each.certificate.bound_unread for each in pair]
    assert errors[:, 0].mean() < 1.02 * errors[:, 1].mean()
    assert np.nanmean(bounds[:, 0] / bounds[:, 1]) == pytest.approx(1, abs=0.05)
    assert np.mean(errors[:, 0] <= bounds[:, 0]) > 0.9


def test_it_keeps_copies_and_threads_may_share_it(predictor):
    history, positions = SITE.history.copy(), SITE.positions.copy()
    prepared = predictor.prepare(SITE.graph, history, positions)
    history[:], positions[:] = 0, 0
    snapshots, filters = np.split(SITE.readings[:8], 8), [*warnings.filters]
    with ThreadPoolExecutor(4) as pool:
        answers = [*pool.map(prepared.predict, snapshots)]
    assert warnings.filters == filters
    for found, snapshot in zip(answers, snapshots, strict=True):
        assert_same(found, predictor.predict(SITE.graph, snapshot, SITE.history, SITE.positions))


def frames():
    times, ids = pd.date_range("2026", periods=len(SITE.history) + 2, freq="h"), [f"s{each}" for each in range(60)]
    return pd.DataFrame(SITE.history, times[:-2], ids), pd.DataFrame(SITE.readings[:2], times[-2:], ids)


def test_tables_are_matched_by_their_labels(predictor):
    history, readings = frames()
    prepared = predictor.prepare(SITE.graph, history)
    found = prepared.predict(readings.dropna(axis=1).iloc[:, ::-1])
    assert_same(found, predictor.predict(SITE.graph, readings, history))
    with pytest.warns(UserWarning, match="the history overlaps the readings"):
        prepared.predict(history[-1:])


@pytest.mark.parametrize("options", [{"covariates": SITE.history[0]}, {"angles": True}, {"at": SITE.positions[:2] / 2}])
def test_it_takes_the_options_of_predict(predictor, options):
    prepared = predictor.prepare(SITE.graph, SITE.history, SITE.positions, **options)
    prepared.predict(SITE.readings[:1])
    found = prepared.predict(snapshot := SITE.readings[1:2])
    assert_same(found, expected := predictor.predict(SITE.graph, snapshot, SITE.history, SITE.positions, **options))
    if "at" in options:
        np.testing.assert_allclose(found.points.values, expected.points.values)


def test_a_model_of_any_graph_can_be_prepared():
    predictor, (graph, readings) = golden.predictor("format-2/graph-run/model.safetensors"), golden.graph_inputs("few")
    assert_same(predictor.prepare(graph).predict(readings), predictor.predict(graph, readings))
    with pytest.raises(gtl.InputError, match="reads no history"):
        predictor.prepare(graph, readings)


def test_bad_input_names_its_cause(predictor):
    history, readings = frames()
    with pytest.raises(gtl.InputError, match="the history is too short"):
        predictor.prepare(SITE.graph, history[:5])
    with pytest.raises(gtl.InputError, match=r"the history must be \[snapshots, nodes\]"):
        predictor.prepare(SITE.graph, SITE.history[:, 1:])
    with pytest.raises(gtl.InputError, match="the positions have ids and the graph has none"):
        predictor.prepare(SITE.graph, positions=pd.DataFrame(SITE.positions, history.columns))
    past, now = (pd.concat({"a": each, "b": each}, axis=1).swaplevel(axis=1) for each in (history, readings))
    prepared = predictor.prepare(SITE.graph, past)
    for given, cause in (
        (readings, "the history has 2 channels, and the readings have 1"),
        (now.iloc[:, ::-1], "in the same order"),
        (np.nan * now, "too few readings in channel 0"),
    ):
        with pytest.raises(gtl.InputError, match=cause):
            prepared.predict(given)


def test_summaries_join_as_their_rows_do():
    values = np.where(np.random.default_rng(0).random((9, 30)) < 0.7, np.nan, 1e6 + golden.noise(9, 30))
    joined = Summary.of(values[:6]).joined(Summary.of(values[6:]))
    np.testing.assert_allclose(joined, Summary.of(values), atol=1e-8)
    assert joined.mean_and_deviation() == pytest.approx((np.nanmean(values), np.nanstd(values)))


def test_the_past_of_the_sensors_that_repeat_shows_what_the_whole_past_does(monkeypatch):
    rng, cases, shortcuts = np.random.default_rng(0), [], 0
    for snapshots in 20 * (1, 3, 12):
        values = np.cumsum(rng.random((100, 6)) < rng.uniform(0.2, 0.9, 6), axis=0) % 3.0
        values[rng.random(values.shape) < 0.2] = np.nan
        readings, past = values[-snapshots:], Past.of(values[:-snapshots])
        cases.append((readings, past, found := repeats.repeats(readings, past)))
        shortcuts += found.habitual.any() and found.frozen is found.pinned
    assert shortcuts > 10
    monkeypatch.setattr(repeats, "_mere_habits", lambda *_: None)
    for readings, past, found in cases:
        np.testing.assert_array_equal(found, repeats.repeats(readings, past))
