"""The classical methods that the benchmarks set beside ours must be right, or our lead would be false."""

import networkx as nx
import numpy as np
import pandapower.networks
import pytest
from scipy.spatial.distance import cdist

from benchmarks.published import peers as grids
from benchmarks.scenes import Scene
from benchmarks.sensors import peers as sensors


def test_harmonic_interpolation_is_linear_along_a_path():
    values = np.array([[0, np.nan, np.nan, 3, np.nan]])
    np.testing.assert_allclose(
        sensors.harmonic(nx.to_numpy_array(nx.path_graph(5)), values), [[0, 1, 2, 3, 3]], atol=1e-4
    )


def test_fitted_kriging_comes_near_the_true_posterior():
    rng = np.random.default_rng(0)
    places = rng.random((60, 2))
    covariance, read = np.exp(-cdist(places, places) / 0.4), np.arange(60) < 30
    truth = rng.multivariate_normal(np.zeros(60), covariance, 300)
    best = truth[:, read] @ np.linalg.solve(covariance[:30, :30], covariance[:30])
    found = sensors.kriged(list(sensors.distance_kernels(places)), np.where(read, truth + 20, np.nan)) - 20
    assert np.std((found - truth)[:, ~read]) == pytest.approx(np.std((best - truth)[:, ~read]), rel=0.03)


def test_the_linear_estimator_recovers_a_metered_grid_and_only_its_robust_form_survives_a_wild_reading():
    net, rng = pandapower.networks.case33bw(), np.random.default_rng(0)
    scene, generic = Scene.by_pandapower(net, 2, rng), grids.generic_states(net, rng)
    values, std = scene.exact.copy(), scene.std((1e-4, 1e-4, 0, 1e-3)) + 1e-6
    assert scene.rmse(grids.linear(generic, values, std, robust=False)) < 1e-4
    values[:, 17, 0] = 0
    assert scene.rmse(grids.linear(generic, values, std, robust=False)) > 1e-2
    assert scene.rmse(grids.linear(generic, values, std, robust=True)) < 1e-4
