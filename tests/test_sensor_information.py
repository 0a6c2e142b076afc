"""More information does not hurt, and readings that have left their history widen the bound or lose it."""

from dataclasses import replace

import numpy as np
import pytest

import lightning_gtl as gtl
from benchmarks.sensors import information
from lightning_gtl.domains.sensors.residuals import SpanResiduals
from lightning_gtl.domains.sensors.rounding import rounding_step
from lightning_gtl.domains.sensors.synthetic.events import EVENTS
from tests.sites import site

SITE = site()


@pytest.fixture(scope="module")
def predictor():
    return gtl.Predictor.load()


def geometric_mean(trial):
    return np.exp(np.mean([np.log(trial(np.random.default_rng(seed))) for seed in range(6)]))


def test_a_very_smooth_field_is_filled_as_well_as_by_kriging(predictor):
    assert geometric_mean(lambda rng: information.against_kriging(predictor, rng, 0.01, gaussian=False)) < 0.9


def test_a_dense_similarity_matrix_serves_better_than_its_weighted_mean(predictor):
    assert geometric_mean(lambda rng: information.against_weighted_mean(predictor, rng)) < 0.95


@pytest.mark.parametrize(("step", "factor"), [(1, 1), (0.1, 1), (0.1, 1.609), (0.25, 1.8)])
def test_the_step_of_rounded_values_is_found(step, factor):
    assert rounding_step(factor * step * (SITE.history / step).round()) == pytest.approx(step * factor, rel=0.01)


def test_values_that_are_not_rounded_have_no_step():
    assert rounding_step(SITE.history) is None


def test_a_unit_that_stays_inside_the_historys_range_is_refused_by_its_rounding(predictor):
    history, readings = (SITE.history - 50).round(1), (SITE.readings - 50).round(1)
    own, other = (predictor.predict(SITE.graph, each * readings, history, SITE.positions) for each in (1, 1.151))
    assert own.certificate.verdict == "certified"
    assert (other.certificate.verdict, other.certificate.code) == ("refused", "unlike_history")
    assert "rounded" in other.certificate.reason


def test_the_bound_comes_to_cover_the_whole_anomaly_as_the_readings_leave_their_history():
    ones, signs = np.ones((4, 6)), np.resize([1.0, -1.0], (4, 6))
    usual = SpanResiduals(ones, signs, ones, np.ones((4, 2)), anomaly=np.full(4, 6 * 7.0**2))
    added = [replace(usual, novelty=np.full((4, 2), each)).stats([-1, 1]).added_error for each in (1, 2.2, 3)]
    assert added == pytest.approx([0, 3.5, 7])


def test_a_family_draws_each_kind_of_event_only_when_asked():
    def tasks(share):
        family = gtl.SiteFamily((8, 12), dynamics=("weather",), events=share)
        data = gtl.SyntheticSeriesDataModule(family, train=60, calibration=19, validation=1, reference=1)
        return [each._draw(np.random.default_rng(seed)) for seed, each in enumerate(data.splits["train"])]

    assert not any(each.has_event for each in tasks(0))
    eventful = tasks(1)
    assert all(each.has_event and np.isfinite(each.truth).any() for each in eventful)
    assert {each.name.rpartition(", ")[2] for each in eventful} == set(EVENTS)
