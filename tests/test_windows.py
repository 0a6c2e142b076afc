"""The certificate of series: W_r against POT, and the conformal bound on outcomes whose law is known."""

from dataclasses import asdict, replace

import numpy as np
import ot
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.findings import Finding, merged
from lightning_gtl.certificate.reasons import CERTIFIED, Verdict
from lightning_gtl.certificate.windows import combine, judge_window, windows
from lightning_gtl.deploy.model_file import read_calibration
from lightning_gtl.domains.sensors.residuals import SpanResiduals
from lightning_gtl.domains.sensors.risk import SensorRisk, SpanOutcome, fitted, stats_of


def outcome(rng, with_past):
    """Its errors are larger than predicted by a factor that its residuals show, and by one that nothing shows."""
    shown, hidden = rng.lognormal(0, 0.3), rng.lognormal(0, 0.2)
    errors, novelty = shown * hidden * rng.standard_normal((40, 12)), np.full((40, 2), 1.0 if with_past else np.nan)
    residuals = SpanResiduals(np.ones((40, 12)), shown * rng.standard_normal((40, 8)), np.ones((40, 8)), novelty)
    return SpanOutcome(residuals, errors, np.abs(errors) / 1.96)


def calibrated(reference, held_out, level):
    return fitted(Calibration("sliced", level, torch.eye(3), 1), reference, held_out, None)


def judged(calibration, residuals):
    return judge_window(calibration, stats_of(calibration, residuals))


def outcomes(seed, count):
    rng = np.random.default_rng(seed)
    return [outcome(rng, index % 2 == 0) for index in range(count)]


@pytest.fixture(scope="module")
def calibration():
    return calibrated(outcomes(0, 200), outcomes(1, 800), 0.9)


@pytest.mark.parametrize("count", [1, 16, 64])
def test_w_r_is_the_wasserstein_distance(count):
    rng = np.random.default_rng(count)
    reference, residuals = np.sort(rng.standard_normal(64)), 2 + 3 * rng.standard_t(3, (count, 5))
    expected = [ot.wasserstein_1d(column, reference, p=2) ** 0.5 for column in residuals.T]
    gappy = rng.permuted(np.concatenate([residuals, np.full((7, 5), np.nan)]), axis=0)
    np.testing.assert_allclose(residual_law.distance(gappy, reference), expected)


def test_between_grid_points_w_r_is_a_close_lower_bound():
    rng = np.random.default_rng(0)
    reference, residuals = np.sort(rng.standard_normal(64)), 2 * rng.standard_normal(1000)
    exact = ot.wasserstein_1d(residuals, reference, p=2) ** 0.5
    assert 0.98 * exact < residual_law.distance(residuals, reference) <= exact


def test_bounds_and_intervals_hold_as_often_as_promised(calibration):
    fresh = outcomes(2, 1000)
    verdicts = [judged(calibration, each.residuals) for each in fresh]
    held = [each.rmse() <= bound for each, (*_, bound) in zip(fresh, verdicts, strict=True) if bound]
    assert len(held) > 850
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)
    covered = [np.mean(each.overshoot <= calibration.constants[each.residuals.kind].interval_scale) for each in fresh]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_values_past_a_floor_do_not_widen_the_intervals():
    held_out = [each._replace(overshoot=np.where(each.errors < -1, np.inf, each.overshoot)) for each in outcomes(1, 38)]
    assert calibrated(outcomes(0, 40), held_out, 0.95).interval_scale[0] < 2


def test_worse_residuals_raise_the_bound_and_then_end_it(calibration):
    stretch = outcomes(3, 2)[1].residuals
    scaled = (replace(stretch, residuals=size * stretch.residuals / stretch.residuals.std()) for size in (1, 1.6, 6))
    usual, worse, wild = (judged(calibration, each) for each in scaled)
    assert worse.bound > 1.3 * usual.bound
    assert (wild.verdict, wild.code, wild.bound) == ("refused", "misfit", None)


@pytest.mark.parametrize(
    "damage",
    [{"margin": -1}, {"interval_scale": [0]}, {"limits": {"w_r": 1}}, {"residual_law": [np.nan]}, {"residual_law": []}],
)
def test_a_damaged_calibration_is_refused(calibration, damage):
    stored = asdict(calibration)
    SensorRisk().check(whole := read_calibration(stored), 3, 1)
    assert whole.constants == calibration.constants
    stored["constants"]["window"] |= damage
    with pytest.raises(gtl.InputError, match="calibration is damaged"):
        SensorRisk().check(read_calibration(stored), 3, 1)


@pytest.mark.parametrize(
    ("whole", "causes", "code", "words"),
    [
        (CERTIFIED, {}, CERTIFIED, ""),
        (CERTIFIED, {3: "misfit"}, CERTIFIED, "1 of 10 windows are not certified"),
        (CERTIFIED, {3: "misfit", 7: "shift"}, "misfit_in_windows", "2 of 10 windows are refused, and at 3"),
        (CERTIFIED, {3: "misfit", 7: "outage"}, "outage", "and at 7"),
        (CERTIFIED, dict.fromkeys(range(4), "no_variation"), "no_variation", "4 of 10 windows are undecided"),
        ("signs_reversed", dict.fromkeys(range(4), "misfit"), "signs_reversed", ""),
        ("signs_reversed", {9: "outage"}, "outage", "and at 9"),
    ],
)
def test_windows_decide_past_their_share_or_by_a_decisive_cause(whole, causes, code, words):
    def verdict(cause):
        return Verdict(cause, "", 1.0 if cause == CERTIFIED else None)

    parts = [verdict(causes.get(index, CERTIFIED)) for index in range(10)]
    found = combine(verdict(whole), parts, "at {}".format, {"refused": 0.1, "undecided": 0.3}, ["outage"])
    assert (found.code, found.bound is not None) == (code, code == CERTIFIED)
    assert words in found.reason


@pytest.mark.parametrize(("snapshots", "sizes"), [(1, [1]), (63, [63]), (64, [32, 32]), (100, [33, 33, 34])])
def test_windows_share_out_the_snapshots(snapshots, sizes):
    assert [len(range(snapshots)[each]) for each in windows(snapshots)] == sizes


def test_only_findings_that_touch_are_merged():
    found = merged(
        Finding("wild", "sensor", *each, "", "") for each in [(1, 5, 9), (2, 10, 12), (1, 0, 4), (1, 11, 11)]
    )
    assert [each[2:5] for each in found] == [(1, 0, 9), (2, 10, 12), (1, 11, 11)]
