"""Outages, in which few sensors or none are read for longer than a span, and many gaps among many sensors."""

import numpy as np
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.sensors import filling, history_baselines, priors
from tests.sites import site


@pytest.mark.parametrize("outage", [slice(300, None), slice(19_000), slice(500, 19_500)])
def test_no_outage_makes_a_span_long(outage):
    readings = np.ones((20_000, 5))
    readings[outage, 1:] = np.nan
    spans = filling.spans_of(readings)
    assert [time for each in spans for time in range(20_000)[each.times]] == list(range(20_000))
    for times, rows in spans:
        assert set(range(20_000)[times]) <= set(rows)
        assert len(rows) <= 2.25 * 384
        assert (~np.isnan(readings[rows])).any(0).sum() >= 3


def test_sensors_that_take_turns_are_read_together():
    readings = np.where(np.arange(3000)[:, None] // 1000 == np.arange(4), 1.0, np.nan)
    for _, rows in filling.spans_of(readings):
        assert len(rows) <= 2 * 384
        assert (~np.isnan(readings[rows])).any(0).sum() == 3


@pytest.mark.parametrize("with_history", [False, True])
def test_an_outage_is_filled_as_well_in_spans_and_is_not_certified(monkeypatch, with_history):
    place, predictor = site(now=256), gtl.Predictor.load()
    readings, history = place.readings, place.history if with_history else None
    readings[64:] = np.nan
    first = np.flatnonzero(place.read)[0]
    readings[200, first] = last_reading = readings[0, first]
    readings[10, first] += 200
    whole = predictor.predict(place.graph, readings, history)
    monkeypatch.setattr(filling, "_LONGEST_SPAN", 64)
    found = predictor.predict(place.graph, readings, history)
    assert found.windows["verdict"].tolist() == 2 * ["certified"] + 6 * ["undecided"]
    assert found.findings.query("kind == 'wild'")["start"].tolist() == [10]
    assert found.values[200, first] == last_reading
    assert place.error(found.values) < 1.05 * place.error(whole.values)


@pytest.mark.parametrize(("nodes", "gaps"), [(700, 0.4), (1300, 0.8)])
def test_kernels_fitted_to_fewer_of_many_gappy_readings_do_as_well(monkeypatch, nodes, gaps):
    place, predictor, shapes, fit = site(nodes=nodes, past=0, now=24), gtl.Predictor.load(), [], priors.fit_components
    readings = np.where(np.random.default_rng(0).random((24, nodes)) < gaps, np.nan, place.readings)

    def noted(bases, values, *others):
        shapes.append(values.shape)
        return fit(bases, values, *others)

    monkeypatch.setattr(priors, "fit_components", noted)
    found = predictor.predict(place.graph, readings, positions=place.positions)
    monkeypatch.setattr(priors, "_MANY_SENSORS", nodes)
    monkeypatch.setattr(priors, "SENSORS_EACH", nodes)
    expected = predictor.predict(place.graph, readings, positions=place.positions)
    assert shapes[0].numel() < 0.75 * shapes[len(shapes) // 2].numel()
    assert place.error(found.values) < 1.01 * place.error(expected.values)


def test_a_history_validated_on_the_nearest_sensors_of_wide_tiles_does_as_well(monkeypatch):
    place, predictor = site(nodes=1300, past=60, now=8), gtl.Predictor.load()
    readings = np.where(np.random.default_rng(0).random((8, 1300)) < 0.75, np.nan, place.readings)
    found = predictor.predict(place.graph, readings, place.history, place.positions)
    monkeypatch.setattr(history_baselines, "_VALIDATED_SENSORS", 1300)
    expected = predictor.predict(place.graph, readings, place.history, place.positions)
    assert not np.allclose(found.values, expected.values)
    assert place.error(found.values) < min(1.01 * place.error(expected.values), found.certificate.bound_unread)
    assert np.mean(((found.low <= place.truth) & (place.truth <= found.high))[np.isnan(readings)]) > 0.92
