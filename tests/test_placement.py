"""The greedy choice of sensors, against a search with dense matrices."""

import numpy as np
import pytest

from lightning_gtl.inference.placement import Covariance, chosen_sensors, greedy_sensors, pivoted_cholesky


def variance_left(prior, sensors):
    (nodes, channels, _), flat = prior.factor.shape, prior.factor.reshape(prior.diagonal.size, -1)
    whole = flat @ flat.T + np.diag(prior.diagonal.ravel())
    rows = np.arange(nodes * channels).reshape(nodes, channels)[list(sensors)].ravel()
    among = whole[np.ix_(rows, rows)] + np.diag(np.tile(prior.noise, len(sensors)))
    return np.trace(whole - whole[:, rows] @ np.linalg.solve(among, whole[rows]))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("existing", [[], [4, 9]])
def test_each_sensor_is_the_best_that_is_allowed_and_leaves_the_exact_variance(channels, existing):
    rng = np.random.default_rng(channels)
    factor = rng.standard_normal((25, channels, 12)) * 0.7 ** np.arange(12)
    prior = Covariance(factor, 0.2 * rng.random((25, channels)), 0.1 * rng.random(channels))
    allowed, sensors, start = np.arange(25) % 3 > 0, list(existing), variance_left(prior, existing)
    for node, left in greedy_sensors(prior, 8, allowed, existing):
        tried = {each: variance_left(prior, [*sensors, each]) for each in {*np.flatnonzero(allowed)} - {*sensors}}
        assert node == min(tried, key=tried.get)
        assert left == pytest.approx(tried[node] / start, rel=1e-6)
        sensors.append(node)
    for _ in range(8):
        del sensors[len(existing)]
        free = {*np.flatnonzero(allowed)} - {*sensors}
        sensors.append(min(free, key=lambda each: variance_left(prior, [*sensors, each])))
    assert chosen_sensors(prior, 8, allowed, existing) == sensors[len(existing) :]


def test_more_exact_sensors_than_the_rank_are_all_different_and_leave_nothing():
    prior = Covariance(np.random.default_rng(0).standard_normal((30, 1, 3)), np.zeros((30, 1)), np.zeros(1))
    nodes, left = zip(*greedy_sensors(prior, 30, np.ones(30, bool)), strict=True)
    assert sorted(nodes) == sorted(chosen_sensors(prior, 30, np.ones(30, bool))) == list(range(30))
    assert left[1] > 0.05
    assert 0 <= min(left[2:]) <= max(left[2:]) < 1e-6


def test_a_factor_stops_at_the_covariances_rank():
    rows = np.random.default_rng(0).standard_normal((40, 5))
    whole = rows @ rows.T
    factor = pivoted_cholesky(lambda node: whole[node], whole.diagonal(), 20)
    assert factor.shape == (40, 5)
    np.testing.assert_allclose(factor @ factor.T, whole, atol=1e-10)
