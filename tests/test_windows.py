"""The certificate of series: W_r against POT, and the conformal bound on outcomes whose law is known."""

from dataclasses import asdict, replace

import numpy as np
import ot
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.findings import Finding, merged
from lightning_gtl.certificate.windows import Outcome, SeriesCalibration, Stretch, calibrate_series, windows


def outcome(rng, with_past):
    """Its errors are larger than predicted by a factor that its residuals show, and by one that nothing shows."""
    shown, hidden = rng.lognormal(0, 0.3), rng.lognormal(0, 0.2)
    errors, novelty = shown * hidden * rng.standard_normal((40, 12)), np.full((40, 2), 1.0 if with_past else np.nan)
    stretch = Stretch(np.ones((40, 12)), shown * rng.standard_normal((40, 8)), np.ones((40, 8)), novelty)
    return Outcome(stretch, errors, np.abs(errors) / 1.96, torch.from_numpy(rng.standard_normal((20, 3))))


def outcomes(seed, count):
    rng = np.random.default_rng(seed)
    return [outcome(rng, index % 2 == 0) for index in range(count)]


@pytest.fixture(scope="module")
def calibration():
    return calibrate_series(outcomes(0, 200), outcomes(1, 800), 0.9, None)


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
    verdicts = [calibration.judge(each.stretch, False) for each in fresh]
    held = [each.rmse() <= bound for each, (*_, bound, _) in zip(fresh, verdicts, strict=True) if bound]
    assert len(held) > 850
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)
    covered = [np.mean(each.overshoot <= calibration.limits(each.stretch).interval_scale) for each in fresh]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_values_past_a_floor_do_not_widen_the_intervals():
    held_out = [each._replace(overshoot=np.where(each.errors < -1, np.inf, each.overshoot)) for each in outcomes(1, 38)]
    assert calibrate_series(outcomes(0, 40), held_out, 0.95, None).alone.interval_scale < 2


def test_worse_residuals_raise_the_bound_and_then_end_it(calibration):
    stretch = outcomes(3, 2)[1].stretch
    scaled = (replace(stretch, residuals=size * stretch.residuals / stretch.residuals.std()) for size in (1, 1.6, 6))
    usual, worse, wild = (calibration.judge(each, False) for each in scaled)
    assert worse.bound_unread > 1.3 * usual.bound_unread
    assert (wild.verdict, wild.code, wild.bound_unread) == ("refused", "misfit", None)


@pytest.mark.parametrize("damage", [{"margin": [-1, 1]}, {"interval_scale": 0}, {"w_r": [1]}, {"shift": [np.nan, 1]}])
def test_a_damaged_calibration_is_refused(calibration, damage):
    stored = asdict(calibration)
    assert SeriesCalibration.from_stored(stored) == calibration
    with pytest.raises(gtl.InputError, match="calibration is damaged"):
        SeriesCalibration.from_stored(stored | {"alone": stored["alone"] | damage})


@pytest.mark.parametrize(("snapshots", "sizes"), [(1, [1]), (63, [63]), (64, [32, 32]), (100, [33, 33, 34])])
def test_windows_share_out_the_snapshots(snapshots, sizes):
    assert [len(range(snapshots)[each]) for each in windows(snapshots)] == sizes


def test_only_findings_that_touch_are_merged():
    found = merged(
        Finding("wild", "sensor", *each, "", "") for each in [(1, 5, 9), (2, 10, 12), (1, 0, 4), (1, 11, 11)]
    )
    assert [each[2:5] for each in found] == [(1, 0, 9), (2, 10, 12), (1, 11, 11)]
